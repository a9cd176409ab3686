// Defines the kernels of kernel_table.h. csrc/comm/kernel_loader.c spells the same names.
#pragma once

#include "csrc/kernels/core/dtypes.cuh"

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
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, plain, basic)       \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, rmsnorm, basic)     \
  ALLSUM_DEFINE_HALVES(__VA_ARGS__, false, rmsnorm, all_fusions)     \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, moe, bf16)   \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, fp8_static, bf16)\
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, fp8_token, bf16) \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, fp8_group, bf16) \
  ALLSUM_DEFINE(__VA_ARGS__, false, rmsnorm, nvfp4, bf16)

#define ALLSUM_DEFINE_WIDE(...) ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, rmsnorm, fallback)

#define ALLSUM_DEFINE_FALLBACK(...)                            \
  ALLSUM_DEFINE_WIDE(__VA_ARGS__)                             \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, false, plain, fallback)

#define ALLSUM_DEFINE_ALIGNED_PARTS(...)                      \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, true, plain, basic)        \
  ALLSUM_DEFINE_HALVES(__VA_ARGS__, true, rmsnorm, all_fusions)      \
  ALLSUM_DEFINE(__VA_ARGS__, true, rmsnorm, basic, bf16)       \
  ALLSUM_DEFINE(__VA_ARGS__, true, rmsnorm, fp8_static, bf16)

#define ALLSUM_DEFINE_WIDE_PARTS(...) ALLSUM_DEFINE_FLOATS(__VA_ARGS__, true, rmsnorm, fallback)

#define ALLSUM_DEFINE_FALLBACK_PARTS(...)                      \
  ALLSUM_DEFINE_WIDE_PARTS(__VA_ARGS__)                       \
  ALLSUM_DEFINE_FLOATS(__VA_ARGS__, true, plain, fallback)     \
  ALLSUM_DEFINE(__VA_ARGS__, true, plain, fallback, int32)     \
  ALLSUM_DEFINE(__VA_ARGS__, true, plain, fallback, int64)
// clang-format on

#define ALLSUM_DEFINE_ALL_REDUCE(VARIANTS) \
  VARIANTS(ALLSUM_DEFINE_ALIGNED, ALLSUM_DEFINE_FALLBACK, ALLSUM_DEFINE_WIDE)

#define ALLSUM_DEFINE_PARTS(VARIANTS) \
  VARIANTS(ALLSUM_DEFINE_ALIGNED_PARTS, ALLSUM_DEFINE_FALLBACK_PARTS, ALLSUM_DEFINE_WIDE_PARTS)
