#include "support/program/options.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "allsum.h"

enum { EXIT_USAGE = 2 };

void options_refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vfprintf(stderr, format, arguments);
  va_end(arguments);
  (void)fputs(". See --help.\n", stderr);
  exit(EXIT_USAGE);
}

int options_next(int argc, char **argv, const struct option *known, const char *usage) {
  const char *typed = argv[optind];
  bool has_v = false;
  for (const struct option *each = known; each->name; each++) has_v |= each->val == 'v';
  int option = getopt_long(argc, argv, has_v ? "+:hv" : "+:h", known, NULL);
  if (option == ':') options_refuse("%s needs a value", typed);
  if (option == '?') options_refuse("There is no option %s", typed);
  if (option == 'h') {
    (void)fputs(usage, stdout);
    exit(EXIT_SUCCESS);
  }
  if (option != -1) return option;
  if (optind < argc) options_refuse("Unexpected argument '%s'", argv[optind]);
  return 0;
}

int options_parse_count(const char *option, allsum_text text, int max) {
  uint64_t count = 0;
  if (allsum_parse_count(text, &count) && count >= 1 && count <= (uint64_t)max) return (int)count;
  options_refuse("%s takes whole numbers from 1 to %d, not '%.*s'", option, max, ALLSUM_SHOW(text));
}

int options_parse_ranks(allsum_text text) {
  return options_parse_count("--ranks", text, ALLSUM_MAX_RANKS);
}

int options_parse_ranks_only(int argc, char **argv, const char *usage) {
  static const struct option known[] = {
      {"ranks", required_argument, NULL, 'r'}, {"help", no_argument, NULL, 'h'}, {0}};
  int ranks = 0;
  while (options_next(argc, argv, known, usage))
    ranks = options_parse_ranks(allsum_text_of(optarg));
  return ranks;
}

void program_enter_user_folder(void) {
  const char *folder = getenv("BUILD_WORKING_DIRECTORY");
  if (folder && chdir(folder) != 0) options_refuse("Cannot enter %s", folder);
}
