// A trial is one all-reduce under test: its arguments and tensors on one rank, and what the CPU
// reference says they must become.
//
// All tensors lie in one buffer, the image, with guard bytes around them and between their rows.
// So checking the whole image also finds stray stores and damaged inputs.
#pragma once

#include "support/launcher/ranks.h"
#include "support/reference/quant.h"
#include "support/reference/reference.h"

// In the image's order: what a call reads, and from OUTPUT on what it writes.
typedef enum {
  INPUT,
  RESIDUAL,
  BIAS,
  WEIGHT,
  PRE_WEIGHT,
  MOE_SHARED,
  MOE_WEIGHTS,
  MOE_INDICES,
  QUANT_SCALE,
  OUTPUT,
  RESIDUAL_OUT,
  QUANT_CODES,
  QUANT_SCALES,
  OPERANDS
} operand;

// A fusion is a set of these.
enum {
  NORM = 1 << 0,
  WITH_BIAS = 1 << 1,
  WITH_RESIDUAL = 1 << 2,
  WITH_RESIDUAL_OUT = 1 << 3,
  WITH_WEIGHT = 1 << 4,
  WITH_PRE_NORM = 1 << 5,
  WITH_GEMMA_OFFSET = 1 << 6,
  WITH_FP32_WEIGHTS = 1 << 7,
  PLAIN = 0,
  LLAMA = NORM | WITH_RESIDUAL | WITH_RESIDUAL_OUT | WITH_WEIGHT,
  BIASED = LLAMA | WITH_BIAS,
  PRE_POST = BIASED | WITH_PRE_NORM,
};

// Under MoE, the shared expert stands in for the input.
typedef enum {
  APART,
  OUTPUT_OVER_INPUT,
  RESIDUAL_OVER_ITSELF,
  BOTH_IN_PLACE,
  RESIDUAL_OVER_INPUT,
  CROSSED,  // and the output over the residual
  ALIASINGS,
} aliasing;

// The transfers, and pull with each kind of zero copy.
typedef enum {
  AUTO,
  PUSH,
  PULL,
  COPY_ENGINE,
  ZERO_COPY,
  ZERO_COPY_BOTH,
  ZERO_COPY_AUTO,
  MODES
} mode;

typedef struct {
  allsum_format format;  // 0 for none
  allsum_layout layout;
  size_t group;
  bool without_output;
  float scale;  // 0 for one that depends on the seed, and suits the data
} trial_quant;

typedef enum { UNWEIGHTED, WEIGHTED, WEIGHTED_IN_FP32, WEIGHTINGS } weighting;

typedef struct {
  size_t top_k;  // 0 for none
  bool is_dense;
  weighting weighting;
  bool has_shared;
  float routed_scale;    // 0 for 1
  bool differs_by_rank;  // ranks after the first then change all of the above
} trial_moe;

// The last is allsum_reduce_scatter_norm. Owned rows lie where they would in the whole tensor. A
// rank that owns none passes NULL for them if the tensors are APART.
typedef enum { REPLICATED, SHARDED, SCATTERED } sharding;

typedef struct trial_spec {
  allsum_dtype dtype;
  allsum_algorithm algorithm;
  mode mode;
  unsigned fusion;
  unsigned pdl;  // ALLSUM_PDL and ALLSUM_PDL_EARLY_TRIGGER
  aliasing aliasing;
  size_t tokens;
  size_t hidden;
  size_t misalignment;  // in elements
  size_t padding;       // elements between rows
  uint64_t seed;
  trial_quant quant;
  trial_moe moe;
  sharding sharding;
  allsum_compression compression;
  // Overwrites an operand's random, dense values. `rank` is 0 for all but the input and MoE's.
  void (*fill)(const struct trial_spec *spec, operand which, int rank, void *values, size_t count);
} trial_spec;

// Every format with each of its groups and layouts, and every form of MoE, numbered from 0.
enum { QUANT_FORMS = 20, MOE_FORMS = 12 };
trial_quant quant_form(size_t number);
trial_moe moe_form(size_t number, size_t top_k);

typedef struct {
  bool exists;
  allsum_dtype dtype;
  size_t rows, columns;
  size_t element, offset, stride;  // in bytes
  allsum_rows held;                // the rows that this rank has
} trial_place;

typedef struct {
  trial_spec spec;
  allsum_comm *comm;
  int rank, size;
  trial_place places[OPERANDS];
  void *inputs[ALLSUM_MAX_RANKS];  // dense, on the host; under MoE, once combined
  void *values[OPERANDS];          // likewise, and whole: the norm's operands and results
  size_t bytes;
  char *before, *expected, *after;  // host images
  char *device;
  allsum_args args;
  allsum_norm norm;
  allsum_moe moe;
  allsum_quant quant;
} trial;

// Never NULL, even for 0 bytes.
void *test_malloc(size_t bytes);

// Collective under zero copy. Uploads the image, after the stream's earlier work.
trial *trial_new(allsum_comm *comm, CUstream stream, trial_spec spec);
void trial_free(trial *t);
void trial_free_host_part(trial *t);  // once the image on the device is gone

// Makes and uploads other data at the same addresses.
void trial_reseed(trial *t, uint64_t seed, CUstream stream);

// Points the call at another copy of the image.
void trial_retarget(trial *t, char *device);

allsum_status trial_call(const trial *t, CUstream stream);

// Downloads the image into `after`.
void trial_fetch(trial *t, CUstream stream);
float trial_result(const trial *t, operand which, size_t row, size_t column);

// The codes and scales in one of the host images.
ref_quantised trial_quantised(const trial *t, char *image);

// Of the fetched image. Says on stderr what differs.
bool trial_matches(const trial *t);

// Whether every bit of the results is set, and all else is intact. The second lets any byte of an
// earlier row be right instead.
bool trial_is_poisoned(const trial *t);
bool trial_is_poisoned_from(const trial *t, size_t first_lost_row);

// Valid until this thread's next call.
const char *trial_describe(const trial_spec *spec);
