// Each kind of call has two sets of data. After a call, one kernel checks its whole image and
// writes the other set over it, so a peer that still reads the input, or a stale buffer, gives a
// wrong result.
#include "tests/soak/soak.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "tests/harness/probes.h"
#include "tests/harness/trial.h"

enum { CALLS_PER_CHECK = 10000, PROGRESS_CALLS = 100000, SMALL_ELEMENTS = 4096 };
enum { GRAPHS = 48, MOST_GRAPH_CALLS = 128 };

typedef struct {
  trial *trial;
  char *sets;  // on the device: before and expected for set 0, then for set 1
  size_t set;  // that the image holds
} kind;

typedef struct {
  rig_rank *self;
  kind *kinds;  // those of even index are called eagerly, and the others in graphs
  CUgraphExec graphs[GRAPHS];
  size_t graph_calls;
  uint32_t *differences;  // a count per kind, on the device
  CUfunction check_and_refill;
  uint64_t shared_random;  // the same on all ranks
  uint64_t own_random;
} soaker;

static uint32_t draw(uint64_t *state, size_t limit) {
  *state = *state * 6364136223846793005 + 1442695040888963407;
  return (uint32_t)((*state >> 32) * limit >> 32);
}

// Even on a logarithmic scale, from 1 to `most`.
static size_t draw_size(uint64_t *state, size_t most) {
  size_t limit = most >> draw(state, (size_t)(64 - __builtin_clzll(most)));
  return limit - draw(state, (limit + 1) / 2);
}

// Adds one or more of quantisation, MoE, sharding and compression, and mends what they rule out.
static void draw_extras(uint64_t *state, trial_spec *spec) {
  enum { QUANT = 1, MOE = 2, SHARDING = 4, COMPRESSION = 8 };
  uint32_t extras = 1 + draw(state, (COMPRESSION | SHARDING) - 1);  // never both of those
  if ((extras & (QUANT | SHARDING)) && !spec->fusion) spec->fusion = LLAMA;
  if (extras & QUANT) {
    spec->quant = quant_form(draw(state, 3) ? draw(state, QUANT_FORMS) : draw(state, 5));
    spec->quant.without_output = draw(state, 2);
    size_t group = spec->quant.format == ALLSUM_NVFP4 ? 16 : spec->quant.group;
    if (group) spec->hidden = (spec->hidden + group - 1) / group * group;
  }
  if (extras & MOE) {
    size_t top_k = draw_size(state, 8);
    spec->moe = moe_form(draw(state, MOE_FORMS), top_k);
    spec->moe.differs_by_rank = draw(state, 4) == 0;
  }
  if (extras & SHARDING) spec->sharding = draw(state, 3) ? SHARDED : SCATTERED;
  if (extras & COMPRESSION) {
    bool is_bf16 = spec->dtype == ALLSUM_FLOAT32 && draw(state, 2);
    spec->compression = is_bf16 ? ALLSUM_COMPRESS_BF16 : ALLSUM_COMPRESS_FP8;
  }
  if (spec->moe.top_k) spec->mode = (mode)draw(state, ZERO_COPY);
}

static trial_spec draw_spec(soaker *s, size_t most_bytes) {
  uint64_t *shared = &s->shared_random;
  trial_spec spec = {.dtype = (allsum_dtype)(ALLSUM_FLOAT16 + draw(shared, 3))};
  spec.algorithm = (allsum_algorithm)draw(shared, 3);
  spec.mode = (mode)draw(shared, MODES);
  spec.fusion = draw(shared, 3) ? NORM | draw(shared, 256) : PLAIN;
  spec.aliasing = (aliasing)draw(shared, ALIASINGS);
  size_t most = most_bytes / ref_element_bytes(spec.dtype);
  size_t widest = most < 8192 ? most : 8192;
  spec.hidden =
      draw(shared, 4) ? 8 * (1 + (size_t)draw(shared, widest / 8)) : draw_size(shared, widest);
  if (draw(shared, 3) == 0) draw_extras(shared, &spec);
  size_t most_tokens = most / spec.hidden / (spec.moe.top_k ? spec.moe.top_k : 1);
  spec.tokens = draw_size(shared, most_tokens ? most_tokens : 1);
  spec.seed = draw(shared, UINT32_MAX);
  spec.pdl = draw(&s->own_random, 4);
  uint64_t *layout = spec.mode >= ZERO_COPY ? shared : &s->own_random;
  spec.misalignment = draw(layout, 16) ? 0 : draw(layout, 8);
  spec.padding = draw(layout, 16) ? 0 : draw(layout, 17);
  return spec;
}

static void call_and_check(soaker *s, size_t index) {
  kind *k = &s->kinds[index];
  size_t bytes = k->trial->bytes;
  RIG_OK(trial_call(k->trial, s->self->stream));
  probe_args args = {.to = (uint32_t *)k->trial->device,
                     .from = (uint32_t *)(k->sets + 2 * (1 - k->set) * bytes),
                     .expected = (uint32_t *)(k->sets + (2 * k->set + 1) * bytes),
                     .differences = s->differences + index,
                     .words = (uint32_t)(bytes / 4),
                     .delay_ns = draw(&s->own_random, 16) ? 0 : draw(&s->own_random, 10000)};
  unsigned blocks = bytes < 64 << 10 ? 1 + (unsigned)(bytes >> 13) : 8;
  rig_launch(s->check_and_refill, blocks, bytes < 64 << 10 ? 128 : 512, &args,
             draw(&s->own_random, 2), s->self->stream);
  k->set = 1 - k->set;
}

static void make_kind(soaker *s, allsum_comm *comm, size_t index, size_t most_bytes) {
  CUstream stream = s->self->stream;
  trial *t = trial_new(comm, stream, draw_spec(s, most_bytes));
  kind *k = &s->kinds[index];
  *k = (kind){.trial = t, .sets = rig_alloc(4 * t->bytes)};
  rig_upload(k->sets + 2 * t->bytes, t->before, 2 * t->bytes, stream);
  trial_reseed(t, t->spec.seed + 1, stream);
  rig_upload(k->sets, t->before, 2 * t->bytes, stream);
}

static bool all_is_well(const soaker *s, allsum_comm *comm, size_t kinds) {
  uint32_t *differences = calloc(kinds, sizeof *differences);
  if (!differences) abort();
  rig_download(differences, s->differences, kinds * sizeof *differences, s->self->stream);
  bool well = allsum_comm_status(comm, NULL) == ALLSUM_OK;
  if (!well) (void)fprintf(stderr, "%s\n", allsum_last_error());
  for (size_t i = 0; i < kinds && well; i++) {
    if (differences[i] == 0) continue;
    (void)fprintf(stderr, "rank %d of %d: %" PRIu32 " wrong words in %s\n", s->self->rank,
                  s->self->size, differences[i], trial_describe(&s->kinds[i].trial->spec));
    well = false;
  }
  free(differences);
  return well;
}

// Small calls race the hardest, so a large kind is drawn as much less often as it takes longer.
static size_t draw_kind(soaker *s, size_t kinds, bool for_graph) {
  while (true) {
    size_t index = 2 * (size_t)draw(&s->shared_random, kinds / 2) + for_graph;
    const trial_spec *spec = &s->kinds[index].trial->spec;
    if (draw(&s->shared_random, spec->tokens * spec->hidden) < SMALL_ELEMENTS) return index;
  }
}

// Each kind comes an even number of times, which leaves its image with the set that it had.
static CUgraphExec capture_sequence(soaker *s, size_t kinds) {
  size_t sequence[MOST_GRAPH_CALLS] = {0};
  for (size_t i = 0, index = 0; i < s->graph_calls; i++) {
    size_t place = draw(&s->shared_random, i + 1);
    if (i % 2 == 0) index = draw_kind(s, kinds, true);
    sequence[i] = sequence[place];
    sequence[place] = index;
  }
  rig_begin_capture(s->self->stream);
  for (size_t i = 0; i < s->graph_calls; i++) call_and_check(s, sequence[i]);
  return rig_end_capture(s->self->stream);
}

// Returns how many calls it made.
static uint64_t step(soaker *s, size_t kinds) {
  if (draw(&s->shared_random, 2 + s->graph_calls / 16)) {
    call_and_check(s, draw_kind(s, kinds, false));
    return 1;
  }
  CUgraphExec *graph = &s->graphs[draw(&s->shared_random, kinds < GRAPHS ? kinds / 2 : GRAPHS)];
  if (!*graph) *graph = capture_sequence(s, kinds);
  RIG_CU(GraphLaunch, *graph, s->self->stream);
  return s->graph_calls;
}

bool soak(rig_rank *self, allsum_comm *comm, soak_options options) {
  soaker s = {.self = self,
              .kinds = calloc(options.kinds, sizeof(kind)),
              .graph_calls = options.kinds / 4 * 2 < MOST_GRAPH_CALLS ? options.kinds / 4 * 2
                                                                      : MOST_GRAPH_CALLS,
              .differences = rig_alloc(options.kinds * sizeof(uint32_t)),
              .check_and_refill = rig_kernel(probe_image, "check_and_refill"),
              .shared_random = options.seed * 0x9E3779B97F4A7C15,
              .own_random = (options.seed * 17 + (uint64_t)self->rank + 1) * 0xD6E8FEB86659FD93};
  if (!s.kinds) abort();
  RIG_CU(MemsetD8Async, (CUdeviceptr)s.differences, 0, options.kinds * sizeof(uint32_t),
         self->stream);
  for (size_t i = 0; i < options.kinds; i++) make_kind(&s, comm, i, options.most_bytes);
  bool well = true;
  double start = rig_seconds();
  for (uint64_t calls = 0, goal = 0; calls < options.calls && well;) {
    goal = goal + CALLS_PER_CHECK < options.calls ? goal + CALLS_PER_CHECK : options.calls;
    while (calls < goal) calls += step(&s, options.kinds);
    well = all_is_well(&s, comm, options.kinds);
    if (options.shows_progress && self->rank == 0 && goal % PROGRESS_CALLS == 0) {
      (void)fprintf(stderr, "%" PRIu64 " calls in %.0f s\n", goal, rig_seconds() - start);
    }
  }
  for (int i = 0; i < GRAPHS; i++) {
    if (s.graphs[i]) RIG_CU(GraphExecDestroy, s.graphs[i]);
  }
  for (size_t i = 0; i < options.kinds; i++) {
    rig_free(s.kinds[i].sets);
    trial_free(s.kinds[i].trial);
  }
  rig_free(s.differences);
  free(s.kinds);
  return well;
}
