#include "csrc/nccl_shim/settings.h"

#include <stdlib.h>

#include "csrc/base/text.h"
#include "csrc/nccl_shim/report.h"

enum { MINUTE_MS = 60000, WEEK_MS = 7 * 24 * 60 * MINUTE_MS };

static bool is_switched(const char *variable, bool to) {
  uint64_t on = 0;
  return allsum_parse_switch(allsum_text_of(getenv(variable)), &on) && on == to;
}

static bool is_on(const char *variable) { return is_switched(variable, true); }
static bool is_off(const char *variable) { return is_switched(variable, false); }
static bool is_set(const char *variable) { return allsum_text_of(getenv(variable)).length > 0; }

static nccl_result read_switch(const char *variable, bool *on) {
  if (!is_set(variable)) return NCCL_SUCCESS;
  *on = is_on(variable);
  if (*on || is_off(variable)) return NCCL_SUCCESS;
  return shim_fail(NCCL_INVALID_ARGUMENT, "%s is \"%.60s\"; expected on or off", variable,
                   getenv(variable));
}

nccl_result shim_read_settings(shim_settings *settings) {
  // An engine that promises batch invariance must not see the sum change with the message's size.
  *settings = (shim_settings){.is_batch_invariant = is_on("VLLM_BATCH_INVARIANT") ||
                                                    is_on("SGLANG_ENABLE_DETERMINISTIC_INFERENCE"),
                              .orders_graphs = !is_off("NCCL_GRAPH_MIXING_SUPPORT")};
  nccl_result result = read_switch("ALLSUM_BATCH_INVARIANT", &settings->is_batch_invariant);
  return result == NCCL_SUCCESS ? read_switch("ALLSUM_NCCL_LOG", &settings->logs) : result;
}

allsum_config shim_allsum_config(const shim_settings *settings, int device) {
  allsum_config config = ALLSUM_CONFIG_INIT;
  config.device = device;
  config.job = "";  // the rendezvous path is unique already
  if (!settings->orders_graphs) config.flags = ALLSUM_CALLER_ORDERS_GRAPHS;
  // NCCL waits for a slow rank for ever, and programs count on that.
  if (!is_set("ALLSUM_TIMEOUT")) config.timeout_ms = WEEK_MS;
  // All ranks have just left NCCL's own init, so one that is late has failed.
  if (!is_set("ALLSUM_INIT_TIMEOUT")) config.init_timeout_ms = 2 * MINUTE_MS;
  return config;
}
