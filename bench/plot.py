#!/usr/bin/env python3
"""Plot the CSV of allsum_bench: latency against tokens, a panel per operation and rank count."""

import argparse
import sys
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullFormatter

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from bench.report import Row, read_rows

# A library keeps its colour. Its line is dashed where it uses registered buffers.
STYLES = {
    "allsum": ("#0072b2", "-"),
    "allsum_zero_copy": ("#0072b2", "--"),
    "allsum_unfused": ("#56b4e9", "-"),
    "flashinfer": ("#d55e00", "-"),
    "sglang": ("#cc79a7", "-"),
    "sglang_zero_copy": ("#cc79a7", "--"),
    "vllm": ("#e69f00", "--"),
    "nccl": ("#009e73", "-"),
    "nccl_symmetric": ("#009e73", "--"),
    "floor": ("#777777", ":"),
}
TITLES = {"all_reduce": "All-reduce", "rmsnorm": "All-reduce + residual + RMSNorm"}


def draw_panel(axes: Axes, rows: list[Row]) -> None:
    for impl, (colour, dashes) in STYLES.items():
        points = sorted((row.shape.tokens, row.us) for row in rows if row.impl == impl)
        if not points:
            continue
        ours = impl in ("allsum", "allsum_zero_copy")
        axes.plot(
            [tokens for tokens, _ in points],
            [us for _, us in points],
            label=impl,
            color=colour,
            linestyle=dashes,
            linewidth=2.4 if ours else 1.2,
            marker=".",
            zorder=3 if ours else 2,
        )
    axes.set_xscale("log", base=2)
    axes.set_yscale("log")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:g}")
        axis.set_minor_formatter(NullFormatter())
    axes.grid(alpha=0.3)


def draw(rows: list[Row], title: str) -> Figure:
    ops = list(dict.fromkeys(row.shape.op for row in rows))
    rank_counts = sorted({row.shape.ranks for row in rows})
    size = (max(4.2 * len(rank_counts), 8), 3.4 * len(ops) + 1)
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(len(ops), len(rank_counts), sharex=True, squeeze=False)
    legend: dict[str, Line2D] = {}
    for op, line in zip(ops, panels, strict=True):
        for ranks, axes in zip(rank_counts, line, strict=True):
            draw_panel(axes, [r for r in rows if (r.shape.op, r.shape.ranks) == (op, ranks)])
            axes.set_title(f"{TITLES.get(op, op)}, {ranks} ranks", fontsize=10)
            legend |= {str(drawn.get_label()): drawn for drawn in axes.get_lines()}
        line[0].set_ylabel("microseconds")
    for axes in panels[-1]:
        axes.set_xlabel("tokens")
    figure.suptitle(f"{title}, {' / '.join(sorted({row.gpu for row in rows}))}")
    figure.legend(handles=list(legend.values()), loc="outside lower center", ncols=5, frameon=False)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path)
    parser.add_argument("image", type=Path, help="a .png, .svg or .pdf file to write")
    parser.add_argument("--hidden", type=int, default=4096, help="default: %(default)s")
    parser.add_argument("--dtype", default="bf16", help="default: %(default)s")
    parser.add_argument("--op", help="a list, separated by commas; default: all in the file")
    parser.add_argument("--host-memory", action="store_true", help="plot the rows of such runs")
    args = parser.parse_args()
    wanted = (args.hidden, args.dtype, args.host_memory)
    rows = [row for row in read_rows([args.csv]) if row.impl in STYLES]
    rows = [r for r in rows if (r.shape.hidden, r.shape.dtype, r.shape.host_memory) == wanted]
    if args.op:
        rows = [row for row in rows if row.shape.op in args.op.split(",")]
    if not rows:
        sys.exit(f"{args.csv} has no such rows with hidden {args.hidden} and dtype {args.dtype}")
    try:
        draw(rows, f"Hidden {args.hidden}, {args.dtype}").savefig(args.image, dpi=130)
    except (OSError, ValueError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
