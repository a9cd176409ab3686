// The results of the collectives: types, operations, methods, roots, counts and awkward values.
#include <math.h>

#include "tests/harness/collective.h"
#include "tests/harness/harness.h"

// Calls `visit` with every collective, every type that it takes and every operation, in an
// otherwise random spec.
static void for_each_case(job_rank *self, allsum_comm *comm, size_t most_hidden,
                          void (*visit)(job_rank *self, allsum_comm *comm, collective_spec spec)) {
  static uint64_t random;
  for (ref_kind kind = 0; kind < REF_KINDS; kind++) {
    allsum_dtype last_dtype = ref_reduces(kind) ? ALLSUM_INT64 : ALLSUM_BYTE;
    allsum_op last_op = ref_reduces(kind) ? ALLSUM_AVG : ALLSUM_SUM;
    for (allsum_dtype dtype = ALLSUM_FLOAT16; dtype <= last_dtype; dtype++) {
      for (allsum_op op = ALLSUM_SUM; op <= last_op; op++) {
        random += (uint64_t)self->size;
        collective_spec spec = collective_draw_spec(&random, self, kind, most_hidden);
        spec.call.dtype = dtype;
        spec.call.op = op;
        visit(self, comm, spec);
      }
    }
  }
}

static void check_methods(job_rank *self, allsum_comm *comm, collective_spec spec) {
  uint64_t random = spec.seed;
  for (int method = 0; method < COLLECTIVE_METHODS; method++) {
    spec.own = collective_draw_rank_options(&random, self->rank);
    check_collective(self, comm, collective_with_method(spec, method));
  }
}

static void check_roots(job_rank *self, allsum_comm *comm) {
  uint64_t random = 1;
  for (ref_kind kind = 0; kind < REF_KINDS; kind++) {
    for (int i = 0; ref_has_root(kind) && i < 2 * self->size; i++) {
      collective_spec spec = collective_draw_spec(&random, self, kind, scaled(2048, 40));
      spec.call.root = i / 2;
      spec.transfer = i % 2 ? ALLSUM_PULL : ALLSUM_PUSH;
      check_collective(self, comm, spec);
    }
  }
}

COMM_TESTS(collectives, are_exact, 1, 2, 3, 4, 8, 11) {
  for_each_case(self, comm, scaled(2048, 40), check_methods);
  check_roots(self, comm);
}

// ---- Counts -------------------------------------------------------------------------------------

static void check_counts(job_rank *self, allsum_comm *comm, ref_kind kind, uint64_t *random) {
  static const size_t shapes[][2] = {{0, 64}, {3, 0}, {1, 1}, {1, 7}, {7, 1}, {1, 4097}, {17, 241}};
  for (size_t i = 0; i < 2 * COUNT(shapes); i++) {
    collective_spec spec = collective_draw_spec(random, self, kind, 1);
    spec.call.tokens = shapes[i / 2][0];
    spec.call.hidden = shapes[i / 2][1];
    spec.transfer = i % 2 ? ALLSUM_PULL : ALLSUM_PUSH;
    check_collective(self, comm, spec);
    if (ref_reduces(kind)) continue;
    spec.call.dtype = ALLSUM_BYTE;
    spec.own.input.misalignment |= 1;
    spec.own.output.misalignment |= 1;
    check_collective(self, comm, spec);
  }
}

// Even one part is larger than the workspace. On the simulator it is larger than any buffer there.
static void check_chunks(job_rank *self, allsum_comm *comm, ref_kind kind, uint64_t *random) {
  for (int method = 1; method < COLLECTIVE_METHODS; method++) {
    collective_spec spec =
        collective_with_method(collective_draw_spec(random, self, kind, 1), method);
    size_t bytes = scaled(300 << 10, spec.transfer == ALLSUM_PUSH ? 40 << 10 : 80 << 10);
    spec.call.tokens = random_below(random, 2) ? 1 : 7;
    spec.call.hidden = bytes / ref_element_bytes(spec.call.dtype) / spec.call.tokens + 1;
    check_collective(self, comm, spec);
  }
}

COMM_TEST_WITH(collectives, take_any_count_in_a_tiny_workspace, 3, .workspace_bytes = 256 << 10) {
  uint64_t random = 2;
  for (ref_kind kind = 0; kind < REF_KINDS; kind++) {
    check_counts(self, comm, kind, &random);
    check_chunks(self, comm, kind, &random);
  }
}

// ---- The words that push reserves ---------------------------------------------------------------

#define SENTINEL 0xFFFFFFFFU
#define ESCAPED_SENTINEL 0xFFFFFFFEU

enum { PACKET_WORDS = 4, MIXTURES = 4 * 4 * 4 * 4, SPARSE_GAP = 29 };

// Each word of a packet is the sentinel, its escape, a small number or random, in all mixtures.
static uint32_t dense_word(size_t index, uint32_t random) {
  size_t mixture = index / PACKET_WORDS % MIXTURES;
  const uint32_t words[] = {SENTINEL, ESCAPED_SENTINEL, random % 16, random};
  return words[mixture >> 2 * (index % PACKET_WORDS) & 3];
}

// The gap is odd, so each of the two visits every position of a packet.
static uint32_t sparse_word(size_t index, uint32_t random) {
  if (index % SPARSE_GAP != 0) return random;
  return index / SPARSE_GAP / PACKET_WORDS % 2 ? ESCAPED_SENTINEL : SENTINEL;
}

static uint32_t solid_word(size_t index, uint32_t random) {
  (void)index, (void)random;
  return SENTINEL;
}

static uint32_t (*pattern)(size_t index, uint32_t random);

// In a sum or product, one rank holds an element and the others leave it as it is. So the results,
// which two-shot sends too, also hold the pattern.
static void fill_pattern(const ref_collective *call, int rank, void *values, size_t count) {
  uint32_t *words = values;
  size_t element = ref_element_bytes(call->dtype);
  bool has_holder = ref_reduces(call->kind) && call->op <= ALLSUM_PROD;
  for (size_t i = 0; i < count * element / 4; i++) {
    words[i] = pattern(i, words[i]);
    if (!has_holder || (int)(i / PACKET_WORDS % (size_t)call->size) == rank) continue;
    words[i] = call->op == ALLSUM_PROD && i * 4 % element == 0;
  }
}

static void check_pattern(job_rank *self, allsum_comm *comm, collective_spec spec) {
  if (ref_reduces(spec.call.kind) && ref_is_float(spec.call.dtype)) return;
  spec.fill = fill_pattern;
  spec.call.tokens = spec.call.kind == REF_ALL_GATHER_ROWS ? (size_t)self->size : 1;
  size_t packets = pattern == dense_word ? MIXTURES : 2 * SPARSE_GAP;
  // With a tail of less than a packet.
  spec.call.hidden = (packets * 16 + 12) / ref_element_bytes(spec.call.dtype);
  if (spec.transfer != ALLSUM_PUSH) check_collective(self, comm, spec);
  check_collective(self, comm, collective_with_method(spec, 1));
  check_collective(self, comm, collective_with_method(spec, 2));
}

// ---- Values at the edges of each type -----------------------------------------------------------

enum { EDGES = 9, EDGE_RANKS = 3, EDGE_MIXTURES = EDGES * EDGES * EDGES };

static void set_edge(allsum_dtype dtype, void *values, size_t index, size_t edge) {
  static const float floats[EDGES] = {NAN, 0.0F,   -0.0F,    INFINITY, -INFINITY,
                                      1,   -60000, 0x1p-24F, 0x1p-130F};
  static const int32_t ints[EDGES] = {-1, -2, 0, 1, 7, -7, 1 << 16, INT32_MIN, INT32_MAX};
  static const int64_t longs[EDGES] = {-1,        -2,       0, 1, 7, UINT32_MAX, (int64_t)1 << 32,
                                       INT64_MIN, INT64_MAX};
  if (dtype == ALLSUM_INT32) ((int32_t *)values)[index] = ints[edge];
  if (dtype == ALLSUM_INT64) ((int64_t *)values)[index] = longs[edge];
  if (!ref_is_float(dtype)) return;
  ref_set(dtype, values, index, floats[edge]);
  size_t element = ref_element_bytes(dtype);
  bool as_sentinel = edge == 0 && index / 2 % 2;
  if (as_sentinel) memset((char *)values + index * element, 0xFF, element);
}

// Across the three ranks, the edges meet in every order.
static void fill_edges(const ref_collective *call, int rank, void *values, size_t count) {
  static const size_t runs[EDGE_RANKS] = {1, EDGES, EDGES * EDGES};
  for (size_t i = 0; i < count; i++) set_edge(call->dtype, values, i, i / runs[rank] % EDGES);
}

static void check_edges(job_rank *self, allsum_comm *comm, collective_spec spec) {
  if (!ref_reduces(spec.call.kind)) return;
  spec.fill = fill_edges;
  spec.call.tokens = 1;
  spec.call.hidden = EDGE_MIXTURES;
  for (int method = 1; method <= 4; method++)
    check_collective(self, comm, collective_with_method(spec, method));
}

COMM_TEST(collectives, keep_reserved_words_and_handle_nans_zeros_and_overflow, EDGE_RANKS) {
  __typeof__(pattern) patterns[] = {dense_word, sparse_word, solid_word};
  for (size_t i = 0; i < COUNT(patterns); i++) {
    pattern = patterns[i];
    for_each_case(self, comm, 1, check_pattern);
  }
  for_each_case(self, comm, 1, check_edges);
}
