"""Defines torch.ops.allsum.

Each operator has two forms. NAME_out writes into given tensors, and its kernel is C. NAME allocates
its outputs and calls that. Compilers keep the order of functional operators only, so they are told
to trace NAME_out as NAME followed by a copy.
"""

from collections import namedtuple
from collections.abc import Callable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._library.effects import EffectType
from torch._ops import OpOverload

from allsum import _library, _outputs
from allsum._options import ZERO_COPY_OUTPUT

NO_GRADIENT = "allsum has no gradients; use torch.no_grad() or torch.inference_mode()"

# The order of the arguments is also that of the enums in native/collectives.c and native/fusions.c.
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

_Given = Any  # a named tuple, whose fields are those of a schema

_definitions = torch.library.Library("allsum", "DEF")
functional_ops: list[OpOverload] = []
functional_kernels: dict[str, Callable[..., Any]] = {}


def _refuse_backward(*_: object) -> NoReturn:
    raise RuntimeError(NO_GRADIENT)


def _define(schema: str) -> OpOverload:
    name = _definitions.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
    op: OpOverload = getattr(torch.ops.allsum, name).default
    return op


def _implement(
    op: OpOverload,
    out_op: OpOverload,
    *,
    fake: Callable[..., object],
    real: Callable[..., object],
    traced_out: Callable[..., None],
) -> None:
    for device in ("CUDA", "CPU"):
        _definitions.impl(op, real, device)
    torch.library.register_fake(op, fake, lib=_definitions)
    torch.library.register_autograd(op, _refuse_backward, lib=_definitions)
    _definitions._register_effectful_op(op.name(), EffectType.ORDERED)
    functional_ops.append(op)
    functional_kernels[op.overloadpacket.__name__] = real

    _definitions.impl(out_op, traced_out, "CompositeImplicitAutograd")
    torch.fx.node.has_side_effect(out_op)


def _completer(op: OpOverload) -> Callable[..., _Given]:
    """Names a kernel's arguments. The dispatcher leaves out trailing ones that are defaults."""
    defaults = {argument.name: argument.default_value for argument in op._schema.arguments}
    return namedtuple("Given", defaults, defaults=defaults.values())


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
        out_op(output, input, group, size, reduction, root, options & ~ZERO_COPY_OUTPUT)
        return output

    def traced_out(output: Tensor, *rest: object) -> None:
        _store(output, op(*rest))

    _implement(op, out_op, fake=fake, real=real, traced_out=traced_out)


def _store(target: Tensor, value: Tensor, *, as_bits: bool = False) -> None:
    if as_bits and target.element_size() == value.element_size():
        value = value.view(target.dtype)
    if target.dtype != value.dtype:
        raise TypeError(f"an output is {target.dtype}, but must be {value.dtype}")
    target.copy_(value.reshape(target.shape))


def _define_barrier() -> None:
    # The tensor tells the dispatcher and the compiler which device the call is on.
    op = _define("barrier(Tensor like, str group) -> Tensor")
    out_op = _define("barrier_out(Tensor like, str group) -> ()")

    def fake(like: Tensor, _group: str) -> Tensor:
        return like.new_empty(0)

    def real(like: Tensor, group: str) -> Tensor:
        out_op(like, group)
        return fake(like, group)

    def traced_out(like: Tensor, group: str) -> None:
        op(like, group)

    _implement(op, out_op, fake=fake, real=real, traced_out=traced_out)


def _define_moe() -> None:
    op = _define(f"moe_all_reduce({_MOE}) -> Tensor")
    out_op = _define(f"moe_all_reduce_out(Tensor(a!) output, {_MOE}) -> ()")
    complete = _completer(op)

    def fake(input: Tensor, *rest: object) -> Tensor:
        given = complete(input, *rest)
        return input.new_empty(_outputs.combined(input, given.top_k, given.indices))

    def real(input: Tensor, *rest: object) -> Tensor:
        output = fake(input, *rest)
        out_op(output, input, *rest)
        return output

    def traced_out(output: Tensor, *rest: object) -> None:
        _store(output, op(*rest))

    _implement(op, out_op, fake=fake, real=real, traced_out=traced_out)


def _allocate_normed(given: _Given, *, scatters: bool) -> tuple[Tensor, ...]:
    input, residual, format = given.input, given.residual, given.format
    if residual is None and (scatters or given.sharded):
        raise ValueError("residual is None, but a sharded call takes its owned rows from it")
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
    complete = _completer(op)
    allocate = partial(_allocate_normed, scatters=scatters)

    def fake(*arguments: object) -> tuple[Tensor, ...]:
        return allocate(complete(*arguments))

    def real(*arguments: object) -> tuple[Tensor, ...]:
        given = complete(*arguments)
        output, residual, codes, scales = results = allocate(given)
        *rest, keep_output = given
        quantised = (None, None) if given.format == "none" else (codes, scales)
        out_op(output if keep_output else None, residual, *quantised, *rest)
        return results

    def traced_out(*arguments: Tensor | None) -> None:
        output, residual, codes, scales, *rest = arguments
        results = op(*rest, keep_output=output is not None)
        for index, target in enumerate((output, residual, codes, scales)):
            if target is not None:
                _store(target, results[index], as_bits=index >= 2)

    _implement(op, out_op, fake=fake, real=real, traced_out=traced_out)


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
_library.register_kernels()
