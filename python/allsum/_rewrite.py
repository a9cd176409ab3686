"""The graph pass: puts allsum's operators in the place of PyTorch's functional collectives."""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode
from torch.fx import Node

from allsum._communicator import Communicator, communicators
from allsum._library import FLOATS
from allsum._options import OPS
from allsum._patterns import ASSERTION, Fusion, find_fusions, users, value

_c10d = torch.ops._c10d_functional
_WAIT = _c10d.wait_tensor.default
_REPLACEMENTS: dict[object, Callable[..., object]] = {
    _c10d.all_reduce.default: torch.ops.allsum.all_reduce.default,
    _c10d.all_gather_into_tensor.default: torch.ops.allsum.all_gather.default,
    _c10d.reduce_scatter_tensor.default: torch.ops.allsum.reduce_scatter.default,
}
_REDUCIBLE = (*FLOATS, torch.int32, torch.int64)


def _arguments(node: Node) -> dict[str, Any]:
    target: Any = node.target
    names = (argument.name for argument in target._schema.arguments)
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def candidates() -> list[Communicator]:
    """The communicators whose group still exists."""
    return [comm for comm in list(communicators.values()) if comm._has_group()]


def _find_communicator(collective: Node) -> Communicator | None:
    """The first one of the collective's group, if it can run the call."""
    given = _arguments(collective)
    tensor = value(given["input"])
    op = given.get("reduce_op")
    if op is not None and (op not in OPS or tensor.dtype not in _REDUCIBLE):
        return None
    sums_floats = collective.target is _c10d.all_reduce.default and op == "sum"
    sums_floats = sums_floats and tensor.dtype in FLOATS
    for comm in candidates():
        if comm.group_name == given["group_name"] and comm.device == tensor.device:
            return comm if comm.nodes == 1 or sums_floats else None
    return None


def _insert(before: Node, target: Callable[..., object], *args: object, **kwargs: object) -> Node:
    with before.graph.inserting_before(before):
        node = before.graph.create_node("call_function", target, args, kwargs)  # type: ignore[arg-type]
    fake_args, fake_kwargs = fx.node.map_arg((node.args, node.kwargs), value)
    node.meta = {key: item for key, item in before.meta.items() if key != "tensor_meta"}
    with detect_fake_mode(value(before)):  # type: ignore[union-attr]
        node.meta["val"] = target(*fake_args, **fake_kwargs)
    return node


def _erase_unused(nodes: Iterable[Node]) -> None:
    """Erases those of `nodes`, given in graph order, that nothing but an assertion reads."""
    for node in reversed(list(nodes)):
        if not users(node):
            for assertion in list(node.users):
                node.graph.erase_node(assertion)
            node.graph.erase_node(node)


def _replace(collective: Node, comm: Communicator) -> Node:
    given = _arguments(collective)
    target = _REPLACEMENTS[collective.target]
    op = given.get("reduce_op", "sum")
    node = _insert(collective, target, given["input"], comm.name, comm.size, op)
    pending = [collective]
    while pending:
        replaced = pending.pop()
        pending += [user for user in replaced.users if user.target is _WAIT]
        replaced.replace_all_uses_with(node)
        node.graph.erase_node(replaced)
    return node


def _ancestors(nodes: Iterable[Node], among: list[Node]) -> list[Node]:
    """`nodes` and what they are computed from, as far as those are `among`, in its order."""
    needed = set(nodes)
    for node in reversed(among):
        if node in needed:
            needed.update(node.all_input_nodes)
    return [node for node in among if node in needed]


def _fuse(summed: Node, fusion: Fusion) -> bool:
    """The fused call takes the sum's place, so that collectives keep their order."""
    results = (fusion.output, fusion.residual_out, fusion.codes, fusion.scales)
    span = [summed]
    while span[-1] is not (fusion.codes or fusion.output):
        span.append(span[-1].next)
    # The operands are read earlier than they were, so nothing between may write to them.
    if any(node.target is not ASSERTION and node.is_impure() for node in span[1:]):
        return False
    operands = [item for item in fusion.operands.values() if isinstance(item, Node)]
    late = _ancestors(operands, span)
    if summed in late:
        return False
    for node in late:
        summed.prepend(node)

    replaced = [node for node in results if node is not None]
    steps = _ancestors(replaced, [node for node in span if node not in late])
    keeps_output = _is_output_read(fusion, steps)
    target = torch.ops.allsum.all_reduce_norm.default
    fused = _insert(summed, target, *summed.args[:2], **fusion.operands, keep_output=keeps_output)
    for index, result in enumerate(results):
        if result is not None and (index > 0 or keeps_output):
            result.replace_all_uses_with(_insert(summed, operator.getitem, fused, index))
    _erase_unused(steps)
    return True


def _is_output_read(fusion: Fusion, steps: list[Node]) -> bool:
    """Whether anything but the quantisation needs the norm's output."""
    derived = {fusion.output}
    for step in steps:
        if derived & set(step.all_input_nodes) and step not in (fusion.codes, fusion.scales):
            derived.add(step)
    return any(user not in steps for node in derived if node for user in users(node))


def rewrite_graph(graph: fx.Graph, *, fuse: bool = True) -> None:
    sums = []
    for node in list(graph.nodes):
        if node.target in _REPLACEMENTS and (comm := _find_communicator(node)):
            replacement = _replace(node, comm)
            is_all_reduce = replacement.target is torch.ops.allsum.all_reduce.default
            if fuse and is_all_reduce and replacement.args[3] == "sum":
                sums.append(replacement)
    for summed in sums:
        any(_fuse(summed, fusion) for fusion in find_fusions(summed))
    graph.lint()


def rewrite(program: torch.export.ExportedProgram, *, fuse: bool = True) -> None:
    """Changes `program` in place to use allsum for each group that has a communicator now.

    With `fuse`, it also fuses the residual add, RMSNorm and FP8 quantisation after a sum.
    """
    root = program.graph_module
    with root._set_replace_hook(program.graph_signature.get_replace_hook()):
        for module in root.modules():
            if isinstance(module, fx.GraphModule):
                rewrite_graph(module.graph, fuse=fuse)
                module.recompile()
    program.validate()
