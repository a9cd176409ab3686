// What happens to a tile of the sum: a plain store, or RMSNorm and its fusions. An exchange calls:
//
//   init_epilogue    once, before the PDL wait
//   set_tile         for each tile; the first time, also before that wait
//   prefetch         to load the residual and the weight, as early as registers allow
//   begin_epilogue   on the sum. This starts the row's reduction, and other work can overlap it
//   finish_epilogue  to store the rest. The fragment then holds the output, or its quantised form
//   store_gathered   to store a fragment that another rank has finished
#pragma once

#include <type_traits>

#include "csrc/kernels/core/launch.cuh"
#include "csrc/kernels/epilogue/quant_store.cuh"
#include "csrc/kernels/epilogue/rms_norm.cuh"

template <class K>
struct Plain {
  TileRef output;
};

template <class K>
ALLSUM_DEVICE void init_epilogue(Plain<K> &, const Args &) {}

template <class K>
ALLSUM_DEVICE void set_tile(Plain<K> &epilogue, const Args &args, Tile tile) {
  epilogue.output = precompute_ref<K>(tile_ref(args.output, tile));
}

template <class K>
ALLSUM_DEVICE void prefetch(Plain<K> &, const Args &) {}

template <class K>
ALLSUM_DEVICE void begin_epilogue(Plain<K> &epilogue, const Args &args, const Launch &,
                                  typename K::Fragment &sum) {
  store<K>(args, epilogue.output, sum);
}

template <class K>
ALLSUM_DEVICE void finish_epilogue(Plain<K> &, const Args &, Launch &, typename K::Fragment &) {}

template <class K>
ALLSUM_DEVICE void store_gathered(Plain<K> &, const Args &args, Tile tile,
                                  typename K::Fragment &fragment) {
  store<K>(args, tile_ref(args.output, tile), fragment);
}

enum Operand { kResidual, kWeight, kResidualOut, kOutput, kOperands };

// Deeper tiles pass each operand through the same registers in turn.
template <class K>
struct RmsNorm {
  static constexpr bool kPrefetchesWeight = K::kDepth == 1;
  static constexpr bool kPrecomputesOperands =
      K::kPrecomputesAddresses && K::kRanks <= 4 && !K::kAllFusions;
  Tile tile;
  TileRef refs[kOperands];  // this and the next: only if kPrecomputesOperands
  NormConstants constants;
  RowReduction<K> row;
  QuantRef codes;        // at depth 1, computed during the row reduction
  uint32_t given_scale;  // the caller's
  float factor;          // what quantise makes of it
  typename K::Fragment operands[kPrefetchesWeight ? 2 : 1];
};

template <class K>
ALLSUM_DEVICE typename K::Fragment &addend_of(RmsNorm<K> &norm) {
  return norm.operands[0];
}

template <class K>
ALLSUM_DEVICE typename K::Fragment &weight_of(RmsNorm<K> &norm) {
  return norm.operands[norm.kPrefetchesWeight];
}

template <class K>
ALLSUM_DEVICE bool has_fp32_weights(const Args &args) {
  return K::T::kLanes == 8 && has_feature<K>(args, ALLSUM_FEATURE_FP32_WEIGHTS);
}

// fp32 weights of a 16-bit tensor are loaded where they are used.
template <class K>
ALLSUM_DEVICE TileRef weight_ref(const Args &args, const allsum_weight &weight, Tile tile) {
  return optional_tile_ref(weight.values, only_if(!has_fp32_weights<K>(args), tile));
}

template <class K>
ALLSUM_DEVICE TileRef find_operand(const Args &args, Tile tile, int which) {
  if (which == kResidual) return optional_tile_ref(args.norm.residual, tile);
  if (which == kWeight) return weight_ref<K>(args, args.norm.weight, tile);
  if (which == kResidualOut) return optional_tile_ref(args.norm.residual_out, tile);
  return tile_ref(args.output, tile);
}

template <class K>
ALLSUM_DEVICE TileRef operand_ref(const RmsNorm<K> &norm, const Args &args, Operand which) {
  return norm.kPrecomputesOperands ? norm.refs[which] : find_operand<K>(args, norm.tile, which);
}

template <class K>
ALLSUM_DEVICE void load_addend(RmsNorm<K> &norm, const Args &args, TileRef addend) {
  load<K>(args, addend, addend_of(norm), minus_zeros<typename K::T>());
}

template <class K>
ALLSUM_DEVICE void start_norm(RmsNorm<K> &norm, const Launch &launch,
                              const typename K::Fragment &row) {
  float squares[K::kDepth];
  FOR_EACH(p, K::kDepth) squares[p] = sum_of_squares<typename K::T>(row[p]);
  // No sum of squares is negative, so this tells the whole team that its row is incomplete.
  if (launch.failed) squares[0] = float_from_bits(kSignBit | kInfinityBits);
  start_row_reduction<Sum>(norm.row, squares);
}

// `norm` holds the tile of `weight`, unless that is fp32 for a 16-bit tensor.
template <class K>
ALLSUM_DEVICE void finish_norm(RmsNorm<K> &norm, const Args &args, Launch &launch,
                               const allsum_weight &weight, typename K::Fragment &row) {
  using T = typename K::T;
  NormConstants constants = norm.kPrecomputesOperands ? norm.constants : constants_of(args, weight);
  float squares = finish_row_reduction<Sum>(args, norm.row);
  launch.failed |= squares < 0;
  float scale = scale_for(squares, constants);
  if (K::kDepth > 1) FOR_EACH(p, K::kDepth) FOR_EACH(i, 4) opaque_to_compiler(row[p].word[i]);
  if constexpr (K::kAllFusions && T::kLanes == 8) {
    if (has_fp32_weights<K>(args)) {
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
ALLSUM_DEVICE void init_epilogue(RmsNorm<K> &norm, const Args &args) {
  norm.row = init_row_reduction<K>(args);
}

template <class K>
ALLSUM_DEVICE void set_tile(RmsNorm<K> &norm, const Args &args, Tile tile) {
  norm.tile = tile;
  if (!norm.kPrecomputesOperands) return;
  FOR_EACH(which, kOperands)
  norm.refs[which] = precompute_ref<K>(find_operand<K>(args, tile, which));
  NormConstants given = constants_of(args, args.norm.weight);
  norm.constants = {pin_in_register(given.hidden), pin_in_register(given.hidden_inverse),
                    pin_in_register(given.eps), pin_in_register(given.offset)};
}

template <class K>
ALLSUM_DEVICE void prefetch(RmsNorm<K> &norm, const Args &args) {
  load_addend(norm, args, operand_ref(norm, args, kResidual));
  if (norm.kPrefetchesWeight) load<K>(args, operand_ref(norm, args, kWeight), weight_of(norm));
  norm.given_scale = bits_from_float(1);
  if (has_feature<K>(args, ALLSUM_FEATURE_QUANTISE) && args.quant.scale) {
    norm.given_scale = load_weak(at<uint32_t>(args.quant.scale, 0));
  }
}

// The rare steps before the residual. They overwrite what was prefetched.
template <class K>
ALLSUM_DEVICE void add_bias_and_pre_norm(RmsNorm<K> &norm, const Args &args, Launch &launch,
                                         typename K::Fragment &row) {
  load_addend(norm, args, optional_tile_ref(args.norm.bias, norm.tile));
  add_to<typename K::T>(row, addend_of(norm));
  if (has_feature<K>(args, ALLSUM_FEATURE_PRE_NORM)) {
    const allsum_weight &weight = args.norm.pre_weight;
    load<K>(args, weight_ref<K>(args, weight, norm.tile), weight_of(norm));
    start_norm(norm, launch, row);
    finish_norm(norm, args, launch, weight, row);
  }
  prefetch(norm, args);
}

template <class K>
ALLSUM_DEVICE void begin_epilogue(RmsNorm<K> &norm, const Args &args, Launch &launch,
                                  typename K::Fragment &row) {
  if constexpr (K::kAllFusions) {
    if (has_feature<K>(args, ALLSUM_FEATURE_BIAS | ALLSUM_FEATURE_PRE_NORM))
      add_bias_and_pre_norm(norm, args, launch, row);
  }
  add_to<typename K::T>(row, addend_of(norm));
  if (!norm.kPrefetchesWeight) load<K>(args, operand_ref(norm, args, kWeight), weight_of(norm));
  if (!has_feature<K>(args, ALLSUM_FEATURE_SKIP_NORM)) start_norm(norm, launch, row);
  store<K>(args, operand_ref(norm, args, kResidualOut), row);
  if (!has_feature<K>(args, ALLSUM_FEATURE_QUANTISE)) return;
  norm.factor = given_factor<K>(args, norm.given_scale);
  if (!K::kPrecomputesAddresses) return;
  norm.codes = quant_ref<K>(args, norm.tile, 0);
  norm.codes.codes = pin_in_register(norm.codes.codes);
  if (!has_format<K>(args, ALLSUM_FP8_STATIC)) norm.codes.scale = pin_in_register(norm.codes.scale);
}

// With no output to store, ranks pass on quantised rows, which are shorter.
template <class K>
ALLSUM_DEVICE bool exchanges_codes(const Args &args) {
  return has_feature<K>(args, ALLSUM_FEATURE_QUANTISE) && !args.output.data;
}

template <class K>
ALLSUM_DEVICE void store_as_codes(RmsNorm<K> &norm, const Args &args, Tile tile,
                                  typename K::Fragment &row, bool is_own) {
  typename K::Fragment codes;
  copy(codes, row);
  if (is_own || !exchanges_codes<K>(args)) quantise(args, norm.row, norm.factor, codes);
  FOR_EACH(p, K::kDepth) {
    QuantRef ref = K::kPrecomputesAddresses && is_own ? norm.codes : quant_ref<K>(args, tile, p);
    store_quantised<K>(args, ref, codes[p]);
  }
  if (exchanges_codes<K>(args)) copy(row, codes);
}

// `row` is the norm's output, or what another rank's finish_epilogue left.
template <class K>
ALLSUM_DEVICE void store_outputs(RmsNorm<K> &norm, const Args &args, TileRef output,
                                 typename K::Fragment &row, bool is_own) {
  if (!exchanges_codes<K>(args)) store<K>(args, output, row);
  if constexpr (kMayHave<K, ALLSUM_FEATURE_QUANTISE>) {
    if (has_feature<K>(args, ALLSUM_FEATURE_QUANTISE))
      store_as_codes(norm, args, output.tile, row, is_own);
  }
}

template <class K>
ALLSUM_DEVICE void finish_epilogue(RmsNorm<K> &norm, const Args &args, Launch &launch,
                                   typename K::Fragment &row) {
  if (!has_feature<K>(args, ALLSUM_FEATURE_SKIP_NORM)) {
    finish_norm(norm, args, launch, args.norm.weight, row);
  }
  store_outputs(norm, args, operand_ref(norm, args, kOutput), row, true);
}

template <class K>
ALLSUM_DEVICE void store_gathered(RmsNorm<K> &norm, const Args &args, Tile tile,
                                  typename K::Fragment &row) {
  store_outputs(norm, args, tile_ref(args.output, tile), row, false);
}

template <class K>
using Epilogue = std::conditional_t<K::kNorm, RmsNorm<K>, Plain<K>>;
