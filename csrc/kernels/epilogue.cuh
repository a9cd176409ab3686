// What happens to a tile of the sum. An exchange calls `prepare` once, `fetch` as early as it has
// registers to spare, and `apply` on the sum. No epilogue knows how the sum came about.
#pragma once

#include "csrc/kernels/dtypes.cuh"
#include "csrc/kernels/launch.cuh"
#include "csrc/kernels/row_sum.cuh"

template <class K>
struct plain {};

template <class K>
ALLSUM_DEVICE void prepare(plain<K> &) {}

template <class K>
ALLSUM_DEVICE void fetch(plain<K> &, const Args &, Tile) {}

template <class K>
ALLSUM_DEVICE void apply(plain<K> &, const Args &args, const Launch &, Tile tile, typename K::Batch &sum) {
  store<K>(args, args.output, tile, sum);
}

// Shallow tiles are the small messages. They have no time for a late load, and registers to spare for
// an early one. Deeper tiles pass each operand through the residual's registers in turn.
template <class K>
struct rmsnorm {
  static constexpr bool kFetchesAll = K::kDepth == 1;
  typename K::Batch operands[kFetchesAll ? 3 : 1];
  uint32_t row_sums;
};

template <class K>
ALLSUM_DEVICE typename K::Batch &residual_of(rmsnorm<K> &norm) { return norm.operands[0]; }

template <class K>
ALLSUM_DEVICE typename K::Batch &weight_of(rmsnorm<K> &norm) { return norm.operands[norm.kFetchesAll ? 1 : 0]; }

template <class K>
ALLSUM_DEVICE typename K::Batch &bias_of(rmsnorm<K> &norm) { return norm.operands[norm.kFetchesAll ? 2 : 0]; }

template <class K>
ALLSUM_DEVICE bool widens_weights(const Args &args) {
  return K::T::kLanes == 8 && (args.steps & ALLSUM_DO_WIDEN_WEIGHTS);
}

template <class K>
ALLSUM_DEVICE void load_weight(rmsnorm<K> &norm, const Args &args, const allsum_weight &weight, Tile tile) {
  if (widens_weights<K>(args)) tile.room = 0;
  load<K>(args, weight.values, if_present(weight.values, tile), weight_of(norm));
}

// The fp32 weights of a 16-bit packet span two packets of their own.
template <class K, class T = typename K::T>
ALLSUM_DEVICE Floats<T> load_wide_weight(const Args &args, const allsum_tensor &weight, Tile tile, int p) {
  Floats<T> values;
  FOR_EACH(half, T::kLanes / 4) {
    uint32_t offset = 2 * offset_in_row(tile, p) + half * kPacketBytes;
    Packet packet = {};
    if (weight.data && offset < 2 * args.row_bytes) {
      packet = has_vectors<K>(weight, tile) ? load_weak(packet_at(weight.data, offset))
                                            : load_pieces(weight, offset, 2 * args.row_bytes - offset);
    }
    FOR_EACH(i, 4) values.lane[4 * half + i] = float_from_bits(packet.word[i]);
  }
  return values;
}

template <class T>
ALLSUM_DEVICE float sum_of_squares(Packet packet) {
  Floats<T> values = unpack<T>(packet);
  float sum = 0;
  FOR_EACH(i, T::kLanes) sum = fma_rn(values.lane[i], values.lane[i], sum);
  return sum;
}

template <class T>
ALLSUM_DEVICE Packet rescale(Packet packet, float scale, float offset, const Floats<T> &weights) {
  Floats<T> values = unpack<T>(packet);
  FOR_EACH(i, T::kLanes) {
    values.lane[i] = mul_rn(mul_rn(values.lane[i], scale), add_rn(offset, weights.lane[i]));
  }
  return pack(values);
}

// `norm` holds the tile of `weight`, unless that is widened.
template <class K>
ALLSUM_DEVICE void normalise(rmsnorm<K> &norm, const Args &args, const Launch &launch, Tile tile,
                             const allsum_weight &weight, typename K::Batch &row) {
  using T = typename K::T;
  float squares[K::kDepth];
  FOR_EACH(p, K::kDepth) squares[p] = sum_of_squares<T>(row[p]);
  // The cluster's other blocks must not finish a row with this thread's part missing.
  if (launch.failed) squares[0] = float_from_bits(kNanWord);
  float mean = div_rn(row_sum(squares, norm.row_sums), args.norm.hidden);
  float scale = rsqrt_rn(add_rn(mean, args.norm.eps));
  if (__builtin_expect(widens_weights<K>(args), 0)) {
    FOR_EACH(p, K::kDepth) {
      row[p] = rescale(row[p], scale, weight.offset, load_wide_weight<K>(args, weight.values, tile, p));
    }
  } else {
    FOR_EACH(p, K::kDepth) row[p] = rescale(row[p], scale, weight.offset, unpack<T>(weight_of(norm)[p]));
  }
}

template <class K>
ALLSUM_DEVICE void prepare(rmsnorm<K> &norm) {
  norm.row_sums = 0;
  prepare_row_sums();
}

template <class K>
ALLSUM_DEVICE void fetch(rmsnorm<K> &norm, const Args &args, Tile tile) {
  load<K>(args, args.norm.residual, if_present(args.norm.residual, tile), residual_of(norm));
  if (!norm.kFetchesAll) return;
  load_weight(norm, args, args.norm.weight, tile);
  load<K>(args, args.norm.bias, if_present(args.norm.bias, tile), bias_of(norm));
}

template <class K>
ALLSUM_DEVICE void apply(rmsnorm<K> &norm, const Args &args, const Launch &launch, Tile tile,
                         typename K::Batch &row) {
  using T = typename K::T;
  const allsum_norm_args &operands = args.norm;
  bool pre_norm = args.steps & ALLSUM_DO_PRE_NORM;
  if (operands.bias.data) {
    if (!norm.kFetchesAll) load<K>(args, operands.bias, tile, bias_of(norm));
    add_to<T>(row, bias_of(norm));
  }
  if (pre_norm) {
    load_weight(norm, args, operands.pre_weight, tile);
    normalise(norm, args, launch, tile, operands.pre_weight, row);
  }
  if (pre_norm || (operands.bias.data && !norm.kFetchesAll)) fetch(norm, args, tile);  // overwritten
  if (operands.residual.data) add_to<T>(row, residual_of(norm));
  if (!norm.kFetchesAll) load_weight(norm, args, operands.weight, tile);
  store<K>(args, operands.residual_out, if_present(operands.residual_out, tile), row);
  normalise(norm, args, launch, tile, operands.weight, row);
  store<K>(args, args.output, tile, row);
}
