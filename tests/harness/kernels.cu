#include "csrc/kernels/core/primitives.cuh"
#include "tests/harness/kernels.h"

ALLSUM_DEVICE void delay(uint32_t nanoseconds) {
  uint32_t polls = 0;
  for (uint64_t end = clock_ns() + nanoseconds; clock_ns() < end;) spin(polls);
}

ALLSUM_DEVICE Packet load_at(const uint32_t *words, uint32_t index) {
  return load_weak(reinterpret_cast<const Packet *>(words + index));
}

ALLSUM_DEVICE void copy(const test_kernel_args &args) {
  for (uint32_t i = 4 * (blockIdx.x * blockDim.x + threadIdx.x); i < args.words;
       i += 4 * gridDim.x * blockDim.x) {
    if (args.expected) {
      Packet found = load_at(args.to, i);
      Packet wanted = load_at(args.expected, i);
      for (int word = 0; word < 4; word++) {
        if (found.word[word] != wanted.word[word]) add_relaxed_gpu(args.differences, 1);
      }
    }
    store_weak(reinterpret_cast<Packet *>(args.to + i), load_at(args.from, i));
  }
}

ALLSUM_KERNEL(late_copy, test_kernel_args) {
  pdl_wait();
  pdl_trigger();
  delay(args.delay_ns);
  copy(args);
}

ALLSUM_KERNEL(copy_without_pdl_wait, test_kernel_args) { copy(args); }

ALLSUM_KERNEL(check_and_refill, test_kernel_args) {
  pdl_wait();
  pdl_trigger();
  copy(args);
  delay(args.delay_ns);
}
