// The slow path to a packet of a caller's tensor: in 1- or 2-byte pieces, at any alignment, across
// the gaps between strided rows. `position` counts dense bytes, and `bytes` remain from there.
#pragma once

#include "csrc/kernels/core/tile.cuh"

struct Cursor {
  char *at;
  uint32_t left_in_row;  // or more than a packet
};

ALLSUM_DEVICE uint32_t up_to_a_packet(uint64_t bytes) {
  return static_cast<uint32_t>(min(bytes, static_cast<uint64_t>(kPacketBytes)));
}

ALLSUM_DEVICE Cursor cursor_at(const allsum_tensor &tensor, uint64_t position) {
  uint64_t row = (position + tensor.phase) / tensor.width;
  return {tensor.data + static_cast<int64_t>(position + row * (tensor.stride - tensor.width)),
          up_to_a_packet((row + 1) * tensor.width - position - tensor.phase)};
}

template <class Piece>
ALLSUM_DEVICE Piece *take(const allsum_tensor &tensor, Cursor &cursor) {
  if (cursor.left_in_row == 0) {
    cursor = {cursor.at + static_cast<int64_t>(tensor.stride - tensor.width),
              up_to_a_packet(tensor.width)};
  }
  auto *piece = reinterpret_cast<Piece *>(cursor.at);
  cursor.at += sizeof(Piece);
  cursor.left_in_row -= sizeof(Piece);
  return piece;
}

ALLSUM_DEVICE bool at_whole_packet(Cursor cursor, uint32_t bytes) {
  return reinterpret_cast<uintptr_t>(cursor.at) % kPacketBytes == 0 &&
         min(bytes, cursor.left_in_row) >= kPacketBytes;
}

ALLSUM_DEVICE bool has_odd_bytes(const allsum_tensor &tensor, Cursor cursor, uint32_t bytes) {
  return (reinterpret_cast<uintptr_t>(cursor.at) | cursor.left_in_row | up_to_a_packet(bytes) |
          tensor.width | tensor.stride) %
         2;
}

template <class Piece>
ALLSUM_DEVICE Packet load_by(const allsum_tensor &tensor, Cursor cursor, uint32_t bytes) {
  constexpr uint32_t kCount = kPacketBytes / sizeof(Piece);
  uint32_t pieces[kCount] = {};
  ALLSUM_UNROLL
  for (uint32_t i = 0; i < kCount; i++) {
    Piece *piece = take<Piece>(tensor, cursor);
    if (i * sizeof(Piece) < bytes) pieces[i] = load_weak(piece);
  }
  Packet packet = {};
  ALLSUM_UNROLL
  for (uint32_t i = 0; i < kCount; i++) {
    packet.word[i * sizeof(Piece) / 4] |= pieces[i] << i * sizeof(Piece) % 4 * 8;
  }
  return packet;
}

template <class Piece>
ALLSUM_DEVICE void store_by(const allsum_tensor &tensor, Cursor cursor, uint32_t bytes,
                            Packet packet) {
  ALLSUM_UNROLL
  for (uint32_t byte = 0; byte < kPacketBytes; byte += sizeof(Piece)) {
    Piece *piece = take<Piece>(tensor, cursor);
    if (byte < bytes) store_weak(piece, static_cast<Piece>(packet.word[byte / 4] >> byte % 4 * 8));
  }
}

// Pads with zeros.
template <bool MayBeOdd>
ALLSUM_COLD Packet load_pieces(const allsum_tensor &tensor, uint64_t position, uint32_t bytes) {
  Cursor cursor = cursor_at(tensor, position);
  if (at_whole_packet(cursor, bytes)) return load_weak(reinterpret_cast<Packet *>(cursor.at));
  if (MayBeOdd && has_odd_bytes(tensor, cursor, bytes)) {
    return load_by<uint8_t>(tensor, cursor, bytes);
  }
  return load_by<uint16_t>(tensor, cursor, bytes);
}

template <bool MayBeOdd>
ALLSUM_COLD void store_pieces(const allsum_tensor &tensor, uint64_t position, uint32_t bytes,
                              Packet packet) {
  Cursor cursor = cursor_at(tensor, position);
  if (at_whole_packet(cursor, bytes)) {
    store_weak(reinterpret_cast<Packet *>(cursor.at), packet);
  } else if (MayBeOdd && has_odd_bytes(tensor, cursor, bytes)) {
    store_by<uint8_t>(tensor, cursor, bytes, packet);
  } else {
    store_by<uint16_t>(tensor, cursor, bytes, packet);
  }
}
