// What only a real GPU can present: huge tensors, virtual memory, and devices named by UUID.
#include <stdio.h>
#include <stdlib.h>

#include "tests/harness/harness.h"

#define CU_CALL(name, version) \
  ((PFN_cu##name##_v##version)allsum_driver_symbol("cu" #name, version))

// The tensor repeats a trial of a prime length, so no two chunks look alike.
static void check_repeats(job_rank *self, const trial *t, const char *tensor, size_t repeats) {
  size_t period = t->spec.hidden * 2;
  char *found = malloc(period);
  for (size_t repeat = 0; repeat < repeats; repeat += repeat < repeats - 40 ? 37 : 1) {
    gpu_download(found, tensor + repeat * period, period, self->stream);
    CHECKF(memcmp(found, t->values[OUTPUT], period) == 0, "repeat %zu differs", repeat);
  }
  free(found);
}

COMM_TEST(device, a_message_may_exceed_2_to_the_31_elements, 2) {
  enum { PERIOD = 1000003, REPEATS = 2160 };
  trial *t = trial_new(comm, self->stream,
                       (trial_spec){.dtype = ALLSUM_BFLOAT16, .tokens = 1, .hidden = PERIOD});
  void *tensor = NULL;
  CHECK_OK(allsum_mem_alloc(comm, (size_t)PERIOD * REPEATS * 2, &tensor));
  for (int way = 0; way < 3; way++) {
    for (size_t repeat = 0; repeat < REPEATS; repeat++) {
      CU_CHECK(MemcpyDtoDAsync, (CUdeviceptr)tensor + repeat * PERIOD * 2,
               (CUdeviceptr)t->args.input, (size_t)PERIOD * 2, self->stream);
    }
    allsum_args args = t->args;
    args.tokens = REPEATS;
    args.input = args.output = tensor;
    args.transfer = way == 1 ? ALLSUM_PUSH : ALLSUM_TRANSFER_AUTO;
    args.flags = way == 2 ? ALLSUM_ZERO_COPY | ALLSUM_ZERO_COPY_OUTPUT : 0;
    CHECK_OK(allsum_all_reduce(comm, &args, self->stream));
    check_repeats(self, t, tensor, REPEATS);
  }
  trial_free(t);
}

COMM_TEST(device, virtual_memory_works, 2) {
  enum { BYTES = 2 << 20 };
  CUmemLocation here = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = self->device};
  CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = here};
  CUmemAccessDesc access = {here, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUmemGenericAllocationHandle memory = 0;
  CUdeviceptr address = 0;
  CHECK(CU_CALL(MemCreate, 10020)(&memory, BYTES, &properties, 0) == CUDA_SUCCESS);
  CHECK(CU_CALL(MemAddressReserve, 10020)(&address, BYTES, 0, 0, 0) == CUDA_SUCCESS);
  CHECK(CU_CALL(MemMap, 10020)(address, BYTES, 0, memory, 0) == CUDA_SUCCESS);
  CHECK(CU_CALL(MemSetAccess, 10020)(address, BYTES, &access, 1) == CUDA_SUCCESS);
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 9, .hidden = 4096};
  for (int method = 0; method < 6; method++) {
    trial *t = trial_new(comm, self->stream, with_method(spec, method));
    char *own = t->device;
    trial_retarget(t, t->device = (char *)address);
    trial_reseed(t, (uint64_t)method, self->stream);
    CHECK_OK(trial_call(t, self->stream));
    check_result(t, self->stream);
    t->device = own;
    trial_free(t);
  }
}

static void sum_once(job_rank *self) {
  allsum_comm *comm = test_comm(self);
  check_trial(self, comm,
              (trial_spec){.dtype = ALLSUM_FLOAT16, .fusion = LLAMA, .tokens = 3, .hidden = 1024});
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(device, may_be_named_by_uuid) {
  if (job_count_gpus() == 0) SKIP("no GPU");
  char uuids[1024] = "";
  // NOLINTNEXTLINE(cert-env33-c): a fixed command
  FILE *list = popen("nvidia-smi --query-gpu=uuid --format=csv,noheader | tac | paste -sd,", "r");
  CHECK(list && fscanf(list, "%1023s", uuids) == 1 && pclose(list) == 0);
  const char *before = getenv("CUDA_VISIBLE_DEVICES");
  if (before) SKIP("CUDA_VISIBLE_DEVICES is in use");
  setenv("CUDA_VISIBLE_DEVICES", uuids, 1);
  on_ranks(2, sum_once);
  unsetenv("CUDA_VISIBLE_DEVICES");
}

// Each rank runs in a green context of its own size.
RANK_TEST(device, ranks_with_unequal_shares_of_sms_are_exact, 2) {
  CUdevResource all = {0};
  CUdevResource share = {0};
  CUdevResourceDesc description = NULL;
  CUgreenCtx green = NULL;
  CUcontext context = NULL;
  unsigned groups = 1;
  CHECK(CU_CALL(DeviceGetDevResource, 12040)(self->device, &all, CU_DEV_RESOURCE_TYPE_SM) ==
        CUDA_SUCCESS);
  CHECK(CU_CALL(DevSmResourceSplitByCount, 12040)(&share, &groups, &all, NULL, 0,
                                                  8U << self->rank) == CUDA_SUCCESS);
  CHECK(CU_CALL(DevResourceGenerateDesc, 12040)(&description, &share, 1) == CUDA_SUCCESS);
  CHECK(CU_CALL(GreenCtxCreate, 12040)(&green, description, self->device,
                                       CU_GREEN_CTX_DEFAULT_STREAM) == CUDA_SUCCESS);
  CHECK(CU_CALL(CtxFromGreenCtx, 12040)(&context, green) == CUDA_SUCCESS);
  CU_CHECK(CtxSetCurrent, context);
  self->stream = gpu_new_stream();
  allsum_comm *comm = test_comm(self);
  allsum_info info = ALLSUM_INFO_INIT;
  CHECK_OK(allsum_comm_info(comm, &info));
  CHECKF(info.max_blocks <= 8, "%d blocks", info.max_blocks);
  trial_spec spec = {.dtype = ALLSUM_BFLOAT16, .fusion = LLAMA, .tokens = 4096, .hidden = 8192};
  check_trial(self, comm, spec);
  spec.tokens = 1;
  check_every_method(self, comm, spec);
  CHECK_OK(allsum_comm_destroy(comm));
}
