#include "csrc/kernels/core/primitives.cuh"
#include "tests/sim/litmus/kernels.h"

ALLSUM_DEVICE void show(const litmus_args &args, uint32_t index, uint32_t value) {
  store_weak(&args.mine->seen[index], value);
}

ALLSUM_DEVICE void busy_wait(uint64_t nanoseconds) {
  uint32_t polls = 0;
  for (uint64_t start = clock_ns(); clock_ns() - start < nanoseconds;) spin(polls);
}

// ---- Memory order -------------------------------------------------------------------------------

// It keeps running for a while, since the end of a kernel would publish the data too.
ALLSUM_KERNEL(send_message, litmus_args) {
  store_weak(&args.mine->data[threadIdx.x], 1U);
  if (args.omitted != NO_BARRIER) sync_block();
  if (threadIdx.x != 0) return;
  if (args.omitted == NO_RELEASE) {
    store_relaxed_sys(&args.theirs->flag, 1U);
  } else {
    store_release_sys(&args.theirs->flag, 1U);
  }
  busy_wait(100000);
}

ALLSUM_KERNEL(read_message, litmus_args) {
  const uint32_t *flag = &args.mine->flag;
  uint32_t polls = 0;
  while (threadIdx.x == 0 &&
         !(args.omitted == NO_ACQUIRE ? load_relaxed_sys(flag) : load_acquire_sys(flag))) {
    spin(polls);
  }
  sync_block();
  show(args, threadIdx.x, load_weak(&args.theirs->data[threadIdx.x]));
}

// Each thread fills four words with ones, as a packet or as two 64-bit halves.
ALLSUM_KERNEL(send_packets, litmus_args) {
  store_relaxed_sys(reinterpret_cast<Packet *>(args.theirs->data) + threadIdx.x, {{1, 1, 1, 1}});
}

ALLSUM_KERNEL(send_halves, litmus_args) {
  uint64_t *halves = reinterpret_cast<uint64_t *>(args.theirs->data) + 2 * threadIdx.x;
  store_relaxed_sys(halves, uint64_t{1} << 32 | 1);
  store_relaxed_sys(halves + 1, uint64_t{1} << 32 | 1);
}

// Shows the first two words as they are when either has come.
ALLSUM_KERNEL(watch_pairs, litmus_args) {
  Packet packet = {};
  for (uint32_t polls = 0;; spin(polls)) {
    packet = load_relaxed_sys(reinterpret_cast<Packet *>(args.mine->data) + threadIdx.x);
    if (packet.word[0] || packet.word[1]) break;
  }
  show(args, threadIdx.x, packet.word[0] & packet.word[1]);
}

ALLSUM_KERNEL(send_in_order, litmus_args) {
  store_relaxed_sys(&args.theirs->data[0], 1U);
  store_relaxed_sys(&args.theirs->flag, 1U);
}

ALLSUM_KERNEL(read_in_order, litmus_args) {
  for (uint32_t polls = 0; !load_acquire_sys(&args.mine->flag);) spin(polls);
  show(args, 0, load_relaxed_sys(&args.mine->data[0]));
}

ALLSUM_KERNEL(read_own_stores, litmus_args) {
  uint32_t *word = &args.mine->data[threadIdx.x];
  store_weak(word, 0x20002U);
  store_weak(reinterpret_cast<uint16_t *>(word) + 1, uint16_t{3});
  show(args, threadIdx.x, load_weak(word) == 0x30002U);
}

// ---- Streams ------------------------------------------------------------------------------------

ALLSUM_KERNEL(produce_late, litmus_args) {
  pdl_trigger();
  busy_wait(200000);
  store_weak(&args.mine->data[threadIdx.x], 1U);
}

ALLSUM_KERNEL(consume, litmus_args) {
  if (args.omitted != NO_WAIT) pdl_wait();
  show(args, threadIdx.x, load_weak(&args.mine->data[threadIdx.x]));
}

ALLSUM_KERNEL(count, litmus_args) { add_relaxed_gpu(&args.mine->seen[0], 1); }

ALLSUM_KERNEL(peek, litmus_args) { show(args, 0, load_weak(args.theirs->data)); }

// ---- Waiting ------------------------------------------------------------------------------------

ALLSUM_KERNEL(wait_ten_minutes, litmus_args) {
  uint64_t start = clock_ns();
  for (uint32_t polls = 0; !load_relaxed_sys(&args.theirs->flag);) {
    if (spin(polls) && clock_ns() - start > 600000000000) return;
  }
}

ALLSUM_KERNEL(grid_barrier, litmus_args) {
  uint32_t turn = increment_relaxed_gpu(&args.mine->flag, UINT32_MAX);
  for (uint32_t polls = 0; load_relaxed_sys(&args.mine->flag) < gridDim.x;) spin(polls);
  show(args, blockIdx.x, turn);
}

ALLSUM_KERNEL(split_at_barriers, litmus_args) { sync_warps(1 + threadIdx.x / 32, 64); }

// ---- Blocks and clusters ------------------------------------------------------------------------

struct Words {
  uint32_t word[WORDS];
};

ALLSUM_KERNEL(swap_warps, litmus_args) {
  Words &shared = shared_memory<Words>();
  shared.word[threadIdx.x] = 1;
  if (args.omitted != NO_BARRIER) sync_block();
  show(args, threadIdx.x, shared.word[threadIdx.x ^ 32]);
}

ALLSUM_KERNEL(shuffle_and_vote, litmus_args) {
  float sum = static_cast<float>(threadIdx.x);
  for (int distance = 1; distance < 32; distance *= 2) sum += shuffle_xor(sum, distance);
  bool one_vote = sync_block_or(threadIdx.x == 37);
  bool no_vote = sync_block_or(false);
  show(args, threadIdx.x, sum == (threadIdx.x < 32 ? 496.0F : 1520.0F) && one_vote && !no_vote);
}

struct Inbox {
  uint64_t mbarrier;
  float values[8];
};

// One thread a block. Each block sends a one to all, itself included.
ALLSUM_KERNEL(share_in_cluster, litmus_args) {
  Inbox &inbox = shared_memory<Inbox>();
  mbarrier_init_cluster(&inbox.mbarrier);
  cluster_arrive_relaxed();
  if (args.omitted != NO_BARRIER) cluster_wait();
  for (uint32_t block = 0; block < gridDim.x; block++) {
    store_async_cluster(block, &inbox.values[blockIdx.x], 1.0F, &inbox.mbarrier);
  }
  if (args.omitted == NO_WAIT) return;
  mbarrier_arrive_expect(&inbox.mbarrier, gridDim.x * sizeof(float));
  mbarrier_wait(&inbox.mbarrier, 0);
  float sum = 0;
  for (uint32_t block = 0; block < gridDim.x; block++) sum += inbox.values[block];
  show(args, blockIdx.x, sum == static_cast<float>(gridDim.x));
}
