#!/usr/bin/env python3
"""Prints docs/python.md from the package's source. Fails if a public name is not documented."""

import ast
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path

PACKAGE = Path(__file__).with_name("allsum")
Definition = ast.FunctionDef | ast.ClassDef

INTRODUCTION = """\
# Python reference

[PyTorch](pytorch.md) is the guide to this package. This page is made from its docstrings by
`python/reference.py > docs/python.md`."""


def describe(node: Definition, name: str, lines: list[str], context: str = "") -> Iterator[str]:
    """`context` is the docstring of a method's class, which may describe shared arguments."""
    text = ast.get_docstring(node)
    if isinstance(node, ast.FunctionDef):
        code = lines[node.lineno - 1 : node.body[0].lineno - 1]
        arguments = [item.arg for item in (*node.args.args, *node.args.kwonlyargs)]
    else:
        fields = [item for item in node.body if isinstance(item, ast.AnnAssign)]
        code = [lines[item.lineno - 1] for item in (node, *fields)]
        arguments = [ast.unparse(item.target) for item in fields]
    if name.startswith("allsum.flashinfer."):  # FlashInfer documents what is the same
        if not text:
            return
    elif not text or (missing := {*arguments} - {"self", *re.findall(r"`(\w+)`", text + context)}):
        raise SystemExit(f"{name} needs a docstring" + (f" that names {missing}" if text else ""))
    signature = textwrap.dedent("\n".join(code)).removesuffix(":")
    yield f"{'###' if context else '##'} `{name}`\n\n```python\n{signature}\n```\n\n{text}"
    for item in node.body if isinstance(node, ast.ClassDef) else ():
        if isinstance(item, ast.FunctionDef) and not item.name.startswith("_"):
            yield from describe(item, f"{name}.{item.name}", lines, text)


def describe_module(module: str, *paths: Path) -> Iterator[str]:
    """What `paths` define of the names in the first one's __all__."""
    sources = [path.read_text() for path in paths]
    names = re.findall(r"\w+", sources[0].partition("__all__ = ")[2].partition("]")[0])
    for source in sources:
        for node in ast.parse(source).body:
            if isinstance(node, Definition) and node.name in names:
                yield from describe(node, f"{module}.{node.name}", source.splitlines())


def describe_options() -> str:
    constants = re.findall(r"(\w+) = 1 << \d+(?:  # )?(.*)", (PACKAGE / "_options.py").read_text())
    rows = (f"| `allsum.{name}` | {meaning} |" for name, meaning in constants)
    return "\n".join(("## Options\n\n| Constant | Meaning |\n|---|---|", *rows))


if __name__ == "__main__":
    print(
        INTRODUCTION,
        *describe_module("allsum", PACKAGE / "__init__.py", *sorted(PACKAGE.glob("_[a-z]*.py"))),
        describe_options(),
        *describe_module("allsum.inductor", PACKAGE / "inductor.py"),
        *describe_module("allsum.flashinfer", PACKAGE / "flashinfer.py"),
        sep="\n\n",
    )
