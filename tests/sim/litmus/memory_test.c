// Every access is checked.
#include "tests/sim/litmus/litmus.h"

static int peek(job_rank *self, litmus_args args, void *address) {
  args.theirs = address;
  launch(self, "peek", 1, args);
  return read_mailbox(self, args).seen[0] == 0 ? 0 : WRONG_VALUE;
}

REPORT_TEST(memory, out_of_bounds, 1, SIM_FAULT, "out of bounds") {
  return peek(self, args, args.mine + 1);
}

REPORT_TEST(memory, misaligned, 1, SIM_FAULT, "misaligned") {
  args.theirs = (mailbox *)((uintptr_t)args.mine + sizeof(uint32_t));
  launch(self, "send_packets", 1, args);
  return expect_ones(self, args, 0);
}

REPORT_TEST(memory, use_after_free, 1, SIM_FAULT, "has been freed") {
  void *buffer = gpu_alloc(sizeof(mailbox));
  gpu_free(buffer);
  return peek(self, args, buffer);
}

REPORT_TEST(memory, unregistered_host, 1, SIM_FAULT, "nor registered host memory") {
  return peek(self, args, &(mailbox){0});
}

REPORT_TEST(memory, closed_import, 2, SIM_FAULT, "IPC handle is not open") {
  CU_CHECK(IpcCloseMemHandle, (CUdeviceptr)args.theirs);
  return peek(self, args, args.theirs);
}

REPORT_TEST(memory, no_peer_access, 1, SIM_FAULT, "peer access") {
  gpu_use(1);
  void *buffer = gpu_alloc(sizeof(mailbox));
  gpu_use(0);
  return peek(self, args, buffer);
}

REPORT_TEST(memory, export_still_open, 2, SIM_FAULT, "process 1 has open") {
  if (self->rank == 0) gpu_free(args.mine);
  job_barrier(self);
  return 0;
}

static int peek_at_fresh(job_rank *self, litmus_args args) {
  return peek(self, args, gpu_alloc(sizeof(mailbox)));
}

TEST(memory, fresh_is_poisoned) {
  CHECK(outcome((experiment){peek_at_fresh, .ranks = 1}) == WRONG_VALUE);
}

LITMUS_TEST(memory, fills_are_exact, .ranks = 1, .seeds = 1) {
  enum { BYTES = 20000, FIRST = 100, END = 15000 };
  unsigned char copy[BYTES];
  unsigned char *buffer = gpu_alloc(BYTES);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)buffer, 1, BYTES, self->stream);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)(buffer + FIRST), 0, END - FIRST, self->stream);
  gpu_download(copy, buffer, BYTES, self->stream);
  for (int i = 0; i < BYTES; i++) CHECKF(copy[i] == (i < FIRST || i >= END), "byte %d", i);
}

LITMUS_TEST(memory, a_process_cannot_open_its_own_handle, .ranks = 1, .seeds = 1) {
  CUipcMemHandle handle;
  CUdeviceptr opened = 0;
  CU_CHECK(IpcGetMemHandle, &handle, (CUdeviceptr)args.mine);
  CHECK(gpu_cu.IpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) !=
        CUDA_SUCCESS);
}
