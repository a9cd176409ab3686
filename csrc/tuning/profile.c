// Reads a tuning profile:
//
//   allsum-profile 1
//   # ranks  workload algorithm  transfer  up to
//   8        rmsnorm  one_shot   push      128 KiB
//   8        rmsnorm  two_shot   pull      max
//   8        serve                         16 MiB
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "csrc/base/error.h"
#include "csrc/tuning/rules.h"

enum { MAX_PROFILE_BYTES = 256 << 10, SHOWN_BYTES = 60 };

// The rules read so far for one number of ranks and workload.
typedef struct {
  int count;
  int last_line;
  uint64_t reach;
} series;

typedef struct {
  allsum_tuning tuning;
  int ranks;
  int line;
  bool has_heading;
  bool has_serving[ALLSUM_MAX_RANKS];
  series series[ALLSUM_MAX_RANKS][ALLSUM_WORKLOADS];
} reader;

// Escapes all but printable ASCII: a no-break space or a NUL would hide the cause.
static allsum_status unexpected(const reader *state, allsum_text found, const char *expected) {
  char shown[SHOWN_BYTES + sizeof "\\xFF"] = "";
  for (size_t i = 0, used = 0; i < found.length && used < SHOWN_BYTES; i++) {
    unsigned char c = (unsigned char)found.start[i];
    bool printable = c >= ' ' && c <= '~';
    used += (size_t)snprintf(shown + used, sizeof shown - used, printable ? "%c" : "\\x%02X", c);
  }
  return ALLSUM_REFUSE("line %d: expected %s, but found \"%s\"", state->line, expected, shown);
}

static allsum_status read_heading(reader *state, allsum_text line) {
  allsum_text rest = line;
  state->has_heading = allsum_text_is(allsum_take_word(&rest), "allsum_profile") &&
                       allsum_text_is(allsum_trim(rest), "1");
  return state->has_heading ? ALLSUM_OK : unexpected(state, line, "\"allsum-profile 1\", in UTF-8");
}

static allsum_status read_method(const reader *state, allsum_text *line, allsum_method *method) {
  allsum_text word = allsum_take_word(line);
  for (method->algorithm = ALLSUM_ONE_SHOT;
       !allsum_text_is(word, allsum_algorithm_name(method->algorithm)); method->algorithm++) {
    if (method->algorithm == ALLSUM_TWO_SHOT)
      return unexpected(state, word, "one_shot or two_shot");
  }
  word = allsum_take_word(line);
  for (method->transfer = ALLSUM_PUSH;
       !allsum_text_is(word, allsum_transfer_name(method->transfer)); method->transfer++) {
    if (method->transfer == ALLSUM_COPY_ENGINE) {
      return unexpected(state, word, "push, pull or copy_engine");
    }
  }
  return ALLSUM_OK;
}

static allsum_status add_rule(reader *state, int ranks, int workload, allsum_rule rule) {
  series *so_far = &state->series[ranks - 1][workload];
  if (rule.up_to_bytes <= so_far->reach) {
    return ALLSUM_REFUSE("line %d: sizes must rise from one rule of %d ranks and %s to the next",
                         state->line, ranks, allsum_workload_name(workload));
  }
  if (so_far->count == ALLSUM_RULES) {
    return ALLSUM_REFUSE("line %d: more than %d rules for %d ranks and %s", state->line,
                         ALLSUM_RULES, ranks, allsum_workload_name(workload));
  }
  if (ranks == state->ranks) {
    allsum_rule *rules = state->tuning.rules[workload];
    if (so_far->count == 0) memset(rules, 0, ALLSUM_RULES * sizeof *rules);
    rules[so_far->count] = rule;
    state->tuning.source = "a tuning profile";
    state->tuning.profiled_workloads |= 1U << workload;
  }
  *so_far = (series){so_far->count + 1, state->line, rule.up_to_bytes};
  return ALLSUM_OK;
}

static allsum_status read_size(const reader *state, allsum_text rest, uint64_t *bytes) {
  rest = allsum_trim(rest);
  if (allsum_parse_bytes_or_max(rest, bytes)) return ALLSUM_OK;
  return unexpected(state, rest, "a size such as 128 KiB, or max");
}

static allsum_status read_serving(reader *state, int ranks, allsum_text rest) {
  allsum_serving serving = {.reason = "a tuning profile"};
  ALLSUM_TRY(read_size(state, rest, &serving.up_to_bytes));
  if (state->has_serving[ranks - 1]) {
    return ALLSUM_REFUSE("line %d: a second serve line for %d ranks", state->line, ranks);
  }
  state->has_serving[ranks - 1] = true;
  if (ranks == state->ranks) state->tuning.serving = serving;
  return ALLSUM_OK;
}

static allsum_status read_rule(reader *state, allsum_text line) {
  uint64_t ranks = 0;
  allsum_text word = allsum_take_word(&line);
  if (!allsum_parse_count(word, &ranks) || ranks < 1 || ranks > ALLSUM_MAX_RANKS) {
    return unexpected(state, word, "a number of ranks from 1 to 16");
  }
  int workload = 0;
  word = allsum_take_word(&line);
  if (allsum_text_is(word, "serve")) return read_serving(state, (int)ranks, line);
  while (workload < ALLSUM_WORKLOADS && !allsum_text_is(word, allsum_workload_name(workload)))
    workload++;
  if (workload == ALLSUM_WORKLOADS) {
    return unexpected(state, word, "all_reduce or rmsnorm, with or without _zero_copy; or serve");
  }
  allsum_rule rule = {0};
  ALLSUM_TRY(read_method(state, &line, &rule.method));
  ALLSUM_TRY(read_size(state, line, &rule.up_to_bytes));
  return add_rule(state, (int)ranks, workload, rule);
}

static allsum_status check_complete(const reader *state) {
  if (!state->has_heading) return ALLSUM_REFUSE("line 1: the profile is empty");
  for (int ranks = 1; ranks <= ALLSUM_MAX_RANKS; ranks++) {
    for (int workload = 0; workload < ALLSUM_WORKLOADS; workload++) {
      series rules = state->series[ranks - 1][workload];
      if (rules.count == 0 || rules.reach == UINT64_MAX) continue;
      return ALLSUM_REFUSE("line %d: the last rule of %d ranks and %s must end in max",
                           rules.last_line, ranks, allsum_workload_name(workload));
    }
  }
  return ALLSUM_OK;
}

allsum_status allsum_parse_profile(allsum_tuning *tuning, int ranks, allsum_text profile) {
  static const char byte_order_mark[3] = {'\xEF', '\xBB', '\xBF'};
  if (profile.length >= 3 && memcmp(profile.start, byte_order_mark, 3) == 0) {
    profile = (allsum_text){profile.start + 3, profile.length - 3};
  }
  reader state = {.tuning = *tuning, .ranks = ranks};
  while (profile.length) {
    allsum_text whole_line = allsum_take_line(&profile);
    allsum_text line = allsum_trim(allsum_take_until(&whole_line, '#'));
    state.line++;
    if (line.length == 0) continue;
    ALLSUM_TRY(state.has_heading ? read_rule(&state, line) : read_heading(&state, line));
  }
  ALLSUM_TRY(check_complete(&state));
  *tuning = state.tuning;
  return ALLSUM_OK;
}

static allsum_status read_profile(allsum_tuning *tuning, int ranks, FILE *file, char *bytes) {
  size_t length = fread(bytes, 1, MAX_PROFILE_BYTES + 1, file);
  if (ferror(file)) return ALLSUM_FAIL_OS("cannot be read");
  if (length > MAX_PROFILE_BYTES)
    return ALLSUM_REFUSE("larger than %d KiB", MAX_PROFILE_BYTES >> 10);
  return allsum_parse_profile(tuning, ranks, (allsum_text){bytes, length});
}

allsum_status allsum_load_profile(allsum_tuning *tuning, int ranks, const char *path) {
  char *bytes = malloc(MAX_PROFILE_BYTES + 1);
  FILE *file = bytes ? fopen(path, "rbe") : NULL;
  allsum_status status =
      file ? read_profile(tuning, ranks, file, bytes) : ALLSUM_FAIL_OS("cannot be opened");
  if (file) (void)fclose(file);
  free(bytes);
  if (status == ALLSUM_OK) return ALLSUM_OK;
  return ALLSUM_FAIL(ALLSUM_ERROR_ARGUMENT, "profile %s: %s", path, allsum_last_error());
}
