/* allsum: all-reduce with fused RMSNorm for the GPUs of one machine.
 *
 * Each call is marked collective (every rank makes it, in the same order) or local, and blocking or
 * stream-ordered. One thread at a time may use a communicator, except where a call says otherwise.
 * The library keeps no pointer of the caller's beyond the work that a call enqueues. It never exits
 * or prints unasked, and leaves the current CUDA context as it found it.
 */
#ifndef ALLSUM_H
#define ALLSUM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ALLSUM_VERSION 100 /* major * 10000 + minor * 100 + patch */
#define ALLSUM_MAX_RANKS 16
#define ALLSUM_MAX_NORM_HIDDEN 32768

typedef struct allsum_comm allsum_comm;
typedef struct CUstream_st *allsum_stream; /* a cudaStream_t or CUstream */

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum allsum_status {
  ALLSUM_OK = 0,
  ALLSUM_ERROR_ARGUMENT = 1, /* a bad argument or setting; nothing was launched */
  ALLSUM_ERROR_UNSUPPORTED =
      2,                      /* no driver, too old a GPU, or ranks that cannot reach each other */
  ALLSUM_ERROR_SYSTEM = 3,    /* the operating system or the caller's callback failed */
  ALLSUM_ERROR_CUDA = 4,      /* a driver call failed */
  ALLSUM_ERROR_TIMEOUT = 5,   /* a rank did not arrive in time */
  ALLSUM_ERROR_MISMATCH = 6,  /* ranks disagree on a call or a setting */
  ALLSUM_ERROR_ABORTED = 7,   /* a rank called abort, or destroy with a call still waiting */
  ALLSUM_ERROR_RANK_LOST = 8, /* a rank that was needed has died or left */
  ALLSUM_ERROR_OVERLAP = 9,   /* two launches of one communicator ran at once */
} allsum_status;

/* Local. The ALLSUM_VERSION that the library was built with. */
int allsum_version(void);

/* Local. A short, static name such as "timeout". */
const char *allsum_status_name(allsum_status status);

/* Local. Explains this thread's latest failed call. The text lasts until its next one. */
const char *allsum_last_error(void);

/* ---- Communicators --------------------------------------------------------------------------- */

#define ALLSUM_CURRENT_DEVICE (-1)
#define ALLSUM_FROM_LAUNCHER (-1)

/* A field left at zero takes its environment variable, or else its default. */
typedef struct allsum_config {
  size_t struct_size;
  int device;     /* a CUDA device number, or ALLSUM_CURRENT_DEVICE for the current context */
  int max_blocks; /* ALLSUM_MAX_BLOCKS: most blocks, and so SMs, of a launch; lowest wins */
  size_t workspace_bytes;   /* ALLSUM_WORKSPACE: 256 KiB to 4 GiB, the same on all ranks; 128 MiB */
  uint64_t timeout_ms;      /* ALLSUM_TIMEOUT: a kernel's longest wait for a peer; 10 minutes */
  uint64_t init_timeout_ms; /* ALLSUM_INIT_TIMEOUT: the same for blocking calls; 10 minutes */
  const char *profile;      /* ALLSUM_PROFILE: a file from allsum-tune, the same on all ranks */
  const char *job;          /* ALLSUM_JOB: keeps apart jobs that share a rendezvous path */
} allsum_config;

#define ALLSUM_CONFIG_INIT {sizeof(allsum_config), ALLSUM_CURRENT_DEVICE, 0, 0, 0, 0, NULL, NULL}

/* Gathers `bytes` from each rank into `all`, in rank order. Returns 0 on success. */
typedef int (*allsum_all_gather_fn)(void *user, const void *mine, void *all, size_t bytes);

/* The three ways in are collective and blocking, and succeed or fail on all ranks together.
 * `config` may be NULL. The caller owns the result and passes it to allsum_comm_destroy. */

/* Ranks meet through `all_gather`, which is called only during this call, on this thread. */
allsum_status allsum_comm_init(allsum_comm **comm, int rank, int size,
                               allsum_all_gather_fn all_gather, void *user,
                               const allsum_config *config);

/* Ranks meet through a short-lived file whose name starts with `path`. With ALLSUM_FROM_LAUNCHER
 * for both, `rank` and `size` come from torchrun, Open MPI or Slurm. */
allsum_status allsum_comm_init_path(allsum_comm **comm, int rank, int size, const char *path,
                                    const allsum_config *config);

/* All ranks in this process: comms[r] runs on devices[r], or on device r if `devices` is NULL.
 * Give each rank a stream of its own. */
allsum_status allsum_comm_init_all(allsum_comm **comms, int size, const int *devices,
                                   const allsum_config *config);

/* Local and blocking: waits for the device, never for a peer. Synchronise first, since a call that
 * still waits for a peer is cut short, which returns ALLSUM_ERROR_ABORTED. The communicator and its
 * allsum_mem_alloc buffers are released whatever the result. NULL is accepted. */
allsum_status allsum_comm_destroy(allsum_comm *comm);

/* Local, from any thread. Fails the communicator on every rank and frees its waiting kernels. */
allsum_status allsum_comm_abort(allsum_comm *comm);

typedef struct allsum_failure {
  size_t struct_size;
  int rank;      /* the rank at fault, or -1 */
  uint64_t call; /* the failed call, counted from 1, or 0 if no call was cut short */
} allsum_failure;

#define ALLSUM_FAILURE_INIT {sizeof(allsum_failure), -1, 0}

/* Local, from any thread, with no CUDA call. Results are valid if this returns ALLSUM_OK after
 * their stream has finished. A failure is permanent. `failure` may be NULL. */
allsum_status allsum_comm_status(allsum_comm *comm, allsum_failure *failure);

/* Local. Runs the calling thread on the CPUs of the GPU's NUMA node, if the machine names one. */
allsum_status allsum_bind_thread(int device);

/* ---- Buffers for zero copy ------------------------------------------------------------------- */

/* Collective and blocking, with equal `bytes`. Returns device memory that the peers have mapped. */
allsum_status allsum_mem_alloc(allsum_comm *comm, size_t bytes, void **buffer);

/* Local and blocking: waits for the device, never for a peer. NULL is accepted. */
allsum_status allsum_mem_free(allsum_comm *comm, void *buffer);

/* ---- All-reduce ------------------------------------------------------------------------------ */

typedef enum allsum_dtype {
  ALLSUM_FLOAT16 = 1,
  ALLSUM_BFLOAT16 = 2,
  ALLSUM_FLOAT32 = 3,
} allsum_dtype;

/* Neither the algorithm nor the transfer changes a result's bits. */
typedef enum allsum_algorithm {
  ALLSUM_ALGORITHM_AUTO = 0,
  ALLSUM_ONE_SHOT = 1, /* every rank sums everything */
  ALLSUM_TWO_SHOT = 2, /* each rank sums a share, and the ranks exchange the sums */
} allsum_algorithm;

typedef enum allsum_transfer {
  ALLSUM_TRANSFER_AUTO = 0,
  ALLSUM_PUSH = 1,        /* store into the peers' memory; no barrier */
  ALLSUM_PULL = 2,        /* load from the peers' memory, staged by the kernel unless zero copy */
  ALLSUM_COPY_ENGINE = 3, /* pull, staged by the copy engine */
} allsum_transfer;

enum {
  /* Start while the stream's previous kernel ends (programmatic dependent launch). No effect below
   * sm_90. */
  ALLSUM_PDL = 1 << 0,
  /* Let the next kernel, if it is launched with PDL, start before the exchange, not after it. */
  ALLSUM_PDL_EARLY_TRIGGER = 1 << 1,
  /* Peers may read `input` where it lies. All ranks pass the same allsum_mem_alloc buffer, offset
   * and stride, and either all of them or none write over it. */
  ALLSUM_ZERO_COPY = 1 << 2,
  /* With ALLSUM_ZERO_COPY: `output` meets the same terms, and peers may write it. */
  ALLSUM_ZERO_COPY_OUTPUT = 1 << 3,
};

/* Tensors are `tokens` rows of `hidden` elements in device memory, aligned to their element. A
 * stride counts the elements from row to row; 0 means `hidden`. Pointers, strides and the PDL flags
 * may differ between ranks; the rest may not. An output may be exactly an input, with the same
 * stride. Any other overlap with an output is refused. */
typedef struct allsum_args {
  size_t struct_size;
  allsum_dtype dtype;
  allsum_algorithm algorithm;
  allsum_transfer transfer;
  unsigned flags;
  size_t tokens;
  size_t hidden;
  const void *input;
  size_t input_stride;
  void *output;
  size_t output_stride;
} allsum_args;

#define ALLSUM_ARGS_INIT  \
  {sizeof(allsum_args),   \
   (allsum_dtype)0,       \
   ALLSUM_ALGORITHM_AUTO, \
   ALLSUM_TRANSFER_AUTO,  \
   0,                     \
   1,                     \
   0,                     \
   NULL,                  \
   0,                     \
   NULL,                  \
   0}

enum {
  ALLSUM_NORM_PRE = 1 << 0,          /* also normalise before the residual is added */
  ALLSUM_NORM_FP32_WEIGHTS = 1 << 1, /* `weight` and `pre_weight` are fp32, whatever the dtype */
};

/* With T() rounding to the dtype, and all else in correctly rounded fp32:
 *
 *   a = T(sum + bias)
 *   a = norm(a, pre_weight)              with ALLSUM_NORM_PRE
 *   residual_out = T(a + residual)
 *   output = norm(residual_out, weight)
 *   norm(v, w) = T(v * rsqrt(mean(v * v) + eps) * (weight_offset + w))
 *
 * Any pointer may be NULL, which leaves out its term, its factor or its store. */
typedef struct allsum_norm {
  size_t struct_size;
  unsigned flags;
  float eps;
  float weight_offset; /* 1 for Gemma */
  const void *bias;
  const void *pre_weight;
  const void *weight;
  const void *residual;
  size_t residual_stride;
  void *residual_out;
  size_t residual_out_stride;
} allsum_norm;

#define ALLSUM_NORM_INIT {sizeof(allsum_norm), 0, 1e-6F, 0.0F, NULL, NULL, NULL, NULL, 0, NULL, 0}

/* Collective and stream-ordered. output = T(x0 + x1 + ...), summed in fp32 in rank order.
 *
 * Allocates and synchronises nothing, and can be captured in a CUDA graph. Eager calls run in the
 * order they were made, even across streams; the caller orders graphs. If a peer fails the call,
 * its outputs become NaN and allsum_comm_status says why. */
allsum_status allsum_all_reduce(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* The same, with `norm` applied to each row of the sum in the same kernel. */
allsum_status allsum_all_reduce_norm(allsum_comm *comm, const allsum_args *args,
                                     const allsum_norm *norm, allsum_stream stream);

/* ---- Introspection --------------------------------------------------------------------------- */

/* Launches enqueued or captured, by path. */
typedef struct allsum_counters {
  uint64_t push;
  uint64_t pull;
  uint64_t copy_engine;
  uint64_t zero_copy;
} allsum_counters;

typedef struct allsum_info {
  size_t struct_size;
  int rank;
  int size;
  int device;
  int numa_node;     /* -1 if the machine names none */
  int ranks_per_gpu; /* on the fullest GPU */
  int max_blocks;    /* the agreed limit of a launch */
  size_t workspace_bytes;
  const char *tuning; /* static text: where the automatic choice comes from */
  uint64_t calls;     /* refused and empty ones included */
  allsum_counters one_shot;
  allsum_counters two_shot;
} allsum_info;

#define ALLSUM_INFO_INIT \
  {sizeof(allsum_info), 0, 0, 0, 0, 0, 0, 0, NULL, 0, {0, 0, 0, 0}, {0, 0, 0, 0}}

/* Local. */
allsum_status allsum_comm_info(const allsum_comm *comm, allsum_info *info);

typedef struct allsum_plan {
  size_t struct_size;
  allsum_algorithm algorithm;
  allsum_transfer transfer;
  int zero_copy; /* whether peers read the input where it lies */
  int blocks;
  int threads;
  int cluster;
  size_t launches;
} allsum_plan;

#define ALLSUM_PLAN_INIT \
  {sizeof(allsum_plan), ALLSUM_ALGORITHM_AUTO, ALLSUM_TRANSFER_AUTO, 0, 0, 0, 0, 0}

/* Local. What a call with these arguments would run. `norm` is NULL for the plain all-reduce. */
allsum_status allsum_plan_all_reduce(const allsum_comm *comm, const allsum_args *args,
                                     const allsum_norm *norm, allsum_plan *plan);

#ifdef __cplusplus
}
#endif

#endif /* ALLSUM_H */
