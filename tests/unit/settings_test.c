// Settings, launcher variables and tuning profiles, as people type them. No GPU is involved.
#include "csrc/comm/settings.h"

#include <stdlib.h>

#include "csrc/tuning/rules.h"
#include "tests/harness/harness.h"

static allsum_status read_with(const char *variable, const char *value, allsum_settings *settings) {
  setenv(variable, value, 1);
  allsum_status status = allsum_read_settings(settings, NULL);
  unsetenv(variable);
  return status;
}

TEST(settings, have_safe_defaults) {
  allsum_settings settings;
  CHECK_OK(read_with("ALLSUM_TIMEOUT", " ", &settings));
  CHECK(settings.timeout_ms == 600000 && settings.init_timeout_ms == 600000);
  CHECK(settings.workspace_bytes == 128 << 20 && !settings.debug && !*settings.profile);
}

TEST(settings, ignore_case_and_spaces) {
  static const char *const sizes[] = {"67108864", "64m", " 64 MiB\r", "64MB", "65536 k", "0.0625G"};
  static const char *const times[] = {"90000ms", "90 S", "\t1.5min ", "0.025h"};
  allsum_settings settings;
  for (size_t i = 0; i < COUNT(sizes); i++) {
    CHECK_OK(read_with("ALLSUM_WORKSPACE", sizes[i], &settings));
    CHECKF(settings.workspace_bytes == 64 << 20, "%s", sizes[i]);
  }
  for (size_t i = 0; i < COUNT(times); i++) {
    CHECK_OK(read_with("ALLSUM_TIMEOUT", times[i], &settings));
    CHECKF(settings.timeout_ms == 90000, "%s", times[i]);
  }
  CHECK_OK(read_with("ALLSUM_WORKSPACE", "1.3G", &settings));
  CHECK(settings.workspace_bytes == 1395864371 && settings.orders_graphs);
  CHECK_OK(read_with("ALLSUM_ORDER_GRAPHS", " Off", &settings));
  CHECK(!settings.orders_graphs);
  CHECK_OK(read_with("ALLSUM_DEBUG", "TRUE\r\n", &settings));
  CHECK(settings.debug);
  CHECK_OK(read_with("ALLSUM_PROFILE", " my profile.txt\r", &settings));
  CHECK(strcmp(settings.profile, "my profile.txt") == 0);
}

TEST(settings, that_are_misspelt_are_errors) {
  static const char *const bad[][3] = {
      {"ALLSUM_WORKSPACE", "64 megs", "ALLSUM_WORKSPACE is \"64 megs\"; expected a size"},
      {"ALLSUM_WORKSPACE", "64", "from 256 KiB to 4 GiB"},
      {"ALLSUM_WORKSPACE", "1,000,000", "expected a size"},
      {"ALLSUM_WORKSPACE", "18446744073776660480", "expected a size"},
      {"ALLSUM_TIMEOUT", "30", "with its unit"},
      {"ALLSUM_TIMEOUT", "-1s", "with its unit"},
      {"ALLSUM_INIT_TIMEOUT", "0s", "from 1 ms"},
      {"ALLSUM_MAX_BLOCKS", "1.5", "a whole number"},
      {"ALLSUM_SERVE_UP_TO", "all", "such as 512 KiB, or max"},
      {"ALLSUM_DEBUG", "ture", "expected on or off"}};
  allsum_settings settings;
  for (size_t i = 0; i < COUNT(bad); i++) {
    CHECK_ERROR(read_with(bad[i][0], bad[i][1], &settings), ALLSUM_ERROR_ARGUMENT, bad[i][2]);
  }
}

TEST(settings, in_the_config_win_over_the_environment) {
  allsum_settings settings;
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.timeout_ms = 5;
  setenv("ALLSUM_TIMEOUT", "1h", 1);
  allsum_status status = allsum_read_settings(&settings, &config);
  unsetenv("ALLSUM_TIMEOUT");
  CHECK(status == ALLSUM_OK && settings.timeout_ms == 5);
  config.max_blocks = -3;
  CHECK_ERROR(allsum_read_settings(&settings, &config), ALLSUM_ERROR_ARGUMENT,
              "config->max_blocks is -3");
  config.max_blocks = 0;
  config.flags = 6;
  CHECK_ERROR(allsum_read_settings(&settings, &config), ALLSUM_ERROR_ARGUMENT, "unknown bits 0x6");
  config.struct_size += 8;
  CHECK_ERROR(allsum_read_settings(&settings, &config), ALLSUM_ERROR_ARGUMENT, "no newer than");
  config.struct_size = 4;
  CHECK_ERROR(allsum_read_settings(&settings, &config), ALLSUM_ERROR_ARGUMENT,
              "ALLSUM_CONFIG_INIT");
}

TEST(launchers, are_read_innermost_first_and_name_the_job) {
  static const char *const variables[][3] = {
      {"SLURM_PROCID", "SLURM_NTASKS", "SLURM_STEP_ID"},
      {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "PMIX_NAMESPACE"},
      {"RANK", "WORLD_SIZE", "MASTER_PORT"}};
  static const char *const numbers[] = {"0", "1", "2", "3"};
  int rank = -1;
  int size = -1;
  uint64_t jobs[2] = {0};
  for (int i = 0; i < 9; i++) unsetenv(variables[i / 3][i % 3]);
  CHECK_ERROR(allsum_read_launcher(&rank, &size, jobs), ALLSUM_ERROR_ARGUMENT, "no launcher found");
  for (int i = 0; i < 3; i++) {
    setenv(variables[i][0], numbers[i], 1);
    setenv(variables[i][1], numbers[i + 1], 1);
    for (int job = 0; job < 2; job++) {
      setenv(variables[i][2], numbers[job], 1);
      jobs[job] = 0;
      CHECK_OK(allsum_read_launcher(&rank, &size, &jobs[job]));
    }
    CHECK(rank == i && size == i + 1 && jobs[0] != jobs[1]);
  }
  setenv("RANK", "first", 1);
  CHECK_ERROR(allsum_read_launcher(&rank, &size, jobs), ALLSUM_ERROR_ARGUMENT, "RANK is \"first\"");
  for (int i = 0; i < 9; i++) unsetenv(variables[i / 3][i % 3]);
}

static allsum_status parse(allsum_tuning *tuning, const char *text) {
  allsum_default_tuning(tuning, 8, false, allsum_regions_of(128 << 20));
  return allsum_parse_profile(tuning, 8, (allsum_text){text, strlen(text)});
}

static bool chooses(const allsum_tuning *tuning, bool norm, uint64_t bytes,
                    allsum_algorithm algorithm, allsum_transfer transfer) {
  allsum_method method = allsum_tuned_method(tuning, allsum_workload_of(norm, false), bytes);
  return method.algorithm == algorithm && method.transfer == transfer;
}

// Format 1, which every later release must still read.
TEST(profiles, replace_only_the_rules_that_they_list) {
  allsum_tuning tuning;
  allsum_tuning retyped;
  CHECK_OK(parse(&tuning,
                 "allsum-profile 1\n"
                 "8 rmsnorm two_shot copy_engine 4 KiB\n"
                 "4 all_reduce two_shot pull max\n"
                 "8 serve 16 MiB\n"
                 "4 serve max\n"
                 "8 rmsnorm one_shot pull max\n"));
  CHECK(tuning.serving.up_to_bytes == 16 << 20);
  CHECK(chooses(&tuning, true, 4096, ALLSUM_TWO_SHOT, ALLSUM_COPY_ENGINE));
  CHECK(chooses(&tuning, true, 4097, ALLSUM_ONE_SHOT, ALLSUM_PULL));
  CHECK(chooses(&tuning, false, 4096, ALLSUM_ONE_SHOT, ALLSUM_PUSH));
  CHECK_OK(parse(&retyped,
                 "\xEF\xBB\xBF# by hand\r\n\r\n ALLSUM-Profile\t1 \r\n"
                 "8\tRMSNorm  Two-Shot copy-engine 4096 # small\r\n"
                 "8 rmsnorm ONE_SHOT Pull MAX"));
  CHECK(allsum_tuning_digest(&retyped) == allsum_tuning_digest(&tuning));
}

TEST(profiles, that_are_bad_are_refused_with_their_line) {
#define HEADING "allsum-profile 1\n\n"
  static const char *const bad[][2] = {
      {"", "line 1: the profile is empty"},
      {"allsum-profile 2\n", "line 1: expected \"allsum-profile 1\""},
      {"allsum-profile 1\r# any line end\r\n8 layernorm", "line 3: expected all_reduce"},
      {HEADING "8\xC2\xA0rmsnorm", "found \"8\\xC2\\xA0rmsnorm\""},
      {HEADING "17 rmsnorm one_shot push max", "line 3: expected a number of ranks"},
      {HEADING "8,rmsnorm,one_shot,push,max", "line 3: expected a number of ranks"},
      {HEADING "2 layernorm one_shot push max", "line 3: expected all_reduce or rmsnorm"},
      {HEADING "8 rmsnorm auto push max",
       "line 3: expected one_shot or two_shot, but found \"auto\""},
      {HEADING "8 rmsnorm one_shot", "line 3: expected push, pull or copy_engine"},
      {HEADING "8 rmsnorm one_shot push max 5", "line 3: expected a size"},
      {HEADING "8 serve", "line 3: expected a size"},
      {HEADING "4 serve 1M\n4 serve 2M", "line 4: a second serve line for 4 ranks"},
      {HEADING "8 rmsnorm one_shot push 1k\n", "line 3: the last rule"},
      {HEADING "8 rmsnorm one_shot push 2k\n8 rmsnorm one_shot pull 1k",
       "line 4: sizes must rise"}};
  allsum_tuning tuning;
  for (size_t i = 0; i < COUNT(bad); i++)
    CHECK_ERROR(parse(&tuning, bad[i][0]), ALLSUM_ERROR_ARGUMENT, bad[i][1]);
  CHECK_ERROR(allsum_load_profile(&tuning, 8, "/dev/zero"), ALLSUM_ERROR_ARGUMENT,
              "larger than 256 KiB");
  CHECK_ERROR(allsum_load_profile(&tuning, 8, "/"), ALLSUM_ERROR_ARGUMENT, "Is a directory");
}
