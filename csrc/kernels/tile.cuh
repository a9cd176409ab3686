// Which packets a thread handles.
//
// A team works on one row at a time. It is the x dimension of the launch: some warps of one block,
// or a whole cluster. Teams are stacked along y. Each warp takes `depth` neighbouring slices of the
// row, and each thread one packet of each slice: its tile. All ranks launch the same shape, so a
// thread exchanges data only with its twins on the other ranks.
#pragma once

#include "csrc/kernels/layout.h"
#include "csrc/kernels/primitives.cuh"
#include "csrc/kernels/variants.h"

using Args = allsum_kernel_args;

constexpr uint32_t kWarp = ALLSUM_SLICE_PACKETS;
constexpr uint32_t kPacketBytes = ALLSUM_PACKET_BYTES;

// What a kernel is compiled for. Templates call it K.
template <class Dtype, int Ranks, int Depth, bool Norm, bool Lean>
struct Variant {
  using T = Dtype;
  using Batch = Packet[Depth];
  static constexpr int kRanks = Ranks;                  // at most; but 2 is exact
  static constexpr int kGroup = Ranks < 8 ? Ranks : 8;  // ranks whose packets are in flight at once
  static constexpr int kDepth = Depth;
  static constexpr bool kWide = Depth == ALLSUM_WIDE_DEPTH;
  static constexpr bool kNorm = Norm;
  static constexpr bool kLean = Lean;
  // Shallow tiles are the small messages. Every instruction counts, and there are registers to
  // spare.
  static constexpr bool kHolds = Lean && Depth == 1;
};

// Has an address worked out now, if the kernel can afford the registers.
template <class K, class T>
ALLSUM_DEVICE T ahead(T value) {
  return K::kHolds ? hold(value) : value;
}

// Wide tiles are looped over, which leaves their packets in local memory.
#define FOR_EACH(i, count)                                    \
  ALLSUM_UNROLL_BY((count) < ALLSUM_WIDE_DEPTH ? (count) : 1) \
  for (int i = 0; (i) < (count); (i)++)

struct Tile {
  uint32_t row;
  uint32_t column;  // of the first packet
  uint32_t wire;    // that packet's index in the buffers
  int32_t room;     // packets from there to the end of the row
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
              static_cast<int32_t>(block_wire_end(args) - wire))};
}

// A team with no row gets a tile with no room.
ALLSUM_DEVICE Tile first_tile(const Args &args, int depth) {
  return tile_at(args, first_block_row(args) + threadIdx.y,
                 warp_in_team() * depth * kWarp + lane_index());
}

ALLSUM_DEVICE bool advance(const Args &args, Tile &tile) {
  tile = tile_at(args, tile.row + blockDim.y, tile.column);
  return tile.row * args.wire_pitch < block_wire_end(args);
}

ALLSUM_DEVICE bool has_packet(Tile tile, int p) { return p * static_cast<int>(kWarp) < tile.room; }

ALLSUM_DEVICE bool has_bit(uint32_t mask, int bit) { return mask >> bit & 1; }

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

ALLSUM_DEVICE Packet *packet_at(void *base, uint32_t offset) {
  return reinterpret_cast<Packet *>(static_cast<char *>(base) + offset);
}
