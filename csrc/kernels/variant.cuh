// What a kernel is compiled for, and the loops whose shape follows from that.
#pragma once

#include "csrc/kernels/layout.h"
#include "csrc/kernels/primitives.cuh"
#include "csrc/kernels/variants.h"

using Args = allsum_kernel_args;

static constexpr uint32_t formats_of(allsum_kind kind) {
  if (kind == ALLSUM_KIND_fp8_static) return 1 << ALLSUM_FP8_STATIC;
  if (kind == ALLSUM_KIND_fp8_token) return 1 << ALLSUM_FP8_PER_TOKEN;
  if (kind == ALLSUM_KIND_nvfp4) return 1 << ALLSUM_NVFP4;
  if (kind != ALLSUM_KIND_fp8_group) return UINT32_MAX;
  return 1 << ALLSUM_FP8_PER_GROUP | 1 << ALLSUM_FP8_PER_GROUP_UE8M0;
}

// Templates call it K.
template <class Dtype, int Ranks, int Depth, bool Norm, allsum_kind Kind, bool Parts>
struct Variant {
  using T = Dtype;
  using Batch = Packet[Depth];
  static constexpr int kRanks = Ranks;  // at most; but 2 is exact
  static constexpr int kDepth = Depth;
  static constexpr bool kWide = Depth == ALLSUM_WIDE_DEPTH;
  static constexpr bool kNorm = Norm;
  static constexpr bool kParts = Parts;
  static constexpr bool kGeneral = Kind == ALLSUM_KIND_general;
  static constexpr bool kRich = Norm && Kind <= ALLSUM_KIND_rich;  // has every fusion
  static constexpr int kGroup = kGeneral ? 4 : Ranks;  // ranks whose packets are in flight at once
  static constexpr bool kAnyData = Parts && kGeneral && !Norm;  // single bytes, and any reduction
  // Shallow tiles are the small messages. Each instruction counts, and registers are plenty.
  static constexpr bool kHolds = !kGeneral && Depth == 1;
  static constexpr uint32_t kFormats = formats_of(Kind);
  static constexpr uint32_t kSureSteps = Kind == ALLSUM_KIND_experts  ? ALLSUM_DO_COMBINE_EXPERTS
                                         : Kind > ALLSUM_KIND_experts ? ALLSUM_DO_QUANTISE
                                                                      : 0;
  static constexpr uint32_t kPossibleSteps =
      ~((kRich ? 0 : ALLSUM_RICH_STEPS) | (kGeneral ? 0 : ALLSUM_GENERAL_STEPS));
};

// Whether the launch takes any of these steps. Constant where the kind of kernel decides it.
template <class K>
ALLSUM_DEVICE bool takes(const Args &args, uint32_t steps) {
  return (steps & K::kSureSteps) || (args.steps & steps & K::kPossibleSteps);
}

// Guards a long step, which the compiler then need not even instantiate.
template <class K, uint32_t Steps>
constexpr bool kMayTake = (Steps & (K::kSureSteps | K::kPossibleSteps)) != 0;

// Like `takes`, of a launch that quantises.
template <class K>
ALLSUM_DEVICE bool has_format(const Args &args, allsum_format format) {
  return K::kFormats == 1U << format || (K::kFormats >> format & 1 && args.quant.format == format);
}

// Where a loop over groups of ranks ends.
template <class K>
ALLSUM_DEVICE uint32_t rank_bound(const Args &args) {
  return K::kGeneral ? args.ranks : K::kRanks;
}

// Has an address worked out now, if the kernel can afford the registers.
template <class K, class T>
ALLSUM_DEVICE T ahead(T value) {
  return K::kHolds ? hold(value) : value;
}

// Wide tiles are looped over, which leaves their packets in local memory.
#define FOR_EACH(i, count)                                                   \
  ALLSUM_UNROLL_BY((count) > 0 && (count) < ALLSUM_WIDE_DEPTH ? (count) : 1) \
  for (int i = 0; (i) < (count); (i)++)

ALLSUM_DEVICE bool has_bit(uint32_t mask, uint32_t bit) { return mask >> bit & 1; }

// Calls `step` for each rank in the mask; in a loop, if there may be many.
template <class K, int Ranks = K::kRanks, class Step>
ALLSUM_DEVICE void for_each_rank(uint32_t mask, Step step) {
  if constexpr (K::kGeneral) {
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
