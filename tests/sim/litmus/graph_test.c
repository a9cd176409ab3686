// Capture, the edges of graphs, event nodes and user objects.
#include <stdatomic.h>

#include "tests/sim/litmus/litmus.h"

typedef struct {
  cuuint64_t id;
  CUgraph graph;
  const CUgraphNode *ends;
  size_t count;
} capture_info;

static capture_info info_of(CUstream stream) {
  capture_info info = {0};
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CU_CHECK(StreamGetCaptureInfo, stream, &status, &info.id, &info.graph, &info.ends, NULL,
           &info.count);
  CHECK(status == CU_STREAM_CAPTURE_STATUS_ACTIVE);
  return info;
}

static CUresult end_capture(CUstream stream) {
  CUgraph graph = NULL;
  CUresult result = gpu_cu.StreamEndCapture(stream, &graph);
  if (graph) CU_CHECK(GraphDestroy, graph);
  return result;
}

// ---- Edges --------------------------------------------------------------------------------------

// The reader is captured first, and ends only if the sender runs beside it.
LITMUS_TEST(graphs, branches_run_at_once, .ranks = 1) {
  CUstream branch = gpu_new_stream();
  CUfunction send = kernel("send_message");
  gpu_begin_capture(self->stream);
  gpu_stream_wait_for(branch, self->stream);
  launch(self, "read_message", WORDS, args);
  gpu_launch(send, 1, WORDS, &args, false, branch);
  gpu_stream_wait_for(self->stream, branch);
  CHECK(info_of(self->stream).count == 2);
  CU_CHECK(GraphLaunch, gpu_end_capture(self->stream), self->stream);
  CHECK(expect_ones(self, args, WORDS) == 0);
}

static int consume_across_branches(job_rank *self, litmus_args args) {
  CUstream branch = gpu_new_stream();
  gpu_begin_capture(self->stream);
  gpu_stream_wait_for(branch, self->stream);
  gpu_launch(kernel("produce_late"), 1, WORDS, &args, false, branch);
  if (args.omitted != NO_WAIT) gpu_stream_wait_for(self->stream, branch);
  launch(self, "consume", WORDS, args);
  gpu_stream_wait_for(self->stream, branch);
  CU_CHECK(GraphLaunch, gpu_end_capture(self->stream), self->stream);
  return expect_ones(self, args, WORDS);
}

TEST(graphs, only_an_edge_orders_two_branches) { check_needs(NO_WAIT, consume_across_branches); }

// A wait node beside the PDL edge does not make it a plain one.
static int consume_over_pdl_edge(job_rank *self, litmus_args args) {
  CUgraphNode wait = NULL;
  gpu_begin_capture(self->stream);
  launch(self, "produce_late", WORDS, args);
  CU_CHECK(GraphAddEventWaitNode, &wait, info_of(self->stream).graph, NULL, 0, new_event());
  CU_CHECK(StreamUpdateCaptureDependencies, self->stream, &wait, NULL, 1,
           CU_STREAM_ADD_CAPTURE_DEPENDENCIES);
  gpu_launch(kernel("consume"), 1, WORDS, &args, true, self->stream);
  CUgraphExec graph = gpu_end_capture(self->stream);
  sim_graph_counts counts = sim_count_graph(graph);
  CHECK(counts.kernels == 2 && counts.event_waits == 1 && counts.event_records == 0);
  CHECK(counts.pdl_edges == 1 && counts.plain_edges == 1);
  CU_CHECK(GraphLaunch, graph, self->stream);
  return expect_ones(self, args, WORDS);
}

TEST(graphs, keep_pdl_edges) { check_needs(NO_WAIT, consume_over_pdl_edge); }

LITMUS_TEST(graphs, refuse_bad_edits, .ranks = 1) {
  CUgraphNode record = NULL;
  CUdeviceptr scratch = 0;
  gpu_begin_capture(self->stream);
  launch(self, "count", 1, args);
  CUgraph graph = info_of(self->stream).graph;
  CUgraphNode first = info_of(self->stream).ends[0];
  CU_CHECK(GraphAddEventRecordNode, &record, graph, &first, 1, new_event());
  CHECK(gpu_cu.GraphAddDependencies(graph, &first, &record, NULL, 1) != CUDA_SUCCESS);
  CU_CHECK(GraphRemoveDependencies, graph, &first, &record, NULL, 1);
  CHECK(gpu_cu.GraphRemoveDependencies(graph, &first, &record, NULL, 1) != CUDA_SUCCESS);
  CU_CHECK(GraphAddDependencies, graph, &first, &record, NULL, 1);
  CU_CHECK(MemAllocAsync, &scratch, 4, self->stream);
  CHECK(gpu_cu.GraphRemoveDependencies(graph, &first, &record, NULL, 1) != CUDA_SUCCESS);
  CU_CHECK(GraphAddDependencies, graph, &record, &first, NULL, 1);
  CU_CHECK(StreamEndCapture, self->stream, &graph);
  CUgraphExec with_cycle = NULL;
  CHECK(gpu_cu.GraphInstantiateWithFlags(&with_cycle, graph, 0) == CUDA_ERROR_INVALID_VALUE);
  CU_CHECK(GraphDestroy, graph);
}

// ---- Event nodes --------------------------------------------------------------------------------

// The consumer is captured first, before its event has any record.
static int consume_in_another_graph(job_rank *self, litmus_args args) {
  CUstream other = gpu_new_stream();
  CUevent produced = new_event();
  CUgraphNode record = NULL;
  gpu_begin_capture(self->stream);
  gpu_begin_capture(other);
  CHECK(info_of(other).id != info_of(self->stream).id);
  CU_CHECK(StreamWaitEvent, self->stream, produced, CU_EVENT_WAIT_EXTERNAL);
  launch(self, "consume", WORDS, args);
  gpu_launch(kernel("produce_late"), 1, WORDS, &args, false, other);
  capture_info info = info_of(other);
  CU_CHECK(GraphAddEventRecordNode, &record, info.graph, info.ends, info.count, produced);
  CUgraphExec consumer = gpu_end_capture(self->stream);
  CUgraphExec producer = gpu_end_capture(other);
  if (args.omitted == NO_WAIT) CU_CHECK(GraphLaunch, consumer, self->stream);
  CU_CHECK(GraphLaunch, producer, other);
  if (args.omitted != NO_WAIT) CU_CHECK(GraphLaunch, consumer, self->stream);
  return expect_ones(self, args, WORDS);
}

TEST(graphs, event_nodes_bind_at_launch) { check_needs(NO_WAIT, consume_in_another_graph); }

// ---- Capture ------------------------------------------------------------------------------------

LITMUS_TEST(capture, fails_with_an_unjoined_branch, .ranks = 1) {
  CUstream branch = gpu_new_stream();
  gpu_begin_capture(self->stream);
  gpu_stream_wait_for(branch, self->stream);
  gpu_launch(kernel("count"), 1, 1, &args, false, branch);
  CHECK(end_capture(self->stream) == CUDA_ERROR_STREAM_CAPTURE_UNJOINED);
}

LITMUS_TEST(capture, a_relaxed_one_allows_a_free_but_no_synchronise, .ranks = 1) {
  CU_CHECK(StreamBeginCapture, self->stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  gpu_free(args.mine);
  CHECK(end_capture(self->stream) == CUDA_SUCCESS);
  CU_CHECK(StreamBeginCapture, self->stream, CU_STREAM_CAPTURE_MODE_RELAXED);
  CHECK(gpu_cu.CtxSynchronize() == CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
  CHECK(end_capture(self->stream) == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
}

// ---- User objects -------------------------------------------------------------------------------

static void count_destruction(void *count) { ++*(atomic_int *)count; }

LITMUS_TEST(user_objects, last_until_the_last_launch_ends, .ranks = 1) {
  static atomic_int destructions;
  CUuserObject object = NULL;
  CU_CHECK(UserObjectCreate, &object, &destructions, count_destruction, 2,
           CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
  gpu_begin_capture(self->stream);
  launch(self, "wait_ten_minutes", 1, args);
  CU_CHECK(GraphRetainUserObject, info_of(self->stream).graph, object, 1,
           CU_GRAPH_USER_OBJECT_MOVE);
  CU_CHECK(UserObjectRelease, object, 1);
  CUgraphExec graph = gpu_end_capture(self->stream);
  CU_CHECK(GraphLaunch, graph, self->stream);
  CU_CHECK(GraphExecDestroy, graph);
  job_sleep(1);
  CHECK(destructions == 0 && sim_live_resources().user_objects == 1);
  CU_CHECK(StreamSynchronize, self->stream);
  job_sleep(1);
  CHECK(destructions == 1 && sim_live_resources().user_objects == 0);
}

// ---- The launch queue ---------------------------------------------------------------------------

enum { QUEUE = 4 };

// Nothing ends until the host has got past all the launches.
static int launch_behind_reader(job_rank *self, litmus_args args, int launches, bool in_graph) {
  CUfunction send = kernel("send_message");
  CUfunction count = kernel("count");
  launch(self, "read_message", WORDS, args);
  if (in_graph) gpu_begin_capture(self->stream);
  for (int i = 0; i < launches; i++) gpu_launch(count, 1, 1, &args, false, self->stream);
  if (in_graph) CU_CHECK(GraphLaunch, gpu_end_capture(self->stream), self->stream);
  gpu_launch(send, 1, WORDS, &args, false, gpu_new_stream());
  CHECK(read_mailbox(self, args).seen[0] == 1 + (uint32_t)launches);
  return 0;
}

static int fill_queue(job_rank *self, litmus_args args) {
  return launch_behind_reader(self, args, QUEUE - 1, false);
}

static int overfill_queue(job_rank *self, litmus_args args) {
  return launch_behind_reader(self, args, QUEUE, false);
}

static int queue_a_long_graph(job_rank *self, litmus_args args) {
  return launch_behind_reader(self, args, 10 * QUEUE, true);
}

TEST(launch_queue, blocks_the_host_when_full) {
  CHECK(outcome((experiment){fill_queue, 1, .machine.launch_queue = QUEUE}) == 0);
  check_reported(JOB_KILLED, "a full launch queue",
                 (experiment){overfill_queue, 1, .machine.launch_queue = QUEUE});
}

TEST(launch_queue, counts_a_graph_as_one_entry) {
  CHECK(outcome((experiment){queue_a_long_graph, 1, .machine.launch_queue = QUEUE}) == 0);
}
