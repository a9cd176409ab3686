// What happens to a tile of the sum. An exchange calls `prepare` once, `fetch` as early as it has
// registers to spare, and `apply` on the sum. No epilogue knows how the sum came about.
#pragma once

#include "csrc/kernels/dtypes.cuh"
#include "csrc/kernels/launch.cuh"
#include "csrc/kernels/row_sum.cuh"

template <class T, int Depth>
struct plain {};

template <class T, int Depth>
ALLSUM_DEVICE void prepare(plain<T, Depth> &) {}

template <class T, int Depth>
ALLSUM_DEVICE void fetch(plain<T, Depth> &, const Args &, Tile) {}

template <class T, int Depth>
ALLSUM_DEVICE void apply(plain<T, Depth> &, const Args &args, const Launch &, Tile tile,
                         const Batch<Depth> &sum) {
  store(args, args.output, tile, sum);
}

template <class T, int Depth>
struct rmsnorm {
  // Shallow tiles are the small messages: they have registers to spare, and no time for a late load.
  static constexpr bool kFetchesAll = Depth == 1;
  Batch<Depth> residual;
  Batch<Depth> bias;
  Batch<Depth> weight;
  uint32_t row_sums;
};

template <class T>
ALLSUM_DEVICE bool widens_weights(const Args &args) {
  return T::kLanes == 8 && (args.steps & ALLSUM_DO_WIDEN_WEIGHTS);
}

template <class T, int Depth>
ALLSUM_DEVICE Batch<Depth> load_weight(const Args &args, const allsum_weight &weight, Tile tile) {
  return widens_weights<T>(args) ? Batch<Depth>{} : load<Depth>(args, weight.values, tile);
}

// The fp32 weights of a 16-bit packet span two packets of their own.
template <class T>
ALLSUM_DEVICE Floats<T> load_wide_weight(const Args &args, const allsum_tensor &weight, Tile tile,
                                         int p) {
  Floats<T> values;
  ALLSUM_UNROLL
  for (int half = 0; half < T::kLanes / 4; half++) {
    uint32_t offset = 2 * offset_in_row(tile, p) + half * kPacketBytes;
    Packet packet = {};
    if (weight.data && offset < 2 * args.row_bytes) {
      packet = weight.vector_rows ? load_weak(reinterpret_cast<Packet *>(weight.data + offset))
                                  : load_pieces(weight, offset, 2 * args.row_bytes - offset);
    }
    ALLSUM_UNROLL
    for (int i = 0; i < 4; i++) values.lane[4 * half + i] = float_from_bits(packet.word[i]);
  }
  return values;
}

template <class T>
ALLSUM_DEVICE float sum_of_squares(Packet packet) {
  Floats<T> values = unpack<T>(packet);
  float sum = 0;
  ALLSUM_UNROLL
  for (int i = 0; i < T::kLanes; i++) sum = fma_rn(values.lane[i], values.lane[i], sum);
  return sum;
}

template <class T>
ALLSUM_DEVICE Packet rescale(Packet packet, float scale, float offset, const Floats<T> &weights) {
  Floats<T> values = unpack<T>(packet);
  ALLSUM_UNROLL
  for (int i = 0; i < T::kLanes; i++) {
    values.lane[i] = mul_rn(mul_rn(values.lane[i], scale), add_rn(offset, weights.lane[i]));
  }
  return pack(values);
}

// `norm.weight` holds the tile of `weight`, unless that is widened.
template <class T, int Depth>
ALLSUM_DEVICE void normalise(rmsnorm<T, Depth> &norm, const Args &args, const Launch &launch,
                             Tile tile, const allsum_weight &weight, Batch<Depth> &row) {
  float squares[Depth];
  FOR_EACH_PACKET(p, Depth) squares[p] = sum_of_squares<T>(row.packet[p]);
  // The cluster's other blocks must not finish a row with this thread's part missing.
  if (launch.failed) squares[0] = float_from_bits(kNanWord);
  float mean = div_rn(row_sum(squares, norm.row_sums), args.norm.hidden);
  float scale = rsqrt_rn(add_rn(mean, args.norm.eps));
  if (widens_weights<T>(args)) {
    FOR_EACH_PACKET(p, Depth) {
      row.packet[p] = rescale(row.packet[p], scale, weight.offset,
                              load_wide_weight<T>(args, weight.values, tile, p));
    }
    return;
  }
  FOR_EACH_PACKET(p, Depth) {
    row.packet[p] = rescale(row.packet[p], scale, weight.offset, unpack<T>(norm.weight.packet[p]));
  }
}

template <class T, int Depth>
ALLSUM_DEVICE void add_to(Batch<Depth> &row, const Batch<Depth> &term) {
  FOR_EACH_PACKET(p, Depth) row.packet[p] = add<T>(row.packet[p], term.packet[p]);
}

template <class T, int Depth>
ALLSUM_DEVICE void prepare(rmsnorm<T, Depth> &norm) {
  norm.row_sums = 0;
  prepare_row_sums();
}

template <class T, int Depth>
ALLSUM_DEVICE void fetch(rmsnorm<T, Depth> &norm, const Args &args, Tile tile) {
  norm.residual = load<Depth>(args, args.norm.residual, tile);
  if (!norm.kFetchesAll) return;
  norm.weight = load_weight<T, Depth>(args, args.norm.weight, tile);
  norm.bias = load<Depth>(args, args.norm.bias, tile);
}

template <class T, int Depth>
ALLSUM_DEVICE void apply(rmsnorm<T, Depth> &norm, const Args &args, const Launch &launch, Tile tile,
                         Batch<Depth> row) {
  const allsum_norm_args &operands = args.norm;
  if (operands.bias.data) {
    add_to<T>(row, norm.kFetchesAll ? norm.bias : load<Depth>(args, operands.bias, tile));
  }
  if (args.steps & ALLSUM_DO_PRE_NORM) {
    norm.weight = load_weight<T, Depth>(args, operands.pre_weight, tile);
    normalise(norm, args, launch, tile, operands.pre_weight, row);
    fetch(norm, args, tile);  // again, rather than hold registers that every call would pay for
  }
  if (operands.residual.data) add_to<T>(row, norm.residual);
  if (!norm.kFetchesAll) norm.weight = load_weight<T, Depth>(args, operands.weight, tile);
  store(args, operands.residual_out, tile, row);
  normalise(norm, args, launch, tile, operands.weight, row);
  store(args, args.output, tile, row);
}

// Defines the kernels of one variant; csrc/comm/kernels.c spells the same names.
#define ALLSUM_DEFINE_KERNEL(exchange, ranks, depth, epilogue, T)                 \
  ALLSUM_KERNEL(allsum_##exchange##_##epilogue##_##T##_r##ranks##_d##depth, Args) { \
    exchange<T, ranks, depth, epilogue<T, depth>>(args);                          \
  }

#define ALLSUM_DEFINE_DTYPES(exchange, ranks, depth, epilogue) \
  ALLSUM_DEFINE_KERNEL(exchange, ranks, depth, epilogue, fp16) \
  ALLSUM_DEFINE_KERNEL(exchange, ranks, depth, epilogue, bf16) \
  ALLSUM_DEFINE_KERNEL(exchange, ranks, depth, epilogue, fp32)

#define ALLSUM_DEFINE_NORM(exchange, ranks, depth) \
  ALLSUM_DEFINE_DTYPES(exchange, ranks, depth, rmsnorm)

#define ALLSUM_DEFINE_VARIANT(exchange, ranks, depth) \
  ALLSUM_DEFINE_DTYPES(exchange, ranks, depth, plain) \
  ALLSUM_DEFINE_NORM(exchange, ranks, depth)
