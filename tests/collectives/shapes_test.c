// Counts, alignments, strides, aliases and sizes.
#include "tests/harness/harness.h"

COMM_TEST(shapes, any_count_at_any_alignment_on_one_rank, 3) {
  static const size_t counts[] = {1, 7, 9, 4097};
  for (size_t i = 0; i < COUNT(counts); i++) {
    for (int method = 0; method < 6; method++) {
      for (size_t offset = 1; offset <= 4; offset *= 2) {
        trial_spec spec = {.dtype = offset == 2 && method % 2 ? ALLSUM_FLOAT32 : ALLSUM_FLOAT16,
                           .tokens = 1,
                           .hidden = counts[i],
                           .misalignment = self->rank == 1 ? offset : 0};
        check_trial(self, comm, with_method(spec, method));
        spec.fusion = PRE_POST | (offset == 4 ? WITH_FP32_WEIGHTS : 0);
        check_trial(self, comm, with_method(spec, method));
      }
    }
  }
}

COMM_TEST(shapes, each_rank_has_its_own_stride, 3) {
  static const size_t paddings[] = {0, 8, 3};
  static const size_t hiddens[] = {1, 5, 264, 1001};  // a width of 1 is a transposed vector
  for (size_t i = 0; i < COUNT(hiddens) * 6; i++) {
    trial_spec spec = {.dtype = ALLSUM_BFLOAT16,
                       .tokens = scaled(300, 11),
                       .hidden = hiddens[i / 6],
                       .padding = paddings[self->rank]};
    check_trial(self, comm, with_method(spec, (int)i % 6));
    spec.fusion = BIASED;
    check_trial(self, comm, with_method(spec, (int)i % 6));
  }
}

COMM_TEST(shapes, zero_copy_stages_what_it_cannot_read_in_place, 2) {
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16,
                     .algorithm = ALLSUM_TWO_SHOT,
                     .mode = ZERO_COPY_BOTH,
                     .tokens = 3,
                     .hidden = 1024};
  check_trial(self, comm, spec);
  spec.misalignment = 1;
  check_trial(self, comm, spec);
  spec.misalignment = 0;
  spec.padding = 8;
  check_trial(self, comm, spec);
  allsum_info info = info_of(comm);
  CHECK(info.two_shot.zero_copy == 1 && info.two_shot.pull == 2);
}

COMM_TEST(shapes, outputs_may_be_inputs, 3) {
  trial_spec spec = {.dtype = ALLSUM_FLOAT16, .tokens = scaled(150, 3), .hidden = 1024};
  spec.aliasing = OUTPUT_OVER_INPUT;
  check_every_method(self, comm, spec);
  spec.fusion = PRE_POST;
  for (; spec.aliasing < ALIASINGS; spec.aliasing++) check_every_method(self, comm, spec);
}

COMM_TEST_WITH(shapes, messages_beyond_the_workspace_go_in_chunks, 3,
               .workspace_bytes = 256 << 10) {
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16, .tokens = scaled(1000, 61), .hidden = 1000};
  for (int variation = 0; variation < 4; variation++) {
    spec.fusion = variation % 2 ? LLAMA : PLAIN;
    if (variation == 2)
      spec = (trial_spec){.dtype = ALLSUM_FLOAT32,
                          .tokens = 33,
                          .hidden = 1001,
                          .padding = 5,
                          .aliasing = BOTH_IN_PLACE};
    for (int method = 0; method < METHODS; method++) {
      trial *t = run_trial(self, comm, with_method(spec, method));
      allsum_plan plan = ALLSUM_PLAN_INIT;
      CHECK_OK(allsum_plan_all_reduce(comm, &t->args, spec.fusion ? &t->norm : NULL, &plan));
      CHECK(plan.launches > 1 || plan.zero_copy);
      trial_free(t);
    }
  }
}

RANK_TEST(shapes, the_widest_row_works_with_and_without_clusters, 2) {
  allsum_config config = test_config();
  config.workspace_bytes = 20 << 20;
  for (config.max_blocks = 0; config.max_blocks < 2; config.max_blocks++) {
    allsum_comm *comm = job_new_comm(self, &config);
    trial_spec spec = {.dtype = ALLSUM_FLOAT32,
                       .fusion = PRE_POST,
                       .tokens = scaled(70, 2),
                       .hidden = ALLSUM_MAX_NORM_HIDDEN};
    for (int method = 0; method < 4; method++) check_trial(self, comm, with_method(spec, method));
    CHECK_OK(allsum_comm_destroy(comm));
  }
}

RANK_TEST(shapes, unequal_limits_give_the_lowest, 2) {
  allsum_comm *comm =
      test_comm_with(self, (test_settings){.max_blocks = (int)scaled(8, 2) << self->rank});
  trial_spec spec = {
      .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = scaled(4096, 6), .hidden = 8192};
  for (int method = 0; method < 4; method++) {
    trial *t = run_trial(self, comm, with_method(spec, method));
    allsum_plan plan = ALLSUM_PLAN_INIT;
    CHECK_OK(allsum_plan_all_reduce(comm, &t->args, &t->norm, &plan));
    CHECK(plan.blocks == (int)scaled(8, 2));
    trial_free(t);
  }
  CHECK_OK(allsum_comm_destroy(comm));
}

COMM_TEST(shapes, nothing_to_sum_is_a_success, 2) {
  allsum_args args = ALLSUM_ARGS_INIT;
  allsum_norm norm = ALLSUM_NORM_INIT;
  args.dtype = ALLSUM_FLOAT16;
  CHECK_OK(allsum_all_reduce(comm, &args, self->stream));
  args.tokens = 0;
  args.hidden = 4096;
  CHECK_OK(allsum_all_reduce_norm(comm, &args, &norm, self->stream));
  check_trial(self, comm, (trial_spec){.dtype = ALLSUM_FLOAT16, .tokens = 1, .hidden = 8});
}

// The call works on a stream-ordered copy of the image, which CUDA IPC could not export.
static void call_on_pool_memory(trial *t, CUstream stream) {
  CUdeviceptr copy = 0;
  CU_CHECK(MemAllocAsync, &copy, t->bytes, stream);
  CU_CHECK(MemcpyDtoDAsync, copy, (CUdeviceptr)t->device, t->bytes, stream);
  trial_retarget(t, (char *)copy);
  CHECK_OK(trial_call(t, stream));
  CU_CHECK(MemcpyDtoDAsync, (CUdeviceptr)t->device, copy, t->bytes, stream);
  CU_CHECK(MemFreeAsync, copy, stream);
}

COMM_TEST(shapes, stream_ordered_memory_works_before_and_during_capture, 2) {
  trial_spec spec = {
      .dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .pdl = ALLSUM_PDL, .tokens = 3, .hidden = 1024};
  for (int method = 0; method < 6; method++) {
    trial *t = trial_new(comm, self->stream, with_method(spec, method));
    call_on_pool_memory(t, self->stream);
    check_result(t, self->stream);
    gpu_begin_capture(self->stream);
    call_on_pool_memory(t, self->stream);
    CUgraphExec graph = gpu_end_capture(self->stream);
    trial_reseed(t, (uint64_t)method + 1, self->stream);
    CU_CHECK(GraphLaunch, graph, self->stream);
    check_result(t, self->stream);
    CU_CHECK(GraphExecDestroy, graph);
    trial_free(t);
  }
}
