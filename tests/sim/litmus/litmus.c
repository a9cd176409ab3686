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
  const experiment *trial = arg;
  mailbox *mine = gpu_alloc(sizeof *mine);
  gpu_upload(mine, &(mailbox){0}, sizeof *mine, self->stream);
  mailbox *theirs = self->size == 1 ? mine : open_other_mailbox(self, mine);
  return trial->body(self, (litmus_args){mine, theirs, trial->omitted});
}

int outcome(experiment trial) {
  int results[2] = {0};
  sim_use(&trial.machine);
  job_run_ranks(trial.ranks, run_rank, &trial, DEADLINE_S, results);
  sim_use(NULL);
  return results[0] ? results[0] : results[1];
}

bool ever(int result, experiment trial) {
  for (trial.machine.seed = 1; trial.machine.seed <= SEEDS; trial.machine.seed++) {
    int actual = outcome(trial);
    if (actual == result) return true;
    CHECKF(actual == 0, "seed %d gave %d", (int)trial.machine.seed, actual);
  }
  return false;
}

void check_reported(int result, const char *words, experiment trial) {
  CHECK(ever(result, trial));
  CHECKF(strstr(sim_report(), words), "no \"%s\" in: %s", words, sim_report());
}

CUfunction kernel(const char *name) { return gpu_kernel(litmus_image, name); }

void launch(job_rank *self, const char *name, unsigned threads, litmus_args args) {
  gpu_launch(kernel(name), 1, threads, &args, false, self->stream);
}

mailbox read_mailbox(job_rank *self, litmus_args args) {
  mailbox copy;
  gpu_download(&copy, args.mine, sizeof copy, self->stream);
  return copy;
}

int expect_ones(job_rank *self, litmus_args args, int count) {
  mailbox copy = read_mailbox(self, args);
  for (int i = 0; i < count; i++) {
    if (copy.seen[i] != 1) return SURPRISE;
  }
  return 0;
}
