#include "support/launcher/nccl.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/launcher/backend.h"
#include "support/program/program.h"

nccl_api_table nccl_api;

void nccl_check(ncclResult_t result, const char *call, const char *file, int line) {
  if (result == ncclSuccess) return;
  (void)fprintf(stderr, "%s:%d: %s: %s. %s\n", file, line, call, nccl_api.GetErrorString(result),
                nccl_api.GetLastError(NULL));
  job_exit(EXIT_FAILURE);
}

int nccl_load(void) {
  char runfile[PATH_MAX];
  const char *path = getenv("ALLSUM_NCCL");
  if (!path || !*path) path = program_find_file(NCCL_RUNFILE, runfile) ? runfile : "libnccl.so.2";
  void *library = dlopen(path, RTLD_NOW);
  bool complete = library != NULL;
#define FILL(name) \
  if (complete) complete = (nccl_api.name = dlsym(library, "nccl" #name)) != NULL;
  NCCL_CALLS(FILL)
#undef FILL
  if (!complete) {
    (void)fprintf(stderr, "%s. Set ALLSUM_NCCL to a libnccl.so.2 of 2.28 or later.\n", dlerror());
    return 0;
  }
  int version = 0;
  NCCL_CHECK(GetVersion, &version);
  return version;
}

// Returns NCCL's version.
static int prepare(const job_rank *self) {
  int version = nccl_load();
  if (version == 0) job_exit(EXIT_FAILURE);
  setenv("NCCL_SOCKET_IFNAME", "lo", 0);  // all ranks are on this machine
  char text[32];
  (void)snprintf(text, sizeof text, "%d", job_sm_share(self));
  if (job_ranks_per_gpu(self) > 1) setenv("NCCL_MAX_CTAS", text, 0);
  return version;
}

static void pose_as_host(int number) {
  char text[32];
  (void)snprintf(text, sizeof text, "host%d", number);
  setenv("NCCL_HOSTID", text, 1);
  setenv("NCCL_IB_DISABLE", "1", 1);
}

// A communicator of every `step`th rank, this one among them.
static ncclComm_t connect_every(job_rank *self, int step) {
  ncclUniqueId mine = {0};
  ncclUniqueId ids[ALLSUM_MAX_RANKS];
  if (self->rank < step) NCCL_CHECK(GetUniqueId, &mine);
  job_all_gather(self, &mine, ids, sizeof mine);
  ncclComm_t comm = NULL;
  NCCL_CHECK(CommInitRank, &comm, self->size / step, ids[self->rank % step], self->rank / step);
  return comm;
}

ncclComm_t nccl_new_comm(job_rank *self) {
  bool can_share = prepare(self) >= NCCL_SHARES_GPUS_FROM;
  bool must_share = job_ranks_per_gpu(self) > 1;
  if (must_share && can_share) setenv("NCCL_MULTI_RANK_GPU_ENABLE", "1", 1);
  if (must_share && !can_share) pose_as_host(self->rank);
  return connect_every(self, 1);
}

ncclComm_t nccl_new_comm_across(job_rank *self, int node_size) {
  prepare(self);
  pose_as_host(self->rank / node_size);
  return connect_every(self, node_size);
}

ncclDataType_t nccl_dtype_of(allsum_dtype dtype) {
  static const ncclDataType_t dtypes[] = {
      [ALLSUM_FLOAT16] = ncclFloat16, [ALLSUM_BFLOAT16] = ncclBfloat16,
      [ALLSUM_FLOAT32] = ncclFloat32, [ALLSUM_INT32] = ncclInt32,
      [ALLSUM_INT64] = ncclInt64,     [ALLSUM_BYTE] = ncclUint8};
  return dtypes[dtype];
}

ncclRedOp_t nccl_op_of(allsum_op op) {
  static const ncclRedOp_t ops[] = {[ALLSUM_SUM] = ncclSum,
                                    [ALLSUM_PROD] = ncclProd,
                                    [ALLSUM_MIN] = ncclMin,
                                    [ALLSUM_MAX] = ncclMax,
                                    [ALLSUM_AVG] = ncclAvg};
  return ops[op];
}
