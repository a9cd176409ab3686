"""What the package needs of torch.cuda, mostly to wrap the library's pointers and streams."""

from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace

import torch


def current_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device())


def is_idle(device: torch.device) -> bool:
    """Whether this thread is on the default stream, which cannot be captured, and that is empty."""
    if not torch.cuda.is_initialized():
        return True
    default = torch.cuda.default_stream(device)
    try:
        return torch.cuda.current_stream() == default and bool(default.query())
    except RuntimeError:  # an earlier kernel has failed, which the program's next call reports
        return False


def bytes_at(address: int, count: int, device: torch.device) -> torch.Tensor:
    layout = {"data": (address, False), "shape": (count,), "typestr": "|u1", "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=layout), device=device)


@contextmanager
def ordered_with(stream: int, device: torch.device) -> Iterator[None]:
    """Orders work on the current stream as if it were enqueued on `stream`.

    The library's stream may be short-lived, so PyTorch's allocator must never come to own it.
    """
    current = torch.cuda.current_stream(device)
    if current.cuda_stream == stream:
        yield
        return
    other = torch.cuda.ExternalStream(stream, device)
    current.wait_stream(other)
    yield
    other.wait_stream(current)
