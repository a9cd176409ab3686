// Loads and stores of the caller's tensors. Alignment and stride end here: past this file all data
// is whole packets, padded with zeros.
#pragma once

#include "csrc/kernels/tile.cuh"

// Walks a tensor's dense bytes in 16-bit pieces, over the gaps between the caller's rows.
struct Cursor {
  char *at;
  uint32_t left_in_row;
};

ALLSUM_DEVICE Cursor cursor_at(const allsum_tensor &tensor, uint32_t position) {
  uint32_t row = (position + tensor.phase) / tensor.width;
  return {tensor.data + position + row * (tensor.stride - tensor.width),
          (row + 1) * tensor.width - position - tensor.phase};
}

ALLSUM_DEVICE uint16_t *take_piece(const allsum_tensor &tensor, Cursor &cursor) {
  if (cursor.left_in_row == 0) cursor = {cursor.at + (tensor.stride - tensor.width), tensor.width};
  auto *piece = reinterpret_cast<uint16_t *>(cursor.at);
  cursor = {cursor.at + 2, cursor.left_in_row - 2};
  return piece;
}

ALLSUM_DEVICE bool at_whole_packet(Cursor cursor, uint32_t bytes) {
  return reinterpret_cast<uintptr_t>(cursor.at) % kPacketBytes == 0 &&
         min(bytes, cursor.left_in_row) >= kPacketBytes;
}

// Loads up to a packet, of the `bytes` that remain at `position`.
ALLSUM_COLD Packet load_pieces(const allsum_tensor &tensor, uint32_t position, uint32_t bytes) {
  Cursor cursor = cursor_at(tensor, position);
  if (at_whole_packet(cursor, bytes)) return load_weak(reinterpret_cast<Packet *>(cursor.at));
  uint32_t pieces[8] = {};
  ALLSUM_UNROLL
  for (uint32_t i = 0; i < 8; i++) {
    uint16_t *piece = take_piece(tensor, cursor);
    if (2 * i < bytes) pieces[i] = load_weak(piece);
  }
  return {{pieces[0] | pieces[1] << 16, pieces[2] | pieces[3] << 16, pieces[4] | pieces[5] << 16,
           pieces[6] | pieces[7] << 16}};
}

ALLSUM_COLD void store_pieces(const allsum_tensor &tensor, uint32_t position, uint32_t bytes,
                              Packet packet) {
  Cursor cursor = cursor_at(tensor, position);
  if (at_whole_packet(cursor, bytes)) {
    store_weak(reinterpret_cast<Packet *>(cursor.at), packet);
    return;
  }
  ALLSUM_UNROLL
  for (uint32_t i = 0; i < 8; i++) {
    uint16_t *piece = take_piece(tensor, cursor);
    if (2 * i < bytes) store_weak(piece, static_cast<uint16_t>(packet.word[i / 2] >> i % 2 * 16));
  }
}

ALLSUM_DEVICE uint32_t offset_in_row(Tile tile, int p) {
  return (tile.column + p * kWarp) * kPacketBytes;
}

ALLSUM_DEVICE uint32_t position_of(const Args &args, Tile tile, int p) {
  return tile.row * args.row_bytes + offset_in_row(tile, p);
}

ALLSUM_DEVICE uint32_t bytes_from(const Args &args, Tile tile, int p) {
  return min(args.row_bytes - offset_in_row(tile, p), args.bytes - position_of(args, tile, p));
}

// A tile of one tensor.
struct Place {
  const allsum_tensor *tensor;
  Tile tile;
  Packet *vectors;
};

ALLSUM_DEVICE Place place_in(const allsum_tensor &tensor, Tile tile) {
  char *row = tensor.data + static_cast<uint64_t>(tile.row) * static_cast<uint32_t>(tensor.stride);
  return {&tensor, tile, reinterpret_cast<Packet *>(row) + tile.column};
}

template <class K>
ALLSUM_DEVICE Place place_ahead(const allsum_tensor &tensor, Tile tile) {
  return {&tensor, tile, ahead<K>(place_in(tensor, tile).vectors)};
}

// An absent tensor has no room.
ALLSUM_DEVICE Place place_if_present(const allsum_tensor &tensor, Tile tile) {
  tile.room = tensor.data ? tile.room : 0;
  return place_in(tensor, tile);
}

template <class K>
ALLSUM_DEVICE bool has_vectors(const allsum_tensor &tensor, Tile tile) {
  return K::kLean || tile.row < tensor.vector_rows;
}

// Packets for which the place has no room become `absent`.
template <class K>
ALLSUM_DEVICE void load(const Args &args, Place place, typename K::Batch &batch,
                        Packet absent = {}) {
  Tile tile = place.tile;
  FOR_EACH(p, K::kDepth) batch[p] = absent;
  if (has_vectors<K>(*place.tensor, tile)) {
    FOR_EACH(p, K::kDepth) {
      if (has_packet(tile, p)) batch[p] = load_weak(place.vectors + p * kWarp);
    }
    return;
  }
  FOR_EACH(p, K::kDepth) {
    if (!has_packet(tile, p)) break;
    batch[p] = load_pieces(*place.tensor, position_of(args, tile, p), bytes_from(args, tile, p));
  }
}

template <class K>
ALLSUM_DEVICE void store(const Args &args, Place place, const typename K::Batch &batch) {
  Tile tile = place.tile;
  if (has_vectors<K>(*place.tensor, tile)) {
    FOR_EACH(p, K::kDepth) {
      if (has_packet(tile, p)) store_weak(place.vectors + p * kWarp, batch[p]);
    }
    return;
  }
  FOR_EACH(p, K::kDepth) {
    if (!has_packet(tile, p)) break;
    store_pieces(*place.tensor, position_of(args, tile, p), bytes_from(args, tile, p), batch[p]);
  }
}
