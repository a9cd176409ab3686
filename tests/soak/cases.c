#include "tests/soak/cases.h"

#include "csrc/base/arithmetic.h"
#include "tests/harness/kernels.h"

enum { LARGE_IMAGE_BYTES = 64 << 10, BYTES_PER_CHECK_BLOCK = 8 << 10 };

// Adds one or more of quantisation, MoE, sharding and compression, and fixes what they rule out.
static void draw_extras(soak_state *s, trial_spec *spec) {
  enum { QUANT = 1, MOE = 2, SHARDING = 4, COMPRESSION = 8 };
  uint32_t extras = 1 + draw_shared(s, (COMPRESSION | SHARDING) - 1);  // never both of those
  if ((extras & (QUANT | SHARDING)) && !spec->fusion) spec->fusion = LLAMA;
  if (extras & QUANT) {
    spec->quant = quant_form(draw_shared(s, 3) ? draw_shared(s, QUANT_FORMS) : draw_shared(s, 5));
    spec->quant.without_output = draw_shared(s, 2);
    size_t group = spec->quant.format == ALLSUM_NVFP4 ? 16 : spec->quant.group;
    if (group) spec->hidden = ROUND_UP(spec->hidden, group);
  }
  if (extras & MOE) {
    size_t top_k = draw_shared_size(s, 8);
    spec->moe = moe_form(draw_shared(s, MOE_FORMS), top_k);
    spec->moe.differs_by_rank = draw_shared(s, 4) == 0;
  }
  if (extras & SHARDING) spec->sharding = draw_shared(s, 3) ? SHARDED : SCATTERED;
  if (extras & COMPRESSION) {
    bool is_bf16 = spec->dtype == ALLSUM_FLOAT32 && draw_shared(s, 2);
    spec->compression = is_bf16 ? ALLSUM_COMPRESS_BF16 : ALLSUM_COMPRESS_FP8;
  }
  if (spec->moe.top_k) spec->mode = (mode)draw_shared(s, ZERO_COPY);
}

trial_spec draw_spec(soak_state *s) {
  trial_spec spec = {.dtype = (allsum_dtype)(ALLSUM_FLOAT16 + draw_shared(s, 3))};
  spec.algorithm = (allsum_algorithm)draw_shared(s, 3);
  spec.mode = (mode)draw_shared(s, MODES);
  spec.fusion = draw_shared(s, 3) ? NORM | draw_shared(s, 256) : PLAIN;
  spec.aliasing = (aliasing)draw_shared(s, ALIASINGS);
  size_t most = s->options.most_bytes / ref_element_bytes(spec.dtype);
  size_t widest = MIN(most, 8192);
  spec.hidden = draw_shared(s, 4) ? 8 * (1 + (size_t)draw_shared(s, widest / 8))
                                  : draw_shared_size(s, widest);
  if (draw_shared(s, 3) == 0) draw_extras(s, &spec);
  size_t most_tokens = most / spec.hidden / (spec.moe.top_k ? spec.moe.top_k : 1);
  spec.tokens = draw_shared_size(s, most_tokens ? most_tokens : 1);
  spec.seed = draw_shared(s, UINT32_MAX);
  spec.pdl = draw_own(s, 4);
  uint32_t (*draw)(soak_state *, size_t) = spec.mode >= ZERO_COPY ? draw_shared : draw_own;
  spec.misalignment = draw(s, 16) ? 0 : draw(s, 8);
  spec.padding = draw(s, 16) ? 0 : draw(s, 17);
  return spec;
}

trial *kept_trial(const soak_state *s, allsum_comm *comm, trial_spec spec) {
  trial *t = trial_new(comm, s->self->stream, spec);
  if (spec.mode >= ZERO_COPY) ALLSUM_CHECK(allsum_mem_keep(comm, t->device));
  return t;
}

soak_case case_new(soak_state *s, allsum_comm *comm, uint32_t *wrong_words,
                   unsigned most_check_blocks) {
  CUstream stream = s->self->stream;
  trial *t = kept_trial(s, comm, draw_spec(s));
  unsigned blocks = 1 + (unsigned)(t->bytes / BYTES_PER_CHECK_BLOCK);
  soak_case c = {.trial = t, .sets = gpu_alloc(4 * t->bytes)};
  c.wrong_words = wrong_words;
  c.check_blocks = MIN(blocks, most_check_blocks);
  gpu_upload(c.sets + 2 * t->bytes, t->before, 2 * t->bytes, stream);
  trial_reseed(t, t->spec.seed + 1, stream);
  gpu_upload(c.sets, t->before, 2 * t->bytes, stream);
  return c;
}

void case_free(soak_case *c) {
  gpu_free(c->sets);
  trial_free(c->trial);
}

void call_and_check(soak_state *s, const soak_case *c, size_t set, CUstream stream) {
  size_t bytes = c->trial->bytes;
  if (trial_call(c->trial, stream) != ALLSUM_OK) soak_fail(s, "%s", allsum_last_error());
  test_kernel_args args = {.to = (uint32_t *)c->trial->device,
                           .from = (uint32_t *)(c->sets + 2 * (1 - set) * bytes),
                           .expected = (uint32_t *)(c->sets + (2 * set + 1) * bytes),
                           .differences = c->wrong_words,
                           .words = (uint32_t)(bytes / 4),
                           .delay_ns = draw_own(s, 16) ? 0 : draw_own(s, 10000)};
  gpu_launch(s->check_and_refill, c->check_blocks, bytes < LARGE_IMAGE_BYTES ? 128 : 512, &args,
             draw_own(s, 2), stream);
}

void skip_call(soak_state *s, const trial *t, CUstream stream) {
  enum { ANNOUNCED, EMPTY, WITH_BAD_DTYPE, WITH_NO_INPUT, WAYS };
  uint32_t way = draw_own(s, WAYS);
  trial changed = *t;
  if (way == EMPTY) changed.args.tokens = 0;
  if (way == WITH_BAD_DTYPE) changed.args.dtype = ALLSUM_BYTE;
  if (way == WITH_NO_INPUT) changed.args.input = NULL;
  allsum_status status =
      way == ANNOUNCED ? allsum_skip(t->comm, stream) : trial_call(&changed, stream);
  if (status == (way <= EMPTY ? ALLSUM_OK : ALLSUM_ERROR_ARGUMENT)) return;
  // A peer that has skipped too may have gone on to a call that failed.
  if (status != ALLSUM_OK && status == allsum_comm_status(t->comm, NULL)) return;
  soak_fail(s, "skipping %s in way %u gave %s: %s", trial_describe(&t->spec), way,
            allsum_status_name(status), allsum_last_error());
}
