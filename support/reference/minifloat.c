#include "support/reference/minifloat.h"

#include <math.h>
#include <stdbool.h>

#define EIGHT_FROM(first, step)                                                                \
  (first), (first) + (step), (first) + 2 * (step), (first) + 3 * (step), (first) + 4 * (step), \
      (first) + 5 * (step), (first) + 6 * (step), (first) + 7 * (step)
#define BINADE(first) EIGHT_FROM(first, (first) / 8)

// The value of each positive code. In e4m3 the last is the NaN, and not 480.
static const float e4m3_values[REF_E4M3_SIGN] = {EIGHT_FROM(0.0F, 0x1p-9F),
                                                 BINADE(0x1p-6F),
                                                 BINADE(0x1p-5F),
                                                 BINADE(0x1p-4F),
                                                 BINADE(0x1p-3F),
                                                 BINADE(0x1p-2F),
                                                 BINADE(0x1p-1F),
                                                 BINADE(0x1p0F),
                                                 BINADE(0x1p1F),
                                                 BINADE(0x1p2F),
                                                 BINADE(0x1p3F),
                                                 BINADE(0x1p4F),
                                                 BINADE(0x1p5F),
                                                 BINADE(0x1p6F),
                                                 BINADE(0x1p7F),
                                                 BINADE(0x1p8F)};
static const float e2m1_values[REF_E2M1_SIGN] = {0, 0.5F, 1, 1.5F, 2, 3, 4, 6};

// The index of the nearest of the rising values up to `last`. A tie goes to the even one.
static int nearest(const float *values, int last, float magnitude) {
  int below = 0;
  int above = last;
  while (above - below > 1) {
    int probe = (below + above) / 2;
    bool is_higher = magnitude >= values[probe];
    below = is_higher ? probe : below;
    above = is_higher ? above : probe;
  }
  float tie = (values[below] + values[above]) / 2;
  if (magnitude == tie) return below % 2 ? above : below;
  return magnitude < tie ? below : above;
}

uint8_t ref_to_e4m3(float value) {
  if (isnan(value)) return REF_E4M3_NAN;
  int code = nearest(e4m3_values, REF_E4M3_NAN - 1, fabsf(value));
  return (uint8_t)(signbit(value) ? code | REF_E4M3_SIGN : code);
}

uint8_t ref_to_e2m1(float value) {
  if (isnan(value)) return REF_E2M1_NAN;
  int code = nearest(e2m1_values, REF_E2M1_SIGN - 1, fabsf(value));
  return (uint8_t)(signbit(value) ? code | REF_E2M1_SIGN : code);
}

float ref_from_e4m3(uint8_t code) {
  int index = code % REF_E4M3_SIGN;
  if (index == REF_E4M3_NAN) return NAN;
  return code & REF_E4M3_SIGN ? -e4m3_values[index] : e4m3_values[index];
}

float ref_from_e2m1(uint8_t code) {
  float magnitude = e2m1_values[code % REF_E2M1_SIGN];
  return code & REF_E2M1_SIGN ? -magnitude : magnitude;
}
