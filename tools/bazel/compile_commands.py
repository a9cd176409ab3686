#!/usr/bin/env python3
"""Builds the C and C++ targets and writes compile_commands.json, for clang-tidy and editors.

Prints the sources that it lists. Targets tagged `manual` are left out, except PyTorch's kernels.
"""

import json
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
GCC_ONLY_OPTIONS = {"-fno-canonical-system-headers"}


def bazel(*arguments: str) -> str:
    quiet = ["--noshow_progress", "--ui_event_filters=-info", "--curses=no"]
    command = ["./bazelw", arguments[0], *quiet, *arguments[1:]]
    return subprocess.check_output(command, cwd=ROOT, text=True)


def main() -> None:
    targets = bazel("query", 'kind("cc_.* rule", //...) except attr(tags, manual, //...)').split()
    targets.append("//python:liballsum_torch.so")
    bazel("build", "--show_result=0", *targets)  # some headers exist only once built
    query = f"mnemonic(CppCompile, set({' '.join(targets)}))"
    actions = json.loads(bazel("aquery", "--output=jsonproto", query))["actions"]

    # The execution root links only the repositories of the latest build; the output base has all.
    output_base = bazel("info", "output_base").strip()

    commands = {}
    for action in actions:
        arguments = [
            f"{output_base}/{argument}" if argument.startswith("external/") else argument
            for argument in action["arguments"]
            if argument not in GCC_ONLY_OPTIONS
        ]
        source = arguments[arguments.index("-c") + 1]
        if source.endswith((".c", ".cc")):
            commands[source] = {"directory": str(ROOT), "file": source, "arguments": arguments}
    (ROOT / "compile_commands.json").write_text(json.dumps(list(commands.values()), indent=1))
    print(*commands, sep="\n")


if __name__ == "__main__":
    main()
