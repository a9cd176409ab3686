// Bad input gets a status and a message before any launch, and leaves the communicator usable.
#include <math.h>
#include <stdlib.h>

#include "tests/harness/harness.h"

static const trial_spec usual = {
    .dtype = ALLSUM_BFLOAT16, .fusion = PRE_POST, .tokens = 4, .hidden = 256};

COMM_TEST(arguments, bad_values_are_named, 2) {
  trial *t = trial_new(comm, self->stream, usual);
  CHECK_ERROR(allsum_all_reduce(NULL, &t->args, self->stream), ALLSUM_ERROR_ARGUMENT,
              "comm is NULL");
  CHECK_ERROR(allsum_all_reduce(comm, NULL, self->stream), ALLSUM_ERROR_ARGUMENT, "args is NULL");
  CHECK_ERROR(allsum_all_reduce_norm(comm, &t->args, NULL, self->stream), ALLSUM_ERROR_ARGUMENT,
              "norm is NULL");
  CHECK_REFUSED(c.args.struct_size = 0, "start from ALLSUM_ARGS_INIT");
  CHECK_REFUSED(c.norm.struct_size += 8, "start from ALLSUM_NORM_INIT");
  CHECK_REFUSED(c.args.dtype = (allsum_dtype)0, "dtype is 0");
  CHECK_REFUSED(c.args.dtype = (allsum_dtype)7, "dtype is 7");
  CHECK_REFUSED(c.args.algorithm = (allsum_algorithm)-1, "algorithm is -1");
  CHECK_REFUSED(c.args.transfer = (allsum_transfer)4, "transfer is 4");
  CHECK_REFUSED(c.args.flags = 0x101, "unknown bits 0x100");
  CHECK_REFUSED(c.norm.flags |= 0x10, "unknown bits 0x10");
  CHECK_REFUSED(c.args.flags = ALLSUM_ZERO_COPY_OUTPUT, "without ALLSUM_ZERO_COPY");
  CHECK_REFUSED(c.args.flags = ALLSUM_ZERO_COPY, "from allsum_mem_alloc");
  CHECK_REFUSED(c.args.input = NULL, "input is NULL");
  CHECK_REFUSED(c.args.output = NULL, "output is NULL");
  CHECK_REFUSED(c.norm.bias = (const char *)c.norm.bias + 1, "bias is 0x");
  CHECK_REFUSED(c.args.hidden = 32769, "hidden is 32769, outside a fusion's 1 to 32768");
  CHECK_REFUSED(c.args.hidden = 0, "hidden is 0");
  CHECK_REFUSED(c.args.tokens = SIZE_MAX, "beyond the limit");
  CHECK_REFUSED(c.args.tokens = (size_t)1 << 56, "beyond the limit");
  CHECK_REFUSED(c.args.input_stride = (size_t)-256, "beyond the limit");
  CHECK_REFUSED(c.norm.residual_stride = 255, "residual_stride is 255, less than hidden, 256");
  CHECK_REFUSED(c.norm.eps = NAN, "eps is");
  CHECK_REFUSED(c.norm.eps = -1, "eps is -1");
  CHECK_REFUSED(c.norm.weight_offset = INFINITY, "weight_offset is inf");
  CHECK_REFUSED(c.norm.flags = 0, "lacks ALLSUM_NORM_PRE");
  check_untouched_and_usable(self, t);
}

COMM_TEST(arguments, only_exact_overlaps_are_accepted, 2) {
  trial *t = trial_new(comm, self->stream, usual);
  CHECK_REFUSED(c.args.output = (char *)c.args.input + 16, "overlaps input");
  CHECK_REFUSED((c.args.output = (void *)c.args.input, c.args.output_stride = 264),
                "overlaps input");
  CHECK_REFUSED(c.args.output = c.norm.residual_out, "overlaps residual_out");
  CHECK_REFUSED(c.norm.residual_out = (char *)c.norm.residual - 2, "overlaps residual");
  CHECK_REFUSED(c.norm.weight = (char *)c.args.output + 512, "overlaps weight");
  check_untouched_and_usable(self, t);
}

static bool rows_touch(size_t rows, size_t width, size_t a_stride, size_t b_start,
                       size_t b_stride) {
  for (size_t i = 0; i < rows * rows; i++) {
    size_t a = i / rows * a_stride;
    size_t b = b_start + i % rows * b_stride;
    if (a < b + width && b < a + width) return true;
  }
  return false;
}

// Such as two column slices of one matrix. Planning checks the same, and touches no memory.
COMM_TEST(arguments, interleaved_rows_overlap_only_if_they_touch, 1) {
  static float base[1];
  allsum_args args = {
      .struct_size = sizeof args, .dtype = ALLSUM_FLOAT32, .tokens = 6, .hidden = 3};
  allsum_plan plan = ALLSUM_PLAN_INIT;
  for (size_t i = 0; i < (size_t)12 * 12 * 80; i++) {
    size_t start = 1 + i / 144;
    args.input_stride = 3 + i % 12;
    args.output_stride = 3 + i / 12 % 12;
    args.input = base;
    args.output = (void *)((uintptr_t)base + start * sizeof(float));
    bool touch = rows_touch(6, 3, args.input_stride, start, args.output_stride);
    CHECKF((allsum_plan_all_reduce(comm, &args, NULL, &plan) != ALLSUM_OK) == touch,
           "strides %zu and %zu, %zu apart", args.input_stride, args.output_stride, start);
  }
}

RANK_TEST(arguments, debug_mode_refuses_host_pointers, 1) {
  static uint16_t on_host[256];
  setenv("ALLSUM_DEBUG", " On ", 1);
  allsum_comm *comm = test_comm(self);
  unsetenv("ALLSUM_DEBUG");
  trial *t = trial_new(comm, self->stream, usual);
  CHECK_REFUSED(c.norm.weight = on_host, "is not in device memory");
  check_untouched_and_usable(self, t);
  CHECK_OK(allsum_comm_destroy(comm));
}

COMM_TEST_WITH(arguments, a_token_too_wide_to_push_is_pulled_unless_forced, 2,
               .workspace_bytes = 256 << 10) {
  trial *t = trial_new(
      comm, self->stream,
      (trial_spec){.dtype = ALLSUM_FLOAT16, .fusion = LLAMA, .tokens = 1, .hidden = 16384});
  CHECK_REFUSED(c.args.transfer = ALLSUM_PUSH, "32768 bytes does not fit the workspace under push");
  check_untouched_and_usable(self, t);
}

COMM_TEST(arguments, buffers_are_allocated_on_all_ranks_or_on_none, 2) {
  void *buffer = &buffer;
  CHECK_ERROR(allsum_mem_alloc(comm, 1024 + (size_t)self->rank, &buffer), ALLSUM_ERROR_MISMATCH,
              "bytes is 1024, but 1025 on rank 1");
  CHECK(buffer == NULL);
  CHECK_ERROR(allsum_mem_alloc(comm, self->rank ? 0 : 1024, &buffer), ALLSUM_ERROR_ARGUMENT,
              "rank 1: bytes is 0");
  CHECK_ERROR(allsum_mem_alloc(comm, (size_t)1 << 47, &buffer), ALLSUM_ERROR_CUDA, "OUT_OF_MEMORY");
  CHECK_OK(allsum_mem_alloc(comm, 1024, &buffer));
  allsum_args args = {.struct_size = sizeof args,
                      .dtype = ALLSUM_FLOAT32,
                      .flags = ALLSUM_ZERO_COPY,
                      .tokens = 1,
                      .hidden = 257,
                      .input = buffer,
                      .output = buffer};
  CHECK_ERROR(allsum_all_reduce(comm, &args, self->stream), ALLSUM_ERROR_ARGUMENT,
              "inside a buffer");
  CHECK_ERROR(allsum_mem_free(comm, (char *)buffer + 16), ALLSUM_ERROR_ARGUMENT, "is not from");
  CHECK_OK(allsum_mem_free(comm, buffer));
  CHECK_ERROR(allsum_mem_free(comm, buffer), ALLSUM_ERROR_ARGUMENT, "is not from");
  CHECK_OK(allsum_mem_alloc(comm, 1, &buffer));  // destroy frees this one
}
