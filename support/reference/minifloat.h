// The 8-bit float e4m3 and the 4-bit float e2m1.
#pragma once

#include <stdint.h>

// e2m1 has no NaN, so its largest positive code stands in for one.
enum { REF_E4M3_NAN = 0x7F, REF_E4M3_SIGN = 0x80, REF_E2M1_NAN = 0x7, REF_E2M1_SIGN = 0x8 };

// Both round to nearest even and saturate. Any value but a NaN keeps its sign.
uint8_t ref_to_e4m3(float value);
uint8_t ref_to_e2m1(float value);

float ref_from_e4m3(uint8_t code);
float ref_from_e2m1(uint8_t code);
