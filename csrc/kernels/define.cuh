// Defines the kernels of variants.h. csrc/comm/kernels.c spells the same names.
#pragma once

#include "csrc/kernels/epilogue.cuh"

constexpr bool aligned = true;
constexpr bool ragged = false;

#define ALLSUM_DEFINE_KERNEL(exchange, ranks, depth, epilogue, layout, T)                 \
  ALLSUM_KERNEL(allsum_##exchange##_##epilogue##_##T##_r##ranks##_d##depth##_##layout, Args) { \
    using K = Variant<T, ranks, depth, layout>;                                           \
    exchange<K, epilogue<K>>(args);                                                       \
  }

#define ALLSUM_DEFINE_DTYPES(...)        \
  ALLSUM_DEFINE_KERNEL(__VA_ARGS__, fp16) \
  ALLSUM_DEFINE_KERNEL(__VA_ARGS__, bf16) \
  ALLSUM_DEFINE_KERNEL(__VA_ARGS__, fp32)

#define ALLSUM_DEFINE_WIDE(...) ALLSUM_DEFINE_DTYPES(__VA_ARGS__, rmsnorm, ragged)

#define ALLSUM_DEFINE_VARIANT(...)                   \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, plain, aligned)   \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, plain, ragged)    \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, rmsnorm, aligned) \
  ALLSUM_DEFINE_DTYPES(__VA_ARGS__, rmsnorm, ragged)
