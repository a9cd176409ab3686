#include "tools/rig/options.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "allsum.h"

enum { EXIT_USAGE = 2 };

void rig_refuse(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vfprintf(stderr, format, arguments);
  va_end(arguments);
  (void)fputs(". See --help.\n", stderr);
  exit(EXIT_USAGE);
}

int rig_next_option(int argc, char **argv, const struct option *known, const char *usage) {
  const char *typed = argv[optind];
  int option = getopt_long(argc, argv, "+:h", known, NULL);
  if (option == ':') rig_refuse("%s needs a value", typed);
  if (option == '?') rig_refuse("There is no option %s", typed);
  if (option == 'h') {
    (void)fputs(usage, stdout);
    exit(EXIT_SUCCESS);
  }
  if (option != -1) return option;
  if (optind < argc) rig_refuse("Unexpected argument '%s'", argv[optind]);
  return 0;
}

int rig_parse_ranks(allsum_text text) {
  uint64_t ranks = 0;
  if (allsum_parse_count(text, &ranks) && ranks >= 1 && ranks <= ALLSUM_MAX_RANKS)
    return (int)ranks;
  rig_refuse("--ranks takes whole numbers from 1 to %d, not '%.*s'", ALLSUM_MAX_RANKS,
             ALLSUM_SHOW(text));
}

int rig_parse_ranks_option(int argc, char **argv, const char *usage) {
  static const struct option known[] = {
      {"ranks", required_argument, NULL, 'r'}, {"help", no_argument, NULL, 'h'}, {0}};
  int ranks = 0;
  while (rig_next_option(argc, argv, known, usage)) ranks = rig_parse_ranks(allsum_text_of(optarg));
  return ranks;
}

void rig_enter_user_folder(void) {
  const char *folder = getenv("BUILD_WORKING_DIRECTORY");
  if (folder && chdir(folder) != 0) rig_refuse("Cannot enter %s", folder);
}
