// How packets lie in a buffer that peers pull from: whole, or in a lossy, shorter form.
//
// Shorter packets lie back to back. Under FP8 each also has an exponent byte, and those follow.
#pragma once

#include "csrc/kernels/core/minifloat.cuh"

constexpr int kExponentWord = 2;
constexpr uint32_t kNanExponent = 0xFF;
constexpr uint32_t kHeadroom = 7;  // a packet's largest magnitude becomes 128 to 256

template <class K>
ALLSUM_DEVICE bool compresses(const Args &args) {
  return !K::kParts &&
         has_feature<K>(args, ALLSUM_FEATURE_COMPRESS_FP8 | ALLSUM_FEATURE_COMPRESS_BF16);
}

template <class T>
ALLSUM_DEVICE bool to_bf16(const Args &args) {
  return T::kLanes == 4 && (args.features & ALLSUM_FEATURE_COMPRESS_BF16);
}

// Leaves the codes at the start of the packet.
template <class T>
ALLSUM_COLD Packet compress(bool is_bf16, Packet packet) {
  Lanes<T> values = unpack<T>(packet);
  if (T::kLanes == 4 && is_bf16) {
    return {{bf16::pack({values.lane[0], values.lane[1]}),
             bf16::pack({values.lane[2], values.lane[3]}), 0, 0}};
  }
  uint32_t exponent = max(largest_magnitude(values) >> 23, kHeadroom + 1);
  float reciprocal = power_of_two(2 * 127 + kHeadroom - exponent);
  FOR_EACH(i, T::kLanes) values.lane[i] = mul_rn(values.lane[i], reciprocal);
  Packet codes = to_codes<8>(values);
  if (T::kLanes == 4) codes.word[0] |= codes.word[1] << 16;
  codes.word[kExponentWord] = exponent;
  return codes;
}

template <class T>
ALLSUM_COLD Packet expand(bool is_bf16, Packet codes) {
  if (T::kLanes == 4 && is_bf16) {
    return {{codes.word[0] << 16, codes.word[0] & 0xFFFF0000, codes.word[1] << 16,
             codes.word[1] & 0xFFFF0000}};
  }
  uint32_t exponent = codes.word[kExponentWord];
  float scale =
      exponent == kNanExponent ? float_from_bits(kNanBits) : power_of_two(exponent - kHeadroom);
  Lanes<T> values;
  FOR_EACH(i, T::kLanes) values.lane[i] = mul_rn(from_e4m3(codes.word[i / 4] >> i % 4 * 8), scale);
  return pack(values);
}

ALLSUM_DEVICE uint64_t first_half(Packet packet) {
  return packet.word[0] | static_cast<uint64_t>(packet.word[1]) << 32;
}

ALLSUM_DEVICE Packet with_first_half(uint64_t half) {
  return {{static_cast<uint32_t>(half), static_cast<uint32_t>(half >> 32), 0, 0}};
}

// Where a buffer's scales follow its shortened packets.
ALLSUM_DEVICE uint32_t scales_offset(const Args &args) { return args.wire_end * sizeof(uint64_t); }

// Stores packet `p` of a tile that begins at `wire`, in the buffer at `offset` from `base`.
template <class K, class T = typename K::T>
ALLSUM_DEVICE void store_wire(const Args &args, void *base, uint32_t offset, uint32_t wire, int p,
                              Packet packet) {
  if constexpr (K::kFallback && !K::kParts) {
    if (compresses<K>(args)) {
      uint32_t index = wire + p * kWarp;
      Packet codes = compress<T>(to_bf16<T>(args), packet);
      if (T::kLanes == 8 || to_bf16<T>(args)) {
        store_weak(at<uint64_t>(base, offset) + index, first_half(codes));
      } else {
        store_weak(at<uint32_t>(base, offset) + index, codes.word[0]);
      }
      if (to_bf16<T>(args)) return;
      return store_weak(at<uint8_t>(base, offset + scales_offset(args) + index),
                        static_cast<uint8_t>(codes.word[kExponentWord]));
    }
  }
  store_weak(packet_at(base, offset + wire * kPacketBytes) + p * kWarp, packet);
}

// Its result goes through expand_all, once the other loads are in flight too.
template <class K, class T = typename K::T>
ALLSUM_DEVICE Packet load_wire(const Args &args, const void *base, uint32_t offset, uint32_t wire,
                               int p) {
  if (!compresses<K>(args)) {
    return load_weak(packet_at(base, offset + wire * kPacketBytes) + p * kWarp);
  }
  uint32_t index = wire + p * kWarp;
  Packet codes = with_first_half(T::kLanes == 8 || to_bf16<T>(args)
                                     ? load_weak(at<uint64_t>(base, offset) + index)
                                     : load_weak(at<uint32_t>(base, offset) + index));
  if (to_bf16<T>(args)) return codes;
  codes.word[kExponentWord] = load_weak(at<uint8_t>(base, offset + scales_offset(args) + index));
  return codes;
}

template <class K, int Count, class T = typename K::T>
ALLSUM_DEVICE void expand_all(const Args &args, Packet (&packets)[Count], uint32_t loaded) {
  if constexpr (K::kFallback && !K::kParts) {
    FOR_EACH(k, Count) {
      if (compresses<K>(args) && has_bit(loaded, k)) {
        packets[k] = expand<T>(to_bf16<T>(args), packets[k]);
      }
    }
  }
}

// One-shot treats its sums as two-shot's link would, so that both give the same bits.
template <class K, class T = typename K::T>
ALLSUM_DEVICE Packet round_trip(const Args &args, Packet packet) {
  if constexpr (K::kFallback && !K::kParts) {
    bool is_bf16 = to_bf16<T>(args);
    if (compresses<K>(args)) return expand<T>(is_bf16, compress<T>(is_bf16, packet));
  }
  return packet;
}
