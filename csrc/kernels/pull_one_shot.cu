// One-shot pull: every rank loads every rank's source. pull.cuh says why sources can be reused.
#include "csrc/kernels/define.cuh"
#include "csrc/kernels/outcome.cuh"
#include "csrc/kernels/pull.cuh"

template <class K>
ALLSUM_DEVICE void pull_one_shot(const Args &args) {
  Epilogue<K> epilogue;
  prepare(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  aim(epilogue, args, tile);
  Launch launch = begin_launch<K>(args);
  uint32_t barriers = barriers_so_far(args, launch);
  if (stages_input(args)) stage_input<K>(args, launch);
  fetch(epilogue, args);
  publish_input(args, launch, barriers);
  while (true) {
    typename K::Batch sum = {};
    pull_tile<K>(args, launch, unless_failed(launch, tile), sum);
    absorb(epilogue, args, launch, sum);
    emit(epilogue, args, launch, sum);
    if (!advance(args, tile)) break;
    aim(epilogue, args, tile);
    fetch(epilogue, args);
  }
  pad_scales<K>(args);
  pdl_trigger();
  if (!stages_input(args)) trade_flags<Barrier::kLoadsDone>(args, launch, barriers);
  end_launch(args, launch);
  conclude<K>(args, launch);
}

ALLSUM_DEFINE_ALL_REDUCE(ALLSUM_PULL_ONE_SHOT_VARIANTS)
