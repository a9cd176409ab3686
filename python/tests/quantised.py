"""Reads quantised outputs back as a GEMM would."""

import torch
from allsum import Quant
from torch import Tensor

_E2M1 = (0, 0.5, 1, 1.5, 2, 3, 4, 6)


def _scale_bytes(scales: Tensor, layout: str, rows: int, groups: int) -> Tensor:
    if layout == "column_major":
        return scales.clone(memory_format=torch.contiguous_format).view(torch.uint8)[:, :groups]
    flat = scales.reshape(-1).view(torch.uint8)
    if layout == "row_major":
        return flat[: rows * groups].view(rows, groups)
    t, g = torch.arange(rows)[:, None], torch.arange(groups)
    padded = (groups + 3) // 4 * 4
    return flat[t // 128 * 128 * padded + g // 4 * 512 + t % 32 * 16 + t % 128 // 32 * 4 + g % 4]


def dequantise(codes: Tensor, scales: Tensor | None, quant: Quant) -> Tensor:
    if quant.format == "nvfp4":
        nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(1).long()
        values = torch.tensor(_E2M1, device=codes.device)[nibbles & 7] * (1 - nibbles // 8 * 2)
        steps = _scale_bytes(scales, quant.layout, len(codes), values.size(1) // 16)
        steps = steps.view(torch.float8_e4m3fn).float() / quant.scale
        return values * steps.repeat_interleave(16, 1)
    values = codes.float()
    if quant.format == "fp8_static":
        return values * quant.scale
    if quant.format == "fp8_per_group_ue8m0":
        groups = values.size(1) // quant.group_size
        scales = torch.exp2(_scale_bytes(scales, quant.layout, len(codes), groups).float() - 127)
    return values * scales.repeat_interleave(quant.group_size or 1, 1)


def assert_encodes(codes: Tensor, scales: Tensor | None, quant: Quant, rows: Tensor) -> None:
    """Within half a step of the format, which for FP4 depends on the group's largest value."""
    rows = rows.float()
    error = (dequantise(codes, scales, quant) - rows).abs()
    if quant.format == "nvfp4":
        limit = rows.abs().unflatten(1, (-1, 16)).amax(2).repeat_interleave(16, 1) * 0.19
    else:
        limit = rows.abs() * 0.072 + rows.abs().max() * 1e-4
    torch.testing.assert_close(error.clamp(min=limit), limit, rtol=0, atol=0)
