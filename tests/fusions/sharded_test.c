// The sharded residual. The reference knows nothing of sharding, so matching it shows that the bits
// are those of the replicated form.
#include "tests/harness/harness.h"

TEST(sharded, owned_rows_are_consecutive_ranges) {
  static const struct {
    size_t tokens;
    int size;
    size_t counts[4];
  } cases[] = {{8, 4, {2, 2, 2, 2}}, {5, 4, {2, 2, 1, 0}},
               {2, 4, {1, 1, 0, 0}}, {0, 4, {0, 0, 0, 0}},
               {7, 1, {7}},          {SIZE_MAX, 2, {SIZE_MAX / 2 + 1, SIZE_MAX / 2}}};
  for (size_t i = 0; i < COUNT(cases); i++) {
    size_t first = 0;
    for (int rank = 0; rank < cases[i].size; rank++) {
      allsum_rows rows = allsum_owned_rows(cases[i].tokens, rank, cases[i].size);
      CHECKF(rows.first == first && rows.count == cases[i].counts[rank], "case %zu, rank %d", i,
             rank);
      first += rows.count;
    }
  }
  static const int outsiders[][2] = {{-1, 4}, {4, 4}, {0, 0}};
  for (size_t i = 0; i < COUNT(outsiders); i++) {
    allsum_rows rows = allsum_owned_rows(8, outsiders[i][0], outsiders[i][1]);
    CHECK(rows.first == 0 && rows.count == 0);
  }
}

// Among 3 ranks, the last owns nothing of 1, 2 or 4 rows, and less than the others of 5.
static size_t some_tokens(size_t number) {
  const size_t tokens[] = {1, 2, 4, 5, 3, scaled(100, 8), 7};
  return tokens[number % COUNT(tokens)];
}

static void check_aliases(job_rank *self, allsum_comm *comm, sharding how) {
  for (size_t i = 0; i < (size_t)ALIASINGS * METHODS; i++) {
    trial_spec spec = {.dtype = float_dtype(i + i / ALIASINGS),
                       .fusion = i % 5 == 1 ? PRE_POST | WITH_FP32_WEIGHTS : LLAMA,
                       .aliasing = (aliasing)(i % ALIASINGS),
                       .tokens = some_tokens(i),
                       .hidden = i % 11 == 3 ? scaled(8192, 2304) : 520,
                       .sharding = how};
    check_trial(self, comm, with_usable_method(spec, i / ALIASINGS));
  }
}

static void check_odd_layouts(job_rank *self, allsum_comm *comm, sharding how) {
  static const unsigned fusions[] = {BIASED, NORM, NORM | WITH_RESIDUAL, NORM | WITH_RESIDUAL_OUT};
  static const size_t hiddens[] = {1, 5, 264, 1001, 512};
  for (size_t i = 0; i < COUNT(fusions) * COUNT(hiddens); i++) {
    trial_spec spec = {.dtype = float_dtype(i),
                       .fusion = fusions[i % COUNT(fusions)],
                       .tokens = some_tokens(i),
                       .hidden = hiddens[i % COUNT(hiddens)],
                       .misalignment = self->rank == 1 ? 1 + i % 3 : 0,
                       .padding = self->rank == 0 ? 3 + i % 2 * 5 : 0,
                       .sharding = how};
    if (i >= 10)
      spec.quant = (trial_quant){.format = (allsum_format)(1 + i % 2), .without_output = i % 4 < 2};
    check_trial(self, comm, with_method(spec, (int)(i + i / 6) % STAGED_METHODS));
  }
}

static void check_quant(job_rank *self, allsum_comm *comm, sharding how) {
  for (size_t i = 0; i < QUANT_FORMS * (size_t)8; i++) {
    size_t round = i / QUANT_FORMS;
    trial_spec spec = {.dtype = float_dtype(i),
                       .fusion = LLAMA,
                       .tokens = some_tokens(i),
                       .hidden = 384,
                       .misalignment = i % 9 == 2,
                       .padding = i % 9 == 5 ? 3 : 0,
                       .quant = quant_form(i),
                       .sharding = how};
    spec.quant.without_output = round % 2 == 0;
    check_trial(self, comm, with_usable_method(spec, i + round + round / 2));
  }
}

static void check_moe(job_rank *self, allsum_comm *comm, sharding how) {
  for (size_t form = 0; form < MOE_FORMS; form++) {
    trial_spec spec = {.dtype = float_dtype(form),
                       .fusion = LLAMA,
                       .aliasing = (aliasing)(form / 2 % ALIASINGS),
                       .tokens = some_tokens(form),
                       .hidden = 520,
                       .moe = moe_form(form, 3),
                       .sharding = how};
    check_trial(self, comm, with_usable_method(spec, form + form / 6));
  }
}

// Gathers an operand's owned rows in place, which must give the reference's whole tensor.
static void gather(job_rank *self, trial *t, operand which, const void *owned) {
  trial_place *place = &t->places[which];
  allsum_args args = t->args;
  args.flags = 0;
  args.input = owned;
  args.output = t->device + place->offset;
  CHECK_OK(allsum_all_gather_rows(t->comm, &args, self->stream));
  size_t row_bytes = place->columns * place->element;
  for (size_t row = 0; row < place->rows; row++) {
    memcpy(t->expected + place->offset + row * place->stride,
           (const char *)t->values[which] + row * row_bytes, row_bytes);
  }
  place->held = (allsum_rows){0, place->rows};
}

static void check_halves_make_the_whole(job_rank *self, allsum_comm *comm) {
  for (size_t i = 0; i < 14; i++) {
    trial_spec spec = {.dtype = float_dtype(i),
                       .fusion = LLAMA,
                       .tokens = some_tokens(i),
                       .hidden = i < 7 ? 1024 : 333,
                       .padding = i < 7 ? 0 : (size_t)self->rank,
                       .sharding = SCATTERED};
    trial *t = run_trial(self, comm, i % 2 ? with_usable_method(spec, i / 2) : spec);
    gather(self, t, OUTPUT, t->args.output);
    gather(self, t, RESIDUAL_OUT, t->norm.residual_out);
    check_result(t, self->stream);
    trial_free(t);
  }
}

COMM_TEST(sharded, has_the_bits_of_the_replicated_form, 3) {
  for (sharding how = SHARDED; how <= SCATTERED; how++) {
    check_aliases(self, comm, how);
    check_odd_layouts(self, comm, how);
    check_quant(self, comm, how);
    check_moe(self, comm, how);
  }
  check_halves_make_the_whole(self, comm);
}
