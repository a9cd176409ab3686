// The kernels of the collectives that fuse nothing.
#include "python/native/kernels.h"
#include "python/native/options.h"
#include "python/native/shapes.h"

enum { OUTPUT, INPUT, GROUP, SIZE, OP, ROOT, OPTIONS };
#define KINDS "TTSNSNN"

typedef allsum_status (*collective_fn)(allsum_comm *, const allsum_args *, allsum_stream);

typedef enum { ONE_PART, ALL_PARTS, OWNED_ROWS } extent;
typedef enum { MOVES, REDUCES } action;

static const char *const ops[] = {"sum", "product", "min", "max", "avg", NULL};

static size_t parts_in(const op_call *call, extent kind) {
  return kind == ALL_PARTS ? (size_t)call->group.size : 1;
}

// A part's shape must not depend on the strides, since those may differ between ranks.
static void find_part(op_call *call, const op_tensor *tensor, size_t parts, allsum_args *args) {
  size_t first = tensor->dim ? (size_t)tensor->sizes[0] : 1;
  if (first % parts) {
    refuse(call, "%s has a first dimension of %zu, which %zu ranks cannot share", tensor->name,
           first, parts);
  }
  args->hidden = tensor->dim > 1 ? tensor->width : tensor->count / parts;
  args->tokens = args->hidden ? tensor->count / parts / args->hidden : 0;
}

// Returns the rows of the input.
static size_t find_shape(op_call *call, const op_tensor *input, extent kind, allsum_args *args) {
  int64_t size = call->stack[SIZE].integer;
  if (kind == OWNED_ROWS) {
    if (size < 0) refuse(call, "tokens is %ld, which is negative", (long)size);
    args->tokens = (size_t)size;
    args->hidden = input->width;
    return allsum_owned_rows(args->tokens, call->group.rank, call->group.size).count;
  }
  find_part(call, input, parts_in(call, kind), args);
  return args->tokens * parts_in(call, kind);
}

static void check_shapes(op_call *call, const op_tensor *input, extent from,
                         const op_tensor *output, extent to, size_t tokens) {
  if (from == OWNED_ROWS) {
    require_matrix(call, output, tokens, input->width);
  } else if (from == to) {
    require_shape(call, output, shape_of(input));
  } else {
    require_parts(call, from == ALL_PARTS ? input : output, from == ALL_PARTS ? output : input);
  }
}

static void describe(op_call *call, action does, extent from, extent to, allsum_args *args) {
  op_tensor input = tensor_at(call, INPUT, "input");
  op_tensor output = tensor_at(call, OUTPUT, "output");
  int64_t size = call->stack[SIZE].integer;
  int64_t root = call->stack[ROOT].integer;
  if (from != OWNED_ROWS && (from != ONE_PART || to != ONE_PART) && size != call->group.size) {
    refuse(call, "size is %ld, but the communicator has %d ranks", (long)size, call->group.size);
  }
  if (root != (int)root) refuse(call, "root is %ld, which is no rank", (long)root);
  if (does == REDUCES && input.dtype == ALLSUM_BYTE) {
    refuse(call, "input must be float16, bfloat16, float32, int32 or int64");
  }
  require_dtype(call, &output, &input);
  read_options(call, OPTIONS, args);
  args->op = (allsum_op)choice_at(call, OP, "op", ops);
  args->root = (int)root;
  args->dtype = input.dtype;

  size_t input_rows = find_shape(call, &input, from, args);
  op_rows source = rows_of(call, &input, input_rows, args->hidden, READ);
  op_rows target = rows_of(call, &output, args->tokens * parts_in(call, to), args->hidden, WRITTEN);
  check_shapes(call, &input, from, &output, to, args->tokens);
  size_t unit = input.dtype == ALLSUM_BYTE ? input.element_bytes : 1;
  args->hidden *= unit;
  args->input = source.data;
  args->input_stride = source.stride * unit;
  args->output = target.data;
  args->output_stride = target.stride * unit;
}

static void run(torch_value *stack, const char *name, collective_fn launch, action does,
                extent from, extent to) {
  op_call call;
  allsum_args args = ALLSUM_ARGS_INIT;
  begin_call(&call, name, KINDS, stack, GROUP);
  if (!call.failed) describe(&call, does, from, to, &args);
  end_call(&call, call.failed ? ALLSUM_OK : launch(call.group.comm, &args, call.stream));
}

static void run_barrier(torch_value *stack, const char *name, const char *kinds) {
  op_call call;
  begin_call(&call, name, kinds, stack, 1);
  end_call(&call, call.failed ? ALLSUM_OK : allsum_barrier(call.group.comm, call.stream));
}

DEFINE_KERNEL(all_reduce, run, allsum_all_reduce, REDUCES, ONE_PART, ONE_PART)
DEFINE_KERNEL(reduce_scatter, run, allsum_reduce_scatter, REDUCES, ALL_PARTS, ONE_PART)
DEFINE_KERNEL(reduce, run, allsum_reduce, REDUCES, ONE_PART, ONE_PART)
DEFINE_KERNEL(all_gather, run, allsum_all_gather, MOVES, ONE_PART, ALL_PARTS)
DEFINE_KERNEL(broadcast, run, allsum_broadcast, MOVES, ONE_PART, ONE_PART)
DEFINE_KERNEL(all_to_all, run, allsum_all_to_all, MOVES, ALL_PARTS, ALL_PARTS)
DEFINE_KERNEL(gather, run, allsum_gather, MOVES, ONE_PART, ALL_PARTS)
DEFINE_KERNEL(scatter, run, allsum_scatter, MOVES, ALL_PARTS, ONE_PART)
DEFINE_KERNEL(all_gather_rows, run, allsum_all_gather_rows, MOVES, OWNED_ROWS, ONE_PART)
DEFINE_KERNEL(barrier, run_barrier, "TS")

const named_kernel collective_kernels[] = {
    KERNEL(all_reduce),      KERNEL(reduce_scatter), KERNEL(reduce), KERNEL(all_gather),
    KERNEL(broadcast),       KERNEL(all_to_all),     KERNEL(gather), KERNEL(scatter),
    KERNEL(all_gather_rows), KERNEL(barrier),        {NULL, NULL}};
