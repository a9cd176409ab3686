// The automatic choice: for each workload, which method serves messages up to which size.
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "csrc/base/text.h"
#include "csrc/ipc/workspace.h"

typedef struct {
  allsum_algorithm algorithm;
  allsum_transfer transfer;
} allsum_method;

typedef struct {
  uint64_t up_to_bytes;
  allsum_method method;
} allsum_rule;

enum { ALLSUM_WORKLOADS = 4, ALLSUM_RULES = 16 };

// The messages that allsum should take, where the program has another library for the rest.
typedef struct {
  uint64_t up_to_bytes;
  const char *reason;
} allsum_serving;

// Rules rise in size, and the last reaches UINT64_MAX.
typedef struct {
  allsum_rule rules[ALLSUM_WORKLOADS][ALLSUM_RULES];
  const char *source;
  unsigned profiled_workloads;  // a bit for each whose rules come from a profile
  allsum_serving serving;
} allsum_tuning;

static inline int allsum_workload_of(bool norm, bool zero_copy) { return 2 * norm + zero_copy; }

const char *allsum_workload_name(int workload);
const char *allsum_algorithm_name(allsum_algorithm algorithm);
const char *allsum_transfer_name(allsum_transfer transfer);

void allsum_default_tuning(allsum_tuning *tuning, int ranks, bool share_a_gpu,
                           allsum_regions regions);

// The rules for a workspace in host memory.
void allsum_host_tuning(allsum_tuning *tuning, int ranks);

allsum_serving allsum_default_serving(bool is_on_host, bool has_multicast);

allsum_method allsum_tuned_method(const allsum_tuning *tuning, int workload, uint64_t bytes);

uint64_t allsum_tuning_digest(const allsum_tuning *tuning);

// A profile replaces what it lists for this number of ranks.
allsum_status allsum_parse_profile(allsum_tuning *tuning, int ranks, allsum_text profile);
allsum_status allsum_load_profile(allsum_tuning *tuning, int ranks, const char *path);
