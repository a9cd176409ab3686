// Combines the ranks' packets in rank order, a group of ranks at a time.
#pragma once

#include <type_traits>

#include "csrc/kernels/core/dtypes.cuh"

ALLSUM_DEVICE float combine(uint32_t op, float a, float b) {
  if (op == ALLSUM_MIN) return min_number(a, b);
  if (op == ALLSUM_MAX) return max_number(a, b);
  return op == ALLSUM_PROD ? mul_rn(a, b) : add_rn(a, b);
}

template <class Integer>
ALLSUM_DEVICE Integer combine(uint32_t op, Integer a, Integer b) {
  using Wrapping = std::make_unsigned_t<Integer>;
  if (op == ALLSUM_MIN) return a < b ? a : b;
  if (op == ALLSUM_MAX) return a > b ? a : b;
  return op == ALLSUM_PROD ? Wrapping(a) * Wrapping(b) : Wrapping(a) + Wrapping(b);
}

ALLSUM_DEVICE float divide(float total, uint32_t ranks) {
  return div_rn(total, static_cast<float>(ranks));
}

template <class Integer>
ALLSUM_DEVICE Integer divide(Integer total, uint32_t ranks) {
  return total / static_cast<Integer>(ranks);
}

// `terms` are those of rank `first` and on. Past the last rank they are minus_zeros.
template <class K, class T = typename K::T>
ALLSUM_DEVICE void accumulate(const Args &args, Lanes<T> &total, const Packet (&terms)[K::kGroup],
                              uint32_t first) {
  uint32_t op = K::kAnyData ? args.parts.op : static_cast<uint32_t>(ALLSUM_SUM);
  FOR_EACH(k, K::kGroup) {
    if (K::kAnyData && first + k >= args.ranks) break;
    Lanes<T> term = unpack<T>(terms[k]);
    FOR_EACH(i, T::kLanes) {
      total.lane[i] = first + k == 0 ? term.lane[i] : combine(op, total.lane[i], term.lane[i]);
    }
  }
}

template <class K, class T = typename K::T>
ALLSUM_DEVICE Packet result_of(const Args &args, Lanes<T> total) {
  if (K::kAnyData && args.parts.op == ALLSUM_AVG) {
    FOR_EACH(i, T::kLanes) total.lane[i] = divide(total.lane[i], args.ranks);
  }
  return pack(total);
}
