// One-shot pull: every rank loads every rank's source. pull.cuh says why sources can be reused.
#include "csrc/kernels/epilogue.cuh"
#include "csrc/kernels/pull.cuh"

template <class T, int Ranks, int Depth>
ALLSUM_DEVICE Batch<Depth> pull_tile(const Args &args, const Launch &launch, Tile tile) {
  constexpr int kCount = kPullCount<Ranks>;
  static_assert(Depth % kCount == 0, "a tile is pulled in whole steps");
  Batch<Depth> sum;
  FOR_EACH_PACKET(step, Depth / kCount) {
    uint32_t offsets[kCount];
    bool wanted[kCount];
    FOR_EACH_PACKET(i, kCount) {
      offsets[i] = source_offset(args, launch, tile) + (step * kCount + i) * ALLSUM_SLICE_BYTES;
      wanted[i] = has_packet(unless_failed(launch, tile), step * kCount + i);
    }
    pull_sums<T, Ranks>(args, offsets, wanted, &sum.packet[step * kCount]);
  }
  return sum;
}

template <class T, int Ranks, int Depth, class Epilogue>
ALLSUM_DEVICE void pull_one_shot(const Args &args) {
  Epilogue epilogue;
  prepare(epilogue);
  Launch launch = begin_launch(args);
  uint32_t barriers = barriers_so_far(args);
  publish_input<Depth>(args, launch, barriers);
  Tile tile = first_tile(args, Depth);
  do {
    fetch(epilogue, args, tile);
    apply(epilogue, args, launch, tile, pull_tile<T, Ranks, Depth>(args, launch, tile));
  } while (advance(args, tile));
  if (!stages_input(args)) meet_twins<Barrier::kLoadsDone>(args, launch, barriers);
  close_launch(args, launch, Depth);
}

ALLSUM_PULL_ONE_SHOT_VARIANTS(ALLSUM_DEFINE_VARIANT)
ALLSUM_WIDE_VARIANT(ALLSUM_DEFINE_NORM, pull_one_shot)
