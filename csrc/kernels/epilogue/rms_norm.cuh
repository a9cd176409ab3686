// The arithmetic of RMSNorm, on one packet.
#pragma once

#include "csrc/kernels/core/dtypes.cuh"
#include "csrc/kernels/core/tensor.cuh"

// The fp32 weights of a 16-bit packet span two packets of their own.
template <class K, class T = typename K::T>
ALLSUM_DEVICE Lanes<T> load_wide_weight(const Args &args, const allsum_tensor &weight, Tile tile,
                                        int p) {
  Lanes<T> values;
  FOR_EACH(half, T::kLanes / 4) {
    uint32_t offset = 2 * offset_in_row(tile, p) + half * kPacketBytes;
    Packet packet = {};
    if (weight.data && offset < 2 * args.row_bytes) {
      packet = has_vectors<K>(weight, tile)
                   ? load_weak(packet_at(weight.data, offset))
                   : load_pieces<false>(weight, offset, 2 * args.row_bytes - offset);
    }
    FOR_EACH(i, 4) values.lane[4 * half + i] = float_from_bits(packet.word[i]);
  }
  return values;
}

template <class T>
ALLSUM_DEVICE float sum_of_squares(Packet packet) {
  Lanes<T> values = unpack<T>(packet);
  float sum = 0;
  FOR_EACH(i, T::kLanes) sum = fma_rn(values.lane[i], values.lane[i], sum);
  return sum;
}

struct NormConstants {
  float hidden, hidden_inverse, eps, offset;
};

ALLSUM_DEVICE NormConstants constants_of(const Args &args, const allsum_weight &weight) {
  return {args.norm.hidden, args.norm.hidden_inverse, args.norm.eps, weight.offset};
}

ALLSUM_DEVICE float scale_for(float squares, NormConstants constants) {
  float mean = divide_magnitude(squares, constants.hidden, constants.hidden_inverse);
  return rsqrt_rn(add_rn(mean, constants.eps));
}

template <class T>
ALLSUM_DEVICE Packet rescale(Packet packet, float scale, float offset, const Lanes<T> &weights) {
  Lanes<T> values = unpack<T>(packet);
  FOR_EACH(i, T::kLanes) {
    values.lane[i] = mul_rn(mul_rn(values.lane[i], scale), add_rn(offset, weights.lane[i]));
  }
  return pack(values);
}
