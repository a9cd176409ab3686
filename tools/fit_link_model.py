#!/usr/bin/env python3
"""Fits the constants of csrc/tuning/link_model.c to all-reduce timings, and prints the fit's error.

The CSV has the columns gpu,stack,tp,bytes,us. The built-in constants come from the timings that
NVIDIA publishes in ai-dynamo/aiconfigurator, at commit 095f58a51.
"""

import argparse
import csv
import math
import statistics
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

KIB, MIB = 1 << 10, 1 << 20
COLUMNS = ("gpu", "stack", "tp", "bytes", "us")
SIZE_RANGES = {
    "to 32 KiB": (0, 32 * KIB),
    "to 1 MiB": (32 * KIB, MIB),
    "to 16 MiB": (MIB, 16 * MIB),
}

Vector = Sequence[float]


@dataclass(frozen=True)
class Method:
    shots: int
    hops: int

    def terms(self, ranks: int, size: int) -> Vector:
        """What multiplies each constant: the start, a hop, a peer, and a MiB on the link."""
        share = size if self.shots == 1 else 2 * size / ranks
        return (1, self.hops, self.shots * (ranks - 1), (ranks - 1) * share / MIB)


# The pulls read registered buffers, so no timing includes staging.
ONE_SHOT_PUSH, ONE_SHOT_PULL, TWO_SHOT_PULL = Method(1, 1), Method(1, 4), Method(2, 6)

# The data does not say which kernel ran. These are the methods assumed of each stack, up to a size
# beyond which its times look like another kernel's or NCCL's. Other stacks are left out.
STACKS = {
    "TRT-LLM": ((ONE_SHOT_PUSH,), 512 * KIB),
    "SGLang": ((ONE_SHOT_PUSH, TWO_SHOT_PULL), 16 * MIB),
    "vLLM": ((ONE_SHOT_PULL, TWO_SHOT_PULL), 4 * MIB),
}


@dataclass(frozen=True)
class Timing:
    gpu: str
    methods: Sequence[Method]
    ranks: int
    size: int
    us: float

    def fastest_terms(self, constants: Vector) -> Vector:
        choices = (method.terms(self.ranks, self.size) for method in self.methods)
        return min(choices, key=lambda terms: dot(terms, constants))

    def error(self, constants: Vector) -> float:
        return dot(self.fastest_terms(constants), constants) / self.us - 1


def dot(a: Vector, b: Vector) -> float:
    return sum(x * y for x, y in zip(a, b, strict=True))


def parse_timing(row: dict[str, str]) -> Timing | None:
    ranks, size, us = int(row["tp"]), int(row["bytes"]), float(row["us"])
    if ranks < 2 or size < 1 or not 0 < us < math.inf:
        raise ValueError("tp must be 2 or more, and bytes and us positive")
    methods, largest = STACKS.get(row["stack"].partition(" ")[0], ((), 0))
    return Timing(row["gpu"], methods, ranks, size, us) if size <= largest else None


def read_timings(path: Path) -> list[Timing]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file, restval="")
        if not set(COLUMNS) <= set(rows.fieldnames or ()):
            raise ValueError(f"line 1: expected the columns {','.join(COLUMNS)}")
        try:
            return [timing for row in rows if (timing := parse_timing(row))]
        except ValueError as error:
            raise ValueError(f"line {rows.line_num}: {error}") from error


def least_squares(rows: Sequence[Vector]) -> Vector:
    """The x that brings every dot(row, x) closest to 1, by elimination on the normal equations."""
    columns = list(zip(*rows, strict=True))
    system = [[*(dot(a, b) for b in columns), sum(a)] for a in columns]
    for i, column in enumerate(columns):
        if system[i][i] <= 1e-9 * dot(column, column):
            raise ValueError("too few sizes, stacks or numbers of ranks to fit every constant")
        pivot = [value / system[i][i] for value in system[i]]
        system = [[x - row[i] * p for x, p in zip(row, pivot, strict=True)] for row in system]
        system[i] = pivot
    return [row[-1] for row in system]


def fit(timings: Sequence[Timing]) -> Vector:
    """Minimises the relative error. Each round credits a stack with its fastest method so far."""
    constants: Vector = (1, 1, 0, 1)
    for _ in range(20):
        rows = [[term / t.us for term in t.fastest_terms(constants)] for t in timings]
        constants = least_squares(rows)
    return constants


def summarise(errors: Vector) -> str:
    if not errors:
        return "-"
    return f"{statistics.median(map(abs, errors)):.0%}, worst {max(errors, key=abs):+.0%}"


def print_errors(timings: Sequence[Timing], constants: Vector) -> None:
    print("  ranks" + "".join(f"{name:>22}" for name in SIZE_RANGES))
    for ranks in sorted({timing.ranks for timing in timings}):
        print(f"  {ranks:5}", end="")
        errors = [(t.size, t.error(constants)) for t in timings if t.ranks == ranks]
        for low, high in SIZE_RANGES.values():
            cell = summarise([error for size, error in errors if low < size <= high])
            print(f"{cell:>22}", end="")
        print()


def report(timings: Sequence[Timing], gpu: str) -> None:
    by_gpu = {name: [t for t in timings if t.gpu == name] for name in {t.gpu for t in timings}}
    if gpu not in by_gpu:
        raise ValueError(f"no usable timing of --gpu {gpu}; it has {sorted(by_gpu)}")
    start_us, hop_us, peer_us, mib_us = constants = fit(by_gpu[gpu])
    print(f"START_US = {start_us:.2f}\nHOP_US = {hop_us:.2f}\nPEER_US = {peer_us:.3f}")
    print(f"LINK_BYTES_PER_US = {MIB / mib_us / 1e3:.0f}e3")
    for name in sorted(by_gpu, key=lambda name: (name != gpu, name)):
        role = "fitted" if name == gpu else "not in the fit"
        print(f"\n{name}, {len(by_gpu[name])} timings, {role}: median and worst error")
        print_errors(by_gpu[name], constants)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("--gpu", default="h100_sxm", help="the rows to fit; default %(default)s")
    arguments = parser.parse_args()
    try:
        report(read_timings(arguments.csv), arguments.gpu)
    except (OSError, ValueError, csv.Error) as error:
        sys.exit(f"{arguments.csv}: {error}")


if __name__ == "__main__":
    main()
