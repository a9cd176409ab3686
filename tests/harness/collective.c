#include "tests/harness/collective.h"

#include <stdio.h>
#include <stdlib.h>

#include "csrc/base/arithmetic.h"
#include "tests/harness/harness.h"

enum { GUARD_BYTES = 256, GUARD = 0x5A, POISON = 0xFF };

static size_t row_bytes(const ref_collective *call) {
  return call->hidden * ref_element_bytes(call->dtype);
}

static bool reduces_floats(const ref_collective *call) {
  return ref_reduces(call->kind) && ref_is_float(call->dtype);
}

// ---- The image ----------------------------------------------------------------------------------

static collective_place append(collective *c, collective_layout layout, size_t rows) {
  size_t element = ref_element_bytes(c->spec.call.dtype);
  collective_place place = {.offset = c->bytes + layout.misalignment * element,
                            .stride = (c->spec.call.hidden + layout.padding) * element};
  c->bytes = ((place.offset + rows * place.stride) / GUARD_BYTES + 2) * GUARD_BYTES;
  return place;
}

// Every rank has room for the root's tensors.
static void lay_out(collective *c) {
  const collective_rank_options *own = &c->spec.own;
  ref_collective as_root = c->spec.call;
  as_root.root = c->rank;
  size_t input_rows = ref_input_rows(&as_root, c->rank);
  size_t output_rows = ref_output_rows(&as_root, c->rank);
  c->bytes = GUARD_BYTES;
  if (!own->in_place) {
    c->input = append(c, own->input, input_rows);
    c->output = append(c, own->output, output_rows);
    return;
  }
  c->input = c->output = append(c, own->input, MAX(input_rows, output_rows));
  collective_place *smaller = input_rows < output_rows ? &c->input : &c->output;
  smaller->offset += ref_own_row(&as_root, c->rank) * smaller->stride;
}

static char *address_of(const collective *c, collective_place place, size_t rows) {
  return rows > 0 || c->spec.own.passes_unused ? c->device + place.offset : NULL;
}

static size_t stride_of(const collective *c, collective_place place) {
  const ref_collective *call = &c->spec.call;
  return place.stride == row_bytes(call) ? 0 : place.stride / ref_element_bytes(call->dtype);
}

static allsum_args args_of(const collective *c) {
  const ref_collective *call = &c->spec.call;
  return (allsum_args){.struct_size = sizeof(allsum_args),
                       .dtype = call->dtype,
                       .algorithm = c->spec.algorithm,
                       .transfer = c->spec.transfer,
                       .flags = c->spec.own.pdl,
                       .tokens = call->tokens,
                       .hidden = call->hidden,
                       .input = address_of(c, c->input, ref_input_rows(call, c->rank)),
                       .input_stride = stride_of(c, c->input),
                       .output = address_of(c, c->output, ref_output_rows(call, c->rank)),
                       .output_stride = stride_of(c, c->output),
                       .op = call->op,
                       .root = call->root};
}

static void *generate(const collective_spec *spec, int rank) {
  const ref_collective *call = &spec->call;
  size_t rows = ref_input_rows(call, rank);
  size_t words = CEIL_DIV(rows * row_bytes(call), 4);
  uint32_t *values = test_malloc(4 * words);
  uint64_t random = spec->seed * ALLSUM_MAX_RANKS + (uint64_t)rank;
  if (reduces_floats(call)) {
    ref_fill_random(call->dtype, values, rows * call->hidden, random);
  } else {
    for (size_t i = 0; i < words; i++) values[i] = random_below(&random, (size_t)1 << 32);
  }
  if (spec->fill) spec->fill(call, rank, values, rows * call->hidden);
  return values;
}

static void put(const collective *c, char *image, collective_place place, size_t rows,
                const char *values) {
  size_t bytes = row_bytes(&c->spec.call);
  for (size_t row = 0; row < rows; row++) {
    memcpy(image + place.offset + row * place.stride, values + row * bytes, bytes);
  }
}

void collective_reseed(collective *c, uint64_t seed, CUstream stream) {
  const ref_collective *call = &c->spec.call;
  c->spec.seed = seed;
  void *inputs[ALLSUM_MAX_RANKS] = {0};
  for (int rank = 0; rank < call->size; rank++) inputs[rank] = generate(&c->spec, rank);
  size_t output_rows = ref_output_rows(call, c->rank);
  void *output = test_malloc(output_rows * row_bytes(call));
  ref_collect(call, c->rank, (const void *const *)inputs, output);

  memset(c->before, GUARD, c->bytes);
  put(c, c->before, c->input, ref_input_rows(call, c->rank), inputs[c->rank]);
  memcpy(c->expected, c->before, c->bytes);
  put(c, c->expected, c->output, output_rows, output);
  gpu_upload(c->device, c->before, c->bytes, stream);

  for (int rank = 0; rank < call->size; rank++) free(inputs[rank]);
  free(output);
}

collective *collective_new(allsum_comm *comm, CUstream stream, collective_spec spec) {
  allsum_info info = info_of(comm);
  spec.call.size = info.size;
  collective *c = test_malloc(sizeof *c);
  *c = (collective){.spec = spec, .comm = comm, .rank = info.rank};
  lay_out(c);
  c->before = test_malloc(3 * c->bytes);
  c->expected = c->before + c->bytes;
  c->after = c->expected + c->bytes;
  c->device = gpu_alloc(c->bytes);
  c->args = args_of(c);
  collective_reseed(c, spec.seed, stream);
  return c;
}

void collective_free(collective *c) {
  gpu_free(c->device);
  free(c->before);
  free(c);
}

// ---- Calling and checking -----------------------------------------------------------------------

allsum_status collective_call(const collective *c, CUstream stream) {
  static __typeof__(allsum_all_reduce) *const functions[REF_KINDS] = {
      [REF_ALL_REDUCE] = allsum_all_reduce,
      [REF_REDUCE_SCATTER] = allsum_reduce_scatter,
      [REF_REDUCE] = allsum_reduce,
      [REF_ALL_GATHER] = allsum_all_gather,
      [REF_BROADCAST] = allsum_broadcast,
      [REF_ALL_TO_ALL] = allsum_all_to_all,
      [REF_GATHER] = allsum_gather,
      [REF_SCATTER] = allsum_scatter,
      [REF_ALL_GATHER_ROWS] = allsum_all_gather_rows};
  return functions[c->spec.call.kind](c->comm, &c->args, stream);
}

// The first byte of the first element that differs, or the image's size.
static size_t first_difference(const collective *c, bool nans_are_equal) {
  allsum_dtype dtype = c->spec.call.dtype;
  size_t element = ref_element_bytes(dtype);
  if (nans_are_equal) {
    return ref_first_difference(dtype, c->after, c->expected, c->bytes / element) * element;
  }
  size_t byte = 0;
  while (byte < c->bytes && c->after[byte] == c->expected[byte]) byte++;
  return byte - byte % element;
}

static unsigned long long bits_at(const collective *c, const char *image, size_t byte) {
  unsigned long long bits = 0;
  memcpy(&bits, image + byte, ref_element_bytes(c->spec.call.dtype));
  return bits;
}

static void compare(const collective *c, bool nans_are_equal) {
  size_t byte = first_difference(c, nans_are_equal);
  CHECKF(byte == c->bytes,
         "rank %d, %s: %#llx at byte %zu, not %#llx; the input is at %zu and the output at %zu",
         c->rank, collective_describe(&c->spec), bits_at(c, c->after, byte), byte,
         bits_at(c, c->expected, byte), c->input.offset, c->output.offset);
}

void collective_check(collective *c, CUstream stream) {
  gpu_download(c->after, c->device, c->bytes, stream);
  CHECKF(allsum_comm_status(c->comm, NULL) == ALLSUM_OK, "%s: %s", collective_describe(&c->spec),
         allsum_last_error());
  compare(c, reduces_floats(&c->spec.call));
}

void collective_check_poisoned(collective *c, CUstream stream) {
  const ref_collective *call = &c->spec.call;
  for (size_t row = 0; row < ref_output_rows(call, c->rank); row++) {
    memset(c->expected + c->output.offset + row * c->output.stride, POISON, row_bytes(call));
  }
  gpu_download(c->after, c->device, c->bytes, stream);
  compare(c, false);
}

void check_collective(job_rank *self, allsum_comm *comm, collective_spec spec) {
  static _Thread_local uint64_t calls;  // the same on all ranks
  spec.seed += ++calls << 20;
  collective *c = collective_new(comm, self->stream, spec);
  CHECKF(collective_call(c, self->stream) == ALLSUM_OK, "%s: %s", collective_describe(&c->spec),
         allsum_last_error());
  collective_check(c, self->stream);
  collective_free(c);
}

const char *collective_describe(const collective_spec *spec) {
  static const char *const ops[] = {"sum", "prod", "min", "max", "avg"};
  static const char *const algorithms[] = {"auto", "one-shot", "two-shot"};
  static const char *const transfers[] = {"auto", "push", "pull", "copy engine"};
  static _Thread_local char text[256];
  const ref_collective *call = &spec->call;
  const collective_rank_options *own = &spec->own;
  (void)snprintf(text, sizeof text,
                 "%s of %zu x %zu %s on %d ranks, %s, root %d, %s %s, %s, off by %zu and %zu, "
                 "padding %zu and %zu, pdl %u, seed %llu",
                 ref_kind_name(call->kind), call->tokens, call->hidden, ref_dtype_name(call->dtype),
                 call->size, ops[call->op], call->root, algorithms[spec->algorithm],
                 transfers[spec->transfer], own->in_place ? "in place" : "apart",
                 own->input.misalignment, own->output.misalignment, own->input.padding,
                 own->output.padding, own->pdl, (unsigned long long)spec->seed);
  return text;
}

// ---- Choosing specs -----------------------------------------------------------------------------

collective_spec collective_with_method(collective_spec spec, int method) {
  spec.algorithm = method == 0  ? ALLSUM_ALGORITHM_AUTO
                   : method % 2 ? ALLSUM_ONE_SHOT
                                : ALLSUM_TWO_SHOT;
  spec.transfer = (allsum_transfer)((method + 1) / 2);
  return spec;
}

// SplitMix64, so that neighbouring seeds give unrelated draws.
uint32_t random_below(uint64_t *random, size_t limit) {
  uint64_t x = *random += 0x9E3779B97F4A7C15;
  x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9;
  x = (x ^ (x >> 27)) * 0x94D049BB133111EB;
  return (uint32_t)((x >> 32) * limit >> 32);
}

static collective_layout draw_layout(uint64_t *random) {
  collective_layout layout = {0};
  if (random_below(random, 2)) layout.misalignment = random_below(random, 16);
  if (random_below(random, 2)) layout.padding = random_below(random, 17);
  return layout;
}

collective_rank_options collective_draw_rank_options(uint64_t *random, int rank) {
  bool is_aligned_and_dense = random_below(random, 3) == 0;
  uint64_t own = (uint64_t)random_below(random, UINT32_MAX) * ALLSUM_MAX_RANKS + (uint64_t)rank;
  collective_rank_options options = {0};
  options.in_place = random_below(&own, 2);
  options.passes_unused = random_below(&own, 2);
  options.pdl = random_below(&own, 4);
  if (is_aligned_and_dense) return options;
  options.input = draw_layout(&own);
  options.output = draw_layout(&own);
  return options;
}

collective_spec collective_draw_spec(uint64_t *random, const job_rank *self, ref_kind kind,
                                     size_t most_hidden) {
  collective_spec spec = {.call.kind = kind};
  ref_collective *call = &spec.call;
  call->dtype =
      (allsum_dtype)(1 + random_below(random, ref_reduces(kind) ? ALLSUM_INT64 : ALLSUM_BYTE));
  if (ref_reduces(kind)) call->op = (allsum_op)random_below(random, ALLSUM_AVG + 1);
  if (ref_has_root(kind)) call->root = (int)random_below(random, (size_t)self->size);
  call->tokens = 1 + random_below(random, kind == REF_ALL_GATHER_ROWS ? 2 * (size_t)self->size : 3);
  call->hidden = 1 + random_below(random, most_hidden);
  if (random_below(random, 2)) call->hidden = ROUND_UP(call->hidden, 16);  // whole packets
  spec.own = collective_draw_rank_options(random, self->rank);
  spec.seed = random_below(random, UINT32_MAX);
  return collective_with_method(spec, (int)random_below(random, COLLECTIVE_METHODS));
}
