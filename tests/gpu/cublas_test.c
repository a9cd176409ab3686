// A real FP8 GEMM reads the codes and the scale where the all-reduce left them.
#include <dlfcn.h>
#include <math.h>
#include <stdlib.h>

#include "support/reference/minifloat.h"
#include "tests/harness/harness.h"

// For FP8, cuBLASLt wants the first matrix transposed, and rows that are multiples of 16 bytes.
enum { TOKENS = 48, HIDDEN = 256, OUTPUTS = 64, WORKSPACE_BYTES = 32 << 20 };

// From cublasLt.h and library_types.h. The library is loaded at run time, so building needs
// neither.
enum { R_32F = 0, R_8F_E4M3 = 28, COMPUTE_32F = 68, OP_T = 1 };
enum { DESC_TRANSA = 3, DESC_B_SCALE_POINTER = 18 };

static struct {
  int (*Create)(void **handle);
  int (*Destroy)(void *handle);
  int (*MatmulDescCreate)(void **operation, int compute_type, int scale_type);
  int (*MatmulDescSetAttribute)(void *operation, int attribute, const void *value, size_t bytes);
  int (*MatmulDescDestroy)(void *operation);
  int (*MatrixLayoutCreate)(void **layout, int type, uint64_t rows, uint64_t columns, int64_t step);
  int (*MatrixLayoutDestroy)(void *layout);
  int (*Matmul)(void *handle, void *operation, const void *alpha, const void *a, void *a_layout,
                const void *b, void *b_layout, const void *beta, const void *c, void *c_layout,
                void *d, void *d_layout, const void *algorithm, void *workspace,
                size_t workspace_bytes, CUstream stream);
} lt;

#define LT(name, ...)                                         \
  do {                                                        \
    lt.name = dlsym(open_library(), "cublasLt" #name);        \
    CHECKF(lt.name, "%s", dlerror());                         \
    int status = lt.name(__VA_ARGS__);                        \
    CHECKF(status == 0, "cublasLt" #name " gave %d", status); \
  } while (0)

static void *open_library(void) {
  void *library = dlopen("libcublasLt.so.13", RTLD_NOW);
  return library ? library : dlopen("libcublasLt.so.12", RTLD_NOW);
}

// product[token][output] = *scale * codes[token] . weights[output]. A NULL scale stands for 1.
static void multiply(const allsum_quant *quant, const uint8_t *weights, float *product,
                     CUstream stream) {
  size_t product_bytes = sizeof *product * TOKENS * OUTPUTS;
  void *a = gpu_alloc((size_t)OUTPUTS * HIDDEN);
  void *d = gpu_alloc(product_bytes);
  void *workspace = gpu_alloc(WORKSPACE_BYTES);
  gpu_upload(a, weights, (size_t)OUTPUTS * HIDDEN, stream);
  void *handle = NULL;
  void *operation = NULL;
  void *layouts[3] = {0};
  LT(Create, &handle);
  LT(MatmulDescCreate, &operation, COMPUTE_32F, R_32F);
  LT(MatmulDescSetAttribute, operation, DESC_TRANSA, &(int32_t){OP_T}, sizeof(int32_t));
  if (quant->scale) {
    LT(MatmulDescSetAttribute, operation, DESC_B_SCALE_POINTER, &quant->scale, sizeof quant->scale);
  }
  LT(MatrixLayoutCreate, &layouts[0], R_8F_E4M3, HIDDEN, OUTPUTS, HIDDEN);
  LT(MatrixLayoutCreate, &layouts[1], R_8F_E4M3, HIDDEN, TOKENS,
     quant->codes_stride ? (int64_t)quant->codes_stride : HIDDEN);
  LT(MatrixLayoutCreate, &layouts[2], R_32F, OUTPUTS, TOKENS, OUTPUTS);
  LT(Matmul, handle, operation, &(float){1}, a, layouts[0], quant->codes, layouts[1], &(float){0},
     d, layouts[2], d, layouts[2], NULL, workspace, WORKSPACE_BYTES, stream);
  gpu_download(product, d, product_bytes, stream);
  for (size_t i = 0; i < COUNT(layouts); i++) LT(MatrixLayoutDestroy, layouts[i]);
  LT(MatmulDescDestroy, operation);
  LT(Destroy, handle);
  gpu_free(workspace);
  gpu_free(d);
  gpu_free(a);
}

// Products of codes are exact. Hopper's tensor cores add them 32 at a time to the running sum, and
// cut each term and the result 13 bits below the leading bit of the largest among them.
static void check_element(const ref_quantised *q, size_t token, const uint8_t *weights,
                          double result) {
  enum { BATCH = 32 };
  double sum = 0;
  double bound = 0;
  for (size_t first = 0; first < HIDDEN; first += BATCH) {
    double largest = fabs(sum) + bound;
    for (size_t i = first; i < first + BATCH; i++) {
      double term = ref_dequantise(q, token, i) * ref_from_e4m3(weights[i]);
      largest = fmax(largest, fabs(term));
      sum += term;
    }
    bound += 0x1p-13 * (BATCH + 1) * largest;
    bound += 0x1p-13 * (fabs(sum) + bound);
  }
  CHECKF(fabs(result - sum) <= bound, "token %zu gave %g, further than %g from %g", token, result,
         bound, sum);
}

static void check_gemm(job_rank *self, allsum_comm *comm, trial_spec spec) {
  static float product[TOKENS * OUTPUTS];
  static float random[OUTPUTS * HIDDEN];
  static uint8_t weights[OUTPUTS * HIDDEN];
  ref_fill_random(ALLSUM_FLOAT32, random, COUNT(random), 1);
  for (size_t i = 0; i < COUNT(weights); i++) weights[i] = ref_to_e4m3(4 * random[i]);
  trial *t = run_trial(self, comm, spec);
  multiply(&t->quant, weights, product, self->stream);
  ref_quantised q = trial_quantised(t, t->after);
  for (size_t token = 0; token < TOKENS; token++) {
    // Only newer releases of cuBLASLt take a scale for each row, so it is applied here.
    double row_scale = q.quant.scales ? ((const float *)q.quant.scales)[token] : 1;
    for (size_t output = 0; output < OUTPUTS; output++) {
      check_element(&q, token, weights + output * HIDDEN,
                    row_scale * product[token * OUTPUTS + output]);
    }
  }
  trial_free(t);
}

static void feed_gemms(job_rank *self) {
  allsum_comm *comm = test_comm(self);
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = TOKENS, .hidden = HIDDEN};
  spec.quant = (trial_quant){.format = ALLSUM_FP8_STATIC};
  check_gemm(self, comm, spec);
  spec.quant = (trial_quant){.format = ALLSUM_FP8_PER_TOKEN, .without_output = true};
  spec.sharding = SHARDED;
  spec.padding = 16;
  check_gemm(self, comm, spec);
  CHECK_OK(allsum_comm_destroy(comm));
}

enum { USABLE, NO_LIBRARY = 2, NO_FP8 };  // a process that fails gives 1

static int probe(int index, void *unused) {
  (void)index, (void)unused;
  if (gpu_count() == 0) return NO_FP8;
  int major = 0;
  int minor = 0;
  CU_CHECK(DeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 0);
  CU_CHECK(DeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, 0);
  if (10 * major + minor < 89) return NO_FP8;
  return open_library() ? USABLE : NO_LIBRARY;
}

TEST(cublas, multiplies_the_fp8_output) {
  int found = JOB_KILLED;
  job_run_processes(1, probe, NULL, 60, &found);
  if (found == NO_FP8) SKIP("no GPU with FP8 tensor cores");
  if (found == NO_LIBRARY) SKIP("libcublasLt.so.13 or .12 is not on the library path");
  CHECK(found == USABLE);
  on_ranks(2, feed_gemms);
}
