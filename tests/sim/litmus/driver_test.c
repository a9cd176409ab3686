// Streams, graphs, and the controls of sim.h.
#include <stdlib.h>
#include <string.h>

#include "tests/sim/litmus/litmus.h"

static int produce_and_consume(job_rank *self, litmus_args args, CUstream producer, bool by_event) {
  CUfunction consume = kernel("consume");
  gpu_launch(kernel("produce_late"), 1, WORDS, &args, false, producer);
  if (by_event) gpu_stream_wait_for(self->stream, producer);
  gpu_launch(consume, 1, WORDS, &args, false, self->stream);
  return expect_ones(self, args, WORDS);
}

static int on_two_streams(job_rank *self, litmus_args args) {
  return produce_and_consume(self, args, gpu_new_stream(), args.omitted != NO_WAIT);
}

TEST(streams, only_an_event_orders_two) { check_needs(NO_WAIT, on_two_streams); }

static int after_stream_zero(job_rank *self, litmus_args args) {
  if (args.omitted != NO_WAIT) CU_CHECK(StreamCreate, &self->stream, CU_STREAM_DEFAULT);
  return produce_and_consume(self, args, NULL, false);
}

TEST(streams, only_blocking_ones_wait_for_stream_zero) { check_needs(NO_WAIT, after_stream_zero); }

REPORT_TEST(streams, loading_waits_for_running_kernels, 1, JOB_KILLED, "lazy loading") {
  launch(self, "read_message", 1, args);
  gpu_launch(kernel("send_message"), 1, 1, &args, false, gpu_new_stream());
  return expect_ones(self, args, 1);
}

static int replay(job_rank *self, litmus_args args) {
  CUfunction count = kernel("count");
  CUdeviceptr scratch = 0;
  gpu_begin_capture(self->stream);
  gpu_launch(count, 1, 1, &args, false, self->stream);
  CU_CHECK(MemAllocAsync, &scratch, 4, self->stream);
  CU_CHECK(MemcpyDtoDAsync, scratch, (CUdeviceptr)&args.mine->seen[0], 4, self->stream);
  CU_CHECK(MemcpyDtoDAsync, (CUdeviceptr)&args.mine->seen[1], scratch, 4, self->stream);
  CU_CHECK(MemFreeAsync, scratch, self->stream);
  CUgraphExec graph = gpu_end_capture(self->stream);
  CHECK(read_mailbox(self, args).seen[0] == 0);
  for (int i = 0; i < 3; i++) CU_CHECK(GraphLaunch, graph, self->stream);
  CHECK(read_mailbox(self, args).seen[1] == 3);
  return 0;
}

TEST(graphs, run_when_launched) { CHECK(outcome((experiment){replay, .ranks = 1}) == 0); }

LITMUS_TEST(graphs, an_allocation_invalidates_a_capture, .ranks = 1, .seeds = 1) {
  CUdeviceptr buffer = 0;
  CUgraph graph = NULL;
  gpu_begin_capture(self->stream);
  CHECK(gpu_cu.MemAlloc(&buffer, 1) == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK(gpu_cu.StreamEndCapture(self->stream, &graph) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

LITMUS_TEST(controls, calls_fail_and_wait, .ranks = 1, .seeds = 1) {
  CUdeviceptr buffer = 0;
  int calls = sim_driver_calls();
  int allocations = sim_live_resources().allocations;
  sim_fail_call("cuMemAlloc", 2);
  CU_CHECK(MemAlloc, &buffer, 1);
  CU_CHECK(MemAllocAsync, &buffer, 1, self->stream);
  CHECK(gpu_cu.MemAlloc(&buffer, 1) != CUDA_SUCCESS);
  CU_CHECK(MemAlloc, &buffer, 1);
  CHECK(sim_driver_calls() == calls + 4 && sim_live_resources().allocations == allocations + 3);

  double start = job_seconds();
  sim_delay_call(NULL, 1, 5);
  CU_CHECK(MemFree, buffer);
  CHECK(job_seconds() - start >= 5 && sim_live_resources().allocations == allocations + 2);
}

static int name_devices(int index, void *arg) {
  (void)index, (void)arg;
  setenv("CUDA_VISIBLE_DEVICES", "5,GPU-a2a2a2a2,99,1", 1);
  CHECK(gpu_count() == 2);
  CUuuid uuids[2];
  for (int device = 0; device < 2; device++) CU_CHECK(DeviceGetUuid, &uuids[device], device);
  CHECK((uint8_t)uuids[0].bytes[0] == 0xA5 && (uint8_t)uuids[1].bytes[0] == 0xA2);
  return 0;
}

TEST(controls, a_process_chooses_its_visible_devices) {
  int result = -1;
  job_run_processes(1, name_devices, NULL, DEADLINE_S, &result);
  CHECK(result == 0);
}

static uint64_t launches_of(const char *name) {
  for (int i = 0; i < sim_kernel_count(); i++) {
    if (!strcmp(sim_kernel_at(i).name, name)) return sim_kernel_at(i).launches;
  }
  return 0;
}

TEST(controls, launches_are_counted) {
  uint64_t before = launches_of("count");
  CHECK(outcome((experiment){replay, .ranks = 2}) == 0);
  CHECK(launches_of("count") == before + 6);
}
