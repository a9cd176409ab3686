// What the tests share: running ranks, and checking calls.
#pragma once

#include <string.h>

#include "support/launcher/backend.h"
#include "tests/gtest_adapter/test.h"
#include "tests/harness/trial.h"

#define COUNT(array) (sizeof(array) / sizeof *(array))

// The call must give `status`, with `words` in its error text.
#define CHECK_ERROR(call, status, words) check_error(call, status, words, #call, __FILE__, __LINE__)
#define CHECK_OK(call) CHECK_ERROR(call, ALLSUM_OK, "")
void check_error(allsum_status got, allsum_status wanted, const char *words, const char *call,
                 const char *file, int line);

typedef void (*rank_body)(job_rank *self);

// Runs `body` in `size` processes, against a deadline. Skips the test if there is no GPU.
void on_ranks(int size, rank_body body);

// The same, where `victim` must end by job_exit(JOB_KILLED).
void on_ranks_with_victim(int size, int victim, rank_body body);

// The same, with a hardware queue for each stream. Streams that share one keep the host's order,
// which hides a lack of room on the GPU.
void on_ranks_with_many_queues(int size, rank_body body);

// Declares a test whose body runs on each rank, as `self`.
#define RANK_TEST(suite, name, size)                           \
  static void suite##_##name##_rank(job_rank *self);           \
  TEST(suite, name) { on_ranks(size, suite##_##name##_rank); } \
  static void suite##_##name##_rank(job_rank *self)

// The same, with a communicator as `comm`. The second takes fields of test_settings.
#define COMM_TEST(suite, name, size) COMM_TEST_WITH(suite, name, size, 0)
#define COMM_TEST_WITH(suite, name, size, ...)                                \
  static void suite##_##name##_comm(job_rank *self, allsum_comm *comm);       \
  RANK_TEST(suite, name, size) {                                              \
    run_with_comm(self, (test_settings){__VA_ARGS__}, suite##_##name##_comm); \
  }                                                                           \
  static void suite##_##name##_comm(__attribute__((unused)) job_rank *self, allsum_comm *comm)

// A COMM_TEST for each of the given sizes. They are called name_on_1_rank, name_on_2_ranks, etc.
#define COMM_TESTS(suite, name, ...)                                                            \
  static void suite##_##name##_comm(job_rank *self, allsum_comm *comm);                         \
  static void suite##_##name##_rank(job_rank *self) {                                           \
    run_with_comm(self, (test_settings){0}, suite##_##name##_comm);                             \
  }                                                                                             \
  static void suite##_##name(int size) { on_ranks(size, suite##_##name##_rank); }               \
  TEST_REGISTRAR(register_##suite##_##name) {                                                   \
    register_sizes(#suite, #name, suite##_##name, (int[]){__VA_ARGS__, 0}, __FILE__, __LINE__); \
  }                                                                                             \
  static void suite##_##name##_comm(job_rank *self, allsum_comm *comm)

void register_sizes(const char *suite, const char *name, void (*test)(int size), const int *sizes,
                    const char *file, int line);

// The simulator gets the smaller of each pair of sizes.
size_t scaled(size_t on_gpu, size_t on_simulator);

// A short timeout, so that a fault shows as a failure. On the simulator, a small workspace too.
allsum_config test_config(void);
allsum_comm *test_comm(job_rank *self);

// A field left at zero keeps test_config's value.
typedef struct {
  size_t workspace_bytes;
  uint64_t timeout_ms, flags;
  int max_blocks;
  allsum_transport transport;
} test_settings;

enum { LONG_TIMEOUT_MS = 600000 };  // far beyond a test's deadline

allsum_comm *test_comm_with(job_rank *self, test_settings settings);
void run_with_comm(job_rank *self, test_settings settings, void (*body)(job_rank *, allsum_comm *));

allsum_info info_of(const allsum_comm *comm);

// For pthread_create: aborts the communicator after 50 ms.
void *abort_soon(void *comm);

// For tests in which the call itself does not matter: 3 tokens of 1024, with residual and RMSNorm.
extern const trial_spec small_call;

// Checks that a trial which has been called matches the reference, on a healthy communicator.
void check_result(trial *t, CUstream stream);

// The same, after making the call.
void check_call(trial *t, CUstream stream);

// Checks that a call which failed has set every bit of its results, and touched nothing else.
#define CHECK_POISONED(t, stream) (trial_fetch(t, stream), CHECK(trial_is_poisoned(t)))

// Makes, calls and checks a trial. The second also frees it.
trial *run_trial(job_rank *self, allsum_comm *comm, trial_spec spec);
void check_trial(job_rank *self, allsum_comm *comm, trial_spec spec);

// Makes the call of trial `t` on `self`, after `change` to a copy of it, `c`.
#define CHECK_REFUSED(change, words)                                                           \
  do {                                                                                         \
    trial c = *t;                                                                              \
    if (c.args.moe) c.args.moe = &c.moe;                                                       \
    if (c.norm.quant) c.norm.quant = &c.quant;                                                 \
    change;                                                                                    \
    check_error(trial_call(&c, self->stream), ALLSUM_ERROR_ARGUMENT, words, #change, __FILE__, \
                __LINE__);                                                                     \
  } while (0)

// After refused calls: checks that the image is unchanged and the trial still runs, and frees it.
void check_untouched_and_usable(job_rank *self, trial *t);

void free_trial_and_comm(trial *t);

// A graph of the trial's call, several times or once.
CUgraphExec capture_calls(const trial *t, int calls, CUstream stream);
CUgraphExec capture_trial(const trial *t, CUstream stream);

// For calls that are to fail. Once all ranks have a graph, none can learn of the failure first and
// refuse to launch.
CUgraphExec capture_on_all_ranks(job_rank *self, const trial *t, int calls);

// The float types in turn.
allsum_dtype float_dtype(size_t number);

// Every forced algorithm with every forced mode, numbered from 0.
enum { METHODS = 10, STAGED_METHODS = 6 };  // the first need no zero copy
trial_spec with_method(trial_spec spec, int method);
void check_every_method(job_rank *self, allsum_comm *comm, trial_spec spec);

// The same, with `number` taken modulo the methods that the spec can use.
trial_spec with_usable_method(trial_spec spec, size_t number);

// A new, empty folder.
const char *test_folder(void);

// Only this user may read or write it.
void write_file(const char *name, const char *text);
