// Defines the kernels of variants.h. csrc/comm/kernels.c spells the same names.
#pragma once

#include "csrc/kernels/dtypes.cuh"

constexpr bool plain = false;
constexpr bool rmsnorm = true;

#define ALLSUM_DEFINE(exchange, ranks, depth, parts, epilogue, kind, T)                      \
  ALLSUM_KERNEL(allsum_##exchange##_##epilogue##_##T##_r##ranks##_d##depth##_##kind, Args) { \
    exchange<Variant<T, ranks, depth, epilogue, ALLSUM_KIND_##kind, parts>>(args);           \
  }

// clang-format off
#define ALLSUM_DEFINE_HALVES(...) ALLSUM_DEFINE(__VA_ARGS__, fp16) ALLSUM_DEFINE(__VA_ARGS__, bf16)
#define ALLSUM_DEFINE_FLOATS(...) ALLSUM_DEFINE_HALVES(__VA_ARGS__) ALLSUM_DEFINE(__VA_ARGS__, fp32)

#define ALLSUM_DEFINE_ALIGNED(...)                            \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, plain, lean)       \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, rmsnorm, lean)     \
  ALLSUM_DEFINE_HALVES(__VA_ARGS__, false, rmsnorm, rich)     \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, experts, bf16)   \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, fp8_static, bf16)\
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, fp8_token, bf16) \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, fp8_group, bf16) \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, nvfp4, bf16)

#define ALLSUM_DEFINE_WIDE(...) ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, rmsnorm, general)

#define ALLSUM_DEFINE_GENERAL(...)                            \
  ALLSUM_DEFINE_WIDE(__VA_ARGS__)                             \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, plain, general)

#define ALLSUM_DEFINE_ALIGNED_PARTS(...)                      \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, true, plain, lean)        \
  ALLSUM_DEFINE_HALVES(__VA_ARGS__, true, rmsnorm, rich)      \
  ALLSUM_DEFINE(__VA_ARGS__, true, rmsnorm, lean, bf16)       \
  ALLSUM_DEFINE(__VA_ARGS__, true, rmsnorm, fp8_static, bf16)

#define ALLSUM_DEFINE_WIDE_PARTS(...) ALLSUM_DEFINE_FLOATS(__VA_ARGS__, true, rmsnorm, general)

#define ALLSUM_DEFINE_GENERAL_PARTS(...)                      \
  ALLSUM_DEFINE_WIDE_PARTS(__VA_ARGS__)                       \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, true, plain, general)     \
  ALLSUM_DEFINE(__VA_ARGS__, true, plain, general, int32)     \
  ALLSUM_DEFINE(__VA_ARGS__, true, plain, general, int64)
// clang-format on

#define ALLSUM_DEFINE_ALL_REDUCE(VARIANTS) \
  VARIANTS(ALLSUM_DEFINE_ALIGNED, ALLSUM_DEFINE_GENERAL, ALLSUM_DEFINE_WIDE)

#define ALLSUM_DEFINE_PARTS(VARIANTS) \
  VARIANTS(ALLSUM_DEFINE_ALIGNED_PARTS, ALLSUM_DEFINE_GENERAL_PARTS, ALLSUM_DEFINE_WIDE_PARTS)
