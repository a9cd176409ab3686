// The command line of a program. A mistake in it ends the process with a message and status 2.
#pragma once

#include <getopt.h>

#include "csrc/base/text.h"

// The `val` of the next option, with its value in `optarg`, or 0 after the last. An option whose
// `val` is 'h' prints `usage` and exits. That one and 'v' may also be typed as -h and -v.
int options_next(int argc, char **argv, const struct option *known, const char *usage);

__attribute__((format(printf, 1, 2))) _Noreturn void options_refuse(const char *format, ...);

// A whole number from 1 to `max`.
int options_parse_count(const char *option, allsum_text text, int max);
int options_parse_ranks(allsum_text text);

// The whole command line of a program that takes only --ranks and --help. 0 without --ranks.
int options_parse_ranks_only(int argc, char **argv, const char *usage);

// Undoes the change of folder that `bazel run` makes, so that relative paths mean what was typed.
void program_enter_user_folder(void);
