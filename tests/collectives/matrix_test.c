// The matrix of ranks, types, methods, fusions and shapes, against the reference and the textbook.
#include "tests/harness/harness.h"
#include "tests/harness/textbook.h"

// Returns how many launches the call was planned to take.
static size_t check_cell(job_rank *self, allsum_comm *comm, trial_spec spec) {
  trial *t = run_trial(self, comm, spec);
  // All ranks have the reference's bits, so they can share the rows out: all, or 128 of 1000.
  size_t step = (size_t)self->size * (1 + (spec.tokens - 1) / 128);
  for (size_t row = (size_t)self->rank; row < spec.tokens; row += step) {
    CHECK(textbook_allows(t, row));
  }
  allsum_plan plan = ALLSUM_PLAN_INIT;
  CHECK_OK(allsum_plan_all_reduce(comm, &t->args, spec.fusion ? &t->norm : NULL, &plan));
  trial_free(t);
  return plan.launches;
}

// Takes the next digit, of this base, from a cell's number.
static size_t pick(size_t *cell, size_t base) {
  size_t digit = *cell % base;
  *cell /= base;
  return digit;
}

// All that FlashInfer's own test of the TensorRT-LLM kernels covers.
COMM_TESTS(matrix, core, 2, 4) {
  static const unsigned fusions[] = {PLAIN, BIASED, PRE_POST};
  enum { CELLS = 2 * 2 * 2 * 2 * 3 * 3 * 2 };
  size_t launches[2][MODES] = {0};
  for (size_t i = 0; i < CELLS; i++) {
    size_t cell = i;
    trial_spec spec = {0};
    spec.mode = (mode)(PUSH + pick(&cell, 3));
    spec.algorithm = pick(&cell, 2) ? ALLSUM_TWO_SHOT : ALLSUM_ONE_SHOT;
    spec.fusion = fusions[pick(&cell, 3)];
    spec.pdl = pick(&cell, 2) ? ALLSUM_PDL : 0;
    spec.dtype = pick(&cell, 2) ? ALLSUM_BFLOAT16 : ALLSUM_FLOAT16;
    spec.tokens = pick(&cell, 2) ? scaled(128, 3) : scaled(64, 2);
    spec.hidden = pick(&cell, 2) ? 4096 : 1024;
    launches[spec.algorithm == ALLSUM_TWO_SHOT][spec.mode] += check_cell(self, comm, spec);
  }
  allsum_info info = info_of(comm);
  const allsum_counters *both[] = {&info.one_shot, &info.two_shot};
  for (int i = 0; i < 2; i++) {
    CHECK(both[i]->push == launches[i][PUSH] && both[i]->pull == launches[i][PULL] &&
          both[i]->copy_engine == launches[i][COPY_ENGINE] && both[i]->zero_copy == 0);
  }
}

// ---- The rest: every pair of values of any two factors, on each number of ranks -----------------

static const size_t hiddens[] = {256, 1024, 2048, 2880, 4096, 5120, 7168, 8192, 16384, 1237};
static const unsigned fusions[] = {PLAIN,
                                   LLAMA,
                                   BIASED,
                                   PRE_POST,
                                   PRE_POST | WITH_GEMMA_OFFSET | WITH_FP32_WEIGHTS,
                                   LLAMA | WITH_GEMMA_OFFSET,
                                   NORM | WITH_WEIGHT,
                                   NORM | WITH_RESIDUAL | WITH_RESIDUAL_OUT | WITH_PRE_NORM,
                                   LLAMA | WITH_FP32_WEIGHTS};
static const unsigned pdls[] = {0, ALLSUM_PDL, ALLSUM_PDL | ALLSUM_PDL_EARLY_TRIGGER};

enum { HIDDEN, FUSION, MODE, ALIASING, TOKENS, DTYPE, ALGORITHM, PDL, FACTORS, MOST_LEVELS = 10 };
static const int levels[FACTORS] = {COUNT(hiddens), COUNT(fusions), MODES, ALIASINGS, 5, 3, 3,
                                    COUNT(pdls)};

typedef bool pairs[FACTORS][MOST_LEVELS][FACTORS][MOST_LEVELS];

// Counts the pairs of `cell` that have not been seen, and marks them if asked.
static int new_pairs(pairs seen, const int *cell, bool mark) {
  int count = 0;
  for (int a = 0; a < FACTORS; a++) {
    for (int b = 0; b < a; b++) {
      count += !seen[a][cell[a]][b][cell[b]];
      seen[a][cell[a]][b][cell[b]] |= mark;
    }
  }
  return count;
}

// Greedy: the best of many random cells.
static void choose_cell(pairs seen, uint64_t *random, int *best) {
  for (int tries = 0, best_count = 0; tries < 2000 || best_count == 0; tries++) {
    int cell[FACTORS];
    for (int factor = 0; factor < FACTORS; factor++) {
      *random = *random * 6364136223846793005 + 1442695040888963407;
      cell[factor] = (int)(*random >> 33) % levels[factor];
    }
    int count = new_pairs(seen, cell, false);
    if (count > best_count) memcpy(best, cell, sizeof cell);
    if (count > best_count) best_count = count;
  }
}

COMM_TESTS(matrix, pairwise, 2, 3, 4, 6, 8) {
  const size_t tokens[] = {1, 3, scaled(64, 2), scaled(128, 4), scaled(1000, 7)};
  int unseen = 0;
  for (int a = 0; a < FACTORS; a++) {
    for (int b = 0; b < a; b++) unseen += levels[a] * levels[b];
  }
  pairs seen = {0};
  for (uint64_t random = (uint64_t)self->size; unseen > 0;) {
    int cell[FACTORS] = {0};
    choose_cell(seen, &random, cell);
    unseen -= new_pairs(seen, cell, true);
    check_cell(self, comm,
               (trial_spec){.dtype = (allsum_dtype)(ALLSUM_FLOAT16 + cell[DTYPE]),
                            .algorithm = (allsum_algorithm)cell[ALGORITHM],
                            .mode = (mode)cell[MODE],
                            .fusion = fusions[cell[FUSION]],
                            .pdl = pdls[cell[PDL]],
                            .aliasing = (aliasing)cell[ALIASING],
                            .tokens = tokens[cell[TOKENS]],
                            .hidden = hiddens[cell[HIDDEN]]});
  }
}

COMM_TESTS(matrix, every_method, 1, 5, 11, 16) {
  size_t tokens = scaled(37, 3);
  check_every_method(self, comm,
                     (trial_spec){.dtype = ALLSUM_FLOAT32, .tokens = tokens, .hidden = 1000});
  check_every_method(
      self, comm,
      (trial_spec){.dtype = ALLSUM_BFLOAT16, .fusion = PRE_POST, .tokens = tokens, .hidden = 2880});
}
