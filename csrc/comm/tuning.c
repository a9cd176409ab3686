#include "csrc/comm/tuning.h"

#include "csrc/comm/link_model.h"
#include "csrc/ipc/hash.h"

enum { KIB = 1 << 10 };

// The methods that the defaults choose from, in the order in which they win as messages grow.
static const allsum_method ladder[] = {{ALLSUM_ONE_SHOT, ALLSUM_PUSH},
                                       {ALLSUM_TWO_SHOT, ALLSUM_PUSH},
                                       {ALLSUM_ONE_SHOT, ALLSUM_PULL},
                                       {ALLSUM_TWO_SHOT, ALLSUM_PULL}};
enum { RUNGS = sizeof ladder / sizeof *ladder };

const char *allsum_work_name(int work) {
  static const char *const names[ALLSUM_WORKS] = {"all_reduce", "all_reduce_zero_copy", "rmsnorm",
                                                  "rmsnorm_zero_copy"};
  return names[work];
}

const char *allsum_algorithm_name(allsum_algorithm algorithm) {
  static const char *const names[] = {"auto", "one_shot", "two_shot"};
  return names[algorithm];
}

const char *allsum_transfer_name(allsum_transfer transfer) {
  static const char *const names[] = {"auto", "push", "pull", "copy_engine"};
  return names[transfer];
}

// The KiB up to which each rung but the last wins when the ranks share one H100, for up to 2, 4 and
// 16 ranks. A rung that never wins has 0.
static const uint32_t shared_gpu_kib[3][ALLSUM_WORKS][RUNGS - 1] = {
    {{4096, 0, 1 << 30}, {1024, 0, 0}, {4096, 0, 1 << 30}, {1024, 0, 1 << 30}},
    {{128, 1024, 0}, {128, 256, 0}, {128, 1024, 0}, {128, 512, 0}},
    {{16, 512, 0}, {16, 128, 0}, {16, 512, 0}, {16, 256, 0}},
};

// The same through host memory, for every kind of work.
static const uint32_t host_kib[3][RUNGS - 1] = {{256, 0, 1 << 30}, {16, 256, 0}, {8, 256, 0}};

static int class_of(int ranks) { return (ranks > 2) + (ranks > 4); }

static void measured_rules(allsum_rule *rule, const uint32_t *limits) {
  for (int rung = 0; rung < RUNGS - 1; rung++) {
    if (limits[rung]) *rule++ = (allsum_rule){(uint64_t)limits[rung] * KIB, ladder[rung]};
  }
  *rule = (allsum_rule){UINT64_MAX, ladder[RUNGS - 1]};
}

static void predicted_rules(allsum_rule *rule, int ranks, bool zero_copy, allsum_regions regions) {
  int rung = 0;
  for (uint64_t bytes = KIB; bytes < UINT64_C(1) << 32; bytes += bytes / 16) {
    int best = rung;
    for (int next = rung + 1; next < RUNGS; next++) {
      if (allsum_predict_us(ladder[next], ranks, (double)bytes, zero_copy, regions) <
          allsum_predict_us(ladder[best], ranks, (double)bytes, zero_copy, regions)) {
        best = next;
      }
    }
    if (best != rung) *rule++ = (allsum_rule){bytes, ladder[rung]};
    rung = best;
  }
  *rule = (allsum_rule){UINT64_MAX, ladder[rung]};
}

void allsum_default_tuning(allsum_tuning *tuning, int ranks, bool share_a_gpu,
                           allsum_regions regions) {
  *tuning = (allsum_tuning){.source = ranks == 1    ? "a single rank"
                                      : share_a_gpu ? "measured with ranks sharing one GPU"
                                                    : "predicted by the link model"};
  for (int work = 0; work < ALLSUM_WORKS; work++) {
    if (ranks == 1) {
      tuning->rules[work][0] = (allsum_rule){UINT64_MAX, ladder[0]};
    } else if (share_a_gpu) {
      measured_rules(tuning->rules[work], shared_gpu_kib[class_of(ranks)][work]);
    } else {
      predicted_rules(tuning->rules[work], ranks, work % 2, regions);
    }
  }
}

void allsum_host_tuning(allsum_tuning *tuning, int ranks) {
  *tuning = (allsum_tuning){.source = "measured through host memory, with ranks sharing one GPU"};
  for (int work = 0; work < ALLSUM_WORKS; work++) {
    measured_rules(tuning->rules[work], host_kib[class_of(ranks)]);
  }
}

allsum_method allsum_tuned_method(const allsum_tuning *tuning, int work, uint64_t bytes) {
  const allsum_rule *rule = tuning->rules[work];
  while (bytes > rule->up_to_bytes) rule++;
  return rule->method;
}

uint64_t allsum_tuning_digest(const allsum_tuning *tuning) {
  uint64_t digest = tuning->profiled_works;
  for (int work = 0; work < ALLSUM_WORKS; work++) {
    for (int i = 0; i < ALLSUM_RULES; i++) {
      allsum_rule rule = tuning->rules[work][i];
      digest = allsum_hash(digest, rule.up_to_bytes);
      digest = allsum_hash(digest, (uint64_t)rule.method.algorithm << 8 | rule.method.transfer);
    }
  }
  return digest;
}
