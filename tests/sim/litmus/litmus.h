// A litmus test is a tiny program that runs under many seeds. It returns 0, or WRONG_VALUE if it
// read a stale or torn value.
#pragma once

#include "sim/sim.h"
#include "support/launcher/backend.h"
#include "support/launcher/ranks.h"
#include "tests/gtest_adapter/test.h"
#include "tests/sim/litmus/kernels.h"

enum { WRONG_VALUE = 2, DEADLINE_S = 1000 };

// `args` has this rank's zeroed mailbox and the other's, or with one rank its own again.
typedef int (*litmus)(job_rank *self, litmus_args args);

typedef struct {
  litmus body;
  int ranks;  // 1 or 2
  mistake omitted;
  sim_machine machine;
  uint64_t seeds;  // how many can_give tries; 0 for some dozens
} experiment;

// The first result that is not 0, if any rank has one.
int outcome(experiment setup);

// Whether any seed gives `result`. The others must give 0.
bool can_give(int result, experiment setup);

// The same, for a result that comes with a report that holds `words`.
void check_reported(int result, const char *words, experiment setup);

// On one rank, it must never give a wrong value, but must sometimes once `omitted` is left out.
void check_needs(mistake omitted, litmus body);

// A test whose body must pass its checks under every seed. It takes fields of an experiment.
#define LITMUS_TEST(suite, name, ...)                                                  \
  static void suite##_##name##_rank(job_rank *self, litmus_args args);                 \
  static int suite##_##name##_litmus(job_rank *self, litmus_args args) {               \
    suite##_##name##_rank(self, args);                                                 \
    return 0;                                                                          \
  }                                                                                    \
  TEST(suite, name) {                                                                  \
    CHECK(!can_give(WRONG_VALUE, (experiment){suite##_##name##_litmus, __VA_ARGS__})); \
  }                                                                                    \
  static void suite##_##name##_rank(__attribute__((unused)) job_rank *self,            \
                                    __attribute__((unused)) litmus_args args)

// A test whose body must, under some seed, end in `result` with a report that holds `words`.
#define REPORT_TEST(suite, name, size, result, words)                                    \
  static int suite##_##name##_litmus(job_rank *self, litmus_args args);                  \
  TEST(suite, name) {                                                                    \
    check_reported(result, words, (experiment){suite##_##name##_litmus, .ranks = size}); \
  }                                                                                      \
  static int suite##_##name##_litmus(job_rank *self, litmus_args args)

CUfunction kernel(const char *name);
void launch(job_rank *self, const char *name, unsigned threads, litmus_args args);

CUevent new_event(void);

// Both wait for the stream. The second gives WRONG_VALUE unless the first `count` words seen are 1.
mailbox read_mailbox(job_rank *self, litmus_args args);
int expect_ones(job_rank *self, litmus_args args, int count);
