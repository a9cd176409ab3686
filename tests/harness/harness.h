// What the tests share: running ranks, and checking calls.
#ifndef ALLSUM_TESTS_HARNESS_HARNESS_H
#define ALLSUM_TESTS_HARNESS_HARNESS_H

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

// The same, with a test_comm as `comm`.
#define COMM_TEST(suite, name, size)                                    \
  static void suite##_##name##_comm(job_rank *self, allsum_comm *comm); \
  RANK_TEST(suite, name, size) {                                        \
    allsum_comm *comm = test_comm(self);                                \
    suite##_##name##_comm(self, comm);                                  \
    CHECK_OK(allsum_comm_destroy(comm));                                \
  }                                                                     \
  static void suite##_##name##_comm(__attribute__((unused)) job_rank *self, allsum_comm *comm)

// The simulator gets the smaller of each pair of sizes.
size_t scaled(size_t on_gpu, size_t on_simulator);

// A short timeout, so that a fault shows as a failure. On the simulator, a small workspace too.
allsum_config test_config(void);
allsum_comm *test_comm(job_rank *self);

allsum_info info_of(const allsum_comm *comm);

// For pthread_create: aborts the communicator after 50 ms.
void *abort_soon(void *comm);

// Checks that a trial which has been called matches the reference, on a healthy communicator.
void check_result(trial *t, CUstream stream);

// Makes, calls and checks a trial. The second also frees it.
trial *run_trial(job_rank *self, allsum_comm *comm, trial_spec spec);
void check_trial(job_rank *self, allsum_comm *comm, trial_spec spec);

// After refused calls: checks that the image is unchanged and the trial still runs, and frees it.
void check_untouched_and_usable(job_rank *self, trial *t);

// A graph of the one call.
CUgraphExec capture_trial(const trial *t, CUstream stream);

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

#endif  // ALLSUM_TESTS_HARNESS_HARNESS_H
