// The tensor-parallel decode step of a Llama-70B, as one CUDA graph: four cuBLAS GEMMs and two
// fused all-reduces a layer. It times the step with allsum and with NCCL, and checks that they
// agree.
//
// Attention and the activation are left out: the next GEMM reads the first columns of the last.
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "bench/contenders/allsum_contender.h"
#include "bench/contenders/local.h"
#include "bench/contenders/nccl_contender.h"
#include "bench/kernels/tensors.h"
#include "support/program/options.h"
#include "support/reference/reference.h"

enum { HIDDEN = 8192, QKV = 10240, FEED_FORWARD = 28672, LAYERS = 8 };
enum { ELEMENT_BYTES = 2, WORKSPACE_BYTES = 32 << 20, REPLAYS = 15, DEADLINE_S = 120 };

// Rounding in another order stays well below this, and a lost rank far above.
static const double max_relative_difference = 0.05;

// ---- cuBLAS, loaded at run time so that building needs no more than the compiler ----------------

enum { CUBLAS_OP_N = 0, CUBLAS_OP_T = 1, BF16 = 14, COMPUTE_32F = 68, GEMM_DEFAULT = -1 };

static struct {
  void *handle;
  int (*Create_v2)(void **handle);
  int (*SetStream_v2)(void *handle, CUstream stream);
  int (*SetWorkspace_v2)(void *handle, void *workspace, size_t bytes);
  int (*SetSmCountTarget)(void *handle, int sms);
  int (*GemmEx)(void *handle, int op_a, int op_b, int m, int n, int k, const void *alpha,
                const void *a, int a_type, int lda, const void *b, int b_type, int ldb,
                const void *beta, void *c, int c_type, int ldc, int compute_type, int algorithm);
} cublas;

static void check_cublas(int status) {
  if (status != 0) job_fail_with("cuBLAS gave status %d", status);
}

static void *cublas_call(const char *name) {
  void *library = dlopen("libcublas.so.13", RTLD_NOW);
  if (!library) library = dlopen("libcublas.so.12", RTLD_NOW);
  void *call = library ? dlsym(library, name) : NULL;
  if (!call) job_fail_with("This needs libcublas.so.13 or .12 on the library path: %s", dlerror());
  return call;
}

static void load_cublas(const bench_world *world) {
  cublas.Create_v2 = cublas_call("cublasCreate_v2");
  cublas.SetStream_v2 = cublas_call("cublasSetStream_v2");
  cublas.SetWorkspace_v2 = cublas_call("cublasSetWorkspace_v2");
  cublas.SetSmCountTarget = cublas_call("cublasSetSmCountTarget");
  cublas.GemmEx = cublas_call("cublasGemmEx");
  check_cublas(cublas.Create_v2(&cublas.handle));
  check_cublas(cublas.SetStream_v2(cublas.handle, world->stream));
  check_cublas(cublas.SetWorkspace_v2(cublas.handle, gpu_alloc(WORKSPACE_BYTES), WORKSPACE_BYTES));
  check_cublas(cublas.SetSmCountTarget(cublas.handle, world->sms));
}

// ---- The model ----------------------------------------------------------------------------------

typedef struct {
  void *weights;  // `outputs` rows of `inputs`
  int inputs;
  int outputs;
  float scale;  // keeps the activations near 1
} linear_map;

// Each rank has some columns of `up`, and the matching rows of `down`.
typedef struct {
  linear_map up;
  linear_map down;
} half_layer;

typedef struct {
  bench_world world;
  half_layer blocks[2 * LAYERS];
  void *wide;       // between a block's two GEMMs
  bench_call call;  // its input is a block's partial result, and its output the next block's input
} model_shard;

static void *random_tensor(size_t count, uint32_t seed) {
  void *tensor = gpu_alloc(count * ELEMENT_BYTES);
  bench_fill(ALLSUM_BFLOAT16, tensor, count, seed);
  return tensor;
}

static linear_map random_linear(int inputs, int outputs, int shards, uint32_t seed) {
  return (linear_map){random_tensor((size_t)inputs * (size_t)outputs, seed), inputs, outputs,
                      sqrtf(3.0F / (float)(inputs * shards))};
}

static void build_model(model_shard *model, size_t tokens) {
  const int ranks = model->world.size;
  uint32_t seed = BENCH_FREE_SEED + 1 + 4 * LAYERS * (uint32_t)model->world.rank;
  for (int i = 0; i < 2 * LAYERS; i++) {
    bool attention = i % 2 == 0;
    int up = (attention ? QKV : 2 * FEED_FORWARD) / ranks;
    int down = (attention ? HIDDEN : FEED_FORWARD) / ranks;
    model->blocks[i].up = random_linear(HIDDEN, up, 1, seed++);
    model->blocks[i].down = random_linear(down, HIDDEN, ranks, seed++);
  }
  size_t bytes = tokens * HIDDEN * ELEMENT_BYTES;
  void *residual = gpu_alloc(bytes);
  model->wide = gpu_alloc(tokens * 2 * FEED_FORWARD * ELEMENT_BYTES);
  model->call = (bench_call){.dtype = ALLSUM_BFLOAT16,
                             .op = *bench_find_op("rmsnorm"),
                             .tokens = tokens,
                             .hidden = HIDDEN,
                             .bytes = bytes,
                             .count = tokens * HIDDEN,
                             .input = gpu_alloc(bytes),
                             .output = gpu_alloc(bytes),
                             .residual = residual,
                             .residual_out = residual,
                             .weight = random_tensor(HIDDEN, BENCH_WEIGHT_SEED)};
}

static void apply(const linear_map *linear, const void *x, int x_stride, void *y, size_t tokens) {
  const float zero = 0;
  check_cublas(cublas.GemmEx(cublas.handle, CUBLAS_OP_T, CUBLAS_OP_N, linear->outputs, (int)tokens,
                             linear->inputs, &linear->scale, linear->weights, BF16, linear->inputs,
                             x, BF16, x_stride, &zero, y, BF16, linear->outputs, COMPUTE_32F,
                             GEMM_DEFAULT));
}

// With no contender, each rank normalises its own partial result.
static void all_reduce_and_norm(const bench_contender *contender, const bench_call *call,
                                bench_pdl pdl) {
  bench_outcome outcome = contender ? contender->run(call, 0, pdl) : BENCH_SUM_IN_INPUT;
  if (outcome == BENCH_UNSUPPORTED) outcome = contender->run(call, 0, BENCH_PDL_OFF);
  if (outcome == BENCH_DONE) return;
  const void *sum = outcome == BENCH_SUM_IN_INPUT ? call->input : call->output;
  bench_local_run(call, sum, bench_local_default(call), pdl);
}

static void enqueue_step(const model_shard *model, const bench_contender *contender) {
  const bench_call *call = &model->call;
  bench_pdl pdl = bench_has_pdl(&model->world) ? BENCH_PDL_LATE : BENCH_PDL_OFF;
  bench_fill(call->dtype, call->output, call->tokens * HIDDEN, BENCH_FREE_SEED);
  bench_fill(call->dtype, call->residual, call->tokens * HIDDEN, BENCH_RESIDUAL_SEED);
  for (const half_layer *block = model->blocks; block < model->blocks + 2L * LAYERS; block++) {
    apply(&block->up, call->output, HIDDEN, model->wide, call->tokens);
    apply(&block->down, model->wide, block->up.outputs, call->input, call->tokens);
    all_reduce_and_norm(contender, call, pdl);
  }
}

// ---- The comparison -----------------------------------------------------------------------------

// Returns the step's output, for the caller to free.
static void *time_step(model_shard *model, const char *name, const bench_contender *contender) {
  const bench_world *world = &model->world;
  if (contender) contender->open(world, &model->call);
  enqueue_step(model, contender);  // libraries finish setting up in their first call
  CU_CHECK(StreamSynchronize, world->stream);
  gpu_begin_capture(world->stream);
  enqueue_step(model, contender);
  timing time = timing_of_graph(world->job, gpu_end_capture(world->stream), LAYERS, REPLAYS);
  if (world->rank == 0)
    printf("  %-12s %8.1f us a layer, spread %.1f\n", name, time.us, time.spread_us);

  void *output = malloc(model->call.bytes);
  if (!output) job_fail_with("out of memory");
  gpu_download(output, model->call.output, model->call.bytes, world->stream);
  if (contender && contender->close) contender->close();
  return output;
}

static double relative_difference(const void *a, const void *b, size_t count) {
  double differences = 0;
  double squares = 0;
  for (size_t i = 0; i < count; i++) {
    double x = ref_get(ALLSUM_BFLOAT16, a, i);
    double y = ref_get(ALLSUM_BFLOAT16, b, i);
    differences += (x - y) * (x - y);
    squares += y * y;
  }
  double ratio = sqrt(differences / squares);
  return isnan(ratio) ? INFINITY : ratio;
}

static int run_rank(job_rank *self, void *arg) {
  const size_t tokens = *(const size_t *)arg;
  model_shard model = {.world = bench_world_of(self, 0, tokens * HIDDEN * ELEMENT_BYTES)};
  char machine[128];
  timing_describe_machine(self, machine, sizeof machine);
  if (self->rank == 0) printf("%d ranks on %s, %zu tokens\n", self->size, machine, tokens);
  bench_tensors_load(&model.world);
  bench_local_load(&model.world, false);
  load_cublas(&model.world);
  build_model(&model, tokens);

  free(time_step(&model, "no exchange", NULL));
  void *with_allsum = time_step(&model, "allsum", bench_allsum(&(bench_allsum_setup){0}));
  void *with_nccl = time_step(&model, "NCCL + norm", &bench_nccl);
  bench_nccl_unload();

  double difference = job_max(self, relative_difference(with_allsum, with_nccl, tokens * HIDDEN));
  bool agree = difference <= max_relative_difference;
  if (self->rank == 0) {
    printf("  The outputs %s: they differ by %.2f%%.\n", agree ? "agree" : "DISAGREE",
           100 * difference);
  }
  free(with_allsum);
  free(with_nccl);
  return agree ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv) {
  (void)setvbuf(stdout, NULL, _IOLBF, 0);
  int ranks = 4;
  size_t tokens = 8;
  static const struct option known[] = {{"ranks", required_argument, NULL, 'r'},
                                        {"tokens", required_argument, NULL, 't'},
                                        {"help", no_argument, NULL, 'h'},
                                        {0}};
  const char *usage = "Usage: decode_loop [--ranks 4] [--tokens 8]\n";
  for (int option = 0; (option = options_next(argc, argv, known, usage));) {
    if (option == 'r') ranks = options_parse_ranks(allsum_text_of(optarg));
    if (option == 't')
      tokens = (size_t)options_parse_count("--tokens", allsum_text_of(optarg), 8192);
  }
  if (HIDDEN % ranks != 0) options_refuse("--ranks takes 1, 2, 4, 8 or 16, not %d", ranks);
  if (job_count_gpus() == 0) job_fail_with("decode_loop needs an NVIDIA GPU and its driver.");
  return job_run_ranks(ranks, run_rank, &tokens, DEADLINE_S, NULL);
}
