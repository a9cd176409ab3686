// Two-shot pull: owners sum their slices into their own buffer, and after a barrier everyone loads
// the sums from there. That barrier also shows that the sources have been read; see pull.cuh.
//
// If the outputs are shared too, owners store their sums straight to them, and the barrier is the
// end. That is safe in place: one thread loads a packet from all ranks before it overwrites any.
//
// Across nodes, a launch does one half. The sums then lie back to back in a shard, at a fixed
// address like any source that is not staged.
#include "csrc/kernels/epilogue/poison.cuh"
#include "csrc/kernels/exchange/define.cuh"
#include "csrc/kernels/exchange/nodes.cuh"
#include "csrc/kernels/exchange/pull.cuh"

template <class K>
ALLSUM_DEVICE bool writes_peer_outputs(const Args &args) {
  return !K::kNorm && has_feature<K>(args, ALLSUM_FEATURE_PEER_OUTPUTS);
}

ALLSUM_DEVICE Packet *in_shard(const Args &args, char *shard, uint32_t wire) {
  return packet_at(shard, 0) + wire / kWarp / args.ranks * kWarp + wire % kWarp;
}

template <class K>
ALLSUM_DEVICE void store_sum(const Args &args, const Launch &launch, uint32_t wire, Packet sum) {
  if (has_feature<K>(args, ALLSUM_FEATURE_REDUCE_TO_SHARD)) {
    store_weak(in_shard(args, args.peer_outputs[args.rank], wire), sum);
  } else if (writes_peer_outputs<K>(args)) {
    for_each_rank<K>(args.peers | 1U << args.rank, [&](uint32_t rank) {
      store_weak(packet_at(args.peer_outputs[rank], wire * kPacketBytes), sum);
    });
  } else {
    store_wire<K>(args, args.control, buffer_start(args, launch), wire, 0, sum);
  }
}

// Sums this rank's slices among the packets from `begin` to `end`. The block's warps share them.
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
    uint32_t wires[kCount];
    bool wanted[kCount];
    FOR_EACH(i, kCount) {
      wires[i] = wire + i * step;
      wanted[i] = i == 0 ? wire >= begin : wire + i * step < end;
    }
    Packet sums[kCount];
    pull_sums<K>(args, launch, wires, wanted, sums);
    FOR_EACH(i, kCount) {
      if (wanted[i]) store_sum<K>(args, launch, wires[i], sums[i]);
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
                          typename K::Fragment &sum) {
  uint32_t owner = owner_of(args, tile.wire / kWarp);
  FOR_EACH(p, K::kDepth) {
    sum[p] = {};
    if (has_packet(tile, p)) {
      sum[p] = has_feature<K>(args, ALLSUM_FEATURE_GATHER_SHARDS)
                   ? load_weak(in_shard(args, args.sources[owner], tile.wire + p * kWarp))
                   : load_wire<K>(args, args.workspaces[owner], buffer_start(args, launch),
                                  tile.wire, p);
    }
    owner = next_owner(args, owner);
  }
  expand_all<K>(args, sum, packets_of<K>(tile));
}

template <class K>
ALLSUM_DEVICE void gather_rows(Epilogue<K> &epilogue, const Args &args, Launch &launch,
                               uint32_t &barriers) {
  Tile tile = first_tile(args, K::kDepth);
  set_tile(epilogue, args, tile);
  prefetch(epilogue, args);
  if (!has_feature<K>(args, ALLSUM_FEATURE_GATHER_SHARDS)) {
    peer_barrier<Barrier::kStoresDone>(args, launch, barriers);
  }
  while (true) {
    typename K::Fragment sum;
    gather<K>(args, launch, unless_failed(launch, tile), sum);
    begin_epilogue(epilogue, args, launch, sum);
    finish_epilogue(epilogue, args, launch, sum);
    if (!advance(args, tile)) break;
    set_tile(epilogue, args, tile);
    prefetch(epilogue, args);
  }
}

template <class K>
ALLSUM_DEVICE void pull_two_shot(const Args &args) {
  bool reduces_only = has_feature<K>(args, ALLSUM_FEATURE_REDUCE_TO_SHARD);
  bool gathers_only = has_feature<K>(args, ALLSUM_FEATURE_GATHER_SHARDS);
  Epilogue<K> epilogue;
  init_epilogue(epilogue, args);
  Launch launch = begin_launch<K>(args);
  uint32_t barriers = barriers_so_far(args, launch);
  if (gathers_only) check_votes(args, launch);
  if (stages_input(args)) stage_input<K>(args, launch);
  publish_input(args, launch, barriers);
  if (!gathers_only) reduce_owned<K>(args, launch);
  if (!writes_peer_outputs<K>(args) && !reduces_only)
    gather_rows<K>(epilogue, args, launch, barriers);
  pad_scales<K>(args);
  pdl_trigger();
  if (writes_peer_outputs<K>(args)) signal_and_wait<Barrier::kStoresDone>(args, launch, barriers);
  if (gathers_only) signal_and_wait<Barrier::kLoadsDone>(args, launch, barriers);
  end_launch(args, launch);
  poison_if_failed<K>(args, launch);
  if (reduces_only) cast_votes(args, launch);
}

ALLSUM_DEFINE_ALL_REDUCE(ALLSUM_PULL_TWO_SHOT_VARIANTS)
