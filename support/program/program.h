// The running program: the files that come with it, and starting it afresh under MPS.
#pragma once

#include <limits.h>
#include <stdbool.h>

// Finds a `data` dependency by its $(rlocationpath): among Bazel's runfiles, or else beside the
// program, where a bundle has it.
bool program_find_file(const char *runfile, char path[PATH_MAX]);

// For ranks that will share a GPU. Runs the program again from its start under mps.sh, and returns
// in that run. On the simulator, or with no mps.sh, it returns at once.
void program_restart_under_mps(int argc, char **argv);
