// One thread drives every GPU, as in llama.cpp: an fp32 all-reduce, in place.
//
// Usage: single_process [RANKS]      One for each GPU by default; more than that share them.
#include <allsum.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>

enum { HIDDEN = 4096, STEPS = 3 };

#define REQUIRE(condition, why) ((condition) ? (void)0 : fail(#condition, why))
#define CUDA(call) REQUIRE((call) == cudaSuccess, cudaGetErrorString(cudaGetLastError()))
#define ALLSUM(call) REQUIRE((call) == ALLSUM_OK, allsum_last_error())

static _Noreturn void fail(const char *condition, const char *why) {
  (void)fprintf(stderr, "%s: %s\n", condition, why);
  exit(EXIT_FAILURE);
}

static int ranks;
static int devices[ALLSUM_MAX_RANKS];
static allsum_comm *comms[ALLSUM_MAX_RANKS];
static cudaStream_t streams[ALLSUM_MAX_RANKS];
static void *tensors[ALLSUM_MAX_RANKS];
static float values[HIDDEN];

static void run_step(int step) {
  for (int rank = 0; rank < ranks; rank++) {
    for (int i = 0; i < HIDDEN; i++) values[i] = (float)((rank + 1) * (i + step));
    CUDA(cudaSetDevice(devices[rank]));
    CUDA(cudaMemcpyAsync(tensors[rank], values, sizeof values, cudaMemcpyHostToDevice,
                         streams[rank]));
  }

  // No group is needed, as a call never blocks. Make it on every rank before waiting for any.
  for (int rank = 0; rank < ranks; rank++) {
    allsum_args args = ALLSUM_ARGS_INIT;
    args.dtype = ALLSUM_FLOAT32;
    args.hidden = HIDDEN;
    args.input = args.output = tensors[rank];
    ALLSUM(allsum_all_reduce(comms[rank], &args, streams[rank]));
  }

  int factor = ranks * (ranks + 1) / 2;
  for (int rank = 0; rank < ranks; rank++) {
    CUDA(cudaSetDevice(devices[rank]));
    CUDA(cudaStreamSynchronize(streams[rank]));
    ALLSUM(allsum_comm_status(comms[rank], NULL));
    CUDA(cudaMemcpy(values, tensors[rank], sizeof values, cudaMemcpyDeviceToHost));
    for (int i = 0; i < HIDDEN; i++) REQUIRE(values[i] == (float)(factor * (i + step)), "wrong");
  }
}

int main(int argc, char **argv) {
  int gpus = 0;
  REQUIRE(cudaGetDeviceCount(&gpus) == cudaSuccess && gpus > 0, "found no GPU");
  long asked = argc > 1 ? strtol(argv[1], NULL, 10) : gpus;
  REQUIRE(asked >= 1 && asked <= ALLSUM_MAX_RANKS, "RANKS must be 1 to 16");
  ranks = (int)asked;
  for (int rank = 0; rank < ranks; rank++) {
    devices[rank] = rank % gpus;
    CUDA(cudaSetDevice(devices[rank]));
    CUDA(cudaStreamCreateWithFlags(&streams[rank], cudaStreamNonBlocking));
    CUDA(cudaMalloc(&tensors[rank], sizeof values));
  }

  ALLSUM(allsum_comm_init_all(comms, ranks, devices, NULL));
  for (int step = 0; step < STEPS; step++) run_step(step);
  for (int rank = 0; rank < ranks; rank++) ALLSUM(allsum_comm_destroy(comms[rank]));
  printf("%d ranks in one thread; every sum is right\n", ranks);
  return EXIT_SUCCESS;
}
