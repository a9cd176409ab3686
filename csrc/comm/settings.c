#include "csrc/comm/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "csrc/base/hash.h"
#include "csrc/base/public_structs.h"
#include "csrc/base/text.h"

typedef struct {
  const char *field;
  const char *variable;
  bool (*parse)(allsum_text text, uint64_t *value);
  uint64_t fallback, least, most;
  const char *expected;
} setting;

#define MINUTE_MS UINT64_C(60000)
#define TIMEOUT(field, variable) \
  {field,                        \
   variable,                     \
   allsum_parse_milliseconds,    \
   10 * MINUTE_MS,               \
   1,                            \
   MINUTE_MS * 60 * 24 * 7,      \
   "a time from 1 ms to 168 h, with its unit: ms, s, min or h"}

static const setting timeout = TIMEOUT("timeout_ms", "ALLSUM_TIMEOUT");
static const setting init_timeout = TIMEOUT("init_timeout_ms", "ALLSUM_INIT_TIMEOUT");
#define WORKSPACE(fallback) \
  {"workspace_bytes",       \
   "ALLSUM_WORKSPACE",      \
   allsum_parse_bytes,      \
   fallback,                \
   256 << 10,               \
   UINT64_C(4) << 30,       \
   "a size from 256 KiB to 4 GiB"}

static bool parse_transport(allsum_text text, uint64_t *transport) {
  static const char *const names[] = {"auto", "peer", "host"};
  for (*transport = 0; *transport <= ALLSUM_TRANSPORT_HOST; ++*transport) {
    if (allsum_text_is(text, names[*transport])) return true;
  }
  return false;
}

static const setting workspace = WORKSPACE(128 << 20);
static const setting host_workspace = WORKSPACE(16 << 20);
static const setting transport = {
    "transport", "ALLSUM_TRANSPORT",    parse_transport,     ALLSUM_TRANSPORT_AUTO,
    0,           ALLSUM_TRANSPORT_HOST, "auto, peer or host"};
static const setting max_blocks = {
    "max_blocks", "ALLSUM_MAX_BLOCKS",       allsum_parse_count, 0, 1,
    INT_MAX,      "a whole number from 1 up"};
static const setting serve_up_to = {
    "", "ALLSUM_SERVE_UP_TO", allsum_parse_bytes_or_max,       ALLSUM_NOT_SET,
    0,  UINT64_MAX,           "a size such as 512 KiB, or max"};
static const setting order_graphs = {
    "", "ALLSUM_ORDER_GRAPHS", allsum_parse_switch, 1, 0, 1, "on or off"};
static const setting debug = {"", "ALLSUM_DEBUG", allsum_parse_switch, 0, 0, 1, "on or off"};

static allsum_status resolve(const setting *rule, uint64_t given, uint64_t *result) {
  *result = rule->fallback;
  allsum_text text = allsum_text_of(getenv(rule->variable));
  if (given == 0 && text.length == 0) return ALLSUM_OK;
  uint64_t value = given;
  if ((given || rule->parse(text, &value)) && value >= rule->least && value <= rule->most) {
    *result = value;
    return ALLSUM_OK;
  }
  if (given) {
    return ALLSUM_REFUSE("config->%s is %" PRId64 ", outside %" PRIu64 " to %" PRIu64, rule->field,
                         (int64_t)given, rule->least, rule->most);
  }
  return ALLSUM_REFUSE("%s is \"%.*s\"; expected %s", rule->variable, ALLSUM_SHOW(text),
                       rule->expected);
}

static allsum_status resolve_text(const char *given, const char *variable, char result[PATH_MAX]) {
  allsum_text text = allsum_text_of(given ? given : getenv(variable));
  (void)snprintf(result, PATH_MAX, "%.*s", (int)(text.length % PATH_MAX), text.start);
  return text.length < PATH_MAX ? ALLSUM_OK : ALLSUM_REFUSE("%s is too long", variable);
}

static allsum_status resolve_flags(uint64_t flags, allsum_settings *settings) {
  uint64_t unknown = flags & ~(uint64_t)ALLSUM_CALLER_ORDERS_GRAPHS;
  if (unknown) return ALLSUM_REFUSE("config->flags has the unknown bits %#" PRIx64, unknown);
  ALLSUM_TRY(resolve(&order_graphs, 0, &settings->orders_graphs));
  if (flags & ALLSUM_CALLER_ORDERS_GRAPHS) settings->orders_graphs = false;
  return ALLSUM_OK;
}

allsum_status allsum_read_settings(allsum_settings *settings, const allsum_config *given) {
  allsum_config *config = &(allsum_config)ALLSUM_CONFIG_INIT;
  allsum_status tagged = given ? ALLSUM_CHECK_STRUCT(given, "config") : ALLSUM_OK;
  if (given && tagged == ALLSUM_OK) allsum_copy_struct(config, given);
  char job[PATH_MAX];
  allsum_status named = resolve_text(config->job, "ALLSUM_JOB", job);
  settings->job = allsum_hash_text(0, job);
  settings->device = config->device;
  ALLSUM_TRY(resolve(&init_timeout, config->init_timeout_ms, &settings->init_timeout_ms));
  ALLSUM_TRY(named);
  ALLSUM_TRY(tagged);
  ALLSUM_TRY(resolve(&timeout, config->timeout_ms, &settings->timeout_ms));
  ALLSUM_TRY(resolve(&workspace, config->workspace_bytes, &settings->workspace_bytes));
  ALLSUM_TRY(resolve(&host_workspace, config->workspace_bytes, &settings->host_workspace_bytes));
  ALLSUM_TRY(resolve(&transport, (uint64_t)(int)config->transport, &settings->transport));
  ALLSUM_TRY(resolve(&max_blocks, (uint64_t)config->max_blocks, &settings->max_blocks));
  ALLSUM_TRY(resolve(&serve_up_to, 0, &settings->serve_up_to));
  ALLSUM_TRY(resolve_flags(config->flags, settings));
  ALLSUM_TRY(resolve(&debug, 0, &settings->debug));
  return resolve_text(config->profile, "ALLSUM_PROFILE", settings->profile);
}

typedef struct {
  const char *rank, *size, *job[3];
} launcher;

// Innermost first: torchrun may run under mpirun, and either under Slurm.
static const launcher launchers[] = {
    {"RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_ADDR", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"}},
    {"SLURM_PROCID", "SLURM_NTASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

static allsum_status read_number(const char *variable, int *number) {
  allsum_text text = allsum_text_of(getenv(variable));
  uint64_t value = 0;
  if (!allsum_parse_count(text, &value) || value > INT_MAX) {
    return ALLSUM_REFUSE("%s is \"%.*s\"; expected a whole number", variable, ALLSUM_SHOW(text));
  }
  *number = (int)value;
  return ALLSUM_OK;
}

allsum_status allsum_read_launcher(int *rank, int *size, uint64_t *job) {
  for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++) {
    const launcher *found = &launchers[i];
    if (!getenv(found->rank) || !getenv(found->size)) continue;
    for (int j = 0; j < 3 && found->job[j]; j++)
      *job = allsum_hash_text(*job, getenv(found->job[j]));
    ALLSUM_TRY(read_number(found->rank, rank));
    return read_number(found->size, size);
  }
  return ALLSUM_REFUSE(
      "no launcher found: RANK and WORLD_SIZE are not both set, nor are Open MPI's or Slurm's "
      "variables");
}
