"""Finds the residual add, RMSNorm and FP8 quantisation that follow a sum in an ATen graph.

The same code reads exported graphs and Inductor's, so each step accepts both spellings.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true, sym_eq

from allsum._group_quant import FP8_MAX
from allsum._library import FLOATS

aten = torch.ops.aten

_MAX_HIDDEN = 32768
_MIN_TOKEN_SCALE = 1 / (512 * FP8_MAX)

_ADD = (aten.add.Tensor, aten.add.Scalar)
_MUL = (aten.mul.Tensor,)
_DIV = (aten.div.Tensor, aten.div.Scalar)
_VIEW = (aten.view.default, aten.reshape.default, aten._unsafe_view.default)
_CAST = (
    torch.ops.prims.convert_element_type.default,
    aten._to_copy.default,
    aten.to.dtype,
    aten.type_as.default,
)
ASSERTION = aten._assert_tensor_metadata.default


@dataclass
class Fusion:
    """The nodes that one fused call computes, and its operands by their names in the schema."""

    residual_out: Node
    output: Node | None  # None where only its codes are left in the graph
    operands: dict[str, Any] = field(default_factory=dict)
    unrounded: Node | None = None  # `output` while it is still fp32
    codes: Node | None = None
    scales: Node | None = None


def value(node: Node) -> Tensor:
    result: Tensor = node.meta["val"]
    return result


def users(node: Node) -> list[Node]:
    return [user for user in node.users if user.target is not ASSERTION]


def _is_tensor(operand: object, *dtypes: torch.dtype) -> bool:
    tensor = operand.meta.get("val") if isinstance(operand, Node) else None
    return isinstance(tensor, Tensor) and tensor.dtype in dtypes


def _has_shape(node: Node, shape: tuple[int, ...]) -> bool:
    own = tuple(value(node).shape)
    return len(own) == len(shape) and statically_known_true(sym_eq(own, tuple(shape)))


def _is_call(node: object, targets: tuple[object, ...]) -> bool:
    return isinstance(node, Node) and node.target in targets and not node.kwargs


def _applied(node: Node, targets: tuple[object, ...], *rest: object) -> Iterator[Node]:
    """The calls target(node, *rest)."""
    return (user for user in node.users if _is_call(user, targets) and user.args == (node, *rest))


def _paired(node: Node, targets: tuple[object, ...]) -> Iterator[tuple[Node, Any]]:
    """The calls of a commutative operator on `node`, each with its other operand."""
    for user in node.users:
        if _is_call(user, targets) and len(user.args) == 2:
            yield user, user.args[1] if user.args[0] is node else user.args[0]


def _as(node: Node, dtype: torch.dtype) -> Iterator[Node]:
    """The nodes that hold `node` as `dtype`, where a cast that changes nothing comes first."""
    for user in node.users:
        is_cast = user.target in _CAST and user.args[0] is node
        if is_cast and value(user).dtype == dtype and value(user).device == value(node).device:
            yield from _as(user, dtype)
    if value(node).dtype == dtype:
        yield node


def _before_widening(node: Node) -> Node:
    while node.target in _CAST and value(node).dtype == torch.float32:
        source: Any = node.args[0]
        if not _is_tensor(source, *FLOATS) or value(source).device != value(node).device:
            break
        node = source
    return node


def _along_rows(node: Node, target: object) -> Iterator[Node]:
    for last in (-1, value(node).dim() - 1):
        yield from _applied(node, (target,), [last], True)


def _inverse_norms(wide: Node) -> Iterator[tuple[Node, float]]:
    """rsqrt(mean(wide * wide) + eps), with its eps."""
    power = (aten.pow.Tensor_Scalar,)
    for square in (*_applied(wide, power, 2), *_applied(wide, _MUL, wide)):
        for mean in _along_rows(square, aten.mean.dim):
            for padded, eps in _paired(mean, _ADD):
                if isinstance(eps, float) and 0 <= eps < math.inf:
                    yield from ((root, eps) for root in _applied(padded, (aten.rsqrt.default,)))


def _weight(factor: object, rows: Tensor) -> dict[str, Any] | None:
    """The operands that give `factor`, which is a weight or, as in Gemma, a number plus one."""
    if not isinstance(factor, Node) or not _is_tensor(factor, *FLOATS):
        return None
    weight, offset = _before_widening(factor), 0.0
    if _is_call(weight, _ADD) and len(weight.args) == 2 and _is_tensor(weight, torch.float32):
        base, number = weight.args
        if isinstance(base, Node) and isinstance(number, int | float):
            weight, offset = _before_widening(base), float(number)
    if _is_tensor(weight, rows.dtype, torch.float32) and _has_shape(weight, rows.shape[-1:]):
        return {"weight": weight, "weight_offset": offset}
    return None


def _spelled_out_norms(total: Node) -> Iterator[Fusion]:
    rows = value(total)
    wides = list(_as(total, torch.float32))
    for inverse, eps in (found for wide in wides for found in _inverse_norms(wide)):
        for product, scaled in _paired(inverse, _MUL):
            if scaled is not total and scaled not in wides:
                continue
            for normal in _as(product, torch.float32):
                for weighted, factor in _paired(normal, _MUL):
                    if weight := _weight(factor, rows):
                        output = next(_as(weighted, rows.dtype), None)
                        yield Fusion(total, output, {"eps": eps} | weight, weighted)
            # A norm that rounds before its weight, as transformers' Llama does, ends here.
            yield Fusion(total, next(_as(product, rows.dtype), None), {"eps": eps}, product)


def _whole_norms(total: Node) -> Iterator[Fusion]:
    rows = value(total)
    for norm in total.users:
        if not _is_call(norm, (aten.rms_norm.default,)) or norm.args[0] is not total:
            continue
        arguments: list[Any] = [*norm.args, None, None]
        _, shape, factor, eps = arguments[:4]
        weight = {} if factor is None else _weight(factor, rows)
        if len(shape) == 1 and eps is not None and weight is not None:
            yield Fusion(total, norm, {"eps": eps} | weight)


def _saturated_codes(scaled: Node) -> Iterator[Node]:
    clamps = list(_applied(scaled, (aten.clamp.default,), -FP8_MAX, FP8_MAX))
    for floored in _applied(scaled, (aten.clamp_min.default,), -FP8_MAX):
        clamps += _applied(floored, (aten.clamp_max.default,), FP8_MAX)
    for clamped in clamps:
        yield from _as(clamped, torch.float8_e4m3fn)


def _quotients(wide: Node) -> Iterator[tuple[Node, Any]]:
    for user in wide.users:
        if _is_call(user, _DIV) and user.args[0] is wide:
            yield user, user.args[1]
    for product, factor in _paired(wide, _MUL):
        if _is_call(factor, (aten.reciprocal.default,)):
            yield product, factor.args[0]


def _token_scales(wide: Node) -> Iterator[Node]:
    floor = (aten.clamp_min.default, aten.clamp.default)
    for magnitude in _applied(wide, (aten.abs.default,)):
        for largest in _along_rows(magnitude, aten.amax.default):
            for ratio in _applied(largest, _DIV, FP8_MAX):
                yield from _applied(ratio, floor, _MIN_TOKEN_SCALE)


def _add_quantisation(fusion: Fusion) -> None:
    # Inductor drops a rounding that is widened again at once, so either may be the source.
    sources = [node for node in (fusion.output, fusion.unrounded) if node is not None]
    wides = [wide for source in sources for wide in _as(source, torch.float32)]
    token_scales = [scale for wide in wides for scale in _token_scales(wide)]
    rows = value(fusion.residual_out)
    for quotient, scale in (found for wide in wides for found in _quotients(wide)):
        codes = next(_saturated_codes(quotient), None)
        if codes is None or not _is_tensor(scale, torch.float32):
            continue
        if scale in token_scales:
            fusion.operands["format"] = "fp8_per_token"
            fusion.codes, fusion.scales = codes, scale
            return
        is_scalar = _has_shape(scale, ()) or _has_shape(scale, (1,))
        if is_scalar and value(scale).device == rows.device:
            fusion.operands |= {"format": "fp8_static", "scale": scale}
            fusion.codes = codes
            return


def find_fusions(summed: Node) -> Iterator[Fusion]:
    """The ways to fuse what follows `summed`, the longest first."""
    dtype, shape = value(summed).dtype, value(summed).shape
    if dtype not in FLOATS or not shape:
        return
    while len(users(summed)) == 1 and users(summed)[0].target in _VIEW:
        summed = users(summed)[0]
    rows = value(summed)
    if len(users(summed)) != 1 or rows.dim() == 0 or rows.dtype != dtype:
        return
    hidden = rows.shape[-1]
    if not statically_known_true(hidden == shape[-1]) or not 1 <= hidden <= _MAX_HIDDEN:
        return
    for total, residual in _paired(summed, _ADD):
        is_like_sum = _is_tensor(residual, dtype) and _has_shape(residual, rows.shape)
        if not is_like_sum or not value(total).is_contiguous():
            continue
        for fusion in (*_whole_norms(total), *_spelled_out_norms(total)):
            fusion.operands["residual"] = residual
            quantised = Fusion(total, fusion.output, dict(fusion.operands), fusion.unrounded)
            _add_quantisation(quantised)
            if quantised.codes is not None:
                yield quantised
            if fusion.output is not None:
                yield fusion
