#include "tools/rig/nccl.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "tools/rig/backend.h"
#include "tools/rig/program.h"

rig_nccl_calls rig_nccl;

void rig_check_nccl(ncclResult_t result, const char *call, const char *file, int line) {
  if (result == ncclSuccess) return;
  (void)fprintf(stderr, "%s:%d: %s: %s. %s\n", file, line, call, rig_nccl.GetErrorString(result),
                rig_nccl.GetLastError(NULL));
  rig_exit(EXIT_FAILURE);
}

int rig_nccl_load(void) {
  char runfile[PATH_MAX];
  const char *path = getenv("ALLSUM_NCCL");
  if (!path || !*path) path = rig_find_file(NCCL_RUNFILE, runfile) ? runfile : "libnccl.so.2";
  void *library = dlopen(path, RTLD_NOW);
  bool complete = library != NULL;
#define FILL(name) \
  if (complete) complete = (rig_nccl.name = dlsym(library, "nccl" #name)) != NULL;
  RIG_NCCL_CALLS(FILL)
#undef FILL
  if (!complete) {
    (void)fprintf(stderr, "%s. Set ALLSUM_NCCL to a libnccl.so.2 of 2.28 or later.\n", dlerror());
    return 0;
  }
  int version = 0;
  RIG_NCCL(GetVersion, &version);
  return version;
}

static void allow_shared_gpus(const rig_rank *self, int version) {
  char text[32];
  (void)snprintf(text, sizeof text, "%d", rig_sm_share(self));
  setenv("NCCL_MAX_CTAS", text, 0);
  if (version >= RIG_NCCL_SHARES_GPUS) {
    setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
    return;
  }
  (void)snprintf(text, sizeof text, "rank%d", self->rank);
  setenv("NCCL_HOSTID", text, 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
}

ncclComm_t rig_nccl_comm(rig_rank *self) {
  int version = rig_nccl_load();
  if (version == 0) rig_exit(EXIT_FAILURE);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);  // all ranks are on this machine
  if (rig_ranks_per_gpu(self) > 1) allow_shared_gpus(self, version);

  ncclUniqueId mine = {0};
  ncclUniqueId ids[ALLSUM_MAX_RANKS];
  if (self->rank == 0) RIG_NCCL(GetUniqueId, &mine);
  rig_all_gather(self, &mine, ids, sizeof mine);
  ncclComm_t comm = NULL;
  RIG_NCCL(CommInitRank, &comm, self->size, ids[0], self->rank);
  return comm;
}

ncclDataType_t rig_nccl_dtype(allsum_dtype dtype) {
  static const ncclDataType_t dtypes[] = {
      [ALLSUM_FLOAT16] = ncclFloat16, [ALLSUM_BFLOAT16] = ncclBfloat16,
      [ALLSUM_FLOAT32] = ncclFloat32, [ALLSUM_INT32] = ncclInt32,
      [ALLSUM_INT64] = ncclInt64,     [ALLSUM_BYTE] = ncclUint8};
  return dtypes[dtype];
}

ncclRedOp_t rig_nccl_op(allsum_op op) {
  static const ncclRedOp_t ops[] = {[ALLSUM_SUM] = ncclSum,
                                    [ALLSUM_PROD] = ncclProd,
                                    [ALLSUM_MIN] = ncclMin,
                                    [ALLSUM_MAX] = ncclMax,
                                    [ALLSUM_AVG] = ncclAvg};
  return ops[op];
}
