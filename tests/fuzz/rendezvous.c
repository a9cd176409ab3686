// The name in a record is opened and unlinked under /dev/shm, so it must be one of allsum's own.
#include "csrc/ipc/rendezvous.h"

#include <regex.h>
#include <string.h>

#include "tests/fuzz/target.h"

size_t fuzz_accepted;

static regex_t record;

__attribute__((constructor)) static void compile_record(void) {
  REQUIRE(regcomp(&record, "^allsum rendezvous 1 (/allsum-[0-9a-f]{32})\n$", REG_EXTENDED) == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
  char *text = strndup((const char *)bytes, count);
  REQUIRE(text);
  regmatch_t parts[2];
  bool is_record = strlen(text) == count && regexec(&record, text, 2, parts, 0) == 0;

  char name[ALLSUM_SEGMENT_NAME_BYTES];
  REQUIRE(allsum_parse_rendezvous((const char *)bytes, count, name) == is_record);
  if (is_record) {
    fuzz_accepted++;
    text[parts[1].rm_eo] = '\0';
    REQUIRE(strcmp(name, text + parts[1].rm_so) == 0);
  }
  free(text);
  return 0;
}
