#include "sim/world.h"

#include <cuda.h>
#include <errno.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { LINE_BYTES = 512 };

sim_world_state *sim_world;
uint64_t *sim_launch_counts;
int sim_process;
sim_resources sim_resource_counts;

static sim_machine described;

void sim_require_os(bool succeeded, const char *action) {
  if (succeeded) return;
  (void)fprintf(stderr, "sim: cannot %s: %s\n", action, strerror(errno));
  abort();
}

void *sim_new(size_t bytes) {
  void *memory = calloc(1, bytes);
  sim_require_os(memory != NULL, "get memory");
  return memory;
}

__attribute__((constructor)) static void map_world(void) {
  sim_world = sim_map_shared(sizeof *sim_world);
  sim_launch_counts = sim_map_shared(SIM_MAX_KERNELS * sizeof *sim_launch_counts);
}

void sim_use(const sim_machine *machine) { described = machine ? *machine : (sim_machine){0}; }

static uint64_t choose_seed(void) {
  static uint64_t runs;
  runs++;
  const char *text = getenv("ALLSUM_SIM_SEED");
  if (!text || !*text) return described.seed ? described.seed : runs;
  char *end = NULL;
  uint64_t seed = strtoull(text, &end, 10);
  if (!*end) return seed;
  (void)fprintf(stderr, "sim: ALLSUM_SIM_SEED is \"%s\", which is not a number\n", text);
  exit(EXIT_FAILURE);
}

static sim_machine with_defaults(sim_machine machine) {
  if (!machine.gpus || machine.gpus > SIM_MAX_GPUS) machine.gpus = SIM_MAX_GPUS;
  if (!machine.driver_version) machine.driver_version = CUDA_VERSION;
  if (!machine.compute_capability) machine.compute_capability = 90;
  if (!machine.compiled_for) machine.compiled_for = machine.compute_capability;
  if (!machine.launch_queue) machine.launch_queue = 1024;
  if (!machine.sms) machine.sms = 8;
  for (int gpu = 0; gpu < SIM_MAX_GPUS; gpu++) {
    if (!machine.sms_of_gpu[gpu]) machine.sms_of_gpu[gpu] = machine.sms;
  }
  return machine;
}

void sim_world_begin(int deadline_s) {
  memset(sim_world, 0, sizeof *sim_world);
  sim_world->machine = with_defaults(described);
  sim_world->random = sim_world->machine.seed = choose_seed();
  sim_world->now = sim_world->progress_at = SIM_SECOND;  // callers may take 0 for "not yet"
  sim_world->deadline = deadline_s ? sim_world->now + (uint64_t)deadline_s * SIM_SECOND : SIM_NEVER;
}

// A Weyl sequence through two rounds of multiply and fold, so that nearby seeds are unrelated.
uint32_t sim_random(uint32_t bound) {
  const uint64_t golden_ratio = 0x9E3779B97F4A7C15;
  uint64_t bits = sim_world->random += golden_ratio;
  bits = (bits ^ bits >> 32) * golden_ratio;
  bits = (bits ^ bits >> 29) * golden_ratio;
  return (uint32_t)((bits >> 32) * bound >> 32);
}

void sim_log(const char *format, ...) {
  char line[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  (void)fprintf(stderr, "sim: %s\n", line);
  size_t used = strlen(sim_world->report);
  (void)snprintf(sim_world->report + used, sizeof sim_world->report - used, "%s\n", line);
}

void sim_fault(const char *format, ...) {
  char line[LINE_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  sim_log("fault in process %d: %s", sim_process, line);
  sim_world->faulted = true;
  (void)fflush(NULL);
  (void)raise(SIGKILL);  // an exit would run the sanitizers' checks in mid-call
  abort();
}

sim_traffic sim_link_traffic(int gpu, int owner) { return sim_world->traffic[gpu][owner]; }

void sim_reset_traffic(void) { memset(sim_world->traffic, 0, sizeof sim_world->traffic); }

sim_resources sim_live_resources(void) { return sim_resource_counts; }

uint64_t sim_seed(void) { return sim_world->machine.seed; }

const char *sim_report(void) { return sim_world->report; }
