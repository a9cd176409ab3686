// Which packets a thread handles.
//
// A team works on one row at a time. It is the x dimension of the launch: some warps of one block, or
// a whole cluster. Teams are stacked along y. Each warp takes `Depth` neighbouring slices of the row,
// and each thread one packet of each slice: its tile. All ranks launch the same shape, so a thread
// exchanges data only with its twins on the other ranks.
#pragma once

#include "csrc/kernels/layout.h"
#include "csrc/kernels/primitives.cuh"
#include "csrc/kernels/variants.h"

using Args = allsum_kernel_args;

constexpr uint32_t kWarp = ALLSUM_SLICE_PACKETS;

// Wide tiles are looped over, which leaves their packets in local memory.
#define FOR_EACH_PACKET(p, Depth)                           \
  ALLSUM_UNROLL_BY((Depth) < ALLSUM_WIDE_DEPTH ? (Depth) : 1) \
  for (int p = 0; (p) < (Depth); (p)++)

template <int Depth>
struct Batch {
  Packet packet[Depth];
};

struct Tile {
  uint32_t row;
  uint32_t column;  // of the first packet
  int32_t room;     // packets from there to the end of the row
};

ALLSUM_DEVICE uint32_t block_index() { return blockIdx.y * gridDim.x + blockIdx.x; }
ALLSUM_DEVICE uint32_t team_index() { return threadIdx.y * gridDim.y + blockIdx.y; }
ALLSUM_DEVICE uint32_t team_count() { return blockDim.y * gridDim.y; }
ALLSUM_DEVICE uint32_t warp_in_team() { return (blockIdx.x * blockDim.x + threadIdx.x) / kWarp; }
ALLSUM_DEVICE uint32_t lane_index() { return threadIdx.x % kWarp; }

ALLSUM_DEVICE Tile tile_at(const Args &args, uint32_t row, uint32_t column) {
  uint32_t packets = row + 1 < args.rows    ? args.row_packets
                     : row + 1 == args.rows ? args.last_row_packets
                                            : 0;
  return {row, column, static_cast<int32_t>(packets - column)};
}

// A team with no row gets a tile with no room.
ALLSUM_DEVICE Tile first_tile(const Args &args, int depth) {
  return tile_at(args, team_index(), warp_in_team() * depth * kWarp + lane_index());
}

ALLSUM_DEVICE bool advance(const Args &args, Tile &tile) {
  tile = tile_at(args, tile.row + team_count(), tile.column);
  return tile.row < args.rows;
}

ALLSUM_DEVICE bool has_packet(Tile tile, int p) {
  return p * static_cast<int>(kWarp) < tile.room;
}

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
