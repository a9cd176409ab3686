// The back end of real processes.
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "allsum.h"
#include "support/launcher/backend.h"

bool job_is_simulated(void) { return false; }

void job_run_processes(int count, int (*main)(int index, void *arg), void *arg, int deadline_s,
                       int *results) {
  pid_t children[ALLSUM_MAX_RANKS];
  (void)fflush(NULL);
  for (int index = 0; index < count; index++) {
    children[index] = fork();
    if (children[index] < 0) {
      perror("fork");
      exit(EXIT_FAILURE);
    }
    if (children[index] == 0) {
      prctl(PR_SET_PDEATHSIG, SIGKILL);
      alarm((unsigned)deadline_s);
      exit(main(index, arg));  // runs CUDA's exit handlers, which an MPS server counts on
    }
  }
  for (int index = 0; index < count; index++) {
    int status = 0;
    bool exited = waitpid(children[index], &status, 0) > 0 && WIFEXITED(status);
    if (WIFSIGNALED(status) && WTERMSIG(status) == SIGALRM) {
      (void)fprintf(stderr, "process %d passed its deadline\n", index);
    }
    results[index] = exited ? WEXITSTATUS(status) : JOB_KILLED;
  }
}

void job_exit(int result) {
  (void)fflush(NULL);
  if (result == JOB_KILLED) (void)raise(SIGKILL);
  _exit(result);
}
