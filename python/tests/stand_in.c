// Takes the place of liballsum where there is no GPU, so that the operators and their glue run on
// CPU tensors. Ranks swap their inputs through a shared file, and tools/reference does the
// arithmetic. It checks next to nothing and has no streams.
#include <fcntl.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tools/reference/collectives.h"
#include "tools/reference/compression.h"
#include "tools/reference/moe.h"
#include "tools/reference/quant.h"

enum { SLOT_BYTES = 1 << 20 };

typedef struct {
  atomic_bool aborted;
  atomic_uint_fast64_t arrivals;
  uint64_t calls[ALLSUM_MAX_RANKS];
  char slots[ALLSUM_MAX_RANKS][SLOT_BYTES];
} board;

struct allsum_comm {
  board *board;
  int rank;
  int size;
  uint64_t meetings;
  uint64_t calls;
  allsum_sum_nodes_fn sum_nodes;
};

static const char *last_error = "";

static allsum_status fail(allsum_status status, const char *why) {
  last_error = why;
  return status;
}

const char *allsum_last_error(void) { return last_error; }

const char *allsum_status_name(allsum_status status) {
  if (status == ALLSUM_ERROR_MISMATCH) return "mismatch";
  return status == ALLSUM_ERROR_ABORTED ? "aborted" : "error";
}

static void meet(allsum_comm *comm) {
  comm->meetings += (uint64_t)comm->size;
  comm->board->arrivals++;
  while (comm->board->arrivals < comm->meetings && !comm->board->aborted) sched_yield();
}

allsum_status allsum_comm_init_path(allsum_comm **comm, int rank, int size, const char *path,
                                    const allsum_config *config) {
  if (config->struct_size != sizeof *config) return fail(ALLSUM_ERROR_ARGUMENT, "struct_size");
  int file = open(path, O_RDWR | O_CREAT, 0600);
  if (file < 0 || ftruncate(file, sizeof(board)) != 0) abort();
  board *shared = mmap(NULL, sizeof(board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  close(file);
  *comm = malloc(sizeof **comm);
  if (shared == MAP_FAILED || !*comm) abort();
  **comm = (allsum_comm){.board = shared, .rank = rank, .size = size};
  meet(*comm);
  unlink(path);
  return ALLSUM_OK;
}

allsum_status allsum_comm_destroy(allsum_comm *comm) {
  if (comm) munmap(comm->board, sizeof(board));
  free(comm);
  return ALLSUM_OK;
}

allsum_status allsum_comm_abort(allsum_comm *comm) {
  comm->board->aborted = true;
  return ALLSUM_OK;
}

allsum_status allsum_comm_status(allsum_comm *comm, allsum_failure *failure) {
  (void)failure;
  if (comm->board->aborted) return fail(ALLSUM_ERROR_ABORTED, "a rank called abort");
  return comm->calls == UINT64_MAX ? fail(ALLSUM_ERROR_MISMATCH, "different calls") : ALLSUM_OK;
}

allsum_status allsum_comm_info(const allsum_comm *comm, allsum_info *info) {
  if (info->struct_size != sizeof *info) return fail(ALLSUM_ERROR_ARGUMENT, "struct_size");
  const char *bytes = getenv("ALLSUM_SERVE_UP_TO");
  info->serve_up_to = bytes ? strtoull(bytes, NULL, 10) : SLOT_BYTES;
  info->why_up_to = bytes ? "ALLSUM_SERVE_UP_TO" : "the stand-in";
  info->calls = comm->calls;
  info->rank = comm->rank;
  info->size = comm->size;
  info->device = -1;  // the index of PyTorch's CPU
  return ALLSUM_OK;
}

allsum_status allsum_comm_join_nodes(allsum_comm *comm, int nodes, allsum_sum_nodes_fn sum_nodes,
                                     void *user) {
  (void)nodes, (void)user;
  comm->sum_nodes = sum_nodes;
  return ALLSUM_OK;
}

static void *allocate(size_t bytes) {
  void *memory = calloc(bytes + 1, 1);
  if (!memory) abort();
  return memory;
}

allsum_status allsum_mem_alloc(allsum_comm *comm, size_t bytes, void **buffer) {
  (void)comm;
  *buffer = allocate(bytes);
  return ALLSUM_OK;
}

allsum_rows allsum_owned_rows(size_t tokens, int rank, int size) {
  if (rank >= size) return (allsum_rows){0, 0};
  size_t share = (tokens + (size_t)size - 1) / (size_t)size;
  size_t first = (size_t)rank * share < tokens ? (size_t)rank * share : tokens;
  return (allsum_rows){first, share < tokens - first ? share : tokens - first};
}

static size_t row_bytes(const allsum_args *args) {
  return args->hidden * ref_element_bytes(args->dtype);
}

static void copy_rows(const allsum_args *args, size_t rows, void *to, size_t to_stride,
                      const void *from, size_t from_stride) {
  size_t element = ref_element_bytes(args->dtype);
  for (size_t row = 0; to && from && row < rows; row++) {
    memcpy((char *)to + row * (to_stride ? to_stride : args->hidden) * element,
           (const char *)from + row * (from_stride ? from_stride : args->hidden) * element,
           row_bytes(args));
  }
}

static void *dense_copy(const allsum_args *args, size_t rows, const void *from, size_t stride) {
  if (!from) return NULL;
  void *dense = allocate(rows * row_bytes(args));
  copy_rows(args, rows, dense, 0, from, stride);
  return dense;
}

static void load_experts(const allsum_args *args, void *slot) {
  allsum_moe moe = *args->moe;
  void *experts = dense_copy(args, moe.rows, args->input, args->input_stride);
  void *shared = dense_copy(args, args->tokens, moe.shared, moe.shared_stride);
  moe.shared = shared;
  ref_combine_experts(args->dtype, args->tokens, args->hidden, experts, &moe, slot);
  free(experts);
  free(shared);
}

static allsum_status exchange(allsum_comm *comm, ref_kind kind, const allsum_args *args,
                              void *output, size_t output_stride) {
  allsum_status status = allsum_comm_status(comm, NULL);
  if (status != ALLSUM_OK) return status;
  comm->calls++;
  if (!args) return fail(ALLSUM_ERROR_ARGUMENT, "args is NULL");
  ref_collective call = {kind,       args->dtype,  args->op,    args->root,
                         comm->size, args->tokens, args->hidden};
  size_t input_rows = ref_input_rows(&call, comm->rank);
  size_t output_rows = ref_output_rows(&call, comm->rank);
  if (input_rows * row_bytes(args) > SLOT_BYTES) abort();
  void *slot = comm->board->slots[comm->rank];
  if (args->moe) {
    load_experts(args, slot);
  } else {
    copy_rows(args, input_rows, slot, 0, args->input, args->input_stride);
  }
  size_t count = args->tokens * args->hidden;
  if (args->compression) ref_round_trip(args->compression, args->dtype, 1, count, slot);
  comm->board->calls[comm->rank] = comm->calls;
  meet(comm);
  const void *inputs[ALLSUM_MAX_RANKS];
  for (int rank = 0; rank < comm->size; rank++) {
    inputs[rank] = comm->board->slots[rank];
    if (comm->board->calls[rank] != comm->calls) comm->calls = UINT64_MAX;
  }
  void *result = allocate(output_rows * row_bytes(args));
  ref_collect(&call, comm->rank, inputs, result);
  meet(comm);
  if (args->compression) ref_round_trip(args->compression, args->dtype, 1, count, result);
  if (comm->sum_nodes && comm->sum_nodes(NULL, result, count, args->dtype, NULL) != 0) {
    status = fail(ALLSUM_ERROR_SYSTEM, "the sum_nodes callback returned 1");
  }
  copy_rows(args, output_rows, output, output_stride, result, 0);
  free(result);
  return status;
}

#define COLLECTIVE(name, kind)                                                           \
  allsum_status name(allsum_comm *comm, const allsum_args *args, allsum_stream stream) { \
    (void)stream;                                                                        \
    if (!args) return exchange(comm, kind, NULL, NULL, 0);                               \
    return exchange(comm, kind, args, args->output, args->output_stride);                \
  }

COLLECTIVE(allsum_all_reduce, REF_ALL_REDUCE)
COLLECTIVE(allsum_reduce_scatter, REF_REDUCE_SCATTER)
COLLECTIVE(allsum_reduce, REF_REDUCE)
COLLECTIVE(allsum_all_gather, REF_ALL_GATHER)
COLLECTIVE(allsum_broadcast, REF_BROADCAST)
COLLECTIVE(allsum_all_to_all, REF_ALL_TO_ALL)
COLLECTIVE(allsum_gather, REF_GATHER)
COLLECTIVE(allsum_scatter, REF_SCATTER)
COLLECTIVE(allsum_all_gather_rows, REF_ALL_GATHER_ROWS)

allsum_status allsum_barrier(allsum_comm *comm, allsum_stream stream) {
  (void)stream;
  meet(comm);
  return ALLSUM_OK;
}

static void normalise(const allsum_args *args, const allsum_norm *given, size_t count, void *rows) {
  allsum_norm norm = *given;
  void *residual = dense_copy(args, count, given->residual, given->residual_stride);
  norm.residual = residual;
  norm.residual_out = allocate(count * row_bytes(args));
  ref_norm(args->dtype, count, args->hidden, rows, &norm, rows);
  copy_rows(args, count, given->residual_out, given->residual_out_stride, norm.residual_out, 0);
  free(norm.residual_out);
  free(residual);
}

static allsum_status fuse(allsum_comm *comm, const allsum_args *args, const allsum_norm *norm,
                          bool scatters) {
  char *sum = allocate(args->tokens * row_bytes(args));
  allsum_status status = exchange(comm, REF_ALL_REDUCE, args, sum, 0);
  bool gathers = norm->flags & ALLSUM_NORM_SHARDED;
  allsum_rows mine = scatters || gathers ? allsum_owned_rows(args->tokens, comm->rank, comm->size)
                                         : (allsum_rows){0, args->tokens};
  char *rows = sum + mine.first * row_bytes(args);
  normalise(args, norm, mine.count, rows);
  if (gathers) {
    allsum_args owned = {
        .dtype = args->dtype, .tokens = args->tokens, .hidden = args->hidden, .input = rows};
    exchange(comm, REF_ALL_GATHER_ROWS, &owned, sum, 0);
    rows = sum;
    mine.count = args->tokens;
  }
  copy_rows(args, mine.count, args->output, args->output_stride, rows, 0);
  if (norm->quant) {
    ref_quantise(&(ref_quantised){*norm->quant, mine.count, args->hidden}, args->dtype, rows);
  }
  free(sum);
  return status;
}

allsum_status allsum_all_reduce_norm(allsum_comm *comm, const allsum_args *args,
                                     const allsum_norm *norm, allsum_stream stream) {
  (void)stream;
  return fuse(comm, args, norm, false);
}

allsum_status allsum_reduce_scatter_norm(allsum_comm *comm, const allsum_args *args,
                                         const allsum_norm *norm, allsum_stream stream) {
  (void)stream;
  return fuse(comm, args, norm, true);
}
