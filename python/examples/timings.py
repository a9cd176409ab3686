"""Times each feature through each of the package's interfaces, and through torch.distributed.

    torchrun --nproc-per-node 2 python/examples/timings.py

Figures are microseconds a call, in bf16. Outside a graph they are the host's time or the GPU's,
whichever is longer.
"""

import argparse
import ctypes
import time
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_uint, c_void_p
from functools import partial
from typing import Any, NamedTuple

import allsum
import torch
import torch.distributed as dist
from allsum import flashinfer
from allsum._library import check, native
from launch import report, start_ranks
from torch import Tensor

CALLS = 20
RUNS_IN_GRAPH = 5
ROUNDS = 15
TOP_K = 8
BFLOAT16 = 2

Call = Callable[[], object]
Timer = Callable[[], float]


class Feature(NamedTuple):
    method: Callable[..., Any]  # takes `out`
    flashinfer: Call | None = None
    pytorch: Call | None = None
    c: Call | None = None


class Args(ctypes.Structure):
    """allsum_args, for calling the library with nothing between."""

    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int) for name in ("dtype", "algorithm", "transfer")),
        ("flags", c_uint),
        *((name, c_size_t) for name in ("tokens", "hidden")),
        ("input", c_void_p),
        ("input_stride", c_size_t),
        ("output", c_void_p),
        ("output_stride", c_size_t),
        *((name, c_int) for name in ("op", "root", "compression")),
        ("moe", c_void_p),
    )


def all_reduce_in_c(comm: allsum.Communicator, x: Tensor, y: Tensor) -> None:
    args = Args(ctypes.sizeof(Args), BFLOAT16, tokens=x.size(0), hidden=x.size(1))
    args.input, args.output = x.data_ptr(), y.data_ptr()
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    check(native.allsum_all_reduce(comm._handle, ctypes.byref(args), stream))


def features(comm: allsum.Communicator, tokens: int, hidden: int) -> dict[str, Feature]:
    zeros = partial(torch.zeros, dtype=torch.bfloat16, device=comm.device)
    x, y, residual, new_residual = (zeros(tokens, hidden) for _ in range(4))
    weight, strided = zeros(hidden), zeros(tokens, 2 * hidden)[:, :hidden]
    whole, other = zeros(comm.size * tokens, hidden), zeros(comm.size * tokens, hidden)
    indices = torch.randperm(tokens * TOP_K, dtype=torch.int32, device=comm.device).view(-1, TOP_K)
    rows, experts = zeros(tokens * TOP_K, hidden), allsum.Experts(TOP_K, indices)
    codes, scales = zeros(x.shape, dtype=torch.uint8), zeros(tokens, dtype=torch.float32)

    patterns = flashinfer.AllReduceFusionPattern
    fusion = partial(
        flashinfer.allreduce_fusion, workspace=flashinfer.AllReduceFusionWorkspace(comm)
    )
    fused = partial(fusion, residual_in=residual, residual_out=new_residual, rms_gamma=weight)
    per_token, finalize = (
        partial(fused, pattern=patterns.kARResidualRMSNormDynamicFP8Quant, scale_out=scales),
        partial(fused, pattern=patterns.kMoEFinalizeARResidualRMSNorm, norm_out=y),
    )
    norm = partial(comm.all_reduce_norm, residual=residual, weight=weight)

    def sum_then_norm() -> Tensor:
        dist.all_reduce(x)
        return torch.rms_norm(x + residual, (hidden,), weight)

    return {
        "all_reduce": Feature(
            partial(comm.all_reduce, x),
            partial(fusion, x, pattern=patterns.kAllReduce, output=y),
            partial(dist.all_reduce, x),
            partial(all_reduce_in_c, comm, x, y),
        ),
        "strided": Feature(partial(comm.all_reduce, strided)),
        "norm": Feature(
            partial(norm, x),
            partial(fused, x, pattern=patterns.kARResidualRMSNorm, norm_out=y),
            sum_then_norm,
        ),
        "norm, FP8": Feature(
            partial(norm, x, quant=allsum.Quant("fp8_per_token"), keep_output=False),
            partial(per_token, x, quant_out=codes),
        ),
        "MoE, norm": Feature(
            partial(norm, rows, experts=experts),
            partial(finalize, rows, expanded_idx_to_permuted_idx=indices),
        ),
        "all_gather": Feature(
            partial(comm.all_gather, x), pytorch=partial(dist.all_gather_into_tensor, whole, x)
        ),
        "reduce_scatter": Feature(
            partial(comm.reduce_scatter, whole),
            pytorch=partial(dist.reduce_scatter_tensor, x, whole),
        ),
        "all_to_all": Feature(
            partial(comm.all_to_all, whole), pytorch=partial(dist.all_to_all_single, other, whole)
        ),
        "broadcast": Feature(partial(comm.broadcast, x, 0), pytorch=partial(dist.broadcast, x, 0)),
    }


def repeated(call: Call) -> Call:
    def run() -> None:
        for _ in range(CALLS):
            call()

    return run


def eager_timer(run: Call) -> Timer:
    def timer() -> float:
        run()  # brings the ranks into step
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) / CALLS * 1e6

    return timer


def graph_timer(run: Call) -> Timer:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        for _ in range(RUNS_IN_GRAPH):
            run()

    def timer() -> float:
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        graph.replay()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / (RUNS_IN_GRAPH * CALLS) * 1e3

    return timer


def compiled_timer(run: Call) -> Timer:
    torch.compiler.reset()
    return eager_timer(torch.compile(run, fullgraph=True))


def time_feature(feature: Feature) -> dict[str, float | None]:
    """The best round, on its slowest rank. Interfaces take turns, as the host's speed varies."""
    with_out = partial(feature.method, out=feature.method())
    interfaces = {
        "eager": (eager_timer, feature.method),
        "with out": (eager_timer, with_out),
        "compiled": (compiled_timer, feature.method),
        "FlashInfer": (eager_timer, feature.flashinfer),
        "PyTorch": (eager_timer, feature.pytorch),
        "graph": (graph_timer, with_out),
        "graph: FI": (graph_timer, feature.flashinfer),
        "graph: C": (graph_timer, feature.c),
        "graph: PT": (graph_timer, feature.pytorch),
    }
    timers = {name: make(repeated(call)) for name, (make, call) in interfaces.items() if call}
    rounds = torch.tensor([[timer() for timer in timers.values()] for _ in range(ROUNDS)]).cuda()
    dist.all_reduce(rounds, dist.ReduceOp.MAX)
    return dict.fromkeys(interfaces) | dict(zip(timers, rounds.amin(0).tolist(), strict=True))


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, nargs="+", default=[3, 100, 1500])
    parser.add_argument("--hidden", type=int, default=5120)
    options = parser.parse_args()
    if min(*options.tokens, options.hidden) < 1:
        parser.error("every option must be at least 1")
    start_ranks()
    with allsum.init() as comm:
        for tokens in options.tokens:
            chosen = features(comm, tokens, options.hidden)
            table = {name: time_feature(feature) for name, feature in chosen.items()}
            comm.check()
            title = f"{tokens} x {options.hidden}"
            report(f"\n{title:16}" + "".join(f"{name:>11}" for name in table["all_reduce"]))
            for name, row in table.items():
                cells = ("-" if us is None else f"{us:.2f}" for us in row.values())
                report(f"{name:16}" + "".join(f"{cell:>11}" for cell in cells))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
