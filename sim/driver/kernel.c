// Libraries, occupancy and launches. A simulated image is just its own name.
#include <stdlib.h>

#include "sim/driver/driver.h"

// A kernel in one context. Never freed, so that its use after a reset is caught.
struct CUfunc_st {
  CUfunction next;
  CUkernel kernel;
  int gpu;
  bool loaded;
};

struct CUkern_st {
  CUkernel next;
  const sim_kernel *code;
  CUfunction functions[SIM_MAX_GPUS];
};

struct CUlib_st {
  CUlibrary next;
  const char *image;
  CUkernel kernels;
};

static CUlibrary libraries;
static CUfunction all_functions;

// ---- Libraries ----------------------------------------------------------------------------------

CUresult cuLibraryLoadData(CUlibrary *library, const void *image, CUjit_option *jit_options,
                           void **jit_values, unsigned jit_count, CUlibraryOption *options,
                           void **values, unsigned count) {
  SIM_CALL();
  (void)jit_options, (void)jit_values, (void)jit_count, (void)options, (void)values, (void)count;
  SIM_REQUIRE(sim_world->machine.driver_version / 1000 >= CUDA_VERSION / 1000, INVALID_IMAGE);
  *library = sim_new(sizeof **library);
  **library = (struct CUlib_st){.next = libraries, .image = image};
  libraries = *library;
  sim_resource_counts.libraries++;
  return CUDA_SUCCESS;
}

CUresult cuLibraryGetKernel(CUkernel *result, CUlibrary library, const char *name) {
  SIM_CALL();
  SIM_REQUIRE(library, INVALID_HANDLE);
  const sim_kernel *code = sim_find_kernel(library->image, name);
  SIM_REQUIRE(code, NOT_FOUND);
  CUkernel kernel = library->kernels;
  while (kernel && kernel->code != code) kernel = kernel->next;
  if (!kernel) {
    kernel = sim_new(sizeof *kernel);
    *kernel = (struct CUkern_st){.next = library->kernels, .code = code};
    library->kernels = kernel;
  }
  *result = kernel;
  return CUDA_SUCCESS;
}

CUresult cuKernelGetFunction(CUfunction *function, CUkernel kernel) {
  SIM_CALL_IN_CONTEXT();
  SIM_REQUIRE(kernel, INVALID_HANDLE);
  int gpu = context->view.gpu;
  if (!kernel->functions[gpu]) {
    CUfunction created = sim_new(sizeof *created);
    *created = (struct CUfunc_st){.next = all_functions, .kernel = kernel, .gpu = gpu};
    all_functions = kernel->functions[gpu] = created;
  }
  *function = kernel->functions[gpu];
  return CUDA_SUCCESS;
}

void sim_destroy_functions_of(CUcontext context) {
  for (CUfunction function = all_functions; function; function = function->next) {
    if (function->gpu == context->view.gpu) function->kernel->functions[function->gpu] = NULL;
  }
}

static CUresult check_function(CUfunction function) {
  SIM_REQUIRE(function, INVALID_HANDLE);
  if (function != function->kernel->functions[function->gpu]) {
    sim_fault("uses a function of a context that has been reset");
  }
  return CUDA_SUCCESS;
}

CUresult cuFuncGetAttribute(int *value, CUfunction_attribute attribute, CUfunction function) {
  SIM_CALL();
  SIM_TRY(check_function(function));
  if (attribute != CU_FUNC_ATTRIBUTE_PTX_VERSION) {
    sim_fault("function attribute %d is not simulated", (int)attribute);
  }
  *value = sim_world->machine.compiled_for;
  return CUDA_SUCCESS;
}

// Loading may wait for the context's kernels, and so here it always does.
static CUresult load(CUfunction function, const sim_gpu_view *view) {
  SIM_TRY(check_function(function));
  SIM_REQUIRE(function->gpu == view->gpu, INVALID_HANDLE);
  if (!function->loaded) sim_wait_for_gpu(view, "the lazy loading of a kernel");
  function->loaded = true;
  return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function) {
  SIM_CALL_IN_CONTEXT();
  return load(function, &context->view);
}

// ---- Launches -----------------------------------------------------------------------------------

static int blocks_per_sm(uint32_t threads) {
  return threads > SIM_MAX_THREADS ? 0 : (int)(SIM_WARPS_PER_SM / sim_warps_in(threads));
}

static void require_sm90(const char *feature) {
  if (sim_has_sm90()) return;
  sim_fault("asks sm_%d for %s", sim_world->machine.compute_capability, feature);
}

static CUresult read_attribute(const CUlaunchAttribute *attribute, sim_op *op) {
  const CUlaunchAttributeValue *value = &attribute->value;
  switch (attribute->id) {
    case CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION:
      op->pdl = value->programmaticStreamSerializationAllowed;
      if (op->pdl) require_sm90("programmatic dependent launch");
      return CUDA_SUCCESS;
    case CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION:
      require_sm90("clusters");
      SIM_REQUIRE(value->clusterDim.y == 1 && value->clusterDim.z == 1, INVALID_CLUSTER_SIZE);
      op->launch.cluster_size = value->clusterDim.x;
      return CUDA_SUCCESS;
    default:
      sim_fault("launch attribute %d is not simulated", (int)attribute->id);
  }
}

static CUresult read_config(const CUlaunchConfig *config, sim_op *op) {
  sim_launch *launch = &op->launch;
  launch->grid_size = (sim_dim3){config->gridDimX, config->gridDimY, config->gridDimZ};
  launch->block_size = (sim_dim3){config->blockDimX, config->blockDimY, config->blockDimZ};
  launch->cluster_size = 1;
  for (unsigned i = 0; i < config->numAttrs; i++) SIM_TRY(read_attribute(&config->attrs[i], op));
  uint32_t threads = sim_volume(launch->block_size);
  uint32_t cluster = launch->cluster_size;
  SIM_REQUIRE(threads && threads <= SIM_MAX_THREADS, INVALID_VALUE);
  SIM_REQUIRE(sim_volume(launch->grid_size) && config->gridDimY <= UINT16_MAX, INVALID_VALUE);
  SIM_REQUIRE(cluster && cluster <= SIM_MAX_CLUSTER, INVALID_CLUSTER_SIZE);
  SIM_REQUIRE(config->gridDimX % cluster == 0, INVALID_CLUSTER_SIZE);
  return CUDA_SUCCESS;
}

CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int threads,
                                                     size_t shared_bytes) {
  SIM_CALL_IN_CONTEXT();
  SIM_REQUIRE(threads > 0 && shared_bytes == 0, INVALID_VALUE);
  *blocks = blocks_per_sm((uint32_t)threads);
  return load(function, &context->view);
}

CUresult cuOccupancyMaxActiveClusters(int *clusters, CUfunction function,
                                      const CUlaunchConfig *config) {
  SIM_CALL_IN_CONTEXT();
  sim_op op = {.kind = SIM_OP_KERNEL};
  SIM_TRY(read_config(config, &op));
  int sms = sim_world->machine.sms_of_gpu[context->view.gpu];
  *clusters = sms * blocks_per_sm(sim_volume(op.launch.block_size)) / (int)op.launch.cluster_size;
  return load(function, &context->view);
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **parameters,
                          void **extra) {
  SIM_CALL();
  SIM_REQUIRE(parameters && !extra && config->sharedMemBytes == 0, INVALID_VALUE);
  CUstream stream = config->hStream;
  SIM_TRY(sim_resolve_stream(&stream));
  sim_op op = {.kind = SIM_OP_KERNEL};
  SIM_TRY(read_config(config, &op));
  int compiled_for = sim_world->machine.compiled_for;
  if (compiled_for < 90 && (op.pdl || op.launch.cluster_size > 1)) {
    sim_fault("launches code for sm_%d with %s", compiled_for, op.pdl ? "PDL" : "clusters");
  }
  SIM_TRY(load(function, stream->view));
  op.launch.kernel = function->kernel->code;
  op.launch.view = stream->view;
  return sim_submit(stream, &op, parameters[0], op.launch.kernel->args_bytes);
}
