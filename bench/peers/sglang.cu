// SGLang's v2 kernels: push for any input, fused with the norm or not, and pull for registered
// input. Their launchers want TVM tensors, so the kernels are launched here, in the same shapes.
#include <algorithm>
#include <distributed/custom_all_reduce.cuh>
#include <distributed/fused_all_reduce/push/residual_rms_norm.cuh>

#include "bench/peers/adapter.cuh"

// The headers register their host types with TVM on loading. None is used, so TVM is not linked.
int32_t TVMFFITypeGetOrAllocIndex(const TVMFFIByteArray *, int32_t, int32_t, int32_t, int32_t,
                                  int32_t) {
  return 0;
}

namespace {

namespace planes = sglang::device::distributed;
namespace fused = planes::push;

bench_world world;

// The narrowest block with which the grid has a thread for each packet.
int block_width(size_t packets) {
  int threads = 128;
  while (threads < 1024 && CEIL_DIV(packets, threads) > size_t(world.sms)) threads *= 2;
  return threads;
}

// ---- Push ---------------------------------------------------------------------------------------

enum { kOneShot, kTwoShot, kFirstFused };
const char *const push_variants[] = {"1shot_push",
                                     "2shot_push",
                                     "fused 1shot, cluster 1",
                                     "fused 1shot, cluster 2",
                                     "fused 1shot, cluster 4",
                                     "fused 1shot, widest cluster",
                                     "fused 2shot, cluster 1",
                                     "fused 2shot, cluster 4",
                                     nullptr};

void *push_buffers[ALLSUM_MAX_RANKS];
planes::EpochCounter *epoch;

size_t two_shot_slot_bytes(size_t bytes) { return 2 * 16 * CEIL_DIV(bytes / 16, world.size); }

// Every call leaves its slots empty, so each shape may pack them as tightly as it can.
size_t slot_stride(size_t bytes) { return ROUND_UP(bytes, 1024); }

template <int kRanks>
planes::PushWorkSpace<kRanks> push_workspace(size_t slot_bytes) {
  planes::PushWorkSpace<kRanks> workspace = {{}, epoch, nullptr, uint32_t(slot_stride(slot_bytes))};
  for (int rank = 0; rank < kRanks; rank++) {
    workspace.workspaces[rank] = static_cast<uint8_t *>(push_buffers[rank]);
  }
  return workspace;
}

void open_push(const bench_world *opened, bench_call *) {
  world = *opened;
  size_t slot_bytes = std::max(one_shot_max_bytes(world), two_shot_slot_bytes(world.max_bytes));
  world.share(&world, 2 * world.size * slot_stride(slot_bytes), push_buffers);
  epoch = static_cast<planes::EpochCounter *>(private_buffer(world, sizeof *epoch));
}

template <class T, int kRanks>
bench_outcome run_plain(const bench_call &call, bool two_shot, bench_pdl pdl) {
  size_t slot_bytes = two_shot ? two_shot_slot_bytes(call.bytes) : call.bytes;
  bool fits = two_shot ? 2 * kRanks * slot_stride(slot_bytes) <= UINT32_MAX
                       : call.bytes <= one_shot_max_bytes(world);
  if (!fits || pdl == BENCH_PDL_EARLY) return BENCH_UNSUPPORTED;
  sglang::AllReducePushParams<kRanks> params = {call.input, call.output, uint32_t(call.bytes / 16),
                                                uint32_t(world.rank),
                                                push_workspace<kRanks>(slot_bytes)};
  int threads = block_width(params.num_vecs);
  if (two_shot) threads = std::max(threads, 32 * int(CEIL_DIV(kRanks - 1, world.sms)));
  auto kernel = two_shot ? sglang::all_reduce_2shot_push_kernel<T, kRanks, true>
                         : sglang::all_reduce_1shot_push_kernel<T, kRanks, true>;
  // An idle warp triggers the next kernel at once. Wide blocks of the two then keep those of
  // another rank on the same GPU from starting, which hangs.
  size_t busy_threads = two_shot ? params.num_vecs / kRanks * (kRanks - 1) : params.num_vecs;
  bool has_idle_warps = busy_threads < size_t(world.sms) * threads;
  bool is_wide = threads > (call.op.norm ? 256 : 512);
  if (has_idle_warps && is_wide && world.ranks_per_gpu > 1) threads /= 2;
  launch(world, kernel, world.sms, threads, pdl, params);
  return BENCH_SUM_IN_OUTPUT;
}

// The fused kernels take a cluster per row, however many rows there are. A rank that shares its GPU
// would starve the others that way, so it makes one launch per wave, for a few waves.
constexpr size_t kMaxWaves = 4;

template <int kRanks, int kHidden, int kCluster, bool kTwoShots>
bench_outcome run_fused(const bench_call &call, bench_pdl pdl) {
  using Load = fused::Load;
  using Norm = fused::ResidualRMSNorm<kHidden>;
  constexpr int kThreads = fused::RowTile<kHidden, kCluster>::kNumThreads;
  auto kernel = [&] {
    if constexpr (kTwoShots) {
      return fused::fused_all_reduce_2shot<kRanks, kHidden, kCluster, true, false, false, 0, Load,
                                           Norm>;
    } else {
      return pdl == BENCH_PDL_EARLY ? fused::fused_all_reduce_1shot<kRanks, kHidden, kCluster, true,
                                                                    true, false, 1, Load, Norm>
                                    : fused::fused_all_reduce_1shot<kRanks, kHidden, kCluster, true,
                                                                    false, false, 1, Load, Norm>;
    }
  }();
  bool whole_gpu = world.ranks_per_gpu == 1 && world.max_blocks == 0;
  size_t wave = whole_gpu ? call.tokens : resident_blocks(world, kernel, kThreads, pdl) / kCluster;
  bool fits = call.tokens <= kMaxWaves * wave && call.bytes <= one_shot_max_bytes(world);
  if (!fits || (kTwoShots && pdl == BENCH_PDL_EARLY)) return BENCH_UNSUPPORTED;

  for (size_t first = 0; first < call.tokens; first += wave) {
    auto rows = [&](void *tensor) { return static_cast<nv_bfloat16 *>(tensor) + first * kHidden; };
    fused::PushParams<kRanks, Load, Norm> params = {
        {rows(call.input)},
        {rows(call.output), rows(call.residual), rows(call.residual_out),
         static_cast<nv_bfloat16 *>(call.weight), BENCH_EPS},
        push_workspace<kRanks>(call.bytes),
        uint32_t(world.rank)};
    launch(world, kernel, dim3(std::min(wave, call.tokens - first), kCluster), kThreads, pdl,
           params);
  }
  return BENCH_DONE;
}

template <int kRanks, int kHidden, int kWidestCluster>
bench_outcome run_fused_variant(const bench_call &call, int variant, bench_pdl pdl) {
  constexpr bench_outcome (*kRuns[])(const bench_call &, bench_pdl) = {
      run_fused<kRanks, kHidden, 1, false>, run_fused<kRanks, kHidden, 2, false>,
      run_fused<kRanks, kHidden, 4, false>, run_fused<kRanks, kHidden, kWidestCluster, false>,
      run_fused<kRanks, kHidden, 1, true>,  run_fused<kRanks, kHidden, 4, true>};
  return kRuns[variant - kFirstFused](call, pdl);
}

bench_outcome run_push(const bench_call *call, int variant, bench_pdl pdl) {
  return specialise(world, *call, [&]<class T, int kRanks>() {
    if (variant < kFirstFused) return run_plain<T, kRanks>(*call, variant == kTwoShot, pdl);
#if SGL_ARCH_HOPPER_OR_GREATER
    // They exist for bf16 rows of whole warps, with the width fixed at compile time.
    if (call->op.norm && call->dtype == ALLSUM_BFLOAT16) {
      if (call->hidden == 4096) return run_fused_variant<kRanks, 4096, 8>(*call, variant, pdl);
      if (call->hidden == 7168) return run_fused_variant<kRanks, 7168, 7>(*call, variant, pdl);
      if (call->hidden == 8192) return run_fused_variant<kRanks, 8192, 8>(*call, variant, pdl);
    }
#endif
    return BENCH_UNSUPPORTED;
  });
}

// ---- Pull ---------------------------------------------------------------------------------------

const char *const pull_variants[] = {"1shot_pull", "2shot_pull", nullptr};

constexpr int kMaxPullBlocks = SGL_ARCH_BLACKWELL_OR_GREATER ? 96 : 64;  // SGLang's tuned widths

void *semaphores[ALLSUM_MAX_RANKS];
void **inputs;

void open_pull(const bench_world *opened, bench_call *call) {
  world = *opened;
  world.share(&world, kMaxPullBlocks * sizeof(planes::Semaphore), semaphores);
  void *all_inputs[ALLSUM_MAX_RANKS] = {};
  world.share(&world, world.max_bytes, all_inputs);
  inputs = static_cast<void **>(private_buffer(world, sizeof all_inputs));
  upload(inputs, all_inputs, sizeof all_inputs);
  call->input = all_inputs[world.rank];
}

bench_outcome run_pull(const bench_call *call, int variant, bench_pdl pdl) {
  if (pdl == BENCH_PDL_EARLY) return BENCH_UNSUPPORTED;
  return specialise(world, *call, [&]<class T, int kRanks>() {
    using Packet = sglang::device::AlignedVector<sglang::packed_t<T>, 4>;
    using Access = sglang::LoadStoreImpl<Packet, kRanks, true>;
    sglang::AllReducePullParams<kRanks> params = {
        call->output, uint32_t(call->bytes / 16), uint32_t(world.rank), inputs, {}};
    for (int rank = 0; rank < kRanks; rank++) {
      params.ws.semaphores[rank] = static_cast<planes::Semaphore *>(semaphores[rank]);
    }
    bool two_shot = variant == kTwoShot;
    auto kernel = two_shot ? sglang::all_reduce_2shot_pull_kernel<Access, T, kRanks, true>
                           : sglang::all_reduce_1shot_pull_kernel<Access, T, kRanks, true>;
    int threads = block_width(CEIL_DIV(params.num_vecs, two_shot ? kRanks : 1));
    launch(world, kernel, std::min(world.sms, kMaxPullBlocks), threads, pdl, params);
    return two_shot ? BENCH_SUM_IN_INPUT : BENCH_SUM_IN_OUTPUT;
  });
}

}  // namespace

BENCH_EXPORT bench_sglang = {sizeof(bench_call), push_variants, open_push,
                             run_push,           nullptr,       nullptr};
BENCH_EXPORT bench_sglang_zero_copy = {sizeof(bench_call), pull_variants, open_pull,
                                       run_pull,           nullptr,       nullptr};
