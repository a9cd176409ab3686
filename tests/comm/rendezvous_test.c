// Init through a rendezvous file.
#include <glob.h>
#include <inttypes.h>
#include <limits.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "csrc/base/hash.h"
#include "tests/harness/harness.h"

static const trial_spec usual = {
    .dtype = ALLSUM_FLOAT16, .fusion = LLAMA, .tokens = 2, .hidden = 512};

static char path[PATH_MAX / 2];
static char file[PATH_MAX];  // that the library makes of `path`, with no job

static void choose_path(void) {
  (void)snprintf(path, sizeof path, "%s/meet me", test_folder());
  (void)snprintf(file, sizeof file, "%s.allsum-%016" PRIx64, path,
                 allsum_hash(allsum_hash_text(0, ""), geteuid()));
}

static size_t count_files(void) {
  char pattern[PATH_MAX];
  (void)snprintf(pattern, sizeof pattern, "%s*", path);
  glob_t found = {0};
  glob(pattern, 0, NULL, &found);
  size_t count = found.gl_pathc;
  globfree(&found);
  return count;
}

static allsum_status init_by_path(allsum_comm **comm, int rank, int size, const char *job,
                                  uint64_t limit_ms) {
  allsum_config config = test_config();
  config.job = job;
  config.init_timeout_ms = limit_ms;
  return allsum_comm_init_path(comm, rank, size, path, &config);
}

static void init_and_sum(job_rank *self, int rank, int size, const char *job) {
  allsum_comm *comm = NULL;
  trial_spec spec = usual;
  spec.seed = allsum_hash_text(0, job);
  CHECK_OK(init_by_path(&comm, rank, size, job, 30000));
  check_trial(self, comm, spec);
  CHECK_OK(allsum_comm_destroy(comm));
}

// Rank 0 comes last each time, so the others have seen the stale file.
static void init_over_stale_files(job_rank *self) {
  static const char *const stale_files[] = {
      "", "allsum rendez", "\xFF\xFE rubbish\r\n",
      "allsum rendezvous 1 /allsum-0123456789abcdef0123456789abcdef\n"};
  for (size_t i = 0; i < COUNT(stale_files); i++) {
    if (self->rank == 0) write_file(file, stale_files[i]);
    job_barrier(self);
    if (self->rank == 0) job_sleep(0.01);
    init_and_sum(self, self->rank, self->size, NULL);
  }
  for (int again = 0; again < 3; again++) init_and_sum(self, self->rank, self->size, NULL);
}

TEST(rendezvous, stale_files_do_no_harm_and_the_path_itself_is_untouched) {
  choose_path();
  write_file(path, "precious");
  on_ranks(3, init_over_stale_files);
  struct stat info;
  CHECK(count_files() == 1 && stat(path, &info) == 0 && info.st_size == 8);
}

static void *die_soon(void *unused) {
  (void)unused;
  while (count_files() == 0) job_sleep(0.01);
  job_exit(JOB_KILLED);
}

static void crash_while_waiting(job_rank *self) {
  pthread_t thread;
  allsum_comm *comm = NULL;
  CHECK(pthread_create(&thread, NULL, die_soon, NULL) == 0);
  init_by_path(&comm, self->rank, 2, NULL, 30000);
}

static void init_once(job_rank *self) {
  if (self->rank == 0) job_sleep(0.05);
  init_and_sum(self, self->rank, self->size, NULL);
}

TEST(rendezvous, a_crashed_job_does_no_harm) {
  choose_path();
  on_ranks_with_victim(1, 0, crash_while_waiting);
  CHECK(count_files() == 1);
  on_ranks(2, init_once);
  CHECK(count_files() == 0);
}

static void init_in_two_jobs(job_rank *self) {
  init_and_sum(self, self->rank / 2, 2, self->rank % 2 ? "odd" : "even");
}

TEST(rendezvous, two_jobs_share_a_path) {
  choose_path();
  on_ranks(4, init_in_two_jobs);
}

static void fail_to_init(job_rank *self) {
  allsum_comm *comm = NULL;
  CHECK_ERROR(init_by_path(&comm, self->rank, self->rank == 1 ? 4 : 3, NULL, 30000),
              ALLSUM_ERROR_MISMATCH, "size is 3 on rank 0, but 4 on rank 1");
  job_barrier(self);
  CHECK_ERROR(init_by_path(&comm, self->rank, 4, NULL, 300), ALLSUM_ERROR_TIMEOUT,
              "rank 3 did not arrive");
  job_barrier(self);
  CHECK_ERROR(init_by_path(&comm, self->rank + 1, 4, NULL, 100), ALLSUM_ERROR_TIMEOUT,
              "rank 0 did not arrive");
  job_barrier(self);
  if (self->rank == 2) job_sleep(0.3);
  CHECK_ERROR(init_by_path(&comm, self->rank > 0, 3, NULL, 30000), ALLSUM_ERROR_MISMATCH, "rank 1");
  job_barrier(self);
  CHECK(count_files() == 0);
  CHECK_ERROR(allsum_comm_init_path(&comm, self->rank, 3, "/no/such/folder/x", NULL),
              ALLSUM_ERROR_SYSTEM, "/no/such/folder: No such file");
}

TEST(rendezvous, every_rank_learns_why_it_failed) {
  choose_path();
  on_ranks(3, fail_to_init);
}

static void refuse_the_file(job_rank *self) {
  allsum_comm *comm = NULL;
  CHECK_ERROR(init_by_path(&comm, self->rank, self->size, NULL, 30000), ALLSUM_ERROR_ARGUMENT,
              "is a link, or not a file of this user's alone");
}

TEST(rendezvous, follows_no_link_and_trusts_no_file_that_others_can_write) {
  choose_path();
  write_file(path, "precious");
  CHECK(symlink(path, file) == 0);
  on_ranks(2, refuse_the_file);
  struct stat info;
  CHECK(stat(path, &info) == 0 && info.st_size == 8 && unlink(file) == 0);
  write_file(file, "");
  CHECK(chmod(file, 0666) == 0);
  on_ranks(1, refuse_the_file);
}

static void init_from_launcher(job_rank *self) {
  allsum_comm *comm = NULL;
  allsum_config config = test_config();
  setenv("OMPI_COMM_WORLD_RANK", "0", 1);
  setenv("OMPI_COMM_WORLD_SIZE", " 1\r", 1);
  CHECK_OK(allsum_comm_init_path(&comm, ALLSUM_FROM_LAUNCHER, ALLSUM_FROM_LAUNCHER, path, &config));
  unsetenv("OMPI_COMM_WORLD_RANK");
  unsetenv("OMPI_COMM_WORLD_SIZE");
  check_trial(self, comm, usual);
  CHECK_OK(allsum_comm_destroy(comm));
}

TEST(rendezvous, takes_the_rank_from_a_launcher) {
  choose_path();
  on_ranks(1, init_from_launcher);
}

// Each rank mounts a /dev/shm of one page, in a namespace of its own.
static bool mount_tiny_shm(void) {
  return unshare(CLONE_NEWNS) == 0 && mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
         mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=4k") == 0;
}

static void init_with_full_shm(job_rank *self) {
  CHECK(mount_tiny_shm());
  allsum_comm *comm = NULL;
  double start = job_seconds();
  CHECK_ERROR(allsum_comm_init_path(&comm, self->rank, self->size, "/dev/shm/job", NULL),
              ALLSUM_ERROR_SYSTEM, "/dev/shm is full");
  CHECK(job_seconds() - start < 5);
}

TEST(rendezvous, a_full_dev_shm_is_reported_by_every_rank_in_seconds) {
  pid_t child = fork();
  if (child == 0) _exit(!mount_tiny_shm());
  int result = -1;
  CHECK(waitpid(child, &result, 0) == child);
  if (result != 0) SKIP("this user may not mount");
  on_ranks(2, init_with_full_shm);
}
