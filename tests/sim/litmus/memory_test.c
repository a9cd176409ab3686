// Every access is checked.
#include "tests/sim/litmus/litmus.h"

static int peek(job_rank *self, litmus_args args, void *address) {
  args.theirs = address;
  launch(self, "peek", 1, args);
  return read_mailbox(self, args).seen[0] == 0 ? 0 : SURPRISE;
}

static int peek_past_the_end(job_rank *self, litmus_args args) {
  return peek(self, args, args.mine + 1);
}

static int store_misaligned(job_rank *self, litmus_args args) {
  args.theirs = (mailbox *)((uintptr_t)args.mine + sizeof(uint32_t));
  launch(self, "send_packets", 1, args);
  return expect_ones(self, args, 0);
}

static int peek_at_freed(job_rank *self, litmus_args args) {
  void *buffer = gpu_alloc(sizeof(mailbox));
  gpu_free(buffer);
  return peek(self, args, buffer);
}

static int peek_at_host(job_rank *self, litmus_args args) {
  return peek(self, args, &(mailbox){0});
}

static int peek_at_closed(job_rank *self, litmus_args args) {
  CU_CHECK(IpcCloseMemHandle, (CUdeviceptr)args.theirs);
  return peek(self, args, args.theirs);
}

static int peek_at_other_gpu(job_rank *self, litmus_args args) {
  gpu_use(1);
  void *buffer = gpu_alloc(sizeof(mailbox));
  gpu_use(0);
  return peek(self, args, buffer);
}

static int free_while_imported(job_rank *self, litmus_args args) {
  if (self->rank == 0) gpu_free(args.mine);
  job_barrier(self);
  return 0;
}

static void check_fault(litmus body, int ranks, const char *words) {
  check_reported(SIM_FAULT, words, (experiment){body, .ranks = ranks});
}

TEST(memory, out_of_bounds) { check_fault(peek_past_the_end, 1, "out of bounds"); }
TEST(memory, misaligned) { check_fault(store_misaligned, 1, "misaligned"); }
TEST(memory, use_after_free) { check_fault(peek_at_freed, 1, "has been freed"); }
TEST(memory, unregistered_host) { check_fault(peek_at_host, 1, "nor registered host memory"); }
TEST(memory, closed_import) { check_fault(peek_at_closed, 2, "IPC handle is not open"); }
TEST(memory, no_peer_access) { check_fault(peek_at_other_gpu, 1, "peer access"); }
TEST(memory, export_still_open) { check_fault(free_while_imported, 2, "process 1 has open"); }

static int peek_at_fresh(job_rank *self, litmus_args args) {
  return peek(self, args, gpu_alloc(sizeof(mailbox)));
}

TEST(memory, fresh_is_poisoned) {
  CHECK(outcome((experiment){peek_at_fresh, .ranks = 1}) == SURPRISE);
}

static int fill_across_pages(job_rank *self, litmus_args args) {
  enum { BYTES = 20000, FIRST = 100, END = 15000 };
  (void)args;
  unsigned char copy[BYTES];
  unsigned char *buffer = gpu_alloc(BYTES);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)buffer, 1, BYTES, self->stream);
  CU_CHECK(MemsetD8Async, (CUdeviceptr)(buffer + FIRST), 0, END - FIRST, self->stream);
  gpu_download(copy, buffer, BYTES, self->stream);
  for (int i = 0; i < BYTES; i++) CHECKF(copy[i] == (i < FIRST || i >= END), "byte %d", i);
  return 0;
}

TEST(memory, fills_are_exact) { CHECK(outcome((experiment){fill_across_pages, .ranks = 1}) == 0); }

static int open_own_handle(job_rank *self, litmus_args args) {
  (void)self;
  CUipcMemHandle handle;
  CUdeviceptr opened = 0;
  CU_CHECK(IpcGetMemHandle, &handle, (CUdeviceptr)args.mine);
  CHECK(gpu_cu.IpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS) !=
        CUDA_SUCCESS);
  return 0;
}

TEST(memory, a_process_cannot_open_its_own_handle) {
  CHECK(outcome((experiment){open_own_handle, .ranks = 1}) == 0);
}
