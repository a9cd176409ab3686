// Arithmetic on packets of each tensor type.
#pragma once

#include <string.h>

#include "csrc/kernels/core/tile.cuh"

struct fp16 {
  using Lane = float;
  static constexpr int kLanes = 8;
  static constexpr uint32_t kMinusZeros = 0x80008000;
  ALLSUM_DEVICE FloatPair unpack(uint32_t word) { return unpack_f16x2(word); }
  ALLSUM_DEVICE uint32_t pack(FloatPair pair) { return pack_f16x2(pair); }
  ALLSUM_DEVICE uint32_t add(uint32_t a, uint32_t b) { return add_f16x2(a, b); }
};

struct bf16 {
  using Lane = float;
  static constexpr int kLanes = 8;
  static constexpr uint32_t kMinusZeros = 0x80008000;
  ALLSUM_DEVICE FloatPair unpack(uint32_t word) {
    return {float_from_bits(word << 16), float_from_bits(word & 0xFFFF0000)};
  }
  ALLSUM_DEVICE uint32_t pack(FloatPair pair) { return pack_bf16x2(pair); }
  ALLSUM_DEVICE uint32_t add(uint32_t a, uint32_t b) { return add_bf16x2(a, b); }
};

struct fp32 {
  using Lane = float;
  static constexpr int kLanes = 4;
  static constexpr uint32_t kMinusZeros = 0x80000000;
  ALLSUM_DEVICE uint32_t add(uint32_t a, uint32_t b) {
    return bits_from_float(add_rn(float_from_bits(a), float_from_bits(b)));
  }
};

template <class Integer>
struct Integers {
  using Lane = Integer;
  static constexpr int kLanes = kPacketBytes / sizeof(Integer);
  static constexpr uint32_t kMinusZeros = 0;
};

using int32 = Integers<int32_t>;
using int64 = Integers<int64_t>;

// A packet's elements; floats in fp32.
template <class T>
struct Lanes {
  typename T::Lane lane[T::kLanes];
};

constexpr uint32_t kSignBit = 0x80000000;
constexpr uint32_t kInfinityBits = 0x7F800000;
constexpr uint32_t kNanBits = 0x7FFFFFFF;

template <class T>
ALLSUM_DEVICE Lanes<T> unpack(Packet packet) {
  Lanes<T> values;
  if constexpr (T::kLanes == 8) {
    FOR_EACH(i, 4) {
      FloatPair pair = T::unpack(packet.word[i]);
      values.lane[2 * i] = pair.low;
      values.lane[2 * i + 1] = pair.high;
    }
  } else {
    memcpy(&values, &packet, sizeof packet);
  }
  return values;
}

template <class T>
ALLSUM_DEVICE Packet pack(const Lanes<T> &values) {
  Packet packet;
  if constexpr (T::kLanes == 8) {
    FOR_EACH(i, 4) packet.word[i] = T::pack({values.lane[2 * i], values.lane[2 * i + 1]});
  } else {
    memcpy(&packet, &values, sizeof packet);
  }
  return packet;
}

// The bits of the largest magnitude, in whose order a NaN is larger than infinity.
template <class T>
ALLSUM_DEVICE uint32_t largest_magnitude(const Lanes<T> &values) {
  uint32_t largest = 0;
  FOR_EACH(i, T::kLanes) largest = max(largest, bits_from_float(values.lane[i]) & ~kSignBit);
  return largest;
}

// The rounded quotient, given the divisor's rounded inverse, unless a step underflows or overflows.
ALLSUM_DEVICE float quotient(float dividend, float divisor, float inverse) {
  float estimate = mul_rn(dividend, inverse);
  return fma_rn(-fma_rn(divisor, estimate, -dividend), inverse, estimate);
}

// div_rn, but quicker for all but tiny, negative or infinite dividends.
ALLSUM_DEVICE float divide_magnitude(float dividend, float divisor, float inverse) {
  float result = quotient(dividend, divisor, inverse);
  return result > 0x1p-80F ? result : div_rn(dividend, divisor);
}

// T(a + b). A 16-bit add equals an fp32 add rounded to T, as fp32 has over twice T's precision.
template <class T>
ALLSUM_DEVICE Packet add(Packet a, Packet b) {
  ALLSUM_UNROLL
  for (int i = 0; i < 4; i++) a.word[i] = T::add(a.word[i], b.word[i]);
  return a;
}

template <class T, int Count>
ALLSUM_DEVICE void add_to(Packet (&sums)[Count], const Packet (&terms)[Count]) {
  FOR_EACH(p, Count) sums[p] = add<T>(sums[p], terms[p]);
}

// Adding it changes no value, so it stands in for any term that is absent.
template <class T>
ALLSUM_DEVICE Packet minus_zeros() {
  return {{T::kMinusZeros, T::kMinusZeros, T::kMinusZeros, T::kMinusZeros}};
}
