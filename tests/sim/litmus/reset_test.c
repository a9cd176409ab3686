// What a reset of the primary context destroys.
#include "tests/sim/litmus/litmus.h"

static unsigned long long buffer_id(const void *buffer) {
  unsigned long long id = 0;
  CUresult result =
      gpu_cu.PointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)buffer);
  return result == CUDA_SUCCESS ? id : 0;
}

LITMUS_TEST(reset, frees_all_but_the_context_and_reuses_addresses, .ranks = 1, .seeds = 1) {
  static char page[4096];
  new_event();
  CU_CHECK(MemHostRegister, page, sizeof page, 0);
  unsigned long long id = buffer_id(args.mine);
  CU_CHECK(DevicePrimaryCtxReset, self->device);
  sim_resources held = sim_live_resources();
  CHECK(held.contexts == 1 && held.allocations == 0 && held.host_registrations == 0);
  CHECK(held.streams == 0 && held.events == 0 && buffer_id(args.mine) == 0);
  CHECK(gpu_alloc(sizeof(mailbox)) == args.mine && buffer_id(args.mine) > id);
  self->stream = gpu_new_stream();
  launch(self, "read_own_stores", WORDS, args);
  CHECK(expect_ones(self, args, WORDS) == 0);
}

LITMUS_TEST(reset, leaves_a_peer_its_mapping, .ranks = 2, .seeds = 1) {
  if (self->rank == 0) {
    CU_CHECK(DevicePrimaryCtxReset, self->device);
    CHECK(sim_live_resources().imports == 0 && !buffer_id(args.mine) && !buffer_id(args.theirs));
  }
  job_barrier(self);
  if (self->rank == 0) return;
  launch(self, "peek", 1, args);
  CHECK(read_mailbox(self, args).seen[0] == 0);
  CU_CHECK(IpcCloseMemHandle, (CUdeviceptr)args.theirs);
  gpu_free(args.mine);
}

static int use_old_stream(job_rank *self, litmus_args args) {
  CU_CHECK(DevicePrimaryCtxReset, self->device);
  launch(self, "count", 1, args);
  return 0;
}

static int use_old_function(job_rank *self, litmus_args args) {
  CUfunction count = kernel("count");
  CU_CHECK(DevicePrimaryCtxReset, self->device);
  gpu_launch(count, 1, 1, &args, false, gpu_new_stream());
  return 0;
}

TEST(reset, makes_old_handles_faults) {
  check_reported(SIM_FAULT, "stream that has been", (experiment){use_old_stream, .ranks = 1});
  check_reported(SIM_FAULT, "has been reset", (experiment){use_old_function, .ranks = 1});
}
