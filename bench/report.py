#!/usr/bin/env python3
"""Print the tables and the summary of CSV files that allsum_bench wrote. Later rows win."""

import argparse
import csv
import itertools
import math
import signal
import statistics
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

COLUMNS = ["op", "impl", "ranks", "tokens", "hidden", "dtype", "us", "spread_us", "gpu"]
DTYPE_BYTES = {"fp16": 2, "bf16": 2, "fp32": 4}
HOST_MEMORY = " through host memory"  # ends the gpu column after --host-memory

# The ops of ops.c. An op's baseline is the op that it is meant to beat.
BASIC = ["all_reduce", "rmsnorm"]
QUANTISED = [f"rmsnorm_{to}" for to in ("fp8", "fp8_token", "fp8_group", "fp8_ue8m0", "nvfp4")]
FUSIONS = [*QUANTISED, "moe_finalize", "moe_dense"]
SHARDED = {"rmsnorm_sharded": "rmsnorm", "rmsnorm_sharded_fp8": "rmsnorm_fp8"}
BASELINES = {**SHARDED, "all_reduce_fp8_wire": "all_reduce"}
UNSPLIT = ["broadcast", "reduce"]  # the others give each rank a part of the message
COLLECTIVES = ["all_gather", "reduce_scatter", *UNSPLIT, "all_to_all", "gather", "scatter"]
OPS = [*BASIC, *FUSIONS, *BASELINES, *COLLECTIVES, "barrier"]

PEERS = {"nccl", "nccl_symmetric", "vllm", "flashinfer", "sglang", "sglang_zero_copy"}

# allsum is compared against one contender, named as in the CSV, or against one of these.
FASTEST_PEER = "the fastest peer"
BEST_FORCED = "its best forced setting"
BEST_FORCED_ZERO_COPY = "the same, zero copy"
BASELINE = "its baseline"


class Shape(NamedTuple):
    op: str
    ranks: int
    tokens: int
    hidden: int
    dtype: str
    host_memory: bool

    @property
    def size(self) -> int:
        return self.tokens * self.hidden * DTYPE_BYTES[self.dtype]


class Row(NamedTuple):
    shape: Shape
    impl: str
    us: float
    gpu: str


Times = dict[Shape, dict[str, float]]  # microseconds, by contender


def parse_row(fields: list[str]) -> Row:
    op, impl, ranks, tokens, hidden, dtype, us, spread_us, gpu = fields
    shape = Shape(op, int(ranks), int(tokens), int(hidden), dtype, gpu.endswith(HOST_MEMORY))
    positive = all(0 < n < 2**31 for n in (shape.ranks, shape.tokens, shape.hidden, float(us)))
    if not (positive and 0 <= float(spread_us) < 2**31 and op in OPS and dtype in DTYPE_BYTES):
        raise ValueError(fields)
    return Row(shape, impl, float(us), gpu)


def read_rows(paths: Iterable[Path]) -> list[Row]:
    """The last row of each shape and contender. Exits with a message if a file is bad."""
    rows: dict[tuple[Shape, str], Row] = {}
    for path in paths:
        try:
            text = path.read_text(encoding="utf-8", errors="replace")
        except OSError as error:
            sys.exit(str(error))
        # Files joined by cat repeat the header, and any byte order mark.
        lines = csv.reader(line.lstrip("\ufeff").strip() for line in text.split("\n"))
        try:
            for row in (parse_row(fields) for fields in lines if fields not in ([], COLUMNS)):
                rows[row.shape, row.impl] = row
        except (ValueError, csv.Error):
            sys.exit(f"{path}:{lines.line_num}: expected {','.join(COLUMNS)}")
    return list(rows.values())


class SpeedUp(NamedTuple):
    ratio: float  # the other's time over allsum's
    over: str
    shape: Shape


def uses_registered_buffers(impl: str) -> bool:
    return "_zero_copy" in impl or impl in ("nccl_symmetric", "vllm")


def is_among(impl: str, against: str) -> bool:
    if against in (BEST_FORCED, BEST_FORCED_ZERO_COPY):
        forced = "_shot_" in impl and "@" not in impl
        return forced and uses_registered_buffers(impl) == (against == BEST_FORCED_ZERO_COPY)
    return impl in PEERS if against == FASTEST_PEER else impl == against


def allsum_us(times: dict[str, float], other: str, zero_copy: bool) -> float | None:
    """allsum may use registered buffers only against a contender that does."""
    names = ["allsum"]
    if zero_copy and uses_registered_buffers(other) and "allsum_zero_copy" in times:
        names = ["allsum_zero_copy"] + ([] if other.startswith("allsum_zero_copy") else names)
    return min((times[name] for name in names if name in times), default=None)


def speed_up(times: Times, shape: Shape, against: str, zero_copy: bool = True) -> SpeedUp | None:
    """The least over the contenders that `against` stands for, or None if a time is missing."""
    if against == BASELINE:
        op = BASELINES[shape.op]
        others = {op: times.get(shape._replace(op=op), {}).get("allsum", 0)}
    else:
        others = {impl: us for impl, us in times[shape].items() if is_among(impl, against)}
    found = [
        SpeedUp(us / ours, other, shape)
        for other, us in others.items()
        if (ours := allsum_us(times[shape], other, zero_copy)) and us / ours > 0
    ]
    return min(found, key=lambda each: each.ratio, default=None)


def cell(value: float | None, width: int, decimals: int = 2) -> str:
    return f"{value:{width}.{decimals}f}" if value else "-".rjust(width)


def bus_gb_per_s(shape: Shape, us: float | None) -> float | None:
    """As nccl-tests defines it: the bytes that each rank must send, over the time."""
    if not us or shape.op == "barrier":
        return None
    share = 1 if shape.op in UNSPLIT else (shape.ranks - 1) / shape.ranks
    return 1e-3 * (share if shape.op in COLLECTIVES else 2 * share) * shape.size / us


def print_table(rows: list[Row], times: Times) -> None:
    op, ranks, _, _, dtype, _ = rows[0].shape
    widths = {row.impl: max(len(row.impl), 8) for row in rows}
    gpus = ", ".join(dict.fromkeys(row.gpu for row in rows))
    print(f"\n{op}, {dtype}, {ranks} ranks, microseconds, {gpus}")
    print("hidden tokens", *map(str.rjust, widths, widths.values()), " bus GB/s  speed-up over")
    without_peers = BASELINE if op in BASELINES else "allsum_unfused"
    for shape in dict.fromkeys(row.shape for row in rows):
        least = speed_up(times, shape, FASTEST_PEER) or speed_up(times, shape, without_peers)
        print(
            f"{shape.hidden:6} {shape.tokens:6}",
            *(cell(times[shape].get(impl), width) for impl, width in widths.items()),
            cell(bus_gb_per_s(shape, times[shape].get("allsum")), 9, 1),
            f"{least.ratio:9.2f} {least.over}" if least else cell(None, 9),
        )


def table_of(row: Row) -> tuple[int, int, int, bool]:
    op, ranks, _, _, dtype, host_memory = row.shape
    return ranks, list(DTYPE_BYTES).index(dtype), OPS.index(op), host_memory


class Comparison(NamedTuple):
    """A line of the summary: its goals for the speed-up, if any, and the shapes that it covers."""

    workload: str
    op: str | None  # None for both basic ops
    against: str
    mean_goal: float = 0
    worst_goal: float = 0
    tokens: tuple[int, float] = (1, math.inf)
    hidden: int | None = None
    ranks: int | None = None
    max_size: float = math.inf
    host_memory: bool = False

    def covers(self, shape: Shape) -> bool:
        return (
            shape.op in ([self.op] if self.op else BASIC)
            and self.tokens[0] <= shape.tokens <= self.tokens[1]
            and self.hidden in (None, shape.hidden)
            and self.ranks in (None, shape.ranks)
            and shape.size <= self.max_size
            and shape.host_memory == self.host_memory
        )

    def speed_ups(self, times: Times, zero_copy: bool = True) -> list[SpeedUp]:
        found = (speed_up(times, s, self.against, zero_copy) for s in times if self.covers(s))
        return [each for each in found if each]


def comparisons(rows: list[Row], times: Times) -> Iterator[Comparison]:
    line, few, many, small = Comparison, (1, 256), (512, 8192), 256 << 10
    yield line("Fused, 1-64 tokens of 4096", "rmsnorm", "nccl", 3, tokens=(1, 64), hidden=4096)
    yield line("Fused, 1-256 tokens", "rmsnorm", "flashinfer", 2, 1.3, tokens=few)
    for against, goal in (("nccl", 4), ("nccl_symmetric", 3), (FASTEST_PEER, 1.7)):
        yield line("Fused, 1-256 tokens", "rmsnorm", against, goal, tokens=few)
    yield line("Plain, 1-256 tokens", "all_reduce", FASTEST_PEER, 1.25, tokens=few)
    yield line("Fused, 512-8192 tokens", "rmsnorm", FASTEST_PEER, 1.4, tokens=many)
    yield line("Plain, 512-8192 tokens", "all_reduce", FASTEST_PEER, 1, tokens=many)
    yield line("Any shape", None, FASTEST_PEER, worst_goal=0.95)
    for against in (BEST_FORCED, BEST_FORCED_ZERO_COPY):
        yield line("Any shape", None, against, worst_goal=1 / 1.05)
    for op in FUSIONS:
        yield (peer := line(f"{op}, 1-256 tokens", op, "flashinfer", 2, tokens=few))
        yield peer._replace(against="allsum_unfused", mean_goal=0 if peer.speed_ups(times) else 1)
    for op in SHARDED:
        yield line(f"{op}, 2048 tokens, 8 ranks", op, BASELINE, 1.3, tokens=(2048, 2048), ranks=8)
    for op in (*COLLECTIVES, "barrier"):
        yield line(f"{op}, to 256 KiB", op, "nccl", 2, max_size=small)
        yield line(f"{op}, any size", op, "nccl", worst_goal=0.95)
    host = "Host memory, all_reduce"
    yield line(f"{host} to 256 KiB", "all_reduce", "nccl", 1.5, max_size=small, host_memory=True)
    yield line(f"{host}, any size", "all_reduce", "nccl", host_memory=True)
    wire = "all_reduce_fp8_wire"
    yield line(f"Host memory, {wire}", wire, BASELINE, host_memory=True)
    yield line(wire, wire, BASELINE)
    for other_build in dict.fromkeys(row.impl for row in rows if "@" in row.impl):
        yield line("Fused", "rmsnorm", other_build)
        yield line("Plain", "all_reduce", other_build)


def mean_and_worst(found: list[SpeedUp]) -> tuple[float, float]:
    ratios = [each.ratio for each in found]
    return (statistics.geometric_mean(ratios), min(ratios)) if ratios else (0, 0)


def print_comparison(line: Comparison, times: Times) -> None:
    if not (found := line.speed_ups(times)):
        return
    mean, worst = mean_and_worst(found)
    verdict = "met" if mean >= line.mean_goal and worst >= line.worst_goal else "MISSED"
    _, over, at = min(found, key=lambda each: each.ratio)
    print(
        f"{line.workload:44} {line.against:24} {len(found):6}",
        f"{mean:6.2f} {cell(line.mean_goal, 5)} {worst:6.2f} {cell(line.worst_goal, 5)}",
        (verdict if line.mean_goal or line.worst_goal else "").ljust(6),
        *(cell(ratio, 6) for ratio in mean_and_worst(line.speed_ups(times, zero_copy=False))),
        f" {at.op}, {at.ranks} ranks, {at.tokens} x {at.hidden} {at.dtype}, {over}",
    )


def main() -> None:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # ends quietly under `| head`
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, nargs="+")
    rows = read_rows(parser.parse_args().csv)
    if not rows:
        sys.exit("There are no results to report.")
    times: Times = {}
    for row in rows:
        times.setdefault(row.shape, {})[row.impl] = row.us
    for _, table in itertools.groupby(sorted(rows, key=table_of), table_of):
        print_table(list(table), times)
    print(f"\n{'Speed-up of allsum: geometric mean and worst shape':109}no zero copy")
    print(f"{'workload':44} {'against':24} shapes   mean  goal  worst  goal", end="")
    print("          mean  worst  worst at")
    for line in comparisons(rows, times):
        print_comparison(line, times)


if __name__ == "__main__":
    main()
