// Which packets a thread handles.
//
// A team works on one row at a time. It is the x dimension of the launch: some warps of one block, or
// a whole cluster. Teams are stacked along y. Each warp takes `depth` neighbouring slices of the row,
// and each thread one packet of each slice: its tile. All ranks launch the same shape, so a thread
// exchanges data only with its twins on the other ranks.
#pragma once

#include "csrc/kernels/layout.h"
#include "csrc/kernels/primitives.cuh"
#include "csrc/kernels/variants.h"

using Args = allsum_kernel_args;

constexpr uint32_t kWarp = ALLSUM_SLICE_PACKETS;
constexpr uint32_t kPacketBytes = ALLSUM_PACKET_BYTES;

// What a kernel is compiled for. Templates call it K.
template <class Dtype, int Ranks, int Depth, bool Aligned>
struct Variant {
  using T = Dtype;
  using Batch = Packet[Depth];
  static constexpr int kRanks = Ranks;                  // at most; but 2 is exact
  static constexpr int kGroup = Ranks < 8 ? Ranks : 8;  // ranks whose packets are in flight at once
  static constexpr int kDepth = Depth;
  static constexpr bool kAligned = Aligned;
};

// Wide tiles are looped over, which leaves their packets in local memory.
#define FOR_EACH(i, count)                                     \
  ALLSUM_UNROLL_BY((count) < ALLSUM_WIDE_DEPTH ? (count) : 1) \
  for (int i = 0; (i) < (count); (i)++)

struct Tile {
  uint32_t row;
  uint32_t column;  // of the first packet
  uint32_t wire;    // that packet's index in the buffers
  int32_t room;     // packets from there to the end of the row
};

ALLSUM_DEVICE uint32_t block_index() { return blockIdx.y * gridDim.x + blockIdx.x; }
ALLSUM_DEVICE uint32_t team_index() { return threadIdx.y * gridDim.y + blockIdx.y; }
ALLSUM_DEVICE uint32_t team_count() { return blockDim.y * gridDim.y; }
ALLSUM_DEVICE uint32_t warp_in_team() { return (blockIdx.x * blockDim.x + threadIdx.x) / kWarp; }
ALLSUM_DEVICE uint32_t lane_index() { return threadIdx.x % kWarp; }

ALLSUM_DEVICE Tile tile_at(const Args &args, uint32_t row, uint32_t column) {
  uint32_t wire = row * args.wire_pitch + column;
  return {row, column, wire,
          min(static_cast<int32_t>(args.row_packets - column), static_cast<int32_t>(args.wire_end - wire))};
}

// A team with no row gets a tile with no room.
ALLSUM_DEVICE Tile first_tile(const Args &args, int depth) {
  return tile_at(args, team_index(), warp_in_team() * depth * kWarp + lane_index());
}

ALLSUM_DEVICE bool advance(const Args &args, Tile &tile) {
  tile = tile_at(args, tile.row + team_count(), tile.column);
  return tile.row < args.rows;
}

ALLSUM_DEVICE bool has_packet(Tile tile, int p) { return p * static_cast<int>(kWarp) < tile.room; }

// Under two-shot, the slices that a warp meets are owned by each rank in turn, from this one on.
ALLSUM_DEVICE uint32_t first_owner(const Args &args, int depth) {
  return (args.first_owner + team_index() + warp_in_team() * depth) % args.ranks;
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
