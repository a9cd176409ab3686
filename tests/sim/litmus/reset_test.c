// What a reset of the primary context destroys.
#include "tests/sim/litmus/litmus.h"

static unsigned long long buffer_id(const void *buffer) {
  unsigned long long id = 0;
  CUresult result =
      rig_cu.PointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, (CUdeviceptr)buffer);
  return result == CUDA_SUCCESS ? id : 0;
}

static int reset_and_allocate(rig_rank *self, litmus_args args) {
  static char page[4096];
  CUevent event = NULL;
  RIG_CU(EventCreate, &event, 0);
  RIG_CU(MemHostRegister, page, sizeof page, 0);
  unsigned long long id = buffer_id(args.mine);
  RIG_CU(DevicePrimaryCtxReset, self->device);
  sim_resources held = sim_live_resources();
  CHECK(held.contexts == 1 && held.allocations == 0 && held.host_registrations == 0);
  CHECK(held.streams == 0 && held.events == 0 && buffer_id(args.mine) == 0);
  CHECK(rig_alloc(sizeof(mailbox)) == args.mine && buffer_id(args.mine) > id);
  self->stream = rig_stream();
  launch(self, "read_own_stores", WORDS, args);
  return expect_ones(self, args, WORDS);
}

TEST(reset, frees_all_but_the_context_and_reuses_addresses) {
  CHECK(outcome((experiment){reset_and_allocate, .ranks = 1}) == 0);
}

static int reset_under_a_peer(rig_rank *self, litmus_args args) {
  if (self->rank == 0) {
    RIG_CU(DevicePrimaryCtxReset, self->device);
    CHECK(sim_live_resources().imports == 0 && !buffer_id(args.mine) && !buffer_id(args.theirs));
  }
  rig_barrier(self);
  if (self->rank == 0) return 0;
  launch(self, "peek", 1, args);
  CHECK(read_mailbox(self, args).seen[0] == 0);
  RIG_CU(IpcCloseMemHandle, (CUdeviceptr)args.theirs);
  rig_free(args.mine);
  return 0;
}

TEST(reset, leaves_a_peer_its_mapping) {
  CHECK(outcome((experiment){reset_under_a_peer, .ranks = 2}) == 0);
}

static int use_old_stream(rig_rank *self, litmus_args args) {
  RIG_CU(DevicePrimaryCtxReset, self->device);
  launch(self, "count", 1, args);
  return 0;
}

static int use_old_function(rig_rank *self, litmus_args args) {
  CUfunction count = kernel("count");
  RIG_CU(DevicePrimaryCtxReset, self->device);
  rig_launch(count, 1, 1, &args, false, rig_stream());
  return 0;
}

TEST(reset, makes_old_handles_faults) {
  check_reported(SIM_FAULT, "stream that has been", (experiment){use_old_stream, .ranks = 1});
  check_reported(SIM_FAULT, "has been reset", (experiment){use_old_function, .ranks = 1});
}
