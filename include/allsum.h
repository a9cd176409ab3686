/* allsum: collectives for tensor-parallel inference, with the work around them fused in.
 *
 * Each call is marked collective (every rank makes it, in the same order) or local, and blocking or
 * stream-ordered. Any thread may make any call; those on one communicator take turns. The library
 * keeps no pointer of the caller's beyond the work that a call enqueues. It never exits or prints
 * unasked, and leaves the current CUDA context as it found it.
 *
 * Start each struct from its _INIT macro. Structs grow at the end, and a program that was built
 * against an older header gets the defaults of the fields that it lacks.
 */
#ifndef ALLSUM_H
#define ALLSUM_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ALLSUM_VERSION 200 /* major * 10000 + minor * 100 + patch */
#define ALLSUM_MAX_RANKS 16
#define ALLSUM_MAX_NORM_HIDDEN 32768

typedef struct allsum_comm allsum_comm;
typedef struct CUstream_st *allsum_stream; /* a cudaStream_t or CUstream */

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef enum allsum_status {
  ALLSUM_OK = 0,
  ALLSUM_ERROR_ARGUMENT = 1,    /* a bad argument or setting; no output was written */
  ALLSUM_ERROR_UNSUPPORTED = 2, /* no driver, too old a GPU, or no way between two ranks */
  ALLSUM_ERROR_SYSTEM = 3,      /* the operating system or the caller's callback failed */
  ALLSUM_ERROR_CUDA = 4,        /* a driver call failed */
  ALLSUM_ERROR_TIMEOUT = 5,     /* a rank did not arrive in time */
  ALLSUM_ERROR_MISMATCH = 6,    /* ranks disagree on a call or a setting */
  ALLSUM_ERROR_ABORTED = 7,     /* a rank called abort, or the communicator is destroyed */
  ALLSUM_ERROR_RANK_LOST = 8,   /* a rank that was needed has died or left */
  ALLSUM_ERROR_OVERLAP = 9,     /* two launches of one communicator ran at once */
  ALLSUM_ERROR_INDEX = 10,      /* a kernel met an expert index that is out of range */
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

/* Where the workspace lives. */
typedef enum allsum_transport {
  ALLSUM_TRANSPORT_AUTO = 0, /* peer, unless some pair of ranks fails the test at init */
  ALLSUM_TRANSPORT_PEER = 1, /* in the GPUs' memory */
  ALLSUM_TRANSPORT_HOST = 2, /* in pinned host memory, for GPUs with no peer access */
} allsum_transport;

enum {
  /* The program itself keeps each graph's replay apart from the communicator's other replays and
   * eager calls, which saves two event nodes in each graph. ALLSUM_ORDER_GRAPHS=off sets it too. */
  ALLSUM_CALLER_ORDERS_GRAPHS = 1 << 0,
};

/* A field left at zero takes its environment variable, or else its default. */
typedef struct allsum_config {
  size_t struct_size;
  int device;     /* a CUDA device number, or ALLSUM_CURRENT_DEVICE for the current context */
  int max_blocks; /* ALLSUM_MAX_BLOCKS: most blocks, and so SMs, of a launch; 32 or fewer */
  size_t workspace_bytes; /* ALLSUM_WORKSPACE: the same on all ranks; 128 MiB, or 16 on the host */
  uint64_t timeout_ms;    /* ALLSUM_TIMEOUT: a kernel's longest wait for a peer; 10 minutes */
  uint64_t init_timeout_ms;   /* ALLSUM_INIT_TIMEOUT: the same for blocking calls; 10 minutes */
  const char *profile;        /* ALLSUM_PROFILE: a file from allsum-tune, the same on all ranks */
  const char *job;            /* ALLSUM_JOB: keeps apart jobs that share a rendezvous path */
  allsum_transport transport; /* ALLSUM_TRANSPORT: auto, peer or host; the same on all ranks */
  uint64_t flags;
} allsum_config;

#define ALLSUM_CONFIG_INIT \
  {sizeof(allsum_config), ALLSUM_CURRENT_DEVICE, 0, 0, 0, 0, NULL, NULL, ALLSUM_TRANSPORT_AUTO, 0}

/* Gathers `bytes` from each rank into `all`, in rank order. Returns 0 on success. */
typedef int (*allsum_all_gather_fn)(void *user, const void *mine, void *all, size_t bytes);

/* The three init calls are collective and blocking, and succeed or fail on all ranks together.
 * Only a bad `rank`, `size` or `path` is refused on its rank alone, and the others then time out.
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

/* Local and blocking: waits for the device, so queued calls finish, or fail within the timeout.
 * Returns the communicator's failure, unless an earlier call has returned it. Whatever the result,
 * the handle is then refused with an error, and the allsum_mem_alloc buffers are freed.
 *
 * Replaying one of its graphs afterwards is safe: it gives NaN, and fails the communicators made
 * since on that device. Does nothing with NULL, or in a forked child. */
allsum_status allsum_comm_destroy(allsum_comm *comm);

/* Local, and waits for no other call, not even destroy. Fails the communicator on every rank and
 * frees its waiting kernels. */
allsum_status allsum_comm_abort(allsum_comm *comm);

typedef struct allsum_failure {
  size_t struct_size;
  int rank;      /* the rank at fault, or -1 */
  uint64_t call; /* the failed call, counted from 1, or 0 if no call was cut short */
} allsum_failure;

#define ALLSUM_FAILURE_INIT {sizeof(allsum_failure), -1, 0}

/* Local, and waits for no other call. It makes no CUDA call. Results are valid if this returns
 * ALLSUM_OK after their stream has finished. A failure is permanent. `failure` may be NULL. */
allsum_status allsum_comm_status(allsum_comm *comm, allsum_failure *failure);

/* Local. Runs the calling thread on the CPUs of the GPU's NUMA node, if the machine names one. */
allsum_status allsum_bind_thread(int device);

/* ---- Buffers for zero copy ------------------------------------------------------------------- */

/* Collective and blocking, with equal `bytes`. Returns device memory that the peers have mapped.
 * Under the host transport they have not, and zero-copy calls stage their input. */
allsum_status allsum_mem_alloc(allsum_comm *comm, size_t bytes, void **buffer);

/* Local. Lets a buffer outlive allsum_comm_destroy, as plain device memory. The caller then frees
 * it with allsum_mem_free, which still accepts the destroyed handle for that. */
allsum_status allsum_mem_keep(allsum_comm *comm, void *buffer);

/* Local and blocking: waits for the device. NULL is accepted. Memory that a graph's calls use, or
 * that a peer has mapped, is freed by the first init, allocation, free or destroy after that ends.
 */
allsum_status allsum_mem_free(allsum_comm *comm, void *buffer);

/* ---- Arguments ------------------------------------------------------------------------------- */

typedef enum allsum_dtype {
  ALLSUM_FLOAT16 = 1,
  ALLSUM_BFLOAT16 = 2,
  ALLSUM_FLOAT32 = 3,
  ALLSUM_INT32 = 4,
  ALLSUM_INT64 = 5,
  ALLSUM_BYTE = 6, /* for moving data of any type; it cannot be reduced */
} allsum_dtype;

/* Terms are combined in rank order. Floats are combined in fp32 and rounded once. Integers wrap. */
typedef enum allsum_op {
  ALLSUM_SUM = 0,
  ALLSUM_PROD = 1,
  ALLSUM_MIN = 2, /* as in NCCL, a NaN loses to any number; -0 is less than 0 */
  ALLSUM_MAX = 3,
  ALLSUM_AVG = 4, /* the sum, divided by the ranks; towards zero for integers */
} allsum_op;

/* Neither the algorithm nor the transfer changes a result's bits. A call that cannot use the one
 * that it names takes the nearest that it can, which allsum_plan_all_reduce shows. */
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
  /* Let the next kernel, if it is launched with PDL, start before the exchange, not after it.
   * That kernel then holds SMs while this one waits, so only the first communicator to ask on a GPU
   * does so. */
  ALLSUM_PDL_EARLY_TRIGGER = 1 << 1,
  /* Peers may read `input` where it lies. All ranks pass the same allsum_mem_alloc buffer, offset
   * and stride, and either all of them or none write over it. */
  ALLSUM_ZERO_COPY = 1 << 2,
  /* With ALLSUM_ZERO_COPY: `output` meets the same terms, and peers may write it. */
  ALLSUM_ZERO_COPY_OUTPUT = 1 << 3,
};

/* Lossy, for slow links. With Q() the round trip through the format, a sum of floats becomes
 * Q(T(Q(x0) + Q(x1) + ...)), under either algorithm and on every rank. docs/fusions.md defines Q.
 */
typedef enum allsum_compression {
  ALLSUM_COMPRESS_NONE = 0,
  ALLSUM_COMPRESS_FP8 = 1,  /* e4m3, with a power-of-two scale for each 16 bytes of the tensor */
  ALLSUM_COMPRESS_BF16 = 2, /* for fp32 tensors */
} allsum_compression;

enum { ALLSUM_MOE_FP32_WEIGHTS = 1 << 0 }; /* `weights` are fp32, whatever the dtype */

/* Combines a mixture of experts before the exchange. `input` then holds `rows` expert rows, and
 * token t contributes, with each step one fused multiply-add in fp32:
 *
 *   total = 0;  for k < top_k: total += weight(t, k) * input[row(t, k)]
 *   x = T(routed_scale * total + shared[t])
 *
 * With `indices`, row(t, k) = indices[t * top_k + k] and weight(t, k) = weights[t * top_k + k]. An
 * index of -1 skips its term, and any other outside `rows` fails with ALLSUM_ERROR_INDEX.
 * Without, the experts are dense: row(t, k) = k * tokens + t, which also indexes `weights`.
 *
 * Its fields may differ between ranks. No output may overlap `input`; one may be exactly `shared`.
 */
typedef struct allsum_moe {
  size_t struct_size;
  unsigned flags;
  float routed_scale;
  size_t top_k;
  size_t rows; /* unused without `indices` */
  const int32_t *indices;
  const void *weights; /* NULL stands for ones */
  const void *shared;  /* may be NULL */
  size_t shared_stride;
} allsum_moe;

#define ALLSUM_MOE_INIT {sizeof(allsum_moe), 0, 1.0F, 0, 0, NULL, NULL, NULL, 0}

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
  allsum_op op;
  int root;
  allsum_compression compression; /* for all-reduces whose residual is not sharded */
  const allsum_moe *moe;          /* for all-reduces, and allsum_reduce_scatter_norm */
} allsum_args;

/* clang-format off */
#define ALLSUM_ARGS_INIT                                                                  \
  {sizeof(allsum_args), (allsum_dtype)0, ALLSUM_ALGORITHM_AUTO, ALLSUM_TRANSFER_AUTO, 0,  \
   1, 0, NULL, 0, NULL, 0, ALLSUM_SUM, 0, ALLSUM_COMPRESS_NONE, NULL}
/* clang-format on */

/* How y, the rounded output of the norm, is quantised. e4m3 and e2m1 round to nearest even and
 * saturate; amax is the largest magnitude in a row or group. If that is not finite, the scale is
 * NaN. */
typedef enum allsum_format {
  /* e4m3(y * (1 / *scale)) */
  ALLSUM_FP8_STATIC = 1,
  /* e4m3(y / s), with an fp32 s = max(amax / 448, 1 / (512 * 448)) for each row */
  ALLSUM_FP8_PER_TOKEN = 2,
  /* e4m3(y / s), with an fp32 s = max(amax, 1e-10) / 448 for each group */
  ALLSUM_FP8_PER_GROUP = 3,
  /* The same with s = max(amax / 448, 1e-10) rounded up to a power of two, as an exponent byte */
  ALLSUM_FP8_PER_GROUP_UE8M0 = 4,
  /* For each 16 values, a byte s = e4m3(*scale * (amax / 6)) and codes e2m1(y * (*scale / s)), with
   * a factor of 0 where s is 0. The even element takes the low nibble. */
  ALLSUM_NVFP4 = 5,
} allsum_format;

/* Where the scale of row t and group g lies, counted in scales. */
typedef enum allsum_layout {
  /* t * stride + g. The default stride is the number of groups. */
  ALLSUM_ROW_MAJOR = 0,
  /* fp32 scales: g * stride + t, and the default stride is the number of rows.
   * Bytes, four to a word as DeepGEMM reads them: (g / 4 * stride + t) * 4 + g % 4, and the default
   * is the rows rounded up to 4. A row's last word is filled with zeros. */
  ALLSUM_COLUMN_MAJOR = 1,
  /* Bytes, in tiles of 128 rows by 4 groups, which are filled with zeros. With G the groups rounded
   * up to 4: t / 128 * 128 * G + g / 4 * 512 + t % 32 * 16 + t % 128 / 32 * 4 + g % 4. */
  ALLSUM_SWIZZLED_128X4 = 2,
} allsum_layout;

typedef struct allsum_quant {
  size_t struct_size;
  allsum_format format;
  allsum_layout layout; /* of the scales of groups */
  size_t group;         /* 32, 64 or 128 for the FP8 formats with groups, and else 0 */
  const float *scale;   /* on the device; for ALLSUM_FP8_STATIC and ALLSUM_NVFP4 */
  void *codes;          /* a byte for each element, or half a byte */
  size_t codes_stride;  /* in bytes; 0 means dense */
  void *scales;         /* aligned to 4 bytes, unless they are bytes in row-major order */
  size_t scales_stride; /* of the scales of groups; 0 means the layout's default */
} allsum_quant;

#define ALLSUM_QUANT_INIT \
  {sizeof(allsum_quant), (allsum_format)0, ALLSUM_ROW_MAJOR, 0, NULL, NULL, 0, NULL, 0}

enum {
  ALLSUM_NORM_PRE = 1 << 0,          /* also normalise before the residual is added */
  ALLSUM_NORM_FP32_WEIGHTS = 1 << 1, /* `weight` and `pre_weight` are fp32, whatever the dtype */
  /* `residual` and `residual_out` hold this rank's allsum_owned_rows only, and each rank normalises
   * those. The results have the same bits as without it. To share memory with a whole tensor, they
   * must be exactly its owned rows. */
  ALLSUM_NORM_SHARDED = 1 << 2,
};

/* With T() rounding to the dtype, and all else in correctly rounded fp32:
 *
 *   a = T(sum + bias)
 *   a = norm(a, pre_weight)              with ALLSUM_NORM_PRE
 *   residual_out = T(a + residual)
 *   output = norm(residual_out, weight)
 *   norm(v, w) = T(v * rsqrt(mean(v * v) + eps) * (weight_offset + w))
 *
 * Any pointer may be NULL, which leaves out its term, its factor or its store. With `quant`, so may
 * `output`; under ALLSUM_NORM_SHARDED, on all ranks or on none. */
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
  const allsum_quant *quant;
} allsum_norm;

#define ALLSUM_NORM_INIT \
  {sizeof(allsum_norm), 0, 1e-6F, 0.0F, NULL, NULL, NULL, NULL, 0, NULL, 0, NULL}

/* ---- Collectives -----------------------------------------------------------------------------
 *
 * All are collective and stream-ordered. They allocate no device memory, synchronise nothing, and
 * can be captured in a CUDA graph. Calls run, and match those of the other ranks, in the order in
 * which the host issues them: eagerly or by replaying a graph, on any stream. Ranks need not
 * capture alike. Among ranks of one process, an eager call of over 128 launches makes a graph, and
 * if they share a GPU it waits for the previous such call.
 *
 * A call that returns an error, or is empty, keeps its place in that order. If every rank skips it
 * so, the communicator stays usable; if only some do, their next call fails as a mismatch.
 *
 * If a call fails on the device, every bit of the outputs that it could not finish is set, which is
 * a NaN in all float types, and allsum_comm_status says why. */

/* Takes the place of a call that the caller could not make, as a refused call does. A layer above
 * allsum calls it when its own checks fail, so that peers never pair that call with the next. */
allsum_status allsum_skip(allsum_comm *comm, allsum_stream stream);

/* output = op(x0, x1, ...) */
allsum_status allsum_all_reduce(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* A sum of floats, with `norm` applied to each row in the same kernel. */
allsum_status allsum_all_reduce_norm(allsum_comm *comm, const allsum_args *args,
                                     const allsum_norm *norm, allsum_stream stream);

/* The next seven follow NCCL. A part is `tokens` rows. A tensor of `size` parts is in place if this
 * rank's part of it is exactly the other tensor. A tensor that a rank does not use may be NULL.
 * They take no zero-copy flag. */

/* Part r of `output` = rank r's `input`. */
allsum_status allsum_all_gather(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* Rank r's `output` = op(part r of each `input`). */
allsum_status allsum_reduce_scatter(allsum_comm *comm, const allsum_args *args,
                                    allsum_stream stream);

/* `output` = the root's `input`. */
allsum_status allsum_broadcast(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* The root's `output` = op(x0, x1, ...). */
allsum_status allsum_reduce(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* Part s of rank r's `output` = part r of rank s's `input`. */
allsum_status allsum_all_to_all(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* Part r of the root's `output` = rank r's `input`. */
allsum_status allsum_gather(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* Rank r's `output` = part r of the root's `input`. */
allsum_status allsum_scatter(allsum_comm *comm, const allsum_args *args, allsum_stream stream);

/* No stream passes it until every rank's has reached it. */
allsum_status allsum_barrier(allsum_comm *comm, allsum_stream stream);

/* ---- Sharded rows ---------------------------------------------------------------------------- */

typedef struct allsum_rows {
  size_t first;
  size_t count; /* may be 0 */
} allsum_rows;

/* Local. Each rank in turn owns ceil(tokens / size) rows, until none is left. So a whole tensor
 * becomes sharded by a pointer to its row `first`. All 0 for a rank outside `size`. */
allsum_rows allsum_owned_rows(size_t tokens, int rank, int size);

/* The two halves of a sharded all-reduce: collectives as above, in which `tokens` counts all rows.
 * A rank that owns none may pass NULL for the tensors of owned rows. */

/* Every tensor with rows but `input` holds the owned rows only, codes and scales included. */
allsum_status allsum_reduce_scatter_norm(allsum_comm *comm, const allsum_args *args,
                                         const allsum_norm *norm, allsum_stream stream);

/* `input` holds the owned rows, and `output` gets all. It makes a sharded tensor whole again. */
allsum_status allsum_all_gather_rows(allsum_comm *comm, const allsum_args *args,
                                     allsum_stream stream);

/* ---- Several machines ------------------------------------------------------------------------ */

/* Enqueues on `stream` an in-place sum of `shard`, which kernels can address, among the ranks that
 * have this rank's number on each node. All must get the same bits. Returns 0 on success. */
typedef int (*allsum_sum_nodes_fn)(void *user, void *shard, size_t count, allsum_dtype dtype,
                                   allsum_stream stream);

/* Collective over all ranks of all nodes, and blocking. Each node has made a communicator of its
 * own, with the same size and settings. From now on its all-reduces, which must be sums of floats
 * with no sharding or compression, cover every node: the node's ranks reduce a shard each,
 * `sum_nodes` is called from within the all-reduce, and they gather the result. Other collectives
 * are refused. `user` must outlive the communicator. */
allsum_status allsum_comm_join_nodes(allsum_comm *comm, int nodes, allsum_sum_nodes_fn sum_nodes,
                                     void *user);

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
  allsum_transport transport; /* peer or host */
  int nodes;
  const char *why_on_host; /* the pair that failed, if that decided it; the communicator owns it */
  /* For a program that has another all-reduce too: the largest message, in bytes, on which allsum
   * should be the faster. The same on all ranks. allsum itself takes any size. */
  uint64_t serve_up_to;
  const char *why_up_to; /* static text */
} allsum_info;

/* clang-format off */
#define ALLSUM_INFO_INIT                                                           \
  {sizeof(allsum_info), 0, 0, 0, 0, 0, 0, 0, NULL, 0, {0, 0, 0, 0}, {0, 0, 0, 0},  \
   ALLSUM_TRANSPORT_AUTO, 0, NULL, 0, NULL}
/* clang-format on */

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
