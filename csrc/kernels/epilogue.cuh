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
ALLSUM_DEVICE void emit(Plain<K> &, const Args &, Launch &, typename K::Batch &) {}

template <class K>
ALLSUM_DEVICE void deliver(Plain<K> &, const Args &args, Tile tile, typename K::Batch &batch) {
  store<K>(args, place_in(args.output, tile), batch);
}

enum Operand { kResidual, kWeight, kResidualOut, kOutput, kOperands };

// Deeper tiles pass each operand through the same registers in turn.
template <class K>
struct RmsNorm {
  static constexpr bool kFetchesWeight = K::kDepth == 1;
  static constexpr bool kHoldsOperands = K::kHolds && K::kRanks <= 4 && !K::kRich;
  Tile tile;
  Place places[kOperands];  // like the next, only if it holds them
  NormConstants constants;
  RowReduction<K> row;
  CodePlace codes;       // of a shallow tile, found while the warps meet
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
ALLSUM_DEVICE Place find_place(const Args &args, Tile tile, int which) {
  if (which == kResidual) return place_if_present(args.norm.residual, tile);
  if (which == kWeight) return weight_place<K>(args, args.norm.weight, tile);
  if (which == kResidualOut) return place_if_present(args.norm.residual_out, tile);
  return place_in(args.output, tile);
}

template <class K>
ALLSUM_DEVICE Place place_of(const RmsNorm<K> &norm, const Args &args, Operand which) {
  return norm.kHoldsOperands ? norm.places[which] : find_place<K>(args, norm.tile, which);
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
  // No sum of squares is negative, so this tells the whole team that its row lacks a part.
  if (launch.failed) squares[0] = float_from_bits(kSignBit | kInfinityBits);
  start_row_reduction<Sum>(norm.row, squares);
}

// `norm` holds the tile of `weight`, unless that is widened.
template <class K>
ALLSUM_DEVICE void finish_norm(RmsNorm<K> &norm, const Args &args, Launch &launch,
                               const allsum_weight &weight, typename K::Batch &row) {
  using T = typename K::T;
  NormConstants constants = norm.kHoldsOperands ? norm.constants : constants_of(args, weight);
  float squares = finish_row_reduction<Sum>(args, norm.row);
  launch.failed |= squares < 0;
  float scale = scale_for(squares, constants);
  if (K::kDepth > 1) FOR_EACH(p, K::kDepth) FOR_EACH(i, 4) forget(row[p].word[i]);
  if constexpr (K::kRich && T::kLanes == 8) {
    if (widens_weights<K>(args)) {
      FOR_EACH(p, K::kDepth) {
        row[p] = rescale(row[p], scale, constants.offset,
                         load_wide_weight<K>(args, weight.values, norm.tile, p));
      }
      return;
    }
  }
  FOR_EACH(p, K::kDepth) {
    row[p] = rescale(row[p], scale, constants.offset, unpack<T>(weight_of(norm)[p]));
  }
}

template <class K>
ALLSUM_DEVICE void prepare(RmsNorm<K> &norm, const Args &args) {
  norm.row = prepare_row_reduction<K>(args);
}

template <class K>
ALLSUM_DEVICE void aim(RmsNorm<K> &norm, const Args &args, Tile tile) {
  norm.tile = tile;
  if (!norm.kHoldsOperands) return;
  FOR_EACH(which, kOperands) norm.places[which] = place_ahead<K>(find_place<K>(args, tile, which));
  NormConstants given = constants_of(args, args.norm.weight);
  norm.constants = {hold(given.hidden), hold(given.hidden_inverse), hold(given.eps),
                    hold(given.offset)};
}

template <class K>
ALLSUM_DEVICE void fetch(RmsNorm<K> &norm, const Args &args) {
  load_addend(norm, args, place_of(norm, args, kResidual));
  if (norm.kFetchesWeight) load<K>(args, place_of(norm, args, kWeight), weight_of(norm));
  norm.given_scale = bits_from_float(1);
  if (takes<K>(args, ALLSUM_DO_QUANTISE) && args.quant.scale) {
    norm.given_scale = load_weak(at<uint32_t>(args.quant.scale, 0));
  }
}

// The rare steps before the residual. They overwrite what was fetched.
template <class K>
ALLSUM_DEVICE void add_bias_and_pre_norm(RmsNorm<K> &norm, const Args &args, Launch &launch,
                                         typename K::Batch &row) {
  load_addend(norm, args, place_if_present(args.norm.bias, norm.tile));
  add_to<typename K::T>(row, addend_of(norm));
  if (takes<K>(args, ALLSUM_DO_PRE_NORM)) {
    const allsum_weight &weight = args.norm.pre_weight;
    load<K>(args, weight_place<K>(args, weight, norm.tile), weight_of(norm));
    start_norm(norm, launch, row);
    finish_norm(norm, args, launch, weight, row);
  }
  fetch(norm, args);
}

template <class K>
ALLSUM_DEVICE void absorb(RmsNorm<K> &norm, const Args &args, Launch &launch,
                          typename K::Batch &row) {
  if constexpr (K::kRich) {
    if (takes<K>(args, ALLSUM_DO_BIAS | ALLSUM_DO_PRE_NORM))
      add_bias_and_pre_norm(norm, args, launch, row);
  }
  add_to<typename K::T>(row, addend_of(norm));
  if (!norm.kFetchesWeight) load<K>(args, place_of(norm, args, kWeight), weight_of(norm));
  if (!takes<K>(args, ALLSUM_DO_SKIP_NORM)) start_norm(norm, launch, row);
  store<K>(args, place_of(norm, args, kResidualOut), row);
  if (!takes<K>(args, ALLSUM_DO_QUANTISE)) return;
  norm.factor = given_factor<K>(args, norm.given_scale);
  if (!K::kHolds) return;
  norm.codes = place_codes<K>(args, norm.tile, 0);
  norm.codes.codes = hold(norm.codes.codes);
  if (!has_format<K>(args, ALLSUM_FP8_STATIC)) norm.codes.scale = hold(norm.codes.scale);
}

// With no output to store, ranks pass on quantised rows, which are shorter.
template <class K>
ALLSUM_DEVICE bool emits_codes(const Args &args) {
  return takes<K>(args, ALLSUM_DO_QUANTISE) && !args.output.data;
}

template <class K>
ALLSUM_DEVICE void store_as_codes(RmsNorm<K> &norm, const Args &args, Tile tile,
                                  typename K::Batch &row, bool is_own) {
  typename K::Batch codes;
  copy(codes, row);
  if (is_own || !emits_codes<K>(args)) quantise(args, norm.row, norm.factor, codes);
  FOR_EACH(p, K::kDepth) {
    CodePlace place = K::kHolds && is_own ? norm.codes : place_codes<K>(args, tile, p);
    store_quantised<K>(args, place, codes[p]);
  }
  if (emits_codes<K>(args)) copy(row, codes);
}

// `row` is the norm's output, or what another rank's `emit` left.
template <class K>
ALLSUM_DEVICE void store_outputs(RmsNorm<K> &norm, const Args &args, Place output,
                                 typename K::Batch &row, bool is_own) {
  if (!emits_codes<K>(args)) store<K>(args, output, row);
  if constexpr (kMayTake<K, ALLSUM_DO_QUANTISE>) {
    if (takes<K>(args, ALLSUM_DO_QUANTISE)) store_as_codes(norm, args, output.tile, row, is_own);
  }
}

template <class K>
ALLSUM_DEVICE void emit(RmsNorm<K> &norm, const Args &args, Launch &launch,
                        typename K::Batch &row) {
  if (!takes<K>(args, ALLSUM_DO_SKIP_NORM)) {
    finish_norm(norm, args, launch, args.norm.weight, row);
  }
  store_outputs(norm, args, place_of(norm, args, kOutput), row, true);
}

template <class K>
ALLSUM_DEVICE void deliver(RmsNorm<K> &norm, const Args &args, Tile tile, typename K::Batch &row) {
  store_outputs(norm, args, place_in(args.output, tile), row, false);
}

template <class K>
using Epilogue = std::conditional_t<K::kNorm, RmsNorm<K>, Plain<K>>;
