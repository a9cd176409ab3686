#include "tests/sim/litmus/litmus.h"

#include <string.h>

enum { SEEDS = 40 };

extern const unsigned char litmus_image[];

static mailbox *open_other_mailbox(job_rank *self, mailbox *mine) {
  CUipcMemHandle own;
  CUipcMemHandle all[2];
  CUdeviceptr theirs = 0;
  CU_CHECK(IpcGetMemHandle, &own, (CUdeviceptr)mine);
  job_all_gather(self, &own, all, sizeof own);
  CU_CHECK(IpcOpenMemHandle, &theirs, all[1 - self->rank], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS);
  job_barrier(self);
  return (mailbox *)theirs;
}

static int run_rank(job_rank *self, void *arg) {
  const experiment *setup = arg;
  mailbox *mine = gpu_alloc(sizeof *mine);
  gpu_upload(mine, &(mailbox){0}, sizeof *mine, self->stream);
  mailbox *theirs = self->size == 1 ? mine : open_other_mailbox(self, mine);
  return setup->body(self, (litmus_args){mine, theirs, setup->omitted});
}

int outcome(experiment setup) {
  int results[2] = {0};
  sim_use(&setup.machine);
  job_run_ranks(setup.ranks, run_rank, &setup, DEADLINE_S, results);
  sim_use(NULL);
  return results[0] ? results[0] : results[1];
}

bool can_give(int result, experiment setup) {
  if (!setup.seeds) setup.seeds = SEEDS;
  for (setup.machine.seed = 1; setup.machine.seed <= setup.seeds; setup.machine.seed++) {
    int actual = outcome(setup);
    if (actual == result) return true;
    CHECKF(actual == 0, "seed %d gave %d", (int)setup.machine.seed, actual);
  }
  return false;
}

void check_reported(int result, const char *words, experiment setup) {
  CHECK(can_give(result, setup));
  CHECKF(strstr(sim_report(), words), "no \"%s\" in: %s", words, sim_report());
}

void check_needs(mistake omitted, litmus body) {
  CHECK(!can_give(WRONG_VALUE, (experiment){body, .ranks = 1}));
  CHECK(can_give(WRONG_VALUE, (experiment){body, 1, .omitted = omitted}));
}

CUfunction kernel(const char *name) { return gpu_kernel(litmus_image, name); }

void launch(job_rank *self, const char *name, unsigned threads, litmus_args args) {
  gpu_launch(kernel(name), 1, threads, &args, false, self->stream);
}

CUevent new_event(void) {
  CUevent event = NULL;
  CU_CHECK(EventCreate, &event, 0);
  return event;
}

mailbox read_mailbox(job_rank *self, litmus_args args) {
  mailbox copy;
  gpu_download(&copy, args.mine, sizeof copy, self->stream);
  return copy;
}

int expect_ones(job_rank *self, litmus_args args, int count) {
  mailbox copy = read_mailbox(self, args);
  for (int i = 0; i < count; i++) {
    if (copy.seen[i] != 1) return WRONG_VALUE;
  }
  return 0;
}
