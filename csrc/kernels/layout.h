// The workspace layout and the kernel arguments, shared by host C and device CUDA.
#ifndef ALLSUM_KERNELS_LAYOUT_H
#define ALLSUM_KERNELS_LAYOUT_H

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
  ALLSUM_TICK_NS = 1 << 20,  // the unit of a kernel's timeout
  ALLSUM_EMPTY_BYTE = 0xFF,  // fills the push buffers between uses
};

// The start of every workspace. Peers write `headers`, `flags`, `failure` and `probes`. Words that
// are busy at the same time lie on different cache lines.
typedef struct {
  uint64_t headers[2][ALLSUM_MAX_RANKS];                 // [parity][sender]: epoch << 32 | digest
  uint32_t flags[ALLSUM_GRID_BLOCKS][ALLSUM_MAX_RANKS];  // [block][sender]: barriers reached
  uint32_t clock;    // epoch * ALLSUM_GRID_BLOCKS, plus what the blocks that have ended have added
  uint32_t failure;  // 0, or culprit << 8 | status
  uint32_t unused[30];
  uint32_t started;    // launches
  uint32_t reporters;  // elects the thread that fills in the record
  uint32_t probes[ALLSUM_MAX_RANKS];
} allsum_control;

// What the ranks must agree on about a call. The header carries its digest.
typedef struct {
  uint64_t number;
  uint64_t tokens;
  uint64_t hidden;
  uint64_t options;
} allsum_signature;

enum {
  ALLSUM_ALARM_ABORT = 1 << ALLSUM_MAX_RANKS,  // lower bits: that rank has died or left
  ALLSUM_STOPPED_BY_PEER = 100,                // a status: the cause is in another rank's record
};

// A rank's status record, in host memory. Hosts raise `alarm`; the device writes the rest, once.
typedef struct {
  uint32_t alarm;
  uint32_t status;
  uint32_t culprit;
  uint32_t bad_probes;  // bit r: rank r's store was lost; bit 16 + r: a load from it was wrong
  allsum_signature call;
} allsum_record;

// A caller's tensor, seen as dense bytes: byte i lies in the caller's row (i + phase) / width.
typedef struct {
  char *data;  // NULL if absent
  int64_t stride;
  uint32_t width;
  uint32_t phase;
  uint32_t
      vector_rows;  // this many leading kernel rows are whole, aligned packets, under 4 GiB apart
} allsum_tensor;

typedef struct {
  allsum_tensor values;
  float offset;
} allsum_weight;

typedef struct {
  allsum_tensor residual;
  allsum_tensor residual_out;
  allsum_tensor bias;
  allsum_weight weight;
  allsum_weight pre_weight;
  float hidden;
  float eps;
  uint32_t warps;  // of a team
} allsum_norm_args;

enum {
  ALLSUM_DO_EARLY_TRIGGER = 1 << 0,
  ALLSUM_DO_STAGE = 1 << 1,        // pull: the kernel copies the input to `sources[rank]`
  ALLSUM_DO_WRITE_SINKS = 1 << 2,  // pull, two-shot: owners store their sums straight to `sinks`
  ALLSUM_DO_BIAS = 1 << 3,
  ALLSUM_DO_PRE_NORM = 1 << 4,
  ALLSUM_DO_WIDEN_WEIGHTS = 1 << 5,  // fp32 weights on a 16-bit tensor
};

// One launch. A kernel row is a token under the norm, and otherwise any run of packets that suits
// the grid. Fields stand in the order of use, since each cold line of arguments costs time.
typedef struct {
  allsum_control *control;
  uint32_t rank;
  uint32_t ranks;
  uint32_t peers;  // a bit per rank but this one
  uint32_t digest;
  uint32_t steps;          // ALLSUM_DO_*
  uint32_t ranks_inverse;  // 2^31 / ranks, rounded up
  uint32_t block_rows;
  uint32_t row_packets;
  uint32_t wire_pitch;     // packets from row to row in the buffers
  uint32_t wire_end;       // one past the last packet there
  uint32_t buffer_offset;  // of the even launches' buffer, in every workspace
  uint32_t buffer_bytes;   // the odd launches' buffer follows it
  uint32_t first_owner;  // two-shot push: moves on with each chunk, which evens out the links' load
  allsum_tensor input;
  allsum_tensor output;
  char *workspaces[ALLSUM_MAX_RANKS];
  allsum_norm_args norm;
  char *sources[ALLSUM_MAX_RANKS];
  char *sinks[ALLSUM_MAX_RANKS];
  uint32_t row_bytes;
  uint32_t bytes;
  allsum_record *record;
  uint32_t timeout_ticks;
  allsum_signature call;
} allsum_kernel_args;

#endif  // ALLSUM_KERNELS_LAYOUT_H
