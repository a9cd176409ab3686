#include "csrc/comm/kernel_loader.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>

#include "csrc/base/error.h"

extern const unsigned char allsum_image_push_one_shot[], allsum_image_push_two_shot[],
    allsum_image_pull_one_shot[], allsum_image_pull_two_shot[], allsum_image_push_parts[],
    allsum_image_pull_parts[], allsum_image_gate[], allsum_image_skip[], allsum_image_probe[];

enum { BLOCK_THREADS = ALLSUM_BLOCK_WARPS * ALLSUM_SLICE_PACKETS };

// One for each exchange, and then these. A library belongs to no context.
enum { GATE = ALLSUM_EXCHANGES, SKIP, PROBE, LIBRARIES };
static CUlibrary libraries[LIBRARIES];

static allsum_status load(CUlibrary library, const char *name, CUfunction *function) {
  CUkernel kernel = NULL;
  ALLSUM_TRY(ALLSUM_CU(LibraryGetKernel, &kernel, library, name));
  ALLSUM_TRY(ALLSUM_CU(KernelGetFunction, function, kernel));
  return ALLSUM_CU(FuncLoad, *function);
}

static allsum_status count_resident_blocks(CUfunction function, const allsum_device *device,
                                           unsigned cluster, int *blocks) {
  int count = 0;
  if (cluster == 1) {
    ALLSUM_TRY(
        ALLSUM_CU(OccupancyMaxActiveBlocksPerMultiprocessor, &count, function, BLOCK_THREADS, 0));
    count *= device->sms;
  } else if (device->is_sm90) {
    CUlaunchAttribute attribute = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                   .value.clusterDim = {cluster, 1, 1}};
    CUlaunchConfig config = {cluster, 1, 1, BLOCK_THREADS, 1, 1, 0, NULL, &attribute, 1};
    // A small share of a GPU may be unable to hold a cluster of this size at all.
    CUresult result = allsum_cu.OccupancyMaxActiveClusters(&count, function, &config);
    if (result != CUDA_ERROR_INVALID_CLUSTER_SIZE) {
      ALLSUM_TRY(allsum_driver_check(result, "cuOccupancyMaxActiveClusters"));
    }
    count *= (int)cluster;
  }
  if (count < *blocks) *blocks = count;
  return ALLSUM_OK;
}

// As csrc/kernels/exchange/define.cuh has it.
static bool exists(const allsum_variant *variant, bool norm, allsum_dtype dtype, allsum_kind kind) {
  bool has_parts = variant->exchange >= ALLSUM_EXCHANGE_push_parts;
  if (variant->depth == ALLSUM_WIDE_DEPTH && !norm) return false;
  if (dtype > ALLSUM_FLOAT32) return has_parts && !norm && kind == ALLSUM_KIND_fallback;
  if (kind == ALLSUM_KIND_fallback) return true;
  if (variant->ranks == ALLSUM_MAX_RANKS) return false;
  if (kind == ALLSUM_KIND_basic) return !(has_parts && norm) || dtype == ALLSUM_BFLOAT16;
  if (kind == ALLSUM_KIND_all_fusions) return norm && dtype != ALLSUM_FLOAT32;
  return norm && dtype == ALLSUM_BFLOAT16 && (!has_parts || kind == ALLSUM_KIND_fp8_static);
}

static allsum_status load_kinds(allsum_kernels *kernels, const allsum_device *device, int index,
                                bool norm, allsum_dtype dtype) {
  static const char *const dtypes[ALLSUM_DTYPES] = {"fp16", "bf16", "fp32", "int32", "int64"};
  static const char *const kinds[ALLSUM_KINDS] = {
      "fallback", "all_fusions", "basic", "moe", "fp8_static", "fp8_token", "fp8_group", "nvfp4"};
  const allsum_variant *variant = &allsum_variants[index];
  CUfunction *functions = kernels->functions[index][norm][dtype - 1];
  for (allsum_kind kind = 0; kind < ALLSUM_KINDS; kind++) {
    functions[kind] =
        functions[kind > ALLSUM_KIND_all_fusions ? ALLSUM_KIND_all_fusions : ALLSUM_KIND_fallback];
    if (!exists(variant, norm, dtype, kind)) continue;
    char name[80];
    (void)snprintf(name, sizeof name, "allsum_%s_%s_%s_r%d_d%d_%s", variant->name,
                   norm ? "rmsnorm" : "plain", dtypes[dtype - 1],
                   kind == ALLSUM_KIND_fallback ? ALLSUM_MAX_RANKS : variant->ranks, variant->depth,
                   kinds[kind]);
    ALLSUM_TRY(load(libraries[variant->exchange], name, &functions[kind]));
    for (int size = 0; size < (norm ? ALLSUM_CLUSTER_SIZES : 1); size++) {
      ALLSUM_TRY(count_resident_blocks(functions[kind], device, 1U << size,
                                       &kernels->resident_blocks[size]));
    }
  }
  return ALLSUM_OK;
}

static allsum_status load_variant(allsum_kernels *kernels, const allsum_device *device, int index) {
  for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= ALLSUM_INT64; dtype++) {
    ALLSUM_TRY(load_kinds(kernels, device, index, false, dtype));
    ALLSUM_TRY(load_kinds(kernels, device, index, true, dtype));
  }
  return ALLSUM_OK;
}

static allsum_status load_libraries(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  const unsigned char *const images[] = {
      allsum_image_push_one_shot, allsum_image_push_two_shot, allsum_image_pull_one_shot,
      allsum_image_pull_two_shot, allsum_image_push_parts,    allsum_image_pull_parts,
      allsum_image_gate,          allsum_image_skip,          allsum_image_probe};
  allsum_status status = ALLSUM_OK;
  pthread_mutex_lock(&lock);
  for (int i = 0; i < LIBRARIES && status == ALLSUM_OK; i++) {
    if (libraries[i]) continue;
    CUlibrary library = NULL;
    status = ALLSUM_CU(LibraryLoadData, &library, images[i], NULL, NULL, 0, NULL, NULL, 0);
    if (status == ALLSUM_OK) libraries[i] = library;
  }
  pthread_mutex_unlock(&lock);
  return status;
}

// The driver compiles sm_80 PTX for any later GPU, but that has neither clusters nor the PDL wait.
static allsum_status match_features(CUfunction function, allsum_device *device) {
  int compiled_for = 0;
  ALLSUM_TRY(ALLSUM_CU(FuncGetAttribute, &compiled_for, CU_FUNC_ATTRIBUTE_PTX_VERSION, function));
  if (compiled_for < 90) device->is_sm90 = false;
  return ALLSUM_OK;
}

allsum_status allsum_kernels_load(allsum_kernels *kernels, allsum_device *device, int ranks) {
  ALLSUM_TRY(load_libraries());
  ALLSUM_TRY(load(libraries[GATE], "allsum_gate", &kernels->gate));
  ALLSUM_TRY(load(libraries[SKIP], "allsum_skip_call", &kernels->skip));
  ALLSUM_TRY(load(libraries[PROBE], "allsum_probe_store", &kernels->probe_store));
  ALLSUM_TRY(load(libraries[PROBE], "allsum_probe_check", &kernels->probe_check));
  ALLSUM_TRY(match_features(kernels->gate, device));
  for (int size = 0; size < ALLSUM_CLUSTER_SIZES; size++) kernels->resident_blocks[size] = INT_MAX;
  uint64_t used[ALLSUM_EXCHANGES] = {0};
  allsum_find_variants(used, ranks);
  for (int index = 0; index < ALLSUM_VARIANTS; index++) {
    if (used[allsum_variants[index].exchange] >> index & 1) {
      ALLSUM_TRY(load_variant(kernels, device, index));
    }
  }
  return ALLSUM_OK;
}
