// Which packets a thread handles. A packet is 16 bytes, and a slice is one packet per lane of a
// warp.
//
// A team is the group of warps that works on one row: the x dimension of the launch, so some warps
// of one block or a whole cluster. Teams are stacked along y. Each warp takes `depth` neighbouring
// slices of the row, and a thread's tile is its packet of each. All ranks launch the same grid, so
// a block exchanges data only with its peer blocks: those with the same index on the other ranks.
#pragma once

#include "csrc/kernels/core/traits.cuh"

constexpr uint32_t kWarp = ALLSUM_SLICE_PACKETS;
constexpr uint32_t kPacketBytes = ALLSUM_PACKET_BYTES;

struct Tile {
  uint32_t row;
  uint32_t column;       // of the first packet
  uint32_t wire;         // that packet's index in the workspace's buffers
  int32_t packets_left;  // from there to the end of the row
  uint32_t part;         // of the tensors that have one for each rank
};

ALLSUM_DEVICE uint32_t block_index() { return blockIdx.y * gridDim.x + blockIdx.x; }
ALLSUM_DEVICE bool in_cluster() { return gridDim.x > 1; }
ALLSUM_DEVICE uint32_t warp_in_team() { return (blockIdx.x * blockDim.x + threadIdx.x) / kWarp; }
ALLSUM_DEVICE uint32_t lane_index() { return threadIdx.x % kWarp; }

// The block's rows are neighbours, and its teams take them in turn.
ALLSUM_DEVICE uint32_t first_block_row(const Args &args) { return blockIdx.y * args.block_rows; }

ALLSUM_DEVICE uint32_t block_wire_end(const Args &args) {
  return min((first_block_row(args) + args.block_rows) * args.wire_pitch, args.wire_end);
}

ALLSUM_DEVICE Tile tile_at(const Args &args, uint32_t row, uint32_t column) {
  uint32_t wire = row * args.wire_pitch + column;
  return {row, column, wire,
          min(static_cast<int32_t>(args.row_packets - column),
              static_cast<int32_t>(block_wire_end(args) - wire)),
          0};
}

// A team with no row gets an empty tile.
ALLSUM_DEVICE Tile first_tile(const Args &args, int depth) {
  return tile_at(args, first_block_row(args) + threadIdx.y,
                 warp_in_team() * depth * kWarp + lane_index());
}

ALLSUM_DEVICE bool advance(const Args &args, Tile &tile) {
  opaque_to_compiler(
      tile.row);  // or the compiler keeps a counter for each tensor, and runs out of registers
  tile = tile_at(args, tile.row + blockDim.y, tile.column);
  return tile.row * args.wire_pitch < block_wire_end(args);
}

constexpr int32_t kNoPackets = -static_cast<int32_t>(kWarp);  // for any lane of the warp

ALLSUM_DEVICE Tile only_if(bool condition, Tile tile) {
  tile.packets_left = condition ? tile.packets_left : kNoPackets;
  return tile;
}

// The same tile of another part, which may be shorter.
ALLSUM_DEVICE Tile in_part(const Args &args, Tile tile, uint32_t part) {
  const allsum_parts_args &parts = args.parts;
  tile.part = part;
  if (part < parts.short_part) return tile;
  tile.packets_left =
      min(tile.packets_left, static_cast<int32_t>(parts.short_wire_end - tile.wire));
  return only_if(part == parts.short_part, tile);
}

ALLSUM_DEVICE bool has_packet(Tile tile, int p) {
  return p * static_cast<int>(kWarp) < tile.packets_left;
}

// Bit p is set if the tile has packet p.
template <class K>
ALLSUM_DEVICE uint32_t packets_of(Tile tile) {
  uint32_t mask = 0;
  FOR_EACH(p, K::kDepth) mask |= has_packet(tile, p) ? 1U << p : 0;
  return mask;
}

// Under two-shot, slices are owned by each rank in turn. `slice` is below 2^26.
ALLSUM_DEVICE uint32_t owner_of(const Args &args, uint32_t slice) {
  return slice - static_cast<uint32_t>(static_cast<uint64_t>(slice) * args.ranks_inverse >> 31) *
                     args.ranks;
}

ALLSUM_DEVICE uint32_t next_owner(const Args &args, uint32_t owner) {
  return owner + 1 == args.ranks ? 0 : owner + 1;
}

// How many slices after one of `owner` this rank's turn comes.
ALLSUM_DEVICE uint32_t slices_until_mine(const Args &args, uint32_t owner) {
  return args.rank >= owner ? args.rank - owner : args.rank + args.ranks - owner;
}

template <class T, class Offset>
ALLSUM_DEVICE T *at(const void *base, Offset bytes) {
  return reinterpret_cast<T *>(const_cast<char *>(static_cast<const char *>(base)) + bytes);
}

ALLSUM_DEVICE Packet *packet_at(const void *base, uint32_t bytes) {
  return at<Packet>(base, bytes);
}
