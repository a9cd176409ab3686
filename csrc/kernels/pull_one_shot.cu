// One-shot pull: every rank loads every rank's source. pull.cuh says why sources can be reused.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/pull.cuh"

template <class K>
ALLSUM_DEVICE void pull_tile(const Args &args, const Launch &launch, Tile tile,
                             typename K::Batch &sum) {
  constexpr int kCount = kPullCount<K>;
  static_assert(K::kDepth % kCount == 0, "a tile is pulled in whole steps");
  FOR_EACH(step, K::kDepth / kCount) {
    uint32_t offsets[kCount];
    bool wanted[kCount];
    FOR_EACH(i, kCount) {
      offsets[i] = source_offset(args, launch, tile.wire + (step * kCount + i) * kWarp);
      wanted[i] = has_packet(tile, step * kCount + i);
    }
    pull_sums<K>(args, offsets, wanted, &sum[step * kCount]);
  }
}

template <class K>
ALLSUM_DEVICE void pull_one_shot(const Args &args) {
  Epilogue<K> epilogue;
  prepare(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  aim(epilogue, args, tile);
  Launch launch = begin_launch<K>(args);
  uint32_t barriers = barriers_so_far(args, launch);
  fetch(epilogue, args);
  publish_input<K>(args, launch, barriers);
  while (true) {
    typename K::Batch sum;
    pull_tile<K>(args, launch, unless_failed(launch, tile), sum);
    absorb(epilogue, args, launch, sum);
    emit(epilogue, args, sum);
    if (!advance(args, tile)) break;
    aim(epilogue, args, tile);
    fetch(epilogue, args);
  }
  pdl_trigger();
  if (!stages_input(args)) trade_flags<Barrier::kLoadsDone>(args, launch, barriers);
  end_launch(args, launch, K::kDepth);
}

ALLSUM_PULL_ONE_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_WIDE, pull_one_shot)
