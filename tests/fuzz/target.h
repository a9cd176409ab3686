// A fuzz target, for libFuzzer and for mutate.c alike. It aborts if the parser breaks a promise.
#pragma once

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count);

// How many inputs the parser has accepted.
extern size_t fuzz_accepted;

#define REQUIRE(promise) \
  ((promise) ? (void)0   \
             : ((void)fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #promise), abort()))
