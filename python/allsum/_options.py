"""What a call takes and returns besides its tensors. include/allsum.h defines the meanings."""

from typing import Literal, NamedTuple

from torch import Tensor
from torch.distributed import ReduceOp

Op = Literal["sum", "product", "min", "max", "avg"] | ReduceOp | ReduceOp.RedOpType
Format = Literal["fp8_static", "fp8_per_token", "fp8_per_group", "fp8_per_group_ue8m0", "nvfp4"]
Layout = Literal["row_major", "column_major", "swizzled_128x4"]

# The bits of `options`, which native/options.c reads. They are plain integers so that a graph can
# hold them.
PDL = 1 << 0
PDL_EARLY_TRIGGER = 1 << 1
ZERO_COPY = 1 << 2
ZERO_COPY_OUTPUT = 1 << 3
ONE_SHOT = 1 << 4
TWO_SHOT = 1 << 5
PUSH = 1 << 8
PULL = 1 << 9
COPY_ENGINE = 1 << 10
COMPRESS_FP8 = 1 << 12
COMPRESS_BF16 = 1 << 13

OPS = ("sum", "product", "min", "max", "avg")


def name_of(op: Op) -> str:
    """The operators take a name, and refuse one that is not in OPS."""
    if isinstance(op, str):
        return op
    kind = getattr(op, "op", op)  # a ReduceOp wraps the constant
    # Dynamo can guard on the name, but neither on == nor on `is`.
    return str(getattr(kind, "name", kind)).lower()


class Quant(NamedTuple):
    """How the norm's output is quantised."""

    format: Format
    layout: Layout = "row_major"
    group_size: int = 0
    scale: Tensor | None = None


class Experts(NamedTuple):
    """A mixture of experts, whose rows are the call's input."""

    top_k: int
    indices: Tensor | None = None
    weights: Tensor | None = None
    shared: Tensor | None = None
    routed_scale: float = 1.0


class Normed(NamedTuple):
    """The outputs of a fused norm. One that is None is not stored."""

    output: Tensor | None = None
    residual: Tensor | None = None
    codes: Tensor | None = None
    scales: Tensor | None = None
