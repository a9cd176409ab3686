// Waiting kernels leave room for those that need whole SMs, as GEMMs and NCCL's kernels do.
#include "support/launcher/nccl.h"
#include "tests/harness/harness.h"
#include "tests/harness/kernels.h"

static const trial_spec wide = {.dtype = ALLSUM_BFLOAT16, .tokens = 256, .hidden = 4096};

// Like cuBLAS's largest: eight blocks that start together, each with all of an SM's shared memory.
static void launch_gemm_like(const job_rank *self, CUfunction kernel, CUstream stream) {
  int bytes = 0;
  int has_clusters = 0;
  CU_CHECK(DeviceGetAttribute, &bytes, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
           self->device);
  CU_CHECK(DeviceGetAttribute, &has_clusters, CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, self->device);
  PFN_cuFuncSetAttribute_v9000 set_attribute =
      (PFN_cuFuncSetAttribute_v9000)allsum_driver_symbol("cuFuncSetAttribute", 9000);
  CHECK(set_attribute(kernel, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, bytes) ==
        CUDA_SUCCESS);
  CUlaunchAttribute cluster = {.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                               .value.clusterDim = {8, 1, 1}};
  CUlaunchConfig config = {
      8, 1, 1, 128, 1, 1, (unsigned)bytes, stream, &cluster, (unsigned)has_clusters};
  CU_CHECK(LaunchKernelEx, &config, kernel, (void *[]){&(test_kernel_args){0}}, NULL);
}

// Rank 0 starts its GEMM only once every other rank's kernels are waiting for it.
static void run_behind_gemm(job_rank *self, int count) {
  CUfunction kernel = gpu_kernel(test_image, "late_copy");
  trial *trials[8];
  CUstream streams[8];
  for (int i = 0; i < count; i++) {
    streams[i] = gpu_new_stream();
    trials[i] = trial_new(test_comm(self), streams[i], wide);
  }
  job_barrier(self);
  if (self->rank == 0) job_sleep(0.05);
  for (int i = 0; i < count; i++) {
    if (self->rank == 0) launch_gemm_like(self, kernel, streams[i]);
    CHECK_OK(trial_call(trials[i], streams[i]));
  }
  for (int i = 0; i < count; i++) check_result(trials[i], streams[i]);
  for (int i = 0; i < count; i++) CHECK_OK(allsum_comm_destroy(trials[i]->comm));
}

static void run_one_behind_gemm(job_rank *self) { run_behind_gemm(self, 1); }

TEST(whole_sms, a_gemm_finds_room_among_4_ranks) { on_ranks(4, run_one_behind_gemm); }
TEST(whole_sms, a_gemm_finds_room_among_8_ranks) { on_ranks(8, run_one_behind_gemm); }
RANK_TEST(whole_sms, a_gemm_finds_room_beside_eight_communicators, 2) { run_behind_gemm(self, 8); }

// Rank 0's all-reduces wait for rank 1's, which come only after a message from rank 0. Two of them
// take as much of a shared GPU as one does of a rank's own.
static void send_beside_all_reduces(job_rank *self) {
  enum { BYTES = 16 << 20, COMMS = 2 };
  ncclComm_t nccl = nccl_new_comm(self);
  void *message = gpu_alloc(BYTES);
  trial *trials[COMMS];
  CUstream streams[COMMS] = {gpu_new_stream(), gpu_new_stream()};
  for (int i = 0; i < COMMS; i++) trials[i] = trial_new(test_comm(self), streams[i], wide);
  for (int round = 0; round < 2; round++) {  // NCCL connects, and loads its kernel, in the first
    for (int i = 0; i < COMMS && self->rank == 0 && round == 1; i++) {
      CHECK_OK(trial_call(trials[i], streams[i]));
    }
    job_sleep(0.05);
    if (self->rank == 0) NCCL_CHECK(Send, message, BYTES, ncclUint8, 1, nccl, self->stream);
    if (self->rank == 1) NCCL_CHECK(Recv, message, BYTES, ncclUint8, 0, nccl, self->stream);
    CU_CHECK(StreamSynchronize, self->stream);
  }
  for (int i = 0; i < COMMS && self->rank == 1; i++) CHECK_OK(trial_call(trials[i], streams[i]));
  for (int i = 0; i < COMMS; i++) check_result(trials[i], streams[i]);
  NCCL_CHECK(CommDestroy, nccl);
}

TEST(whole_sms, a_nccl_send_finds_room_beside_all_reduces) {
  on_ranks_with_many_queues(2, send_beside_all_reduces);
}
