"""Defines torch.ops.allsum.

Each operator has two forms. NAME_out writes into given tensors, and its kernel is in native/. NAME
allocates its outputs and calls that. Compilers keep the order of functional operators only, so they
are told to trace NAME_out as NAME followed by a copy.

A bad call must still be counted when it would have run (_skip.py), and tracing runs nothing. So
torch.compile gets the operator `refuse` in its stead, which raises and counts when the graph runs.
"""

import inspect
from collections import namedtuple
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._guards import CompileContext
from torch._library.effects import EffectType
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import is_fake

from allsum import _outputs
from allsum._options import ZERO_COPY_OUTPUT
from allsum._skip import group_argument, skip_on_dispatch_error, skips_on_error
from allsum._traced_checks import find_device_mismatch, find_output_mismatch, refuse_control_flow

NO_GRADIENT = "allsum has no gradients; use torch.no_grad() or torch.inference_mode()"

# The kernels in native/ have the same parameters. Saved programs hold these schemas.
_COLLECTIVE = 'Tensor input, str group, {}, str op="sum", int root=0, int options=0'
_EXPERTS = (
    "int top_k=0, Tensor? indices=None, Tensor? expert_weights=None, Tensor? shared=None, "
    "float routed_scale=1.0"
)
_MOE = f"Tensor input, str group, int options=0, {_EXPERTS}"
_NORM = (
    "Tensor input, str group, int options=0, Tensor? residual=None, Tensor? weight=None, "
    "float eps=1e-6, Tensor? bias=None, Tensor? pre_weight=None, float weight_offset=0.0, "
    'bool pre_norm=False, bool sharded=False, str format="none", str layout="row_major", '
    f"int group_size=0, Tensor? scale=None, {_EXPERTS}"
)
_NORM_OUTPUTS = (
    "Tensor(a!)? output, Tensor(b!)? residual_out, Tensor(c!)? codes, Tensor(d!)? scales"
)

_Arguments = Any  # a named tuple, whose fields are those of a schema

_definitions = torch.library.Library("allsum", "DEF")
functional_ops: list[OpOverload] = []

# What the methods call eagerly, which spares them the operators' layers of Python.
functional_kernels: dict[str, Callable[..., Any]] = {}
out_kernels: dict[str, Callable[..., None]] = {}


def _define(schema: str) -> OpOverload:
    name = _definitions.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op: OpOverload = getattr(torch.ops.allsum, name).default
    skip_on_dispatch_error(op)
    return op


def _unwrapped(op: OpOverload) -> Callable[..., None]:
    """The dispatcher's own entry, for callers that skip on errors themselves."""
    entry: Callable[..., None] = inspect.unwrap(op._op)
    return entry


def _keep_in_order(op: OpOverload) -> None:
    _definitions._register_effectful_op(op.name(), EffectType.ORDERED)
    functional_ops.append(op)


def _define_refuse() -> OpOverload:
    op = _define("refuse(Tensor like, str group, str why) -> Tensor")

    def real(_like: Tensor, _group: str, why: str) -> NoReturn:
        raise RuntimeError(why)

    def fake(like: Tensor, _group: str, why: str) -> Tensor:
        if CompileContext.try_get() is None or torch.compiler.is_exporting():
            raise RuntimeError(why)  # no peer is waiting for this graph
        return like.new_empty(())

    for device in ("CUDA", "CPU"):
        _definitions.impl(op, real, device)
    torch.library.register_fake(op, fake, lib=_definitions)
    _keep_in_order(op)
    return op


_refuse_op = _define_refuse()


def refuse(like: Tensor, group: str, why: str) -> Tensor:
    """Raises now, or under torch.compile when the graph runs. Then it returns a scalar."""
    if not torch.compiler.is_dynamo_compiling() and not is_fake(like):
        raise RuntimeError(why)
    result: Tensor = _refuse_op(like.detach(), group, why)
    return result


def _save_input_layouts(ctx: Any, inputs: tuple[object, ...], output: object) -> None:  # noqa: ANN401
    ctx.layouts = [(x.shape, x.dtype) if isinstance(x, Tensor) else None for x in inputs]


def _refuse_backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:  # noqa: ANN401
    """torch.compile traces this before the forward call runs, whether or not it is ever used."""
    scalar = refuse(gradients[0], "", NO_GRADIENT)  # no group: the forward call has been made
    return tuple(
        scalar.to(layout[1]).expand(layout[0]) if is_needed else None
        for is_needed, layout in zip(ctx.needs_input_grad, ctx.layouts, strict=False)
    )


def _implement(
    op: OpOverload,
    out_op: OpOverload,
    *,
    fake: Callable[..., Any],
    real: Callable[..., object],
    output_count: int = 1,
    has_parts: bool = False,
) -> None:
    def checked_fake(*arguments: Any) -> object:  # noqa: ANN401
        refuse_control_flow()
        if not is_fake(arguments[0]) and (problem := find_device_mismatch(op, arguments)):
            raise RuntimeError(problem)
        return fake(*arguments)

    def traced_out(*arguments: Any) -> None:  # noqa: ANN401
        outputs, rest = arguments[:output_count], arguments[output_count:]
        input, group = rest[:2]
        problem = find_device_mismatch(out_op, arguments)
        for index, output, result in _pair(outputs, fake(*rest)):
            like = input if has_parts else result
            problem = problem or find_output_mismatch(output, result, like, as_bits=index >= 2)
        if problem:
            tensors = [item for item in arguments if isinstance(item, Tensor)]
            refuse(next((item for item in tensors if not item.is_meta), input), group, problem)
            return
        keep = {"keep_output": outputs[0] is not None} if output_count > 1 else {}
        for _, output, result in _pair(outputs, op(*rest, **keep)):
            value = result if result.dtype == output.dtype else result.view(output.dtype)
            output.copy_(value.reshape(output.shape))

    for device in ("CUDA", "CPU"):
        _definitions.impl(op, skips_on_error(group_argument)(real), device)
    torch.library.register_fake(op, checked_fake, lib=_definitions)
    torch.library.register_autograd(
        op, _refuse_backward, setup_context=_save_input_layouts, lib=_definitions
    )
    _keep_in_order(op)
    functional_kernels[op.overloadpacket.__name__] = real

    _definitions.impl(out_op, traced_out, "CompositeImplicitAutograd")
    torch.fx.node.has_side_effect(out_op)
    out_kernels[op.overloadpacket.__name__] = _unwrapped(out_op)


def _pair(
    outputs: Sequence[Tensor | None], results: Tensor | tuple[Tensor, ...]
) -> list[tuple[int, Tensor, Tensor]]:
    """Each output that is to be stored, with its index and its result."""
    results = results if isinstance(results, tuple) else (results,)
    return [(i, output, results[i]) for i, output in enumerate(outputs) if output is not None]


def _argument_binder(op: OpOverload) -> Callable[..., _Arguments]:
    """Names a kernel's arguments. The dispatcher leaves out trailing ones that are defaults."""
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return namedtuple("Arguments", defaults, defaults=defaults.values())


def _define_collective(
    name: str,
    allocate: Callable[[Tensor, int], Tensor],
    *,
    count: str = "int size=0",
    only_root_receives: bool = False,
) -> None:
    arguments = _COLLECTIVE.format(count)
    op = _define(f"{name}({arguments}) -> Tensor")
    out_op = _define(f"{name}_out(Tensor(a!) output, {arguments}) -> ()")
    launch = _unwrapped(out_op)

    def fake(input: Tensor, _group: str, size: int = 0, *_: object) -> Tensor:
        return allocate(input, size)

    def real(
        input: Tensor,
        group: str,
        size: int = 0,
        reduction: str = "sum",
        root: int = 0,
        options: int = 0,
    ) -> Tensor:
        output = allocate(input, size)
        if only_root_receives:
            output.zero_()
        launch(output, input, group, size, reduction, root, options & ~ZERO_COPY_OUTPUT)
        return output

    has_parts = allocate in (_outputs.one_part, _outputs.all_parts)
    _implement(op, out_op, fake=fake, real=real, has_parts=has_parts)


def _define_barrier() -> None:
    # The tensor tells the dispatcher and the compiler which device the call is on.
    op = _define("barrier(Tensor like, str group) -> Tensor")
    out_op = _define("barrier_out(Tensor like, str group) -> ()")
    launch = _unwrapped(out_op)

    def fake(like: Tensor, _group: str) -> Tensor:
        return like.new_empty(0)

    def real(like: Tensor, group: str) -> Tensor:
        launch(like, group)
        return fake(like, group)

    _implement(op, out_op, fake=fake, real=real, output_count=0)


def _define_moe() -> None:
    op = _define(f"moe_all_reduce({_MOE}) -> Tensor")
    out_op = _define(f"moe_all_reduce_out(Tensor(a!) output, {_MOE}) -> ()")
    launch = _unwrapped(out_op)
    bind = _argument_binder(op)

    def fake(input: Tensor, *rest: object) -> Tensor:
        given = bind(input, *rest)
        return input.new_empty(_outputs.combined(input, given.top_k, given.indices))

    def real(input: Tensor, *rest: object) -> Tensor:
        output = fake(input, *rest)
        launch(output, input, *rest)
        return output

    _implement(op, out_op, fake=fake, real=real)


def _allocate_normed(given: _Arguments, *, scatters: bool) -> tuple[Tensor, ...]:
    input, residual, format = given.input, given.residual, given.format
    if residual is not None and (scatters or not given.sharded):
        shape = residual.shape
    elif given.top_k:
        shape = _outputs.combined(input, given.top_k, given.indices)
    else:
        shape = input.shape
    return (  # a shape is parsed twice as fast by keyword
        input.new_empty(size=shape) if given.keep_output else input.new_empty(0),
        input.new_empty(size=shape if residual is None else residual.shape),
        _outputs.codes(input, shape, format),
        _outputs.scales(input, shape, format, given.layout, given.group_size),
    )


def _define_norm(name: str, *, scatters: bool) -> None:
    op = _define(f"{name}({_NORM}, bool keep_output=True) -> (Tensor, Tensor, Tensor, Tensor)")
    out_op = _define(f"{name}_out({_NORM_OUTPUTS}, {_NORM}) -> ()")
    launch = _unwrapped(out_op)
    bind = _argument_binder(op)
    allocate = partial(_allocate_normed, scatters=scatters)

    def fake(*arguments: object) -> tuple[Tensor, ...]:
        return allocate(bind(*arguments))

    def real(*arguments: object) -> tuple[Tensor, ...]:
        given = bind(*arguments)
        if given.residual is None and (scatters or given.sharded):
            raise ValueError("residual is None, but a sharded call takes its owned rows from it")
        output, residual, codes, scales = results = allocate(given)
        if given.layout == "column_major" and scales.dtype == torch.int32:
            _outputs.zero_padding_rows(scales)
        *rest, keep_output = given
        quantised = (None, None) if given.format == "none" else (codes, scales)
        launch(output if keep_output else None, residual, *quantised, *rest)
        return results

    _implement(op, out_op, fake=fake, real=real, output_count=4)


_define_collective("all_reduce", _outputs.same)
_define_collective("reduce_scatter", _outputs.one_part)
_define_collective("reduce", _outputs.same, only_root_receives=True)
_define_collective("all_gather", _outputs.all_parts)
_define_collective("broadcast", _outputs.same)
_define_collective("all_to_all", _outputs.same)
_define_collective("gather", _outputs.all_parts, only_root_receives=True)
_define_collective("scatter", _outputs.one_part)
_define_collective("all_gather_rows", _outputs.all_rows, count="SymInt tokens")
_define_barrier()
_define_moe()
_define_norm("all_reduce_norm", scatters=False)
_define_norm("reduce_scatter_norm", scatters=True)
