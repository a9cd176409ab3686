// What follows each half of a transformer layer under tensor parallelism, as one kernel: sum the
// ranks' partial results, add the residual, and apply RMSNorm. Start one process for each GPU:
//
//   export PKG_CONFIG_PATH=/opt/allsum/lib/pkgconfig LD_LIBRARY_PATH=/opt/allsum/lib
//   nvcc all_reduce.c $(pkg-config --cflags --libs allsum) -o all_reduce
//   torchrun --nproc-per-node 2 --no-python ./all_reduce      # or mpirun -np 2, or srun
#include <allsum.h>
#include <cuda_runtime_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOKENS = 4, HIDDEN = 4096 };

static void check_cuda(cudaError_t error) {
  if (error == cudaSuccess) return;
  fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(error));
  exit(EXIT_FAILURE);
}

static void check_allsum(allsum_status status) {
  if (status == ALLSUM_OK) return;
  fprintf(stderr, "allsum: %s\n", allsum_last_error());
  exit(EXIT_FAILURE);
}

static int local_rank(void) {
  const char *text = getenv("LOCAL_RANK");
  if (!text) text = getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  if (!text) text = getenv("SLURM_LOCALID");
  return text ? (int)strtol(text, NULL, 10) : 0;
}

// Stands in for your model's data: `rows` x HIDDEN bf16 values between -1 and 1.
static void *make_tensor(int rows, int seed, cudaStream_t stream) {
  static uint16_t values[TOKENS * HIDDEN];
  for (int i = 0; i < rows * HIDDEN; i++) {
    float value = (float)(i * (seed + 31) % 1999) / 1000 - 1;
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    values[i] = (uint16_t)(bits >> 16);
  }
  void *tensor = NULL;
  size_t bytes = sizeof *values * rows * HIDDEN;
  check_cuda(cudaMalloc(&tensor, bytes));
  check_cuda(cudaMemcpyAsync(tensor, values, bytes, cudaMemcpyHostToDevice, stream));
  check_cuda(cudaStreamSynchronize(stream));
  return tensor;
}

int main(void) {
  int gpus = 0;
  cudaStream_t stream = NULL;
  check_cuda(cudaGetDeviceCount(&gpus));
  check_cuda(cudaSetDevice(local_rank() % gpus));
  check_cuda(cudaStreamCreate(&stream));

  // The launcher gives the rank and the size, and the ranks find each other through the path.
  allsum_comm *comm = NULL;
  check_allsum(allsum_comm_init_path(&comm, ALLSUM_FROM_LAUNCHER, ALLSUM_FROM_LAUNCHER,
                                     "/tmp/allsum-example", NULL));

  // Any device memory will do, and outputs may overwrite inputs.
  allsum_args args = ALLSUM_ARGS_INIT;
  args.dtype = ALLSUM_BFLOAT16;
  args.tokens = TOKENS;
  args.hidden = HIDDEN;
  args.input = args.output = make_tensor(TOKENS, local_rank(), stream);

  allsum_norm norm = ALLSUM_NORM_INIT;
  norm.weight = make_tensor(1, 100, stream);
  norm.residual = norm.residual_out = make_tensor(TOKENS, 101, stream);

  // This only enqueues a kernel. The status then reports any rank that died or made another call.
  check_allsum(allsum_all_reduce_norm(comm, &args, &norm, stream));
  check_cuda(cudaStreamSynchronize(stream));
  check_allsum(allsum_comm_status(comm, NULL));

  printf("Rank %d has the normalised sum.\n", local_rank());
  check_allsum(allsum_comm_destroy(comm));
  return EXIT_SUCCESS;
}
