"""fp8_per_group_ue8m0 with column-major scales, in PyTorch, for groups that the kernels lack."""

import torch
from torch import Tensor

KERNEL_GROUPS = (32, 64, 128)

FP8_MAX = 448.0
_MANTISSA_BITS = 23
_NAN_EXPONENT = 255


def quantise(rows: Tensor, group: int, codes: Tensor, scales: Tensor) -> None:
    """Gives the bits that include/allsum.h defines. `codes` has one-byte elements."""
    groups = rows.float().unflatten(1, (-1, group))
    amax = groups.abs().amax(2)
    # On the GPU, PyTorch divides by a Python number by multiplying with its reciprocal.
    least = (amax / amax.new_full((), FP8_MAX)).clamp(min=1e-10)
    exponents = (least.view(torch.int32) + (1 << _MANTISSA_BITS) - 1) >> _MANTISSA_BITS
    is_finite = amax.isfinite()
    steps = (exponents << _MANTISSA_BITS).view(torch.float32).where(is_finite, torch.nan)
    values = (groups / steps[..., None]).clamp(-FP8_MAX, FP8_MAX).to(torch.float8_e4m3fn)
    codes.copy_(values.flatten(1).view(codes.dtype))
    exponents = exponents.where(is_finite, _NAN_EXPONENT).to(torch.uint8)
    padded = torch.nn.functional.pad(exponents, (0, -exponents.size(1) % 4))
    scales.copy_(padded.view(scales.dtype))
