// Kernels that pdl_order.py must accept (good_*) or reject (bad_*). They are never run.
#include "csrc/kernels/core/primitives.cuh"

#define SAMPLE extern "C" __global__ void

// These are placed after the body of the kernel that calls them.
ALLSUM_COLD void call_store(volatile int *word) { *word = 1; }
ALLSUM_COLD int call_square(int value) { return value * value; }
ALLSUM_COLD void call_wait() { pdl_wait(); }

SAMPLE good_plain(volatile int *word) {
  pdl_wait();
  *word = *word + 1;
}

SAMPLE good_calls(volatile int *word, int value) {
  if (call_square(value) == 4) __nanosleep(1);
  call_wait();
  call_store(word);
}

SAMPLE bad_load(volatile int *word) {
  int value = *word;
  pdl_wait();
  *word = value;
}

SAMPLE bad_atomic(int *word) {
  atomicAdd(word, 1);
  pdl_wait();
}

SAMPLE bad_store_in_call(volatile int *word) {
  call_store(word);
  pdl_wait();
}

SAMPLE bad_store_after_call(volatile int *word, int value) {
  *word = call_square(value);
  pdl_wait();
}

SAMPLE bad_skipped_wait(volatile int *word, bool skip) {
  if (!skip) pdl_wait();
  *word = 1;
}

SAMPLE bad_idle_block(volatile int *word) {
  if (blockIdx.x > 0) return;
  pdl_wait();
  *word = 1;
}

SAMPLE bad_trigger() {
  pdl_trigger();
  pdl_wait();
}
