// A plain NCCL program, which knows nothing of allsum. It checks and times all-reduces in bf16.
//
// Usage: latency [RANKS]
#include <cuda_runtime.h>
#include <nccl.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum { MOST_RANKS = 16, CALLS = 100, TRIES = 7, PATIENCE_S = 12 };
static const size_t sizes[] = {1 << 10, 8 << 10, 64 << 10, 256 << 10, 1 << 20, 32 << 20};
enum { SIZES = sizeof sizes / sizeof *sizes };

// Shared by the ranks' processes.
typedef struct {
  ncclUniqueId id;
  atomic_bool has_id;
  float eager_us[SIZES][MOST_RANKS], graph_us[SIZES][MOST_RANKS];
} meeting;

static int rank, ranks;
static ncclComm_t comm;
static cudaStream_t stream;
static uint16_t *input, *output;

static void require(bool condition, const char *what, const char *why) {
  if (condition) return;
  (void)fprintf(stderr, "rank %d: %s: %s\n", rank, what, why);
  if (comm) ncclCommAbort(comm);
  exit(EXIT_FAILURE);
}

static void check_cuda(cudaError_t error, const char *call) {
  require(error == cudaSuccess, call, cudaGetErrorString(error));
}

static void check_nccl(ncclResult_t result, const char *call) {
  require(result == ncclSuccess, call, ncclGetErrorString(result));
}

#define CUDA(call) check_cuda(call, #call)
#define NCCL(call) check_nccl(call, #call)

static void finish(void) {
  time_t start = time(NULL);
  ncclResult_t state = ncclSuccess;
  while (cudaStreamQuery(stream) == cudaErrorNotReady) {
    require(time(NULL) < start + PATIENCE_S, "waiting", "a rank is missing");
  }
  CUDA(cudaStreamSynchronize(stream));
  NCCL(ncclCommGetAsyncError(comm, &state));
  NCCL(state);
}

// Small whole numbers, whose sums are exact in any order.
static uint16_t bf16_of(size_t number) {
  float value = (float)number;
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return (uint16_t)(bits >> 16);
}

static size_t term(int of_rank, size_t i) { return (i + 3 * (size_t)of_rank) % 11; }

static void upload_input(size_t count) {
  uint16_t *values = malloc(count * sizeof *values);
  if (!values) abort();
  for (size_t i = 0; i < count; i++) values[i] = bf16_of(term(rank, i));
  CUDA(cudaMemcpyAsync(input, values, count * sizeof *values, cudaMemcpyHostToDevice, stream));
  finish();
  free(values);
}

// Also wipes it for the next check.
static void check_output(size_t count) {
  uint16_t *values = malloc(count * sizeof *values);
  if (!values) abort();
  CUDA(cudaMemcpyAsync(values, output, count * sizeof *values, cudaMemcpyDeviceToHost, stream));
  CUDA(cudaMemsetAsync(output, 0xFF, count * sizeof *values, stream));
  finish();
  for (size_t i = 0; i < count; i++) {
    size_t sum = 0;
    for (int other = 0; other < ranks; other++) sum += term(other, i);
    require(values[i] == bf16_of(sum), "checking", "a sum is wrong");
  }
  free(values);
}

static void enqueue(size_t count, int calls) {
  for (int call = 0; call < calls; call++) {
    NCCL(ncclAllReduce(input, output, count, ncclBfloat16, ncclSum, comm, stream));
  }
}

static int compare(const void *a, const void *b) {
  return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

// The median time of a call, made eagerly or by replaying `graph`.
static float measure_us(size_t count, int calls, cudaGraphExec_t graph) {
  cudaEvent_t start = NULL;
  cudaEvent_t stop = NULL;
  float ms[TRIES];
  CUDA(cudaEventCreate(&start));
  CUDA(cudaEventCreate(&stop));
  for (int attempt = 0; attempt < TRIES; attempt++) {
    enqueue(count, 1);  // brings the ranks into step
    CUDA(cudaMemsetAsync(output, 0xFF, count * sizeof *output, stream));
    CUDA(cudaEventRecord(start, stream));
    if (graph) CUDA(cudaGraphLaunch(graph, stream));
    if (!graph) enqueue(count, calls);
    CUDA(cudaEventRecord(stop, stream));
    finish();
    CUDA(cudaEventElapsedTime(&ms[attempt], start, stop));
  }
  check_output(count);
  CUDA(cudaEventDestroy(start));
  CUDA(cudaEventDestroy(stop));
  qsort(ms, TRIES, sizeof *ms, compare);
  return ms[TRIES / 2] * 1000 / (float)calls;
}

static float measure_graph_us(size_t count, int calls) {
  cudaGraph_t graph = NULL;
  cudaGraphExec_t executable = NULL;
  CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue(count, calls);
  CUDA(cudaStreamEndCapture(stream, &graph));
  CUDA(cudaGraphInstantiate(&executable, graph, 0));
  float us = measure_us(count, calls, executable);
  CUDA(cudaGraphExecDestroy(executable));
  CUDA(cudaGraphDestroy(graph));
  return us;
}

static void join(meeting *shared) {
  int devices = 1;
  CUDA(cudaGetDeviceCount(&devices));
  CUDA(cudaSetDevice(rank % devices));
  if (rank == 0) {
    NCCL(ncclGetUniqueId(&shared->id));
    shared->has_id = true;
  }
  for (time_t start = time(NULL); !shared->has_id; usleep(1000)) {
    require(time(NULL) < start + PATIENCE_S, "starting", "rank 0 is missing");
  }
  ncclComm_t made = NULL;
  NCCL(ncclCommInitRank(&made, ranks, shared->id, rank));
  comm = made;
}

static void run_rank(meeting *shared) {
  size_t most_bytes = sizes[SIZES - 1];
  join(shared);
  CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  CUDA(cudaMalloc((void **)&input, most_bytes));
  CUDA(cudaMalloc((void **)&output, most_bytes));
  upload_input(most_bytes / sizeof *input);
  for (int i = 0; i < SIZES; i++) {
    size_t count = sizes[i] / sizeof *input;
    int calls = sizes[i] == most_bytes ? 4 : CALLS;
    shared->eager_us[i][rank] = measure_us(count, calls, NULL);
    shared->graph_us[i][rank] = measure_graph_us(count, calls);
  }
  ncclComm_t ending = comm;
  comm = NULL;
  NCCL(ncclCommDestroy(ending));
}

static double slowest(float *us) {
  qsort(us, (size_t)ranks, sizeof *us, compare);
  return us[ranks - 1];
}

int main(int argc, char **argv) {
  char *rest = "";
  long asked = argc > 1 ? strtol(argv[1], &rest, 10) : 2;
  if (argc > 2 || *rest || asked < 1 || asked > MOST_RANKS) {
    (void)fprintf(stderr, "Usage: latency [RANKS], with 1 to %d ranks\n", MOST_RANKS);
    return 2;
  }
  ranks = (int)asked;
  meeting *shared =
      mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(shared != MAP_FAILED, "mmap", "failed");
  for (rank = 0; rank < ranks; rank++) {
    pid_t child = fork();
    require(child >= 0, "fork", "failed");
    if (child > 0) continue;
    run_rank(shared);
    return EXIT_SUCCESS;
  }
  bool passed = true;
  for (int status = 0; wait(&status) > 0;) passed &= status == 0;
  if (!passed) return EXIT_FAILURE;
  printf("%d ranks; every sum is right\n%10s %10s %10s\n", ranks, "KiB", "eager us", "graph us");
  for (int i = 0; i < SIZES; i++) {
    printf("%10zu %10.2f %10.2f\n", sizes[i] >> 10, slowest(shared->eager_us[i]),
           slowest(shared->graph_us[i]));
  }
  return EXIT_SUCCESS;
}
