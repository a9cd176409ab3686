// A program that was built against the header of version 0.1, which lies beside this file.
// clang-format off
#include "tests/released/allsum_0_1.h"  // first, so that its guard keeps out today's
// clang-format on

#include "tests/harness/harness.h"

enum { GUARD = 0xFF };

// Whatever follows a struct, its padding included, must be neither read nor written.
#define GUARDED(type, name, INIT, last_field) \
  struct {                                    \
    type value;                               \
    unsigned char guard[64];                  \
  } name;                                     \
  memset(&(name), GUARD, sizeof(name));       \
  memcpy(&(name), &(type)INIT,                \
         offsetof(type, last_field) + sizeof(__typeof__((name).value.last_field)))

static void check_guard(const unsigned char guard[64]) {
  for (int i = 0; i < 64; i++) CHECK(guard[i] == GUARD);
}

RANK_TEST(released, a_caller_of_version_0_1_keeps_working, 2) {
  CHECK(ALLSUM_VERSION < allsum_version());
  enum { HIDDEN = 128 };
  GUARDED(allsum_config, config, ALLSUM_CONFIG_INIT, transport);
  config.value.workspace_bytes = 1 << 20;
  allsum_comm *comm = NULL;
  CHECK_OK(allsum_comm_init(&comm, self->rank, self->size, job_all_gather, self, &config.value));

  // Two ranks with two experts of ones sum to 4, which the norm makes 1 and the scale 2.
  float values[2 * HIDDEN + 1];
  for (int i = 0; i < 2 * HIDDEN; i++) values[i] = 1;
  values[(size_t)2 * HIDDEN] = 0.5F;
  float *input = gpu_alloc(sizeof values);
  gpu_upload(input, values, sizeof values, self->stream);
  GUARDED(allsum_moe, moe, ALLSUM_MOE_INIT, shared_stride);
  GUARDED(allsum_quant, quant, ALLSUM_QUANT_INIT, scales_stride);
  GUARDED(allsum_norm, norm, ALLSUM_NORM_INIT, quant);
  GUARDED(allsum_args, args, ALLSUM_ARGS_INIT, moe);
  moe.value.top_k = 2;
  quant.value.format = ALLSUM_FP8_STATIC;
  quant.value.scale = input + (size_t)2 * HIDDEN;
  quant.value.codes = gpu_alloc(HIDDEN);
  norm.value.quant = &quant.value;
  args.value.dtype = ALLSUM_FLOAT32;
  args.value.hidden = HIDDEN;
  args.value.input = input;
  args.value.moe = &moe.value;
  CHECK_OK(allsum_all_reduce_norm(comm, &args.value, &norm.value, self->stream));
  unsigned char codes[HIDDEN];
  gpu_download(codes, quant.value.codes, HIDDEN, self->stream);
  for (int i = 0; i < HIDDEN; i++) CHECK(codes[i] == 0x40);  // 2 in e4m3

  GUARDED(allsum_plan, plan, ALLSUM_PLAN_INIT, launches);
  GUARDED(allsum_info, info, ALLSUM_INFO_INIT, why_up_to);
  GUARDED(allsum_failure, failure, ALLSUM_FAILURE_INIT, call);
  CHECK_OK(allsum_plan_all_reduce(comm, &args.value, &norm.value, &plan.value));
  CHECK_OK(allsum_comm_info(comm, &info.value));
  CHECK_OK(allsum_comm_status(comm, &failure.value));
  CHECK(plan.value.launches == 1 && info.value.calls == 1 && failure.value.rank == -1);
  CHECK(info.value.workspace_bytes == 1 << 20 && info.value.struct_size == sizeof info.value);
  check_guard(plan.guard);
  check_guard(info.guard);
  check_guard(failure.guard);
  CHECK_OK(allsum_comm_destroy(comm));
}
