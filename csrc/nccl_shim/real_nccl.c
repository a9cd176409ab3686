#include "csrc/nccl_shim/real_nccl.h"

#include <pthread.h>
#include <stdatomic.h>

#include "csrc/nccl_shim/nccl_symbols.h"
#include "csrc/nccl_shim/report.h"

shim_nccl_calls shim_nccl;

static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_found;

// NCCL gives each call a second name for profilers, which the shim does not intercept.
static void fill_table(void) {
#define FILL(name) shim_nccl.name = (__typeof__(shim_nccl.name))shim_nccl_symbol("pnccl" #name);
  SHIM_NCCL_CALLS(FILL)
#undef FILL
  is_found = shim_nccl.GroupStart != NULL;
}

bool shim_find_nccl(void) {
  if (is_found) return true;
  pthread_mutex_lock(&table_lock);
  if (!is_found) fill_table();
  pthread_mutex_unlock(&table_lock);
  return is_found;
}

nccl_result shim_poll_nccl(nccl_comm handle, nccl_result *state) {
  static pthread_mutex_t poll_lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&poll_lock);
  nccl_result result = shim_nccl.CommGetAsyncError(handle, state);
  pthread_mutex_unlock(&poll_lock);
  return result;
}

nccl_result shim_report_missing(const char *call) {
  if (is_found) return shim_fail(NCCL_INVALID_USAGE, "this NCCL is too old to have %s", call);
  return shim_fail(NCCL_SYSTEM_ERROR,
                   "%s was called, but the program has loaded no libnccl.so.2; to replace "
                   "that file, name liballsum_nccl.so, not liballsum_nccl_preload.so",
                   call);
}
