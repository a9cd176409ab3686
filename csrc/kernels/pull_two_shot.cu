// Two-shot pull: owners sum their slices into their own buffer, and after a barrier everyone loads
// the sums from there. That barrier also shows that the sources have been read; see pull.cuh.
//
// If the outputs are shared too, owners store their sums straight to them, and the barrier is the
// end. That is safe in place: one thread loads a packet from all ranks before it overwrites any.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/pull.cuh"

template <class K>
ALLSUM_DEVICE bool writes_sinks(const Args &args) {
  return !K::kNorm && (args.steps & ALLSUM_DO_WRITE_SINKS);
}

ALLSUM_DEVICE uint32_t result_offset(const Args &args, const Launch &launch, uint32_t wire) {
  return args.buffer_offset + buffer_shift(args, launch) + wire * kPacketBytes;
}

template <class K>
ALLSUM_DEVICE void store_sum(const Args &args, const Launch &launch, uint32_t wire, Packet sum) {
  if (!writes_sinks<K>(args)) {
    store_weak(packet_at(args.control, result_offset(args, launch, wire)), sum);
    return;
  }
  FOR_EACH(rank, K::kRanks) {
    Packet *to = packet_at(args.sinks[rank], wire * kPacketBytes);
    if (is_rank<K>(args, rank)) store_weak(to, sum);
  }
}

// Sums this rank's slices among the packets from `begin` to `end`, shared out over the block's
// warps.
template <class K>
ALLSUM_DEVICE void reduce_run(const Args &args, const Launch &launch, uint32_t begin,
                              uint32_t end) {
  constexpr int kCount = kPullCount<K>;
  uint32_t step = blockDim.x * blockDim.y * args.ranks;
  uint32_t warp = (threadIdx.y * blockDim.x + threadIdx.x) / kWarp;
  uint32_t slice =
      begin / kWarp + slices_until_mine(args, owner_of(args, begin / kWarp)) + warp * args.ranks;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t wire = slice * kWarp + lane_index(); wire < end; wire += kCount * step) {
    uint32_t offsets[kCount];
    bool wanted[kCount];
    FOR_EACH(i, kCount) {
      offsets[i] = source_offset(args, launch, wire + i * step);
      wanted[i] = i == 0 ? wire >= begin : wire + i * step < end;
    }
    Packet sums[kCount];
    pull_sums<K>(args, offsets, wanted, sums);
    FOR_EACH(i, kCount) {
      if (wanted[i]) store_sum<K>(args, launch, wire + i * step, sums[i]);
    }
  }
}

// The block's packets are one run, or in a cluster one for each row.
template <class K>
ALLSUM_DEVICE void reduce_owned(const Args &args, const Launch &launch) {
  uint32_t end = launch.failed ? 0 : block_wire_end(args);
  uint32_t width = blockDim.x * K::kDepth;
  uint32_t step = in_cluster() ? args.wire_pitch : end;
  ALLSUM_UNROLL_BY(1)
  for (uint32_t start = first_block_row(args) * args.wire_pitch; start < end; start += step) {
    uint32_t length = in_cluster() ? min((blockIdx.x + 1) * width, args.row_packets) : end - start;
    reduce_run<K>(args, launch, start + blockIdx.x * width, start + length);
  }
}

template <class K>
ALLSUM_DEVICE void gather(const Args &args, const Launch &launch, Tile tile,
                          typename K::Batch &sum) {
  uint32_t offset = result_offset(args, launch, tile.wire);
  uint32_t owner = owner_of(args, tile.wire / kWarp);
  FOR_EACH(p, K::kDepth) {
    const Packet *from = packet_at(args.workspaces[owner], offset) + p * kWarp;
    sum[p] = {};
    if (has_packet(tile, p)) sum[p] = load_weak(from);
    owner = next_owner(args, owner);
  }
}

template <class K>
ALLSUM_DEVICE void pull_two_shot(const Args &args) {
  Epilogue<K> epilogue;
  prepare(epilogue, args);
  Launch launch = begin_launch<K>(args);
  uint32_t barriers = barriers_so_far(args, launch);
  publish_input<K>(args, launch, barriers);
  reduce_owned<K>(args, launch);
  if (writes_sinks<K>(args)) {
    pdl_trigger();
    trade_flags<Barrier::kStoresDone>(args, launch, barriers);
    end_launch(args, launch, K::kDepth);
    return;
  }
  Tile tile = first_tile(args, K::kDepth);
  aim(epilogue, args, tile);
  fetch(epilogue, args);
  meet_twins<Barrier::kStoresDone>(args, launch, barriers);
  while (true) {
    typename K::Batch sum;
    gather<K>(args, launch, unless_failed(launch, tile), sum);
    absorb(epilogue, args, launch, sum);
    emit(epilogue, args, sum);
    if (!advance(args, tile)) break;
    aim(epilogue, args, tile);
    fetch(epilogue, args);
  }
  pdl_trigger();
  end_launch(args, launch, K::kDepth);
}

ALLSUM_PULL_TWO_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_WIDE, pull_two_shot)
