"""Checks for calls on fake and meta tensors, which never reach the checks of native/."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor
from torch._ops import OpOverload

# PyTorch's functions that functionalise control flow.
_CONTROL_FLOW = {"cond_func": "torch.cond", "while_loop_func": "torch.while_loop"}


def refuse_control_flow() -> None:
    """Unless its control flow knows of effects, PyTorch fails later, with an obscure error."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        kind = _CONTROL_FLOW.get(frame.f_code.co_name)
        if kind and "effect" not in " ".join((*frame.f_code.co_names, *frame.f_globals)):
            raise RuntimeError(
                f"PyTorch {torch.__version__} cannot compile an operator that must keep its order, "
                f"as allsum's must, inside {kind}; use Python's control flow, or call it outside"
            )


def find_device_mismatch(op: OpOverload, arguments: Sequence[object]) -> str | None:
    """One meta tensor is enough to send a call to the fake kernel."""
    names = (argument.name for argument in op._schema.arguments)
    given = zip(names, arguments, strict=False)
    devices = {name: value.device for name, value in given if isinstance(value, Tensor)}
    for name, device in devices.items():
        if device != devices.get("input", device):
            return f"{name} is on {device}, but input is on {devices['input']}"
    return None


def _spans(tensor: Tensor, limit: int) -> list[int]:
    spans, span = [], 1
    for extent in reversed(tensor.shape):
        span = span * extent
        if 1 < span < limit:
            spans.append(span)
    return spans


def _shapes_agree(first: Tensor, second: Tensor) -> bool:
    """The rule of native/shapes.h. One tensor may be a part of the other."""
    is_part = first.numel() != second.numel()
    if is_part and first.dim() == second.dim() > 1 and first.size(0) == second.size(0) > 1:
        return False
    count = min(first.numel(), second.numel())
    ours, theirs = _spans(first, count), _spans(second, count)
    return all(span in theirs for span in ours) or all(span in ours for span in theirs)


def find_output_mismatch(
    output: Tensor, result: Tensor, like: Tensor, *, as_bits: bool
) -> str | None:
    """Why `result` cannot be stored in `output`, whose shape must agree with that of `like`."""
    if output.dtype != result.dtype and not (as_bits and output.itemsize == result.itemsize):
        return f"an output is {output.dtype}, but must be {result.dtype}"
    if output.shape == result.shape:
        return None
    if output.numel() != result.numel() or not _shapes_agree(output, like):
        return f"an output has the shape {tuple(output.shape)}, not {tuple(result.shape)}"
    return None
