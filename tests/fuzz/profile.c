// A profile is accepted as rules that cover every size, or refused in a readable line with no
// effect on the tuning.
#include <string.h>

#include "csrc/tuning/rules.h"
#include "tests/fuzz/target.h"

enum { RANKS = 8 };

size_t fuzz_accepted;

static void check_rules(const allsum_rule *rules) {
  uint64_t reach = 0;
  for (const allsum_rule *rule = rules; reach != UINT64_MAX; reach = rule++->up_to_bytes) {
    REQUIRE(rule < rules + ALLSUM_RULES && rule->up_to_bytes > reach);
    REQUIRE(rule->method.algorithm == ALLSUM_ONE_SHOT || rule->method.algorithm == ALLSUM_TWO_SHOT);
    REQUIRE(rule->method.transfer >= ALLSUM_PUSH && rule->method.transfer <= ALLSUM_COPY_ENGINE);
  }
}

static void check_message(const char *message) {
  REQUIRE(strncmp(message, "line ", 5) == 0);
  for (; *message; message++) REQUIRE(*message >= ' ' && *message <= '~');
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t count) {
  allsum_text text = {(const char *)bytes, count};
  allsum_tuning tuning = {0};
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    tuning.rules[workload][0] = (allsum_rule){UINT64_MAX, {ALLSUM_ONE_SHOT, ALLSUM_PUSH}};
  }
  allsum_tuning other = tuning;
  uint64_t before = allsum_tuning_digest(&tuning);
  allsum_status status = allsum_parse_profile(&tuning, RANKS, text);
  REQUIRE(allsum_parse_profile(&other, 2, text) == status);  // a file is good for all or for none
  if (status == ALLSUM_OK) {
    fuzz_accepted++;
    for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++)
      check_rules(tuning.rules[workload]);
  } else {
    REQUIRE(status == ALLSUM_ERROR_ARGUMENT && allsum_tuning_digest(&tuning) == before);
    check_message(allsum_last_error());
  }
  return 0;
}
