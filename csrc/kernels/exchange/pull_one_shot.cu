// One-shot pull: every rank loads every rank's source. pull.cuh says why sources can be reused.
#include "csrc/kernels/epilogue/poison.cuh"
#include "csrc/kernels/exchange/define.cuh"
#include "csrc/kernels/exchange/pull.cuh"

template <class K>
ALLSUM_DEVICE void pull_one_shot(const Args &args) {
  Epilogue<K> epilogue;
  init_epilogue(epilogue, args);
  Tile tile = first_tile(args, K::kDepth);
  set_tile(epilogue, args, tile);
  Launch launch = begin_launch<K>(args);
  uint32_t barriers = barriers_so_far(args, launch);
  if (stages_input(args)) stage_input<K>(args, launch);
  prefetch(epilogue, args);
  publish_input(args, launch, barriers);
  while (true) {
    typename K::Fragment sum = {};
    pull_tile<K>(args, launch, unless_failed(launch, tile), sum);
    begin_epilogue(epilogue, args, launch, sum);
    finish_epilogue(epilogue, args, launch, sum);
    if (!advance(args, tile)) break;
    set_tile(epilogue, args, tile);
    prefetch(epilogue, args);
  }
  pad_scales<K>(args);
  pdl_trigger();
  if (!stages_input(args)) signal_and_wait<Barrier::kLoadsDone>(args, launch, barriers);
  end_launch(args, launch);
  poison_if_failed<K>(args, launch);
}

ALLSUM_DEFINE_ALL_REDUCE(ALLSUM_PULL_ONE_SHOT_VARIANTS)
