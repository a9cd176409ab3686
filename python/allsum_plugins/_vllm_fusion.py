"""The fused all-reduce in vLLM, whose graph pass and models all end in one call of FlashInfer's.

Where vLLM fuses by itself, FlashInfer keeps its workspace and the large messages. Elsewhere (other
GPUs, other numbers of ranks, batch-invariant mode) the pass is switched on for allsum alone.
"""

from typing import Any

import torch
import torch.distributed as dist
from allsum import flashinfer as ours
from torch import Tensor
from vllm import envs
from vllm.config import PassConfig, VllmConfig
from vllm.config.vllm import OPTIMIZATION_LEVEL_TO_CONFIG, enable_allreduce_rms_fusion
from vllm.utils.flashinfer import has_flashinfer

from allsum_plugins._hooks import Function, wrap
from allsum_plugins._routes import routes

# The pass's token ranges are fixed before any communicator can be asked for its limit.
_FUSED_BYTES = 2 << 20
_ANY_SIZE = 1 << 60

_WORKSPACES = "vllm.distributed.device_communicators.flashinfer_all_reduce"
_NORM_PATTERNS = range(
    ours.AllReduceFusionPattern.kARResidualRMSNorm,
    ours.AllReduceFusionPattern.kARResidualRMSNormOutFP4Quant + 1,
)


def _fuses_by_default(config: VllmConfig) -> bool:
    return bool(config.parallel_config.tensor_parallel_size > 1 and has_flashinfer())


def _flashinfer_sizes(original: Function) -> object:
    """Models that fuse by hand do so up to these sizes, so bits would depend on the batch."""
    return {} if envs.VLLM_BATCH_INVARIANT else original()


def _max_fused_bytes(original: Function, self: PassConfig, world_size: int) -> int:
    if envs.VLLM_BATCH_INVARIANT:
        return _ANY_SIZE  # a fused norm and vLLM's own differ in their last bits
    theirs: int | None = original(self, world_size)
    if theirs is not None:
        return theirs
    return int(min([_FUSED_BYTES, *(route.max_bytes for route in routes.values())]))


def _get_workspace(
    original: Function,
    world_size: int,
    rank: int,
    max_token_num: int,
    hidden_dim: int,
    dtype: torch.dtype,
    group: dist.ProcessGroup,
) -> object:
    if world_size in PassConfig.default_fi_allreduce_fusion_max_size_mb():
        return original(world_size, rank, max_token_num, hidden_dim, dtype, group)
    return ours.AllReduceFusionWorkspace(routes[group].comm) if group in routes else None


def _our_workspace(workspace: object, input: Tensor) -> ours.AllReduceFusionWorkspace | None:
    from vllm.distributed.device_communicators.flashinfer_all_reduce import _fi_ar_workspace_groups

    if isinstance(workspace, ours.AllReduceFusionWorkspace):
        return workspace
    route = routes.get(_fi_ar_workspace_groups.get(id(workspace)))
    return ours.AllReduceFusionWorkspace(route.comm) if route and route.accepts(input) else None


def _allreduce_fusion(
    original: Function,
    input: Tensor,
    workspace: object,
    pattern: int,
    **rest: Any,  # noqa: ANN401
) -> object:
    chosen = _our_workspace(workspace, input) if pattern in _NORM_PATTERNS else None
    if chosen is None:
        return original(input, workspace, pattern, **rest)
    # vLLM chose these two for FlashInfer's kernels.
    rest.update(use_oneshot=None, trigger_completion_at_end=True)
    return ours.allreduce_fusion(input, chosen, pattern, **rest)


def install() -> None:
    wrap("vllm.config.PassConfig.default_fi_allreduce_fusion_max_size_mb", _flashinfer_sizes)
    wrap("vllm.config.PassConfig.flashinfer_max_size", _max_fused_bytes)
    for level in OPTIMIZATION_LEVEL_TO_CONFIG.values():
        passes = level["compilation_config"]["pass_config"]
        if passes["fuse_allreduce_rms"] is enable_allreduce_rms_fusion:
            passes["fuse_allreduce_rms"] = _fuses_by_default


def install_in_worker() -> None:
    if has_flashinfer():
        wrap(f"{_WORKSPACES}.get_fi_ar_workspace", _get_workspace)
        wrap(f"{_WORKSPACES}.get_fi_ar_quant_workspace", _get_workspace)
        wrap("flashinfer.comm.allreduce_fusion", _allreduce_fusion)
