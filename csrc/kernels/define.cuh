// Defines the kernels of variants.h. csrc/comm/kernels.c spells the same names.
#pragma once

#include "csrc/kernels/epilogue.cuh"

constexpr bool plain = false;
constexpr bool rmsnorm = true;
constexpr bool lean = true;
constexpr bool general = false;

#define ALLSUM_DEFINE_KERNEL(exchange, ranks, depth, epilogue, kind, T)                      \
  ALLSUM_KERNEL(allsum_##exchange##_##epilogue##_##T##_r##ranks##_d##depth##_##kind, Args) { \
    exchange<Variant<T, ranks, depth, epilogue, kind>>(args);                                \
  }

#define ALLSUM_DEFINE_DTYPES(...)         \
  ALLSUM_DEFINE_KERNEL(__VA_ARGS__, fp16) \
  ALLSUM_DEFINE_KERNEL(__VA_ARGS__, bf16) \
  ALLSUM_DEFINE_KERNEL(__VA_ARGS__, fp32)

#define ALLSUM_DEFINE_WIDE(...) ALLSUM_DEFINE_DTYPES(__VA_ARGS__, rmsnorm, general)

#define ALLSUM_DEFINE_VARIANT(...)                  \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, plain, lean)    \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, plain, general) \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, rmsnorm, lean)  \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, rmsnorm, general)
