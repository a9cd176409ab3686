#include "csrc/tuning/rules.h"

#include "csrc/base/hash.h"
#include "csrc/tuning/link_model.h"

enum { KIB = 1 << 10 };

// The methods that the defaults choose from, in the order in which they win as messages grow.
static const allsum_method methods[] = {{ALLSUM_ONE_SHOT, ALLSUM_PUSH},
                                        {ALLSUM_TWO_SHOT, ALLSUM_PUSH},
                                        {ALLSUM_ONE_SHOT, ALLSUM_PULL},
                                        {ALLSUM_TWO_SHOT, ALLSUM_PULL}};
enum { PUSH_1, PUSH_2, PULL_1, PULL_2, METHODS };

const char *allsum_workload_name(int workload) {
  static const char *const names[ALLSUM_WORKLOADS] = {"all_reduce", "all_reduce_zero_copy",
                                                      "rmsnorm", "rmsnorm_zero_copy"};
  return names[workload];
}

const char *allsum_algorithm_name(allsum_algorithm algorithm) {
  static const char *const names[] = {"auto", "one_shot", "two_shot"};
  return names[algorithm];
}

const char *allsum_transfer_name(allsum_transfer transfer) {
  static const char *const names[] = {"auto", "push", "pull", "copy_engine"};
  return names[transfer];
}

// A method, and the KiB up to which it wins. The last has 0.
typedef struct {
  int method;
  uint32_t kib;
} measured_rule;

// With ranks sharing one H100 or H200: for up to 2, 4 and 16 ranks, by workload.
static const measured_rule on_shared_gpu[3][ALLSUM_WORKLOADS][METHODS] = {
    {{{PUSH_1, 1536}, {PULL_1, 0}},
     {{PUSH_1, 832}, {PULL_1, 3072}, {PULL_2, 0}},
     {{PUSH_1, 1856}, {PULL_1, 0}},
     {{PUSH_1, 1024}, {PULL_1, 0}}},
    {{{PUSH_1, 192}, {PUSH_2, 1000}, {PULL_1, 4096}, {PULL_2, 0}},
     {{PUSH_1, 96}, {PULL_1, 1400}, {PULL_2, 0}},
     {{PUSH_1, 224}, {PUSH_2, 1040}, {PULL_1, 1792}, {PULL_2, 0}},
     {{PUSH_1, 160}, {PULL_1, 0}}},
    {{{PUSH_1, 40}, {PUSH_2, 480}, {PULL_1, 600}, {PULL_2, 0}},
     {{PUSH_1, 24}, {PULL_1, 432}, {PULL_2, 0}},
     {{PUSH_1, 56}, {PUSH_2, 580}, {PULL_2, 0}},
     {{PUSH_1, 48}, {PULL_1, 168}, {PUSH_2, 430}, {PULL_2, 0}}},
};

// The same through host memory, for any workload. A push's polls soon crowd the link.
static const measured_rule through_host[3][METHODS] = {{{PUSH_1, 80}, {PULL_1, 0}},
                                                       {{PUSH_1, 2}, {PULL_1, 24}, {PULL_2, 0}},
                                                       {{PUSH_1, 1}, {PULL_1, 8}, {PULL_2, 0}}};

static int class_of(int ranks) { return (ranks > 2) + (ranks > 4); }

static void measured_rules(allsum_rule *rule, const measured_rule *measured) {
  for (; measured->kib; measured++) {
    *rule++ = (allsum_rule){(uint64_t)measured->kib * KIB, methods[measured->method]};
  }
  *rule = (allsum_rule){UINT64_MAX, methods[measured->method]};
}

static void predicted_rules(allsum_rule *rule, int ranks, bool zero_copy, allsum_regions regions) {
  int method = 0;
  for (uint64_t bytes = KIB; bytes < UINT64_C(1) << 32; bytes += bytes / 16) {
    int best = method;
    for (int next = method + 1; next < METHODS; next++) {
      if (allsum_predict_us(methods[next], ranks, (double)bytes, zero_copy, regions) <
          allsum_predict_us(methods[best], ranks, (double)bytes, zero_copy, regions)) {
        best = next;
      }
    }
    if (best != method) *rule++ = (allsum_rule){bytes, methods[method]};
    method = best;
  }
  *rule = (allsum_rule){UINT64_MAX, methods[method]};
}

void allsum_default_tuning(allsum_tuning *tuning, int ranks, bool share_a_gpu,
                           allsum_regions regions) {
  *tuning = (allsum_tuning){.source = ranks == 1    ? "a single rank"
                                      : share_a_gpu ? "measured with ranks sharing one GPU"
                                                    : "predicted by the link model"};
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    if (ranks == 1) {
      tuning->rules[workload][0] = (allsum_rule){UINT64_MAX, methods[0]};
    } else if (share_a_gpu) {
      measured_rules(tuning->rules[workload], on_shared_gpu[class_of(ranks)][workload]);
    } else {
      predicted_rules(tuning->rules[workload], ranks, workload % 2, regions);
    }
  }
}

void allsum_host_tuning(allsum_tuning *tuning, int ranks) {
  *tuning = (allsum_tuning){.source = "measured through host memory, with ranks sharing one GPU"};
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    measured_rules(tuning->rules[workload], through_host[class_of(ranks)]);
  }
}

// docs/tuning.md derives these.
allsum_serving allsum_default_serving(bool is_on_host, bool has_multicast) {
  if (is_on_host) return (allsum_serving){256 << 10, "no peer memory"};
  return has_multicast ? (allsum_serving){2 << 20, "multicast"}
                       : (allsum_serving){8 << 20, "no multicast"};
}

allsum_method allsum_tuned_method(const allsum_tuning *tuning, int workload, uint64_t bytes) {
  const allsum_rule *rule = tuning->rules[workload];
  while (bytes > rule->up_to_bytes) rule++;
  return rule->method;
}

uint64_t allsum_tuning_digest(const allsum_tuning *tuning) {
  uint64_t digest = tuning->profiled_workloads;
  for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
    for (int i = 0; i < ALLSUM_RULES; i++) {
      allsum_rule rule = tuning->rules[workload][i];
      digest = allsum_hash(digest, rule.up_to_bytes);
      digest = allsum_hash(digest, (uint64_t)rule.method.algorithm << 8 | rule.method.transfer);
    }
  }
  return digest;
}
