"""The fused all-reduce in SGLang: its layers ask whether to fuse, and then their norms do it."""

from typing import cast

import allsum
import torch
from allsum._communicator import communicators
from allsum._skip import skips_on_error
from sglang.srt.environ import envs
from sglang.srt.layers.layernorm import GemmaRMSNorm
from sglang.srt.runtime_context import get_exec, get_parallel, get_server_args
from torch import Tensor

from allsum_plugins._hooks import Function, wrap
from allsum_plugins._routes import Route

_NORM_VARIANTS = (
    "variance_size_override",
    "cast_x_before_out_mul",
    "fp32_residual",
    "override_orig_dtype",
)

_max_fused_tokens = 0


def configure(route: Route | None) -> None:
    """Deterministic inference keeps SGLang's norm: not every kind of batch reaches a fused one.

    So does data-parallel attention, whose ranks would each decide by a batch size of their own.
    """
    from sglang.srt.arg_groups.model_override_base import model_config_of

    global _max_fused_tokens
    _max_fused_tokens = 0
    settings = get_exec().comm
    if (
        route is not None
        and not envs.SGLANG_ENABLE_DETERMINISTIC_INFERENCE.get()
        and not get_parallel().attn_dp_enabled
        and not settings.enforce_disable_flashinfer_allreduce_fusion
        and settings.flashinfer_allreduce_fusion_backend != "cutedsl"
    ):
        model = model_config_of(get_server_args())
        _max_fused_tokens = route.max_bytes // (model.hidden_size * model.dtype.itemsize)


def _fusion_applies(original: Function, batch_size: int) -> object:
    return original(batch_size) or (_max_fused_tokens > 0 and 0 < batch_size <= _max_fused_tokens)


@skips_on_error(lambda *args: args[-1])
def _sum_and_norm(
    x: Tensor,
    residual: Tensor,
    addition: Tensor | None,
    weight: Tensor,
    weight_offset: float,
    eps: float,
    name: str,
) -> tuple[Tensor, Tensor]:
    output, new_residual = torch.empty_like(x), torch.empty_like(residual)
    communicators[name].all_reduce_norm(
        x,
        residual if addition is None else residual + addition,
        weight,
        eps,
        weight_offset=weight_offset,
        out=allsum.Normed(output, new_residual),
        options=allsum.PDL,
    )
    return output, new_residual


# SGLang cuts a traced graph into pieces, for which its own collectives are plain operators too.
_traced = torch.library.custom_op("allsum_plugins::sum_and_norm", _sum_and_norm, mutates_args=())
_traced.register_fake(lambda x, residual, *_: (torch.empty_like(x), torch.empty_like(residual)))


def _is_plain(norm: object, x: Tensor, residual: Tensor, weight: Tensor) -> bool:
    return (
        not any(getattr(norm, variant, None) for variant in _NORM_VARIANTS)
        and residual.dtype == x.dtype
        and weight.dtype in (x.dtype, torch.float32)
    )


def _fuse(
    original: Function,
    norm: torch.nn.Module,
    x: Tensor,
    residual: Tensor | None,
    addition: Tensor | None,
    weight: Tensor,
    use_attn_tp_group: bool = True,
) -> object:
    from sglang.srt.layers.flashinfer_comm_fusion import resolve_fusion_group

    size, _, group = resolve_fusion_group(use_attn_tp_group=use_attn_tp_group)
    if residual is None or size == 1:
        return original(norm, x, residual, addition, weight, use_attn_tp_group)
    route: Route | None = group.allsum_route
    # Gemma's norm passes a rounded copy of 1 + weight, which only some of SGLang's loaders refresh.
    own_weight, offset = (norm.weight, 1.0) if isinstance(norm, GemmaRMSNorm) else (weight, 0.0)
    if route is not None and route.accepts(x) and _is_plain(norm, x, residual, own_weight):
        run = _traced if torch.compiler.is_compiling() else _sum_and_norm
        eps = cast(float, norm.variance_epsilon)
        return run(x, residual, addition, own_weight, offset, eps, route.comm.name)
    if get_exec().comm.flashinfer_allreduce_fusion_backend is not None:
        return original(norm, x, residual, addition, weight, use_attn_tp_group)
    return norm(group.all_reduce(x), residual.clone(), addition)  # callers keep their residual


def install() -> None:
    layers = "sglang.srt.layers"
    wrap(f"{layers}.layer_boundary.residual.add_norm.flashinfer_ar_fusion_applies", _fusion_applies)
    wrap(f"{layers}.layernorm._forward_with_allreduce_fusion", _fuse)
