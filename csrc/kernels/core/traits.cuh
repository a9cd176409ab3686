// What a kernel is compiled for, and the loop helpers that depend on it.
#pragma once

#include "csrc/kernels/core/primitives.cuh"
#include "csrc/kernels/kernel_table.h"
#include "csrc/kernels/layout.h"

using Args = allsum_kernel_args;

static constexpr uint32_t formats_of(allsum_kind kind) {
  if (kind == ALLSUM_KIND_fp8_static) return 1 << ALLSUM_FP8_STATIC;
  if (kind == ALLSUM_KIND_fp8_token) return 1 << ALLSUM_FP8_PER_TOKEN;
  if (kind == ALLSUM_KIND_nvfp4) return 1 << ALLSUM_NVFP4;
  if (kind != ALLSUM_KIND_fp8_group) return UINT32_MAX;
  return 1 << ALLSUM_FP8_PER_GROUP | 1 << ALLSUM_FP8_PER_GROUP_UE8M0;
}

// One kernel's compile-time settings. Templates name it K.
template <class Dtype, int Ranks, int Depth, bool Norm, allsum_kind Kind, bool Parts>
struct Variant {
  using T = Dtype;
  using Fragment = Packet[Depth];       // a thread's packets of one tile
  static constexpr int kRanks = Ranks;  // at most; but 2 is exact
  static constexpr int kDepth = Depth;
  static constexpr bool kWide = Depth == ALLSUM_WIDE_DEPTH;
  static constexpr bool kNorm = Norm;
  static constexpr bool kParts = Parts;
  static constexpr bool kFallback = Kind == ALLSUM_KIND_fallback;
  static constexpr bool kAllFusions = Norm && Kind <= ALLSUM_KIND_all_fusions;
  static constexpr int kGroup = kFallback ? 4 : Ranks;  // ranks whose packets are in flight at once
  static constexpr bool kAnyData = Parts && kFallback && !Norm;  // single bytes, and any reduction
  // Depth 1 serves small messages, where each instruction counts and registers are plenty.
  static constexpr bool kPrecomputesAddresses = !kFallback && Depth == 1;
  static constexpr bool kEndsBeforeEpilogue = kPrecomputesAddresses;  // needs spare registers too
  static constexpr uint32_t kFormats = formats_of(Kind);
  static constexpr uint32_t kFixedFeatures = Kind == ALLSUM_KIND_moe  ? ALLSUM_FEATURE_MOE
                                             : Kind > ALLSUM_KIND_moe ? ALLSUM_FEATURE_QUANTISE
                                                                      : 0;
  static constexpr uint32_t kPossibleFeatures =
      ~((kAllFusions ? 0 : ALLSUM_FUSION_FEATURES) | (kFallback ? 0 : ALLSUM_FALLBACK_FEATURES));
};

// Whether the launch has any of these features. A constant where the kind of kernel decides it.
template <class K>
ALLSUM_DEVICE bool has_feature(const Args &args, uint32_t features) {
  return (features & K::kFixedFeatures) || (args.features & features & K::kPossibleFeatures);
}

// For `if constexpr`, so that a long feature is not even instantiated where it cannot occur.
template <class K, uint32_t Features>
constexpr bool kMayHave = (Features & (K::kFixedFeatures | K::kPossibleFeatures)) != 0;

// Like has_feature, for the format of a launch that quantises.
template <class K>
ALLSUM_DEVICE bool has_format(const Args &args, allsum_format format) {
  return K::kFormats == 1U << format || (K::kFormats >> format & 1 && args.quant.format == format);
}

// Where a loop over groups of ranks ends.
template <class K>
ALLSUM_DEVICE uint32_t rank_bound(const Args &args) {
  return K::kFallback ? args.ranks : K::kRanks;
}

// Computes a value here, off the critical path, if the kernel can spare the registers.
template <class K, class T>
ALLSUM_DEVICE T precompute(T value) {
  return K::kPrecomputesAddresses ? pin_in_register(value) : value;
}

// Wide tiles are looped over, which leaves their packets in local memory.
#define FOR_EACH(i, count)                                                   \
  ALLSUM_UNROLL_BY((count) > 0 && (count) < ALLSUM_WIDE_DEPTH ? (count) : 1) \
  for (int i = 0; (i) < (count); (i)++)

ALLSUM_DEVICE bool has_bit(uint32_t mask, uint32_t bit) { return mask >> bit & 1; }

// Calls `step` for each rank in the mask; in a loop, if there may be many.
template <class K, int Ranks = K::kRanks, class Step>
ALLSUM_DEVICE void for_each_rank(uint32_t mask, Step step) {
  if constexpr (K::kFallback) {
    ALLSUM_UNROLL_BY(1)
    for (; mask; mask &= mask - 1) step(lowest_bit(mask));
  } else {
    FOR_EACH(rank, Ranks) {
      if (has_bit(mask, rank)) step(rank);
    }
  }
}

template <int Count>
ALLSUM_DEVICE void copy(Packet (&to)[Count], const Packet (&from)[Count]) {
  FOR_EACH(p, Count) to[p] = from[p];
}

// packets[p] = step(p, packets[p]), with one copy of a long step's code. The packets move past it
// in turn, since an index would take them out of their registers.
template <int Count, class Step>
ALLSUM_DEVICE void transform_rolled(Packet (&packets)[Count], Step step) {
  ALLSUM_UNROLL_BY(1)
  for (int p = 0; p < Count; p++) {
    if constexpr (Count >= ALLSUM_WIDE_DEPTH) {
      packets[p] = step(p, packets[p]);
    } else {
      Packet result = step(p, packets[0]);
      FOR_EACH(next, Count - 1) packets[next] = packets[next + 1];
      packets[Count - 1] = result;
    }
  }
}
