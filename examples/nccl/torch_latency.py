#!/usr/bin/env python3
"""A plain torch.distributed program, which knows nothing of allsum.

It checks some collectives, and times all-reduces in bf16. Start it with torchrun.
"""

import os
import statistics
from collections.abc import Callable
from datetime import timedelta
from functools import partial

import torch
import torch.distributed as dist

CALLS = 50
SIZES_KIB = (1, 8, 64, 256, 1024)


def term(rank: int, count: int) -> torch.Tensor:
    """Small whole numbers, whose sums are exact in any order."""
    return ((torch.arange(count, device="cuda") + 3 * rank) % 11).to(torch.bfloat16)


def total(count: int) -> torch.Tensor:
    return torch.stack([term(rank, count) for rank in range(dist.get_world_size())]).sum(0)


def check(what: str, got: torch.Tensor, wanted: torch.Tensor) -> None:
    if not torch.equal(got, wanted):
        raise SystemExit(f"rank {dist.get_rank()}: {what} is wrong")


def check_collectives(rank: int, size: int) -> None:
    count = 4096
    terms = torch.stack([term(other, size * count) for other in range(size)])
    mine = slice(rank * count, (rank + 1) * count)

    for elements in (count, 12 << 20):
        x = term(rank, elements)
        dist.all_reduce(x)
        check("all_reduce", x, total(elements))

    x, y = term(rank, count), term(rank, count)
    work = dist.all_reduce(x, async_op=True)
    dist.all_reduce(y, dist.ReduceOp.MAX)
    work.wait()
    check("all_reduce on another stream", x, total(count))
    check("all_reduce of maxima", y, terms[:, :count].amax(0))

    whole = torch.empty_like(terms[0])
    dist.all_gather_into_tensor(whole, term(rank, count))
    check("all_gather", whole, terms[:, :count].flatten())
    dist.all_to_all_single(whole, terms[rank])
    check("all_to_all", whole, terms[:, mine].flatten())
    dist.reduce_scatter_tensor(x, terms[rank])
    check("reduce_scatter", x, terms.sum(0)[mine])

    x = term(rank, count)
    dist.broadcast(x, 0)
    check("broadcast", x, term(0, count))

    group = dist.new_group(list(range(size)))
    x = term(rank, count)
    dist.all_reduce(x, group=group)
    check("all_reduce in a new group", x, total(count))


def reduce_often(x: torch.Tensor) -> None:
    for _ in range(CALLS):
        dist.all_reduce(x)


def median_us(run: Callable[[], None]) -> float:
    times = []
    for _ in range(5):
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        dist.barrier()
        start.record()
        run()
        stop.record()
        stop.synchronize()
        times.append(float(start.elapsed_time(stop)) * 1000 / CALLS)
    return statistics.median(times)


def capture(run: Callable[[], object]) -> torch.cuda.CUDAGraph:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        run()
    return graph


def check_replays(rank: int) -> None:
    x = term(rank, 4096)
    graph = capture(partial(dist.all_reduce, x))
    for factor in (1, 2, 4):
        x.copy_(term(rank, 4096) * factor)
        graph.replay()
        check("a replayed all_reduce", x, total(4096) * factor)


def print_times(rank: int) -> None:
    for kib in SIZES_KIB:
        run = partial(reduce_often, torch.zeros(kib * 512, dtype=torch.bfloat16, device="cuda"))
        eager = median_us(run)
        graph = median_us(capture(run).replay)
        if rank == 0:
            print(f"{kib:5} KiB {eager:8.2f} us eager {graph:8.2f} us in a graph", flush=True)


def main() -> None:
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", device_id=device, timeout=timedelta(seconds=15))
    rank, size = dist.get_rank(), dist.get_world_size()
    check_collectives(rank, size)
    check_replays(rank)
    if rank == 0:
        print(f"{size} ranks; every result is right", flush=True)
    print_times(rank)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
