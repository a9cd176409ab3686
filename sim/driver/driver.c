// The table through which the library finds the driver, and the faults that tests inject in calls.
#include "sim/driver/driver.h"

#include <string.h>

#include "sim/scheduler.h"
#include "support/launcher/gpu.h"

typedef struct {
  const char *name;
  int calls_left;
  double seconds;
} injection;

static int calls;
static injection failure, delay;

void *allsum_driver_symbol(const char *name, int version) {
#define ENTRY(call, since) {"cu" #call, (void *)(PFN_cu##call##_v##since){cu##call}},
  const struct {
    const char *name;
    void *function;
  } table[] = {GPU_DRIVER_CALLS(ENTRY)};
#undef ENTRY
  if (!sim_is_simulated_thread() || version > sim_world->machine.driver_version) return NULL;
  for (size_t i = 0; i < sizeof table / sizeof *table; i++) {
    if (!strcmp(table[i].name, name)) return table[i].function;
  }
  return NULL;
}

void sim_fail_call(const char *name, int nth) { failure = (injection){name, nth, 0}; }

void sim_delay_call(const char *name, int nth, double seconds) {
  delay = (injection){name, nth, seconds};
}

int sim_driver_calls(void) { return calls; }

// `function` may end in a version, as cuMemAlloc_v2 does.
static bool is_named(const char *function, const char *name) {
  size_t length = strcspn(function, "_");
  return !strncmp(function, name, length) && !name[length];
}

static bool fires(injection *armed, const char *function) {
  if (armed->calls_left <= 0 || (armed->name && !is_named(function, armed->name))) return false;
  return --armed->calls_left == 0;
}

CUresult sim_enter_call(const char *name) {
  sim_begin_call();
  calls++;
  bool fails = fires(&failure, name);
  if (fires(&delay, name)) sim_yield_for((uint64_t)(delay.seconds * (double)SIM_SECOND));
  if (!is_named(name, "cuStreamQuery")) {  // which is a poll
    if (sim_one_in(8)) sim_yield_for(sim_random(8 * SIM_MICROSECOND));
    sim_note_progress();
  }
  return fails ? CUDA_ERROR_UNKNOWN : CUDA_SUCCESS;
}

void sim_leave_call(const CUresult *entry) {
  (void)entry;
  sim_end_call();
}

CUresult cuGetErrorName(CUresult error, const char **name) {
#define NAME(code)               \
  case CUDA_ERROR_##code:        \
    *name = "CUDA_ERROR_" #code; \
    return CUDA_SUCCESS
  switch (error) {
    NAME(HOST_MEMORY_ALREADY_REGISTERED);
    NAME(HOST_MEMORY_NOT_REGISTERED);
    NAME(ILLEGAL_STATE);
    NAME(INVALID_CLUSTER_SIZE);
    NAME(INVALID_CONTEXT);
    NAME(INVALID_DEVICE);
    NAME(INVALID_HANDLE);
    NAME(INVALID_IMAGE);
    NAME(INVALID_VALUE);
    NAME(NOT_FOUND);
    NAME(NOT_READY);
    NAME(NOT_SUPPORTED);
    NAME(NO_DEVICE);
    NAME(OUT_OF_MEMORY);
    NAME(PEER_ACCESS_ALREADY_ENABLED);
    NAME(PEER_ACCESS_UNSUPPORTED);
    NAME(STREAM_CAPTURE_INVALIDATED);
    NAME(STREAM_CAPTURE_ISOLATION);
    NAME(STREAM_CAPTURE_UNJOINED);
    NAME(STREAM_CAPTURE_UNSUPPORTED);
    NAME(UNKNOWN);
    default:
      *name = NULL;
      return CUDA_ERROR_INVALID_VALUE;
  }
#undef NAME
}
