"""What a call takes and returns besides its tensors. include/allsum.h defines the meanings."""

from typing import Literal, NamedTuple

from torch import Tensor
from torch.distributed import ReduceOp

Op = Literal["sum", "product", "min", "max", "avg"] | ReduceOp | ReduceOp.RedOpType
Format = Literal["fp8_static", "fp8_per_token", "fp8_per_group", "fp8_per_group_ue8m0", "nvfp4"]
Layout = Literal["row_major", "column_major", "swizzled_128x4"]

# The bits of `options`, which native/call.cc reads: plain integers, so that a graph can hold them.
PDL = 1 << 0  # may start while the stream's previous kernel ends (programmatic dependent launch)
PDL_EARLY_TRIGGER = 1 << 1  # lets the next kernel, if it uses PDL, start before the exchange
ZERO_COPY = 1 << 2  # peers read the input in place; all ranks pass the same `empty` tensor
ZERO_COPY_OUTPUT = 1 << 3  # with ZERO_COPY: `out` is such a tensor too, and peers write it
ONE_SHOT = 1 << 4  # forces the algorithm in which every rank sums everything
TWO_SHOT = 1 << 5  # forces the one in which each rank sums a share, and ranks exchange the sums
PUSH = 1 << 8  # forces the Lamport protocol: ranks store into their peers' memory, with no barrier
PULL = 1 << 9  # forces ranks to load from their peers' memory, after a barrier
COPY_ENGINE = 1 << 10  # forces a pull whose input the GPU's copy engine stages
COMPRESS_FP8 = 1 << 12  # lossy: sends FP8 values with scales
COMPRESS_BF16 = 1 << 13  # lossy: sends float32 tensors as bfloat16

OPS = ("sum", "product", "min", "max", "avg")


def name_of(op: Op) -> str:
    """The operators take a name, and refuse one that is not in OPS."""
    if isinstance(op, str):
        return op
    kind = getattr(op, "op", op)  # a ReduceOp wraps the constant
    # Dynamo can guard on the name, but neither on == nor on `is`.
    return str(getattr(kind, "name", kind)).lower()


class Quant(NamedTuple):
    """How `all_reduce_norm` quantises its output. `Normed` gives the resulting tensors.

    - `format`: "fp8_static", "fp8_per_token", "fp8_per_group", "fp8_per_group_ue8m0" or "nvfp4".
    - `layout`: of group scales. "row_major", "column_major" or, for bytes, "swizzled_128x4".
    - `group_size`: 32, 64 or 128 for the FP8 formats with groups, and otherwise 0.
    - `scale`: one float32 on the device, for "fp8_static" and "nvfp4".
    """

    format: Format
    layout: Layout = "row_major"
    group_size: int = 0
    scale: Tensor | None = None


class Experts(NamedTuple):
    """How to combine expert rows: token = routed_scale * sum(weight * row) + shared.

    - `top_k`: the number of rows for each token.
    - `indices`: (tokens, top_k) of int32, into an input of (rows, hidden); -1 skips a term. With
      None, the input is (top_k, tokens, hidden) or (top_k * tokens, hidden).
    - `weights`: (tokens, top_k) with indices, else (top_k, tokens). float32 or the input's dtype.
    - `shared`: (tokens, hidden) in the input's dtype, from a shared expert.
    - `routed_scale`: a number.
    """

    top_k: int
    indices: Tensor | None = None
    weights: Tensor | None = None
    shared: Tensor | None = None
    routed_scale: float = 1.0


class Normed(NamedTuple):
    """The results of `all_reduce_norm`. One that is None is not stored.

    - `output`, `residual`: (..., hidden), in the input's dtype.
    - `codes`: (..., hidden) of float8_e4m3fn, or for "nvfp4" (..., hidden / 2) of uint8.
    - `scales`: None for "fp8_static", (..., 1) of float32 for "fp8_per_token", and (tokens, groups)
      of float32 for "fp8_per_group". The other two formats have (tokens, groups) of uint8, which
      are padded to multiples of (128, 4) if swizzled, and packed four to an int32 if column-major.
    """

    output: Tensor | None = None
    residual: Tensor | None = None
    codes: Tensor | None = None
    scales: Tensor | None = None
