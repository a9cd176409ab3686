// What happens to a tile of the sum. No epilogue knows how the sum came about. An exchange calls:
//
//   prepare  once, before the PDL wait
//   aim      for each tile; the first time, also before that wait
//   fetch    as early as it has registers to spare
//   absorb   on the sum. Until `emit` the team's warps are meeting, which leaves time for chores
//   emit     to store the rest. It leaves the output in the batch, or else its quantised form
//   deliver  to store what another rank's `emit` left
#pragma once

#include <type_traits>

#include "csrc/kernels/codes.cuh"
#include "csrc/kernels/launch.cuh"
#include "csrc/kernels/norm.cuh"

template <class K>
struct Plain {
  Place output;
};

template <class K>
ALLSUM_DEVICE void prepare(Plain<K> &, const Args &) {}

template <class K>
ALLSUM_DEVICE void aim(Plain<K> &epilogue, const Args &args, Tile tile) {
  epilogue.output = place_ahead<K>(place_in(args.output, tile));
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

template <class K>
ALLSUM_DEVICE void deliver(Plain<K> &, const Args &args, Tile tile, typename K::Batch &batch) {
  store<K>(args, place_in(args.output, tile), batch);
}

// Where a tile's operands lie, and the constants that go with them.
struct Operands {
  Place residual, weight, residual_out, output;
  QuantisedRow codes;
  NormConstants constants;
  float weight_offset;
};

// Deeper tiles pass each operand through the same registers in turn.
template <class K>
struct RmsNorm {
  static constexpr bool kFetchesWeight = K::kDepth == 1;
  Tile tile;
  Operands held;  // if the kernel holds any
  RowReduction<K> row;
  uint32_t given_scale;  // the caller's, as fetched
  float factor;          // what quantise makes of it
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
  return K::T::kLanes == 8 && takes<K>(args, ALLSUM_DO_WIDEN_WEIGHTS);
}

// Widened weights are loaded where they are used.
template <class K>
ALLSUM_DEVICE Place weight_place(const Args &args, const allsum_weight &weight, Tile tile) {
  return place_if_present(weight.values, only_if(!widens_weights<K>(args), tile));
}

template <class K>
ALLSUM_DEVICE Operands find_operands(const Args &args, Tile tile) {
  const allsum_norm_args &norm = args.norm;
  QuantisedRow codes = K::kSteps & ALLSUM_DO_QUANTISE ? quantised_row(args, tile) : QuantisedRow{};
  if (K::kSteps & ALLSUM_DO_QUANTISE) codes = {ahead<K>(codes.codes), ahead<K>(codes.scales)};
  return {place_ahead<K>(place_if_present(norm.residual, tile)),
          place_ahead<K>(weight_place<K>(args, norm.weight, tile)),
          place_ahead<K>(place_if_present(norm.residual_out, tile)),
          place_ahead<K>(place_in(args.output, tile)),
          codes,
          {ahead<K>(norm.hidden), ahead<K>(norm.hidden_inverse), ahead<K>(norm.eps)},
          ahead<K>(norm.weight.offset)};
}

template <class K>
ALLSUM_DEVICE Operands operands_of(const RmsNorm<K> &norm, const Args &args) {
  return K::kHolds ? norm.held : find_operands<K>(args, norm.tile);
}

template <class K>
ALLSUM_DEVICE void load_addend(RmsNorm<K> &norm, const Args &args, Place addend) {
  load<K>(args, addend, addend_of(norm), minus_zeros<typename K::T>());
}

template <class K>
ALLSUM_DEVICE void start_norm(RmsNorm<K> &norm, const Launch &launch,
                              const typename K::Batch &row) {
  float squares[K::kDepth];
  FOR_EACH(p, K::kDepth) squares[p] = sum_of_squares<typename K::T>(row[p]);
  // The cluster's other blocks must not finish a row with this thread's part missing.
  if (launch.failed) squares[0] = float_from_bits(kNanBits);
  start_row_reduction<Sum>(norm.row, squares);
}

// `norm` holds the tile of `weight`, unless that is widened.
template <class K>
ALLSUM_DEVICE void finish_norm(RmsNorm<K> &norm, const Args &args, const allsum_tensor &weight,
                               float offset, typename K::Batch &row) {
  using T = typename K::T;
  float scale = scale_for(finish_row_reduction<Sum>(args, norm.row), operands_of(norm, args).constants);
  if (K::kDepth > 1) FOR_EACH(p, K::kDepth) FOR_EACH(i, 4) forget(row[p].word[i]);
  if (widens_weights<K>(args)) {
    FOR_EACH(p, K::kDepth) {
      row[p] = rescale(row[p], scale, offset,
                       load_wide_weight<K>(args, weight, norm.tile, p));
    }
  } else {
    FOR_EACH(p, K::kDepth)
    row[p] = rescale(row[p], scale, offset, unpack<T>(weight_of(norm)[p]));
  }
}

template <class K>
ALLSUM_DEVICE void prepare(RmsNorm<K> &norm, const Args &args) {
  norm.row = prepare_row_reduction<K>(args);
}

template <class K>
ALLSUM_DEVICE void aim(RmsNorm<K> &norm, const Args &args, Tile tile) {
  norm.tile = tile;
  if (K::kHolds) norm.held = find_operands<K>(args, tile);
}

template <class K>
ALLSUM_DEVICE void fetch(RmsNorm<K> &norm, const Args &args) {
  load_addend(norm, args, operands_of(norm, args).residual);
  if (norm.kFetchesWeight) load<K>(args, operands_of(norm, args).weight, weight_of(norm));
  norm.given_scale = bits_from_float(1);
  if (takes<K>(args, ALLSUM_DO_QUANTISE) && args.quant.scale) {
    norm.given_scale = load_weak(at<uint32_t>(args.quant.scale, 0));
  }
}

// The rare steps before the residual. They overwrite what was fetched.
template <class K>
ALLSUM_DEVICE void add_bias_and_pre_norm(RmsNorm<K> &norm, const Args &args, const Launch &launch,
                                         typename K::Batch &row) {
  load_addend(norm, args, place_if_present(args.norm.bias, norm.tile));
  add_to<typename K::T>(row, addend_of(norm));
  if (takes<K>(args, ALLSUM_DO_PRE_NORM)) {
    const allsum_weight &weight = args.norm.pre_weight;
    load<K>(args, weight_place<K>(args, weight, norm.tile), weight_of(norm));
    start_norm(norm, launch, row);
    finish_norm(norm, args, weight.values, weight.offset, row);
  }
  fetch(norm, args);
}

template <class K>
ALLSUM_DEVICE void absorb(RmsNorm<K> &norm, const Args &args, const Launch &launch,
                          typename K::Batch &row) {
  if (takes<K>(args, ALLSUM_DO_BIAS | ALLSUM_DO_PRE_NORM)) {
    add_bias_and_pre_norm(norm, args, launch, row);
  }
  add_to<typename K::T>(row, addend_of(norm));
  if (!norm.kFetchesWeight) load<K>(args, operands_of(norm, args).weight, weight_of(norm));
  if (!takes<K>(args, ALLSUM_DO_SKIP_NORM)) start_norm(norm, launch, row);
  store<K>(args, operands_of(norm, args).residual_out, row);
  if (takes<K>(args, ALLSUM_DO_QUANTISE)) norm.factor = given_factor(args.quant, norm.given_scale);
}

// With no output to store, ranks pass on quantised rows, which are shorter.
template <class K>
ALLSUM_DEVICE bool emits_codes(const Args &args) {
  return takes<K>(args, ALLSUM_DO_QUANTISE) && !args.output.data;
}

// `row` is the norm's output, unless it `is_quantised` already.
template <class K>
ALLSUM_DEVICE void store_outputs(RmsNorm<K> &norm, const Args &args, Place output, QuantisedRow place,
                                 typename K::Batch &row, bool is_quantised) {
  if (!emits_codes<K>(args)) store<K>(args, output, row);
  if (!takes<K>(args, ALLSUM_DO_QUANTISE)) return;
  typename K::Batch codes;
  copy(codes, row);
  if (!is_quantised) quantise(args, norm.row, norm.factor, codes);
  FOR_EACH(p, K::kDepth) store_quantised<K>(args, place, output.tile, p, codes[p]);
  if (emits_codes<K>(args)) copy(row, codes);
}

template <class K>
ALLSUM_DEVICE void emit(RmsNorm<K> &norm, const Args &args, typename K::Batch &row) {
  Operands operands = operands_of(norm, args);
  if (!takes<K>(args, ALLSUM_DO_SKIP_NORM)) {
    finish_norm(norm, args, args.norm.weight.values, operands.weight_offset, row);
  }
  store_outputs(norm, args, operands.output, operands.codes, row, false);
}

template <class K>
ALLSUM_DEVICE void deliver(RmsNorm<K> &norm, const Args &args, Tile tile, typename K::Batch &row) {
  store_outputs(norm, args, place_in(args.output, tile), quantised_row(args, tile), row, emits_codes<K>(args));
}

template <class K>
using Epilogue = std::conditional_t<K::kNorm, RmsNorm<K>, Plain<K>>;
