#include "support/program/program.h"

#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/launcher/backend.h"

#define RESTARTED "ALLSUM_RESTARTED_UNDER_MPS"

static bool find_program(char path[PATH_MAX]) { return realpath("/proc/self/exe", path) != NULL; }

static bool is_readable(char path[PATH_MAX], const char *folder, const char *suffix,
                        const char *name) {
  int length = snprintf(path, PATH_MAX, "%s%s/%s", folder, suffix, name);
  return length < PATH_MAX && access(path, R_OK) == 0;
}

bool program_find_file(const char *runfile, char path[PATH_MAX]) {
  const char *runfiles = getenv("RUNFILES_DIR");
  char program[PATH_MAX];
  if (runfiles && is_readable(path, runfiles, "", runfile)) return true;
  return find_program(program) &&
         (is_readable(path, program, ".runfiles", runfile) ||
          is_readable(path, dirname(program), "", strrchr(runfile, '/') + 1));
}

void program_restart_under_mps(int argc, char **argv) {
  char script[PATH_MAX];
  char program[PATH_MAX];
  if (job_is_simulated() || getenv(RESTARTED)) return;
  if (!program_find_file(MPS_RUNFILE, script) || !find_program(program)) return;
  char **command = calloc((size_t)argc + 3, sizeof *command);
  if (!command) abort();
  command[0] = script;
  command[1] = "--if-available";
  command[2] = program;
  for (int i = 1; i < argc; i++) command[2 + i] = argv[i];
  setenv(RESTARTED, "1", 1);
  (void)fflush(NULL);
  execv(script, command);
  perror(script);
  exit(EXIT_FAILURE);
}
