#include "sim/gpu/stale_loads.h"

#include <string.h>

// A direct-mapped table: a value that is pushed out only makes the model more lenient.
enum { SLOTS = 1024 };

typedef struct {
  const char *line;
  uint64_t release;
  int process;
  char value[SIM_LINE];
} old_value;

static struct {
  uint64_t releases;
  uint64_t forgotten[SIM_MAX_PROCESSES];  // up to this release
  old_value slots[SLOTS];
} *history;

__attribute__((constructor)) static void map_history(void) {
  history = sim_map_shared(sizeof *history);
}

void sim_stale_loads_begin(void) { memset(history, 0, sizeof *history); }

static const char *line_of(const sim_span *span) {
  return span->address - (uintptr_t)span->address % SIM_LINE;
}

void sim_keep_old_value(const sim_span *span) {
  if (!sim_is_device_address(span->address)) return;  // other addresses differ between processes
  old_value *old = &history->slots[sim_line_hash(span) % SLOTS];
  *old = (old_value){.line = line_of(span), .release = ++history->releases, .process = sim_process};
  memcpy(old->value, old->line, SIM_LINE);
}

void sim_forget_old_values(void) { history->forgotten[sim_process] = history->releases; }

uint64_t sim_latest_release(void) { return history->releases; }

bool sim_read_stale(const sim_agent *agent, const sim_span *span, void *value) {
  if (agent->acquired == history->releases) return false;
  const old_value *old = &history->slots[sim_line_hash(span) % SLOTS];
  if (old->line != line_of(span) || old->process == sim_process) return false;
  if (old->release <= agent->acquired || old->release <= history->forgotten[old->process])
    return false;
  memcpy(value, old->value + (span->address - old->line), span->bytes);
  return true;
}
