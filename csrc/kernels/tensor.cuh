// Loads and stores of the caller's tensors. Alignment and stride end here: past this file all data
// is whole packets, padded with zeros.
#pragma once

#include "csrc/kernels/pieces.cuh"

// A tile of one tensor.
struct Place {
  const allsum_tensor *tensor;
  Tile tile;
  Packet *vectors;
};

ALLSUM_DEVICE Place place_in(const allsum_tensor &tensor, Tile tile) {
  char *row = tensor.data + tile.part * tensor.part_stride +
              static_cast<uint64_t>(tile.row) * static_cast<uint32_t>(tensor.stride);
  return {&tensor, tile, reinterpret_cast<Packet *>(row) + tile.column};
}

// An absent tensor has no room.
ALLSUM_DEVICE Place place_if_present(const allsum_tensor &tensor, Tile tile) {
  return place_in(tensor, only_if(tensor.data, tile));
}

template <class K>
ALLSUM_DEVICE Place place_ahead(Place place) {
  place.vectors = ahead<K>(place.vectors);
  return place;
}

ALLSUM_DEVICE uint32_t offset_in_row(Tile tile, int p) {
  return (tile.column + p * kWarp) * kPacketBytes;
}

ALLSUM_DEVICE uint64_t position_of(const Args &args, Place place, int p) {
  Tile tile = place.tile;
  return (place.tensor->part_stride ? tile.part * args.parts.bytes : 0) +
         static_cast<uint64_t>(tile.row) * args.row_bytes + offset_in_row(tile, p);
}

// Only rows that are no tokens can be cut short.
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
  return !K::kGeneral || tile.row < tensor.vector_rows;
}

// Gives `absent` where the place has no room.
template <class K>
ALLSUM_DEVICE Packet load_packet(const Args &args, Place place, int p, Packet absent) {
  if (!has_packet(place.tile, p)) return absent;
  if (has_vectors<K>(*place.tensor, place.tile)) return load_weak(place.vectors + p * kWarp);
  return load_pieces<K::kAnyData>(*place.tensor, position_of(args, place, p),
                                  bytes_from<K>(args, place.tile, p));
}

template <class K>
ALLSUM_DEVICE void store_packet(const Args &args, Place place, int p, Packet packet) {
  if (!has_packet(place.tile, p)) return;
  if (has_vectors<K>(*place.tensor, place.tile))
    return store_weak(place.vectors + p * kWarp, packet);
  store_pieces<K::kAnyData>(*place.tensor, position_of(args, place, p),
                            bytes_from<K>(args, place.tile, p), packet);
}

// The branch keeps calls from among the loads of vectors, which can then all be in flight.
template <class K>
ALLSUM_DEVICE void load(const Args &args, Place place, typename K::Batch &batch,
                        Packet absent = {}) {
  if (!has_vectors<K>(*place.tensor, place.tile)) {
    FOR_EACH(p, K::kDepth) batch[p] = load_packet<K>(args, place, p, absent);
    return;
  }
  FOR_EACH(p, K::kDepth) batch[p] = absent;
  FOR_EACH(p, K::kDepth) {
    if (has_packet(place.tile, p)) batch[p] = load_weak(place.vectors + p * kWarp);
  }
}

template <class K>
ALLSUM_DEVICE void store(const Args &args, Place place, const typename K::Batch &batch) {
  FOR_EACH(p, K::kDepth) store_packet<K>(args, place, p, batch[p]);
}
