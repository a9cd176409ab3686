#include "csrc/nccl_shim/settings.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "csrc/nccl_shim/report.h"

enum { VALUE_BYTES = 32, MINUTE_MS = 60000, WEEK_MS = 7 * 24 * 60 * MINUTE_MS };

// In lower case, and without spaces. "" if unset; "?" if too long for any value.
static const char *read_value(const char *variable, char value[VALUE_BYTES]) {
  size_t length = 0;
  for (const char *c = getenv(variable); c && *c; c++) {
    if (isspace((unsigned char)*c)) continue;
    if (length == VALUE_BYTES - 1) return "?";
    value[length++] = (char)(*c >= 'A' && *c <= 'Z' ? *c - 'A' + 'a' : *c);
  }
  value[length] = '\0';
  return value;
}

static bool is_among(const char *value, const char *const *words) {
  while (*words && strcmp(value, *words) != 0) words++;
  return *words != NULL;
}

static bool is_on(const char *variable) {
  return is_among(read_value(variable, (char[VALUE_BYTES]){0}),
                  (const char *[]){"1", "on", "true", "yes", NULL});
}

static bool is_off(const char *variable) {
  return is_among(read_value(variable, (char[VALUE_BYTES]){0}),
                  (const char *[]){"0", "off", "false", "no", NULL});
}

static bool is_set(const char *variable) { return *read_value(variable, (char[VALUE_BYTES]){0}); }

static nccl_result read_switch(const char *variable, bool *on) {
  if (!is_set(variable)) return NCCL_SUCCESS;
  *on = is_on(variable);
  if (*on || is_off(variable)) return NCCL_SUCCESS;
  return front_fail(NCCL_INVALID_ARGUMENT, "%s is \"%.60s\"; expected on or off", variable,
                    getenv(variable));
}

nccl_result front_read_settings(front_settings *settings) {
  // An engine that promises batch invariance must not see the sum change with the message's size.
  *settings = (front_settings){.is_batch_invariant = is_on("VLLM_BATCH_INVARIANT") ||
                                                     is_on("SGLANG_ENABLE_DETERMINISTIC_INFERENCE"),
                               .orders_graphs = !is_off("NCCL_GRAPH_MIXING_SUPPORT")};
  nccl_result result = read_switch("ALLSUM_BATCH_INVARIANT", &settings->is_batch_invariant);
  return result == NCCL_SUCCESS ? read_switch("ALLSUM_NCCL_LOG", &settings->logs) : result;
}

allsum_config front_allsum_config(int device) {
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.device = device;
  config.job = "";  // the rendezvous path is unique already
  // NCCL waits for a slow rank for ever, and programs count on that.
  if (!is_set("ALLSUM_TIMEOUT")) config.timeout_ms = WEEK_MS;
  // All ranks have just left NCCL's own init, so one that is late has failed.
  if (!is_set("ALLSUM_INIT_TIMEOUT")) config.init_timeout_ms = 2 * MINUTE_MS;
  return config;
}
