// The workspace layout and the kernel arguments, shared by host C and device CUDA.
#pragma once

#include <stdint.h>

#include "allsum.h"

enum {
  ALLSUM_PACKET_BYTES = 16,   // what one thread moves at once
  ALLSUM_SLICE_PACKETS = 32,  // what one warp moves at once
  ALLSUM_SLICE_BYTES = ALLSUM_PACKET_BYTES * ALLSUM_SLICE_PACKETS,
  ALLSUM_BLOCK_WARPS = 16,
  ALLSUM_BLOCK_TEAMS = 8,
  ALLSUM_CLUSTER_BLOCKS = 8,
  ALLSUM_GRID_BLOCKS = 256,
  ALLSUM_PARTS_SLOTS_PER_RANK = 4,  // in an inbox; see push_parts.cu
  ALLSUM_TICK_NS = 1 << 20,         // the unit of a kernel's timeout
  ALLSUM_SENTINEL_BYTE = 0xFF,      // fills the push buffers between uses; see push.cuh
};

// The control words. Each rank has two sets: one at the start of its workspace, where peers write
// `headers`, `flags`, `failure` and `probes`, and a local one for the words that it writes itself.
// Words that are busy at the same time lie on different cache lines.
typedef struct {
  uint64_t headers[2][ALLSUM_MAX_RANKS];                 // [parity][sender]: epoch << 32 | digest
  uint32_t flags[ALLSUM_GRID_BLOCKS][ALLSUM_MAX_RANKS];  // [block][sender]: barriers reached
  uint32_t failure;                                      // 0, or culprit << 8 | status
  uint32_t generation;     // of the communicator that owns the local words; loaded with `failure`
  uint32_t epoch_counter;  // epoch * ALLSUM_GRID_BLOCKS, plus the finished blocks' increments
  uint32_t skips;          // since the communicator joined other nodes
  uint32_t unused[28];
  uint32_t started;    // launches
  uint32_t reporters;  // elects the thread that fills in the record
  uint32_t probes[ALLSUM_MAX_RANKS];
} allsum_control;

// What the ranks must agree on about a call. The header carries a digest of all but its number.
typedef struct {
  uint64_t number;
  uint64_t tokens;
  uint64_t hidden;
  uint64_t options;
} allsum_signature;

enum {
  ALLSUM_ALARM_ABORT = 1 << ALLSUM_MAX_RANKS,  // lower bits: that rank has died or left
};

// Statuses that only a record holds. The host turns each into an allsum_status.
enum {
  ALLSUM_STOPPED_BY_PEER = 100,  // the cause is in another rank's record
  ALLSUM_OUT_OF_STEP,            // the culprit has skipped a call that another rank made
  ALLSUM_OUTDATED_GRAPH,
  ALLSUM_NODES_OUT_OF_STEP,
  ALLSUM_OTHER_NODE_FAILED,
};

// A rank's status record, in host memory. Hosts raise `alarm`, and the device writes the failure,
// once.
typedef struct {
  uint32_t alarm;
  uint32_t status;
  uint32_t culprit;
  uint32_t bad_probes;  // bit r: rank r's store was lost; bit 16 + r: a load from it was wrong
  allsum_signature call;
  uint64_t enqueued;  // by its host: the number of its latest call, or 0 once it has captured any
} allsum_status_record;

// A caller's tensor, seen as dense bytes: byte i lies in the caller's row (i + phase) / width.
typedef struct {
  char *data;  // NULL if absent
  int64_t stride;
  int64_t part_stride;  // 0 unless it has a part for each rank
  uint64_t width;
  uint64_t phase;
  uint32_t vector_rows;  // leading kernel rows that are whole, aligned packets, under 4 GiB apart
} allsum_tensor;

typedef struct {
  allsum_tensor values;
  float offset;
} allsum_weight;

typedef struct {
  float hidden;
  float hidden_inverse;
  float eps;
  uint32_t warps;  // of a team
  allsum_tensor residual;
  allsum_tensor residual_out;
  allsum_weight weight;
  allsum_tensor bias;
  allsum_weight pre_weight;
} allsum_norm_args;

// Group g's scale lies g / 4 * quad_stride + g % 4 * group_stride bytes into its row's.
typedef struct {
  char *codes;
  char *scales;
  const float *scale;
  uint64_t codes_stride;
  uint64_t scales_stride;  // from row to row, or from tile to tile if swizzled
  uint64_t quad_stride;
  uint64_t group_stride;
  uint32_t part_rows;
  uint32_t row_codes;      // bytes
  uint32_t groups;         // of a row; 1 with a scale per token, and 0 with none
  uint32_t padded_groups;  // the scales from `groups` to here are zeroed
  uint32_t pad_from_row;   // if not 0, so are the rows from here to the end of a swizzled tile
  uint8_t format;
  uint8_t group_shift;  // log2 of a group's packets
  uint8_t is_swizzled;
  uint8_t is_aligned;  // the codes of each packet are
} allsum_quant_args;

// Token t's expert k has slot t * token_step + k * expert_step in `indices` and `weights`.
typedef struct {
  const uint32_t *indices;  // if NULL, the slot is the row
  const char *weights;
  uint32_t token_step;
  uint32_t expert_step;
  uint32_t top_k;
  uint32_t rows;
  uint32_t has_fp32_weights;
  float routed_scale;
  allsum_tensor shared;
} allsum_moe_args;

// For the exchanges of parts; csrc/kernels/exchange/parts.cuh explains them. A mask has a bit per
// rank.
typedef struct {
  uint32_t targets;    // get this rank's input
  uint32_t terms;      // are reduced here: all ranks, one or none
  uint32_t receivers;  // peers that get the result
  uint32_t senders;    // have a part in this rank's output
  uint32_t op;
  uint32_t short_part;  // has less than the launch's bytes, and later ones have nothing
  uint32_t short_wire_end;
  uint32_t short_bytes;
  uint32_t staged_pitch;   // pull: bytes from one staged part to the next
  uint32_t result_offset;  // pull: in the buffer
  uint32_t rows;           // of a whole part, under the norm
  uint64_t bytes;          // of a whole part
} allsum_parts_args;

// The optional work of a launch.
enum {
  ALLSUM_FEATURE_EARLY_TRIGGER = 1 << 0,
  ALLSUM_FEATURE_STAGE = 1 << 1,         // pull: the kernel copies the input to its buffer
  ALLSUM_FEATURE_PEER_OUTPUTS = 1 << 2,  // pull, two-shot: sums go straight to `peer_outputs`
  ALLSUM_FEATURE_SCATTER = 1 << 3,       // parts: each target gets a part of its own
  ALLSUM_FEATURE_RELAY = 1 << 4,         // parts: gather the reduced parts, not the inputs
  ALLSUM_FEATURE_TRIGGER_LAST = 1 << 5,  // parts: no PDL trigger before the headers are in

  // Basic kernels lack these.
  ALLSUM_FEATURE_PRE_NORM = 1 << 8,
  ALLSUM_FEATURE_FP32_WEIGHTS = 1 << 9,  // fp32 weights on a 16-bit tensor
  ALLSUM_FEATURE_QUANTISE = 1 << 10,
  ALLSUM_FEATURE_MOE = 1 << 11,
  ALLSUM_FEATURE_SKIP_NORM = 1 << 12,
  ALLSUM_FEATURE_BIAS = 1 << 13,
  ALLSUM_FUSION_FEATURES = 0xFF << 8,

  // Only fallback kernels have these.
  ALLSUM_FEATURE_FENCE_HEADERS = 1 << 16,
  ALLSUM_FEATURE_COMPRESS_FP8 = 1 << 17,
  ALLSUM_FEATURE_COMPRESS_BF16 = 1 << 18,
  ALLSUM_FEATURE_REDUCE_TO_SHARD = 1 << 19,  // this and the next: the halves of a multi-node sum
  ALLSUM_FEATURE_GATHER_SHARDS = 1 << 20,
  ALLSUM_FEATURE_OTHER_OP = 1 << 21,  // parts: not a sum
  ALLSUM_FALLBACK_FEATURES = 0xFF << 16,
};

// One launch. A kernel row is a token under the norm, and otherwise any run of packets that suits
// the grid. Fields stand in the order of use, since each cold line of arguments costs time.
typedef struct {
  allsum_control *control;
  allsum_control *local;
  uint32_t generation;
  uint32_t rank;
  uint32_t ranks;
  uint32_t peers;  // a bit per rank but this one
  uint32_t digest;
  uint32_t features;       // ALLSUM_FEATURE_*
  uint32_t ranks_inverse;  // 2^31 / ranks, rounded up
  uint32_t block_rows;
  uint32_t row_packets;
  uint32_t wire_pitch;     // packets from row to row in the buffers
  uint32_t wire_end;       // one past the last packet there
  uint32_t buffer_offset;  // of the even launches' buffer, in every workspace
  uint32_t buffer_bytes;   // the odd launches' buffer follows it
  uint32_t first_owner;  // two-shot push: moves on with each chunk, which evens out the links' load
  uint32_t inbox_slots;
  uint32_t staged_sources;  // a bit per rank
  allsum_tensor input;
  allsum_tensor output;
  char *workspaces[ALLSUM_MAX_RANKS];
  allsum_norm_args norm;
  uint32_t first_row;  // of this launch, in the call
  uint32_t row_bytes;
  uint32_t bytes;
  uint32_t timeout_ticks;
  allsum_quant_args quant;
  allsum_moe_args moe;
  allsum_parts_args parts;
  char *sources[ALLSUM_MAX_RANKS];
  char *peer_outputs[ALLSUM_MAX_RANKS];
  allsum_status_record *record;
  uint32_t *saw_outdated_launch;
  allsum_signature call;
} allsum_kernel_args;
