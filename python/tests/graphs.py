"""The functions that the graph pass is tested on, and a way to see what it made of them."""

from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as collectives
from ranks import inputs, noise, rank, rms_norm
from torch import Tensor, fx

Function = Callable[..., tuple[Tensor, ...]]


def operands(tokens: int = 4, dtype: torch.dtype = torch.bfloat16) -> tuple[Tensor, ...]:
    """x, residual, weight and scale."""
    x = inputs(tokens, 64, dtype=dtype)[rank]
    scale = x.new_full((), 0.25, dtype=torch.float32)
    return x, noise(tokens, 64, dtype=dtype), noise(64, dtype=dtype, seed=1), scale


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
