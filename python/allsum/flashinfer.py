"""The all-reduce calls of flashinfer.comm, run by allsum. docs/pytorch.md lists the differences."""

import itertools
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from allsum import _deferred_free, _group_quant, _outputs
from allsum._communicator import Communicator
from allsum._init import init
from allsum._options import (
    COPY_ENGINE,
    ONE_SHOT,
    PDL,
    PDL_EARLY_TRIGGER,
    PUSH,
    TWO_SHOT,
    Experts,
    Format,
    Layout,
    Normed,
    Quant,
)
from allsum._skip import mark_counted, skips_on_error

__all__ = [
    "AllReduceFusionOp",
    "AllReduceFusionPattern",
    "AllReduceFusionWorkspace",
    "AllReduceStrategyConfig",
    "AllReduceStrategyType",
    "QuantizationSFLayout",
    "TRTLLMAllReduceFusionWorkspace",
    "allreduce_fusion",
    "create_allreduce_fusion_workspace",
    "trtllm_create_ipc_workspace_for_all_reduce",
    "trtllm_custom_all_reduce",
    "trtllm_destroy_ipc_workspace_for_all_reduce",
]


class AllReduceStrategyType:
    NCCL, MIN_LATENCY, UB, AUTO, ONESHOT, TWOSHOT, LOWPRECISION = range(7)


class AllReduceStrategyConfig:
    USE_MEMCPY, PUSH_MODE = 1, 2


class AllReduceFusionOp:
    NONE = 0
    RESIDUAL_RMS_NORM = 1
    LAST_PROCESS_FOR_UB = 2
    RESIDUAL_RMS_PREPOST_NORM = 3
    RESIDUAL_RMS_NORM_QUANT_FP8 = 4
    RESIDUAL_RMS_NORM_QUANT_NVFP4 = 5
    RESIDUAL_RMS_NORM_OUT_QUANT_FP8 = 6
    RESIDUAL_RMS_NORM_OUT_QUANT_NVFP4 = 7
    MOE_ALLREDUCE_RESIDUAL_RMS_NORM = 8
    MOE_FINALIZE_ALLREDUCE_RESIDUAL_RMS_NORM = 9


class AllReduceFusionPattern:
    kAllReduce = 0
    kARResidualRMSNorm = 1
    kARResidualRMSNormFP8Quant = 2
    kARResidualRMSNormFP4Quant = 3
    kARResidualRMSNormOutFP8Quant = 4
    kARResidualRMSNormOutFP4Quant = 5
    kMoEReductionARResidualRMSNorm = 6
    kMoEFinalizeARResidualRMSNorm = 7
    kARResidualRMSNormPerTokenGroupFP8PackedQuant = 8
    kARResidualRMSNormOutPerTokenGroupFP8PackedQuant = 9
    kARResidualRMSNormDynamicFP8Quant = 10
    kARResidualRMSNormOutDynamicFP8Quant = 11
    kMoEFinalizeARResidualRMSNormFP8Quant = 12
    kARResidualRMSNormMXFP8Quant = 13
    kARResidualRMSNormOutMXFP8Quant = 14


class QuantizationSFLayout:
    SWIZZLED_128x4, SWIZZLED_8x4, LINEAR = range(3)


_workspace_numbers = itertools.count(1)


def _join(group: dist.ProcessGroup | None, rank: int | None, size: int | None) -> Communicator:
    actual = dist.get_rank(group), dist.get_world_size(group)
    if rank not in (None, actual[0]) or size not in (None, actual[1]):
        raise ValueError(
            f"rank {rank} of {size} was given, but this is rank {actual[0]} of {actual[1]} in the "
            "group; pass the tensor-parallel group as `group`"
        )
    return init(group, name=f"flashinfer-{next(_workspace_numbers)}")


def _required(name: str, tensor: Tensor | None) -> Tensor:
    if tensor is None:
        raise ValueError(f"{name} is None, but this pattern needs it")
    return tensor


# ---- trtllm_custom_all_reduce --------------------------------------------------------------------

_IPC_BUFFERS = 7
_ipc_keys = itertools.count(1 << 32)  # never reused, so that a stale workspace finds no successor
_ipc_workspaces: dict[int, Communicator] = {}

_STRATEGIES = {
    AllReduceStrategyType.MIN_LATENCY: 0,
    AllReduceStrategyType.AUTO: 0,
    AllReduceStrategyType.ONESHOT: ONE_SHOT,
    AllReduceStrategyType.TWOSHOT: TWO_SHOT,
}
_CONFIGS = {
    0: 0,
    AllReduceStrategyConfig.USE_MEMCPY: COPY_ENGINE,
    AllReduceStrategyConfig.PUSH_MODE: PUSH,
}


def trtllm_create_ipc_workspace_for_all_reduce(
    rank: int,
    tp_size: int,
    max_token_num: int,
    hidden_dim: int,
    group: dist.ProcessGroup | None = None,
) -> list[list[int]]:
    """Makes a communicator over `group`. The size limits are ignored.

    It returns 7 lists of `tp_size` integers: keys to it, where FlashInfer returns addresses.
    """
    comm = _join(group, rank, tp_size)
    key = next(_ipc_keys)
    _ipc_workspaces[key] = comm
    return [[key] * tp_size for _ in range(_IPC_BUFFERS)]


def _ipc_workspace(key: int) -> Communicator:
    if key not in _ipc_workspaces:
        raise ValueError("the workspace has been destroyed, or allsum did not make it")
    return _ipc_workspaces[key]


def trtllm_destroy_ipc_workspace_for_all_reduce(
    workspace: list[list[int]], group: dist.ProcessGroup | None = None
) -> None:
    """Destroys the communicator behind `workspace`, on this rank only. `group` is ignored."""
    comm = _ipc_workspaces.pop(workspace[0][0], None)
    if comm is not None:
        comm.destroy()


def _find_ipc_name(*args: Any, **kwargs: Any) -> str:  # noqa: ANN401
    pointers = args[10] if len(args) > 10 else kwargs["peer_comm_buffer_ptrs"]
    return _ipc_workspace(int(pointers[0])).name


@skips_on_error(_find_ipc_name)
def trtllm_custom_all_reduce(
    inp: Tensor,
    out: Tensor,
    tp_size: int,
    tp_rank: int,
    token_num: int,
    fusion_op_code: int,
    strategy_code: int,
    config_code: int,
    launch_with_pdl: bool,
    flag_value: int,
    peer_comm_buffer_ptrs: Tensor,
    peer_barrier_ptrs_in: Tensor,
    peer_barrier_ptrs_out: Tensor,
    bias: Tensor | None,
    residual: Tensor | None,
    weight: Tensor | None,
    weight_pre_residual_norm: Tensor | None,
    eps: float | None,
    intermediate_buffer: Tensor | None,
    lamport_peer_comm_buffer_ptrs_0: Tensor | None,
    lamport_peer_comm_buffer_ptrs_1: Tensor | None,
    lamport_peer_comm_buffer_ptrs_2: Tensor | None,
) -> None:
    """Sums `inp`, (token_num, hidden) or flat, into `out`, which has the same shape and dtype.

    With a norm, so do `residual` and `intermediate_buffer`, which gets the new residual. The bias
    and weights are (hidden,). It ignores `flag_value`, and all pointers but the first.
    """
    comm = _ipc_workspace(peer_comm_buffer_ptrs.tolist()[0])
    if (tp_rank, tp_size) != (comm.rank, comm.size):
        raise ValueError(
            f"rank {tp_rank} of {tp_size} was given, but the workspace is that of rank {comm.rank} "
            f"of {comm.size}"
        )
    if strategy_code not in _STRATEGIES:
        raise ValueError(f"strategy_code is {strategy_code}, not one of {sorted(_STRATEGIES)}")
    if config_code not in _CONFIGS:
        raise ValueError(f"config_code is {config_code}, not 0, USE_MEMCPY or PUSH_MODE")
    options = _STRATEGIES[strategy_code] | _CONFIGS[config_code] | (PDL if launch_with_pdl else 0)
    if fusion_op_code == AllReduceFusionOp.NONE:
        comm.all_reduce(inp, out=out, options=options)
        return
    pre_norm = fusion_op_code == AllReduceFusionOp.RESIDUAL_RMS_PREPOST_NORM
    if not pre_norm and fusion_op_code != AllReduceFusionOp.RESIDUAL_RMS_NORM:
        raise ValueError(
            f"fusion_op_code is {fusion_op_code}, not NONE, RESIDUAL_RMS_NORM or "
            "RESIDUAL_RMS_PREPOST_NORM; allreduce_fusion has the others"
        )
    if token_num < 1 or inp.numel() % token_num:
        raise ValueError(f"token_num is {token_num}, but inp has {inp.numel()} elements")
    comm.all_reduce_norm(
        inp.reshape(token_num, -1),
        _required("residual", residual),
        weight,
        1e-5 if eps is None else eps,
        bias=bias,
        pre_norm=pre_norm,
        pre_weight=weight_pre_residual_norm if pre_norm else None,
        out=Normed(out, intermediate_buffer),
        options=options,
    )


# ---- allreduce_fusion ----------------------------------------------------------------------------


class AllReduceFusionWorkspace:
    """Lets `allreduce_fusion` use an `allsum.Communicator`. Dropping it leaves that alive."""

    backend = "allsum"

    def __init__(self, comm: Communicator) -> None:
        self.comm = comm
        self.world_size = comm.size
        self.rank = comm.rank

    def is_buffer_size_sufficient(
        self,
        tp_size: int,
        num_tokens: int,
        hidden_dim: int,
        dtype: torch.dtype,
        use_oneshot: object = None,
    ) -> bool:
        """Returns whether `tp_size` is the communicator's. A message of any size fits."""
        return tp_size == self.world_size

    def destroy(self) -> None:
        """Destroys the communicator."""
        self.comm.destroy()


class TRTLLMAllReduceFusionWorkspace(AllReduceFusionWorkspace):
    """Makes its own communicator over `group`, and destroys it when the object is dropped."""

    def __init__(
        self,
        tp_size: int | None,
        tp_rank: int | None,
        max_token_num: int | None,
        hidden_dim: int | None,
        dtype: torch.dtype | None = torch.float16,
        comm_backend: object = None,
        group: dist.ProcessGroup | None = None,
    ) -> None:
        super().__init__(_join(group, tp_rank, tp_size))
        _deferred_free.when_unreachable(self, self.comm.device, self.comm.destroy)


def create_allreduce_fusion_workspace(
    backend: str = "auto",
    world_size: int | None = None,
    rank: int | None = None,
    max_token_num: int | None = None,
    hidden_dim: int | None = None,
    dtype: torch.dtype | None = None,
    gpus_per_node: int | None = None,
    comm_backend: object = None,
    force_oneshot_support: bool = False,
    group: dist.ProcessGroup | None = None,
) -> AllReduceFusionWorkspace:
    """Returns a workspace over `group` for every shape, dtype and pattern. Limits are ignored."""
    if backend not in ("auto", "trtllm", "mnnvl", "specialized"):
        raise ValueError(f"backend is {backend!r}, not 'auto', 'trtllm', 'mnnvl' or 'specialized'")
    return TRTLLMAllReduceFusionWorkspace(
        world_size, rank, max_token_num, hidden_dim, dtype, comm_backend, group
    )


_P = AllReduceFusionPattern
_MXFP8 = (_P.kARResidualRMSNormMXFP8Quant, _P.kARResidualRMSNormOutMXFP8Quant)
_FINALIZE = (_P.kMoEFinalizeARResidualRMSNorm, _P.kMoEFinalizeARResidualRMSNormFP8Quant)
_PATTERNS: dict[int, tuple[Format | None, bool]] = {  # the format, and whether norm_out is stored
    _P.kARResidualRMSNorm: (None, True),
    _P.kARResidualRMSNormFP8Quant: ("fp8_static", False),
    _P.kARResidualRMSNormFP4Quant: ("nvfp4", False),
    _P.kARResidualRMSNormOutFP8Quant: ("fp8_static", True),
    _P.kARResidualRMSNormOutFP4Quant: ("nvfp4", True),
    _P.kMoEReductionARResidualRMSNorm: (None, True),
    _P.kMoEFinalizeARResidualRMSNorm: (None, True),
    _P.kARResidualRMSNormPerTokenGroupFP8PackedQuant: ("fp8_per_group_ue8m0", False),
    _P.kARResidualRMSNormOutPerTokenGroupFP8PackedQuant: ("fp8_per_group_ue8m0", True),
    _P.kARResidualRMSNormDynamicFP8Quant: ("fp8_per_token", False),
    _P.kARResidualRMSNormOutDynamicFP8Quant: ("fp8_per_token", True),
    _P.kMoEFinalizeARResidualRMSNormFP8Quant: ("fp8_static", False),
    _P.kARResidualRMSNormMXFP8Quant: ("fp8_per_group_ue8m0", False),
    _P.kARResidualRMSNormOutMXFP8Quant: ("fp8_per_group_ue8m0", True),
}
_LAYOUTS: dict[int | None, Layout] = {
    None: "swizzled_128x4",
    QuantizationSFLayout.SWIZZLED_128x4: "swizzled_128x4",
    QuantizationSFLayout.LINEAR: "row_major",
}
_MXFP8_GROUP = 32


def _bytes_of(name: str, tensor: Tensor | None, shape: tuple[int, int]) -> Tensor:
    """Callers pass buffers of any dtype, and often larger ones than the result."""
    tensor = _required(name, tensor)
    count = shape[0] * shape[1]
    if tensor.shape == shape and tensor.element_size() == 1:
        return tensor  # the views below would take longer than the call itself
    if not tensor.is_contiguous() or tensor.numel() * tensor.element_size() < count:
        raise ValueError(f"{name} must be contiguous and hold at least {count} bytes")
    return tensor.view(-1).view(torch.uint8)[:count].view(shape)


def _check_packed_scales(rows: Tensor, group: int, scales: Tensor) -> None:
    tokens, hidden = rows.shape
    if group < 1 or hidden % group:
        raise ValueError(f"block_quant_group_size is {group or None}; it must divide {hidden}")
    shape = (tokens, (hidden // group + 3) // 4)
    if scales.shape != shape or scales.element_size() != 4 or scales.device != rows.device:
        raise ValueError(f"scale_out must be {shape} words of 4 bytes, on {rows.device}")


def _quantise_after_call(rows: Tensor, group: int, codes: Tensor, scales: Tensor) -> None:
    try:
        _group_quant.quantise(rows.reshape(codes.shape), group, codes, scales)
    except BaseException as error:
        mark_counted(error)
        raise


def _quantisation(
    pattern: int,
    format: Format,
    rows: Tensor,
    scale_out: Tensor | None,
    scale_factor: Tensor | float | None,
    layout_code: int | None,
    group_size: int | None,
) -> tuple[Quant, Tensor | None]:
    """Returns how to quantise `rows`, and where the scales go."""
    scale = None
    if format in ("fp8_static", "nvfp4"):
        if isinstance(scale_factor, int | float):
            scale_factor = rows.new_full((1,), scale_factor, dtype=torch.float32)
        scale = _required("scale_factor", scale_factor).to(rows.device, torch.float32)
    if format == "fp8_static":
        return Quant(format, scale=scale), None
    if format == "fp8_per_token":
        return Quant(format), _required("scale_out", scale_out)
    if format != "nvfp4" and pattern not in _MXFP8:
        scale_out = _required("scale_out", scale_out)
        _check_packed_scales(rows, group_size or 0, scale_out)
        if not torch.compiler.is_compiling():  # a compiler keeps no bytes outside a tensor
            _outputs.zero_padding_rows(scale_out)
        return Quant(format, "column_major", group_size or 0), scale_out
    if layout_code not in _LAYOUTS:
        raise ValueError(f"layout_code is {layout_code}, not SWIZZLED_128x4 or LINEAR")
    layout = _LAYOUTS[layout_code]
    tokens, hidden = rows.shape
    group = _outputs.NVFP4_GROUP if format == "nvfp4" else _MXFP8_GROUP
    shape = _outputs.byte_scales_shape(tokens, hidden // group, layout)
    quant = Quant(format, layout, 0 if format == "nvfp4" else group, scale)
    return quant, _bytes_of("scale_out", scale_out, shape)


def _find_fusion_name(*args: object, **kwargs: object) -> str:
    given = (*args, *kwargs.values())
    return next(item.comm.name for item in given if isinstance(item, AllReduceFusionWorkspace))


@skips_on_error(_find_fusion_name)
def allreduce_fusion(
    input: Tensor,
    workspace: AllReduceFusionWorkspace,
    pattern: int,
    launch_with_pdl: bool = False,
    trigger_completion_at_end: bool = True,
    output: Tensor | None = None,
    residual_out: Tensor | None = None,
    norm_out: Tensor | None = None,
    quant_out: Tensor | None = None,
    scale_out: Tensor | None = None,
    residual_in: Tensor | None = None,
    rms_gamma: Tensor | None = None,
    rms_eps: float = 1e-6,
    scale_factor: Tensor | float | None = None,
    layout_code: int | None = None,
    use_oneshot: bool | None = None,
    fp32_acc: bool = False,
    moe_reduction_device_num_experts: int | None = None,
    moe_reduction_scale_input: Tensor | None = None,
    moe_reduction_active_experts_token_input: Tensor | None = None,
    moe_reduction_token_input: Tensor | None = None,
    expanded_idx_to_permuted_idx: Tensor | None = None,
    expert_scale_factor: Tensor | None = None,
    shared_expert_output: Tensor | None = None,
    block_quant_group_size: int | None = None,
    weight_bias: float = 0.0,
    *,
    moe_finalize_backend: str = "trtllm",
) -> Tensor:
    """Sums `input`, (tokens, hidden) of float16, bfloat16 or float32, and applies `pattern`.

    It returns `quant_out` if the pattern quantises, `output` if it only sums, and else `norm_out`.
    Sums are always in fp32, whatever `fp32_acc` is. Shapes are FlashInfer's, and scales follow
    allsum's formulas. docs/pytorch.md lists what is refused.
    """
    options = 0 if use_oneshot is None else ONE_SHOT if use_oneshot else TWO_SHOT
    if launch_with_pdl:
        options |= PDL if trigger_completion_at_end else PDL | PDL_EARLY_TRIGGER
    if pattern == _P.kAllReduce:
        return workspace.comm.all_reduce(input, out=output, options=options)
    if pattern not in _PATTERNS:
        raise ValueError(f"pattern is {pattern}, which is no AllReduceFusionPattern")
    format, stores_norm = _PATTERNS[pattern]
    residual = _required("residual_in", residual_in)

    experts = None
    if pattern == _P.kMoEReductionARResidualRMSNorm:
        if output is not None or quant_out is not None:
            raise ValueError("this pattern can store residual_out and norm_out only")
        name = "moe_reduction_active_experts_token_input"
        input = _required(name, moe_reduction_active_experts_token_input)
        input = input.reshape(-1, residual.size(-1))
        experts = Experts(
            moe_reduction_device_num_experts or 0,
            weights=_required("moe_reduction_scale_input", moe_reduction_scale_input),
            shared=_required("moe_reduction_token_input", moe_reduction_token_input),
        )
    elif pattern in _FINALIZE:
        if format is None and quant_out is not None:
            raise ValueError("quant_out is given, but this pattern does not quantise")
        indices = _required("expanded_idx_to_permuted_idx", expanded_idx_to_permuted_idx)
        experts = Experts(indices.size(-1), indices, expert_scale_factor, shared_expert_output)

    quant, codes, scales = None, None, None
    if format is not None:
        rows = residual if residual.dim() == 2 else residual.reshape(-1, input.size(-1))
        quant, scales = _quantisation(
            pattern, format, rows, scale_out, scale_factor, layout_code, block_quant_group_size
        )
        row_bytes = rows.size(1) // 2 if format == "nvfp4" else rows.size(1)
        codes = _bytes_of("quant_out", quant_out, (rows.size(0), row_bytes))
        if codes.device != rows.device:
            raise ValueError(f"quant_out is on {codes.device}, not on {rows.device}")
    lacks_kernel = quant is not None and quant.group_size not in (0, *_group_quant.KERNEL_GROUPS)
    if not stores_norm:
        norm_out = None
    if norm_out is None and (stores_norm or lacks_kernel):
        norm_out = residual.new_empty(residual.shape)
    quantised = (None, None) if lacks_kernel else (codes, scales)
    workspace.comm.all_reduce_norm(
        input,
        residual,
        _required("rms_gamma", rms_gamma),
        rms_eps,
        weight_offset=weight_bias,
        quant=None if lacks_kernel else quant,
        experts=experts,
        out=Normed(norm_out, residual_out, *quantised),
        options=options,
    )
    if lacks_kernel:
        _quantise_after_call(norm_out, quant.group_size, codes, scales)  # type: ignore[arg-type,union-attr]
    return _required("the result", norm_out if format is None else quant_out)
