"""This process's rank among those that run.py starts, and what the tests share."""

import contextlib
import ctypes
import os
import unittest
from collections.abc import Callable, Iterable
from datetime import timedelta
from pathlib import Path

import allsum
import torch
import torch.distributed as dist
from allsum import _cuda
from torch import Tensor

rank = 0
size = 0
device = torch.device("cpu")

WORKSPACE_BYTES = 4 << 20


def _use_cpu() -> None:
    def bytes_at(address: int, count: int, _device: torch.device) -> Tensor:
        return torch.frombuffer((ctypes.c_char * count).from_address(address), dtype=torch.uint8)

    _cuda.current_device = lambda: device
    _cuda.bytes_at = bytes_at
    _cuda.ordered_with = lambda *_: contextlib.nullcontext()


def start(own_rank: int, ranks: int, folder: Path, *, on_cpu: bool) -> None:
    global rank, size, device
    rank, size = own_rank, ranks
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    if on_cpu:
        _use_cpu()
    else:
        device = torch.device("cuda", rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        if size > torch.cuda.device_count():
            # NCCL accepts ranks that share a GPU only if it takes them for separate machines.
            os.environ.update(NCCL_HOSTID=f"rank{rank}", NCCL_SOCKET_IFNAME="lo")
            os.environ.update(NCCL_IB_DISABLE="1")
    dist.init_process_group(
        "gloo" if on_cpu else "nccl",
        store=dist.FileStore(str(folder / "store"), size),
        rank=rank,
        world_size=size,
        timeout=timedelta(seconds=60),
    )


def stop() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()


def synchronize() -> None:
    torch.get_device_module(device).synchronize()


def needs_gpu(test: Callable[..., None]) -> Callable[..., None]:
    return unittest.skipUnless(device.type == "cuda", "needs a GPU")(test)


def capture_sum(comm: allsum.Communicator, x: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = comm.all_reduce(x)
    return graph, result


def randn(*shape: int, dtype: torch.dtype = torch.bfloat16, seed: int = 0) -> Tensor:
    """The same values on every rank."""
    generator = torch.Generator().manual_seed(seed)
    return (torch.randn(shape, generator=generator) * 4).to(device, dtype)


def inputs(*shape: int, dtype: torch.dtype = torch.bfloat16, seed: int = 0) -> list[Tensor]:
    """Every rank's input, so that each can work out the result alone."""
    return [randn(*shape, dtype=dtype, seed=1000 * (r + 1) + seed) for r in range(size)]


def total(terms: list[Tensor]) -> Tensor:
    """The library's sum: in rank order, in fp32, and rounded once."""
    first, *others = (term.float() if term.is_floating_point() else term for term in terms)
    return sum(others, first).to(terms[0].dtype)


def rms_norm(rows: Tensor, factor: Tensor | float = 1.0, eps: float = 1e-6) -> Tensor:
    wide = rows.float()
    return (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + eps) * factor).to(rows.dtype)


class Case(unittest.TestCase):
    """Each test gets a communicator of its own, so that a failure stays within it."""

    def setUp(self) -> None:
        self.comm = self.init()

    def init(
        self, group: dist.ProcessGroup | None = None, **settings: object
    ) -> allsum.Communicator:
        comm = allsum.init(group, workspace_bytes=WORKSPACE_BYTES, **settings)
        self.addCleanup(comm.destroy)
        self.addCleanup(synchronize)
        return comm

    def assert_same(self, actual: Tensor, expected: Tensor) -> None:
        if actual.dtype == expected.dtype == torch.float8_e4m3fn:
            actual, expected = actual.view(torch.uint8), expected.view(torch.uint8)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    def assert_all_same(self, actual: Iterable[Tensor], expected: Iterable[Tensor]) -> None:
        for pair in zip(actual, expected, strict=True):
            self.assert_same(*pair)

    def assert_usable(self, comm: allsum.Communicator | None = None) -> None:
        comm, xs = comm or self.comm, inputs(4, 8)
        self.assert_same(comm.all_reduce(xs[rank]), total(xs))
        comm.check()

    assert_close = staticmethod(torch.testing.assert_close)
