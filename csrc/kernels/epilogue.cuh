// What happens to a tile of the sum. No epilogue knows how the sum came about. An exchange calls:
//
//   prepare  once, before the PDL wait
//   aim      for each tile; the first time, also before that wait
//   fetch    as early as it has registers to spare
//   absorb   on the sum. Until `emit` the team's warps are meeting, which leaves time for other
//   work emit     to store the rest
#pragma once

#include <type_traits>

#include "csrc/kernels/dtypes.cuh"
#include "csrc/kernels/launch.cuh"
#include "csrc/kernels/row_sum.cuh"

template <class K>
struct Plain {
  Place output;
};

template <class K>
ALLSUM_DEVICE void prepare(Plain<K> &, const Args &) {}

template <class K>
ALLSUM_DEVICE void aim(Plain<K> &epilogue, const Args &args, Tile tile) {
  epilogue.output = place_ahead<K>(args.output, tile);
}

template <class K>
ALLSUM_DEVICE void fetch(Plain<K> &, const Args &) {}

template <class K>
ALLSUM_DEVICE void absorb(Plain<K> &epilogue, const Args &args, const Launch &,
                          typename K::Batch &sum) {
  store<K>(args, epilogue.output, sum);
}

template <class K>
ALLSUM_DEVICE void emit(Plain<K> &, const Args &, typename K::Batch &) {}

// Deeper tiles pass each operand through the same registers in turn.
template <class K>
struct RmsNorm {
  static constexpr bool kFetchesWeight = K::kDepth == 1;
  Place output;
  RowSum<K> squares;
  typename K::Batch operands[kFetchesWeight ? 2 : 1];
};

template <class K>
ALLSUM_DEVICE typename K::Batch &addend_of(RmsNorm<K> &norm) {
  return norm.operands[0];
}

template <class K>
ALLSUM_DEVICE typename K::Batch &weight_of(RmsNorm<K> &norm) {
  return norm.operands[norm.kFetchesWeight];
}

template <class K>
ALLSUM_DEVICE bool widens_weights(const Args &args) {
  return !K::kLean && K::T::kLanes == 8 && (args.steps & ALLSUM_DO_WIDEN_WEIGHTS);
}

template <class K>
ALLSUM_DEVICE void load_addend(RmsNorm<K> &norm, const Args &args, const allsum_tensor &addend) {
  load<K>(args, place_if_present(addend, norm.output.tile), addend_of(norm),
          minus_zeros<typename K::T>());
}

template <class K>
ALLSUM_DEVICE void load_weight(RmsNorm<K> &norm, const Args &args, const allsum_weight &weight) {
  Tile tile = norm.output.tile;
  if (widens_weights<K>(args)) tile.room = 0;
  load<K>(args, place_if_present(weight.values, tile), weight_of(norm));
}

// The fp32 weights of a 16-bit packet span two packets of their own.
template <class K, class T = typename K::T>
ALLSUM_DEVICE Floats<T> load_wide_weight(const Args &args, const allsum_tensor &weight, Tile tile,
                                         int p) {
  Floats<T> values;
  FOR_EACH(half, T::kLanes / 4) {
    uint32_t offset = 2 * offset_in_row(tile, p) + half * kPacketBytes;
    Packet packet = {};
    if (weight.data && offset < 2 * args.row_bytes) {
      packet = has_vectors<K>(weight, tile)
                   ? load_weak(packet_at(weight.data, offset))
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

template <class K>
ALLSUM_DEVICE void start_norm(RmsNorm<K> &norm, const Launch &launch,
                              const typename K::Batch &row) {
  float squares[K::kDepth];
  FOR_EACH(p, K::kDepth) squares[p] = sum_of_squares<typename K::T>(row[p]);
  // The cluster's other blocks must not finish a row with this thread's part missing.
  if (launch.failed) squares[0] = float_from_bits(kNanWord);
  start_row_sum(norm.squares, squares);
}

// `norm` holds the tile of `weight`, unless that is widened.
template <class K>
ALLSUM_DEVICE void finish_norm(RmsNorm<K> &norm, const Args &args, const allsum_weight &weight,
                               typename K::Batch &row) {
  using T = typename K::T;
  float mean = div_rn(finish_row_sum(args, norm.squares), args.norm.hidden);
  float scale = rsqrt_rn(add_rn(mean, args.norm.eps));
  if (K::kDepth > 1) FOR_EACH(p, K::kDepth) FOR_EACH(i, 4) forget(row[p].word[i]);
  if (widens_weights<K>(args)) {
    FOR_EACH(p, K::kDepth) {
      row[p] = rescale(row[p], scale, weight.offset,
                       load_wide_weight<K>(args, weight.values, norm.output.tile, p));
    }
  } else {
    FOR_EACH(p, K::kDepth)
    row[p] = rescale(row[p], scale, weight.offset, unpack<T>(weight_of(norm)[p]));
  }
}

template <class K>
ALLSUM_DEVICE void prepare(RmsNorm<K> &norm, const Args &args) {
  norm.squares = prepare_row_sum<K>(args);
}

template <class K>
ALLSUM_DEVICE void aim(RmsNorm<K> &norm, const Args &args, Tile tile) {
  norm.output = place_ahead<K>(args.output, tile);
}

template <class K>
ALLSUM_DEVICE void fetch(RmsNorm<K> &norm, const Args &args) {
  load_addend(norm, args, args.norm.residual);
  if (norm.kFetchesWeight) load_weight(norm, args, args.norm.weight);
}

// The rare steps before the residual. They overwrite what was fetched.
template <class K>
ALLSUM_DEVICE void add_bias_and_pre_norm(RmsNorm<K> &norm, const Args &args, const Launch &launch,
                                         typename K::Batch &row) {
  load_addend(norm, args, args.norm.bias);
  add_to<typename K::T>(row, addend_of(norm));
  if (!K::kLean && (args.steps & ALLSUM_DO_PRE_NORM)) {
    load_weight(norm, args, args.norm.pre_weight);
    start_norm(norm, launch, row);
    finish_norm(norm, args, args.norm.pre_weight, row);
  }
  fetch(norm, args);
}

template <class K>
ALLSUM_DEVICE void absorb(RmsNorm<K> &norm, const Args &args, const Launch &launch,
                          typename K::Batch &row) {
  if (args.steps & (ALLSUM_DO_BIAS | ALLSUM_DO_PRE_NORM))
    add_bias_and_pre_norm(norm, args, launch, row);
  add_to<typename K::T>(row, addend_of(norm));
  if (!norm.kFetchesWeight) load_weight(norm, args, args.norm.weight);
  start_norm(norm, launch, row);
  store<K>(args, place_if_present(args.norm.residual_out, norm.output.tile), row);
}

template <class K>
ALLSUM_DEVICE void emit(RmsNorm<K> &norm, const Args &args, typename K::Batch &row) {
  finish_norm(norm, args, args.norm.weight, row);
  store<K>(args, norm.output, row);
}

template <class K>
using Epilogue = std::conditional_t<K::kNorm, RmsNorm<K>, Plain<K>>;
