// Loads and stores of the caller's tensors. Alignment and stride end here: past this file all data
// is whole packets, padded with zeros.
#pragma once

#include "csrc/kernels/core/unaligned.cuh"

// A tile of one tensor, with its address.
struct TileRef {
  const allsum_tensor *tensor;
  Tile tile;
  Packet *vectors;
};

ALLSUM_DEVICE TileRef tile_ref(const allsum_tensor &tensor, Tile tile) {
  char *row = tensor.data + tile.part * tensor.part_stride +
              static_cast<uint64_t>(tile.row) * static_cast<uint32_t>(tensor.stride);
  return {&tensor, tile, reinterpret_cast<Packet *>(row) + tile.column};
}

// An absent tensor gives an empty tile.
ALLSUM_DEVICE TileRef optional_tile_ref(const allsum_tensor &tensor, Tile tile) {
  return tile_ref(tensor, only_if(tensor.data, tile));
}

template <class K>
ALLSUM_DEVICE TileRef precompute_ref(TileRef ref) {
  ref.vectors = precompute<K>(ref.vectors);
  return ref;
}

ALLSUM_DEVICE uint32_t offset_in_row(Tile tile, int p) {
  return (tile.column + p * kWarp) * kPacketBytes;
}

ALLSUM_DEVICE uint64_t position_of(const Args &args, TileRef ref, int p) {
  Tile tile = ref.tile;
  return (ref.tensor->part_stride ? tile.part * args.parts.bytes : 0) +
         static_cast<uint64_t>(tile.row) * args.row_bytes + offset_in_row(tile, p);
}

// Without a norm, the last row may be cut short.
template <class K>
ALLSUM_DEVICE uint32_t bytes_from(const Args &args, Tile tile, int p) {
  bool is_short = K::kParts && tile.part == args.parts.short_part;
  uint32_t end = K::kNorm
                     ? args.row_bytes
                     : (is_short ? args.parts.short_bytes : args.bytes) - tile.row * args.row_bytes;
  return min(end, args.row_bytes) - offset_in_row(tile, p);
}

template <class K>
ALLSUM_DEVICE bool has_vectors(const allsum_tensor &tensor, Tile tile) {
  return !K::kFallback || tile.row < tensor.vector_rows;
}

// Gives `absent` if the tile has no packet p.
template <class K>
ALLSUM_DEVICE Packet load_packet(const Args &args, TileRef ref, int p, Packet absent) {
  if (!has_packet(ref.tile, p)) return absent;
  if (has_vectors<K>(*ref.tensor, ref.tile)) return load_weak(ref.vectors + p * kWarp);
  return load_pieces<K::kAnyData>(*ref.tensor, position_of(args, ref, p),
                                  bytes_from<K>(args, ref.tile, p));
}

template <class K>
ALLSUM_DEVICE void store_packet(const Args &args, TileRef ref, int p, Packet packet) {
  if (!has_packet(ref.tile, p)) return;
  if (has_vectors<K>(*ref.tensor, ref.tile)) return store_weak(ref.vectors + p * kWarp, packet);
  store_pieces<K::kAnyData>(*ref.tensor, position_of(args, ref, p),
                            bytes_from<K>(args, ref.tile, p), packet);
}

// The branch keeps calls from among the loads of vectors, which can then all be in flight.
template <class K>
ALLSUM_DEVICE void load(const Args &args, TileRef ref, typename K::Fragment &fragment,
                        Packet absent = {}) {
  if (!has_vectors<K>(*ref.tensor, ref.tile)) {
    FOR_EACH(p, K::kDepth) fragment[p] = load_packet<K>(args, ref, p, absent);
    return;
  }
  FOR_EACH(p, K::kDepth) fragment[p] = absent;
  FOR_EACH(p, K::kDepth) {
    if (has_packet(ref.tile, p)) fragment[p] = load_weak(ref.vectors + p * kWarp);
  }
}

template <class K>
ALLSUM_DEVICE void store(const Args &args, TileRef ref, const typename K::Fragment &fragment) {
  FOR_EACH(p, K::kDepth) store_packet<K>(args, ref, p, fragment[p]);
}
