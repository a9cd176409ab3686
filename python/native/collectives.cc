// The kernels of the collectives that fuse nothing.
#include "python/native/shapes.h"

namespace allsum {
namespace {

// What a tensor holds. A part is what one rank sends to, or gets from, one other.
enum Extent { kOnePart, kAllParts, kOwnedRows };
enum Action { kMoves, kReduces };

struct Collective {
  const char *name;
  allsum_status (*launch)(allsum_comm *, const allsum_args *, allsum_stream);
  Action action;
  Extent from, to;
};

constexpr Collective kCollectives[] = {
    {"all_reduce", allsum_all_reduce, kReduces, kOnePart, kOnePart},
    {"reduce_scatter", allsum_reduce_scatter, kReduces, kAllParts, kOnePart},
    {"reduce", allsum_reduce, kReduces, kOnePart, kOnePart},
    {"all_gather", allsum_all_gather, kMoves, kOnePart, kAllParts},
    {"broadcast", allsum_broadcast, kMoves, kOnePart, kOnePart},
    {"all_to_all", allsum_all_to_all, kMoves, kAllParts, kAllParts},
    {"gather", allsum_gather, kMoves, kOnePart, kAllParts},
    {"scatter", allsum_scatter, kMoves, kAllParts, kOnePart},
    {"all_gather_rows", allsum_all_gather_rows, kMoves, kOwnedRows, kOnePart},
};

size_t parts_in(Extent extent, const Group &group) { return extent == kAllParts ? group.size : 1; }

// Sets `tokens` and `hidden`, and returns the rows of the input. None of them may depend on the
// strides, since those may differ between ranks.
size_t find_shape(const Operand &input, Extent extent, int64_t size, const Group &group,
                  allsum_args &args) {
  if (extent == kOwnedRows) {
    if (size < 0) refuse("tokens is ", size, ", which is negative");
    args.tokens = size;
    args.hidden = input.width;
    return allsum_owned_rows(args.tokens, group.rank, group.size).count;
  }
  size_t parts = parts_in(extent, group);
  size_t first = input.sizes.empty() ? 1 : input.sizes[0];
  if (first % parts) {
    refuse("input has a first dimension of ", first, ", which ", parts, " ranks cannot share");
  }
  args.hidden = input.sizes.size() > 1 ? input.width : input.count / parts;
  args.tokens = args.hidden ? input.count / parts / args.hidden : 0;
  return args.tokens * parts;
}

void describe_tensors(Call &call, const Collective &kind, const Operand &input,
                      const Operand &output, int64_t size, allsum_args &args) {
  size_t input_rows = find_shape(input, kind.from, size, call.group, args);
  Rows source = call.rows(input, input_rows, args.hidden, kRead);
  Rows target =
      call.rows(output, args.tokens * parts_in(kind.to, call.group), args.hidden, kWritten);
  if (kind.from == kOwnedRows) {
    require_matrix(output, args.tokens, input.width);
  } else if (kind.from == kind.to) {
    require_shape(output, shape_of(input));
  } else if (kind.from == kAllParts) {
    require_parts(input, output, call.group.size);
  } else {
    require_parts(output, input, call.group.size);
  }
  size_t unit = input.dtype == ALLSUM_BYTE ? input.element_bytes : 1;
  args.dtype = input.dtype;
  args.hidden *= unit;
  args.input = source.data;
  args.input_stride = source.stride * unit;
  args.output = target.data;
  args.output_stride = target.stride * unit;
}

// `size` is the number of ranks, or for all_gather_rows that of the tokens.
template <size_t Index>
void collective_out(const Tensor &output_tensor, const Tensor &input_tensor,
                    const std::string &group, int64_t size, const std::string &op, int64_t root,
                    int64_t options) {
  const Collective &kind = kCollectives[Index];
  Call::run(kind.name, group, [&](Call &call) {
    Operand input = call.operand("input", input_tensor);
    Operand output = call.operand("output", output_tensor);
    if ((kind.from == kAllParts || kind.to == kAllParts) && size != call.group.size) {
      refuse("size is ", size, ", but the communicator has ", call.group.size, " ranks");
    }
    if (root != int(root)) refuse("root is ", root, ", which is no rank");
    if (kind.action == kReduces && input.dtype == ALLSUM_BYTE) {
      refuse("input must be float16, bfloat16, float32, int32 or int64");
    }
    require_dtype(output, input);
    allsum_args args = args_with(options);
    args.op = allsum_op(choose("op", op, {"sum", "product", "min", "max", "avg"}));
    args.root = int(root);
    describe_tensors(call, kind, input, output, size, args);
    return kind.launch(call.group.comm, &args, call.stream);
  });
}

void barrier_out(const Tensor & /*like*/, const std::string &group) {
  Call::run("barrier", group,
            [](Call &call) { return allsum_barrier(call.group.comm, call.stream); });
}

template <size_t... Index>
void implement(Library &library, std::index_sequence<Index...>) {
  (library.impl((std::string(kCollectives[Index].name) + "_out").c_str(),
                TORCH_BOX(&collective_out<Index>)),
   ...);
  library.impl("barrier_out", TORCH_BOX(&barrier_out));
}

constexpr auto kIndices = std::make_index_sequence<std::size(kCollectives)>();

}  // namespace

// CPU tensors come here too: for an error that names the argument, and on the simulator.
STABLE_TORCH_LIBRARY_IMPL(allsum, CUDA, library) { implement(library, kIndices); }
STABLE_TORCH_LIBRARY_IMPL(allsum, CPU, library) { implement(library, kIndices); }

}  // namespace allsum
