// For tests. The simulator's ranks must be children of one process, so no real launcher can start
// them. This takes the place of a program's main, and runs it on three ranks. Each gets its number
// in the variables that RANK_VARIABLES lists.
#include <stdio.h>
#include <stdlib.h>

#include "csrc/base/text.h"
#include "support/launcher/backend.h"

enum { RANKS = 3, DEADLINE_S = 60 };

int program_main(int argc, char **argv) __asm__("__real_main");
int launcher_main(int argc, char **argv) __asm__("__wrap_main");

static int argument_count;

static int run_rank(int rank, void *argv) {
  allsum_text names = allsum_text_of(getenv("RANK_VARIABLES"));
  while (names.length > 0) {
    allsum_text word = allsum_take_word(&names);
    char name[64];
    (void)snprintf(name, sizeof name, "%.*s", ALLSUM_SHOW(word));
    setenv(name, (char[]){(char)('0' + rank), '\0'}, 1);
  }
  return program_main(argument_count, argv);
}

int launcher_main(int argc, char **argv) {
  int results[RANKS];
  argument_count = argc;
  unsetenv("CUDA_VISIBLE_DEVICES");  // it speaks of real GPUs
  job_run_processes(RANKS, run_rank, argv, DEADLINE_S, results);
  for (int rank = 0; rank < RANKS; rank++) {
    if (results[rank] != 0) return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
