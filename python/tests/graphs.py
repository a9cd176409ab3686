"""The functions that the graph pass is tested on, and a way to see what it made of them."""

from collections.abc import Callable

import allsum
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from ranks import inputs, randn, rank, rms_norm
from torch import Tensor, fx

Function = Callable[..., tuple[Tensor, ...]]


class Module(torch.nn.Module):
    """torch.export takes no plain function."""

    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__()
        self.function = function

    def forward(self, *tensors: Tensor) -> object:
        return self.function(*tensors)


def operands(tokens: int = 4, dtype: torch.dtype = torch.bfloat16) -> tuple[Tensor, ...]:
    """x, residual, weight and scale."""
    x = inputs(tokens, 64, dtype=dtype)[rank]
    scale = x.new_full((), 0.25, dtype=torch.float32)
    return x, randn(tokens, 64, dtype=dtype), randn(64, dtype=dtype, seed=1), scale


def summed(x: Tensor, op: str = "sum") -> Tensor:
    return collectives.wait_tensor(collectives.all_reduce(x, op, dist.group.WORLD))


def fp8(scaled: Tensor) -> Tensor:
    return scaled.clamp(-448.0, 448.0).to(torch.float8_e4m3fn)


def plain(x: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
    gathered = collectives.all_gather_tensor(x, 0, dist.group.WORLD)
    scattered = collectives.reduce_scatter_tensor(gathered, "sum", 0, dist.group.WORLD)
    return summed(x.t(), "max"), collectives.wait_tensor(scattered)


def llama(x: Tensor, residual: Tensor, weight: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    residual = residual + summed(x)
    wide = residual.to(torch.float32)
    wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-5)
    return weight * wide.to(x.dtype), residual


def gemma(x: Tensor, residual: Tensor, weight: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    residual = summed(x).view(2, -1, 64) + (residual * 2).view(2, -1, 64)
    return rms_norm(residual, 1.0 + weight.float()), residual


def builtin(x: Tensor, residual: Tensor, weight: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    return (torch.nn.functional.rms_norm(summed(x) + residual, (64,), weight, 1e-5),)


def static_fp8(x: Tensor, residual: Tensor, weight: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
    residual = summed(x) + residual
    return fp8(rms_norm(residual, weight).float() / scale), residual


def token_fp8(x: Tensor, residual: Tensor, weight: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    normed = rms_norm(summed(x) + residual, weight)
    wide = normed.float()
    scales = (wide.abs().amax(-1, keepdim=True) / 448.0).clamp(min=1 / (512 * 448))
    return fp8(wide / scales), scales, normed


def every_operator(
    comm: allsum.Communicator, x: Tensor, residual: Tensor, weight: Tensor
) -> tuple[Tensor, ...]:
    """The same graph on every rank, if they own equally many rows."""
    owned, quant = residual.chunk(comm.size)[0], allsum.Quant("fp8_per_group", "column_major", 32)
    comm.barrier()
    results = []
    for call, arguments in (
        (comm.all_reduce, (x, "max")),
        (comm.reduce_scatter, (x,)),
        (comm.reduce, (x, 1)),
        (comm.all_gather, (x,)),
        (comm.broadcast, (x, 1)),
        (comm.all_to_all, (x,)),
        (comm.gather, (x, 1)),
        (comm.scatter, (x, 1)),
        (comm.all_gather_rows, (owned, len(x))),
        (comm.moe_all_reduce, (x, allsum.Experts(2, routed_scale=0.5))),
    ):
        result = call(*arguments, options=allsum.PDL)
        results += [result, call(*arguments, out=torch.zeros_like(result))]
    for rows, scatter in ((residual, False), (owned, True)):
        results += comm.all_reduce_norm(x, rows, weight, 1e-3, quant=quant, scatter=scatter)
        out = allsum.Normed(torch.empty_like(rows), torch.empty_like(rows))
        results += comm.all_reduce_norm(x, rows, weight, scatter=scatter, out=out)[:2]
    return tuple(results)


def calls(graph: fx.Graph, namespace: str = "allsum") -> list[fx.Node]:
    return [node for node in graph.nodes if getattr(node.target, "namespace", "") == namespace]


def names(graph: fx.Graph, namespace: str = "allsum") -> list[str]:
    return [node.target.overloadpacket.__name__ for node in calls(graph, namespace)]


def assert_near(actual: tuple[Tensor, ...], expected: tuple[Tensor, ...]) -> None:
    """Within one step of FP8 or two of bf16, from which the fp32 scales come too."""
    for got, wanted in zip(actual, expected, strict=True):
        step = 2**-3 if wanted.dtype == torch.float8_e4m3fn else 2**-6
        assert got.dtype == wanted.dtype, (got.dtype, wanted.dtype)
        torch.testing.assert_close(got.float(), wanted.float(), rtol=step, atol=step / 8)
