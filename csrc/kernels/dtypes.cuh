// Arithmetic on packets of each tensor type.
#pragma once

#include "csrc/kernels/tile.cuh"

struct fp16 {
  static constexpr int kLanes = 8;
  static constexpr uint32_t kMinusZeros = 0x80008000;
  ALLSUM_DEVICE FloatPair unpack(uint32_t word) { return unpack_f16x2(word); }
  ALLSUM_DEVICE uint32_t pack(FloatPair pair) { return pack_f16x2(pair); }
  ALLSUM_DEVICE uint32_t add(uint32_t a, uint32_t b) { return add_f16x2(a, b); }
};

struct bf16 {
  static constexpr int kLanes = 8;
  static constexpr uint32_t kMinusZeros = 0x80008000;
  ALLSUM_DEVICE FloatPair unpack(uint32_t word) {
    return {float_from_bits(word << 16), float_from_bits(word & 0xFFFF0000)};
  }
  ALLSUM_DEVICE uint32_t pack(FloatPair pair) { return pack_bf16x2(pair); }
  ALLSUM_DEVICE uint32_t add(uint32_t a, uint32_t b) { return add_bf16x2(a, b); }
};

struct fp32 {
  static constexpr int kLanes = 4;
  static constexpr uint32_t kMinusZeros = 0x80000000;
  ALLSUM_DEVICE uint32_t add(uint32_t a, uint32_t b) {
    return bits_from_float(add_rn(float_from_bits(a), float_from_bits(b)));
  }
};

// A packet's elements in fp32.
template <class T>
struct Floats {
  float lane[T::kLanes];
};

template <class T>
ALLSUM_DEVICE Floats<T> unpack(Packet packet) {
  Floats<T> values;
  ALLSUM_UNROLL
  for (int i = 0; i < 4; i++) {
    if constexpr (T::kLanes == 4) {
      values.lane[i] = float_from_bits(packet.word[i]);
    } else {
      FloatPair pair = T::unpack(packet.word[i]);
      values.lane[2 * i] = pair.low;
      values.lane[2 * i + 1] = pair.high;
    }
  }
  return values;
}

template <class T>
ALLSUM_DEVICE Packet pack(const Floats<T> &values) {
  Packet packet;
  ALLSUM_UNROLL
  for (int i = 0; i < 4; i++) {
    if constexpr (T::kLanes == 4) {
      packet.word[i] = bits_from_float(values.lane[i]);
    } else {
      packet.word[i] = T::pack({values.lane[2 * i], values.lane[2 * i + 1]});
    }
  }
  return packet;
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

// Adds `terms` to `total` in order. The first of all starts it.
template <class T, int Count>
ALLSUM_DEVICE void accumulate(Floats<T> &total, const Packet (&terms)[Count], bool starts) {
  FOR_EACH(k, Count) {
    Floats<T> term = unpack<T>(terms[k]);
    FOR_EACH(i, T::kLanes) {
      total.lane[i] = starts && k == 0 ? term.lane[i] : add_rn(total.lane[i], term.lane[i]);
    }
  }
}
