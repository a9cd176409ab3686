// The command line of a program. A mistake in it ends the process with a message and status 2.
#ifndef ALLSUM_RIG_OPTIONS_H
#define ALLSUM_RIG_OPTIONS_H

#include <getopt.h>

#include "csrc/comm/text.h"

// The `val` of the next option, with its value in `optarg`, or 0 after the last. An option whose
// `val` is 'h' prints `usage` and exits.
int rig_next_option(int argc, char **argv, const struct option *known, const char *usage);

__attribute__((format(printf, 1, 2))) _Noreturn void rig_refuse(const char *format, ...);

int rig_parse_ranks(allsum_text text);

// The whole command line of a program that takes only --ranks and --help. 0 without --ranks.
int rig_parse_ranks_option(int argc, char **argv, const char *usage);

// Undoes the change of folder that `bazel run` makes, so that relative paths mean what was typed.
void rig_enter_user_folder(void);

#endif  // ALLSUM_RIG_OPTIONS_H
