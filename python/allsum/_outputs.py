"""Allocates the outputs of each operator, for real tensors and for the compiler's fake ones.

Bad arguments get some output too. The kernel refuses them when the call runs, compiled or not.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

NVFP4_GROUP = 16
_SCALES_PER_WORD = 4
_SWIZZLE_ROWS = 128


def _round_up(value: int, step: int) -> int:
    return (value + step - 1) // step * step


def same(input: Tensor, _size: int) -> Tensor:
    return torch.empty_like(input, memory_format=torch.contiguous_format)


def all_parts(input: Tensor, size: int) -> Tensor:
    first, *rest = input.shape or (1,)
    return input.new_empty(first * size, *rest)


def one_part(input: Tensor, size: int) -> Tensor:
    first, *rest = input.shape or (1,)
    return input.new_empty(first // max(size, 1), *rest)


def all_rows(input: Tensor, tokens: int) -> Tensor:
    return input.new_empty(tokens, input.size(-1))


def combined(input: Tensor, top_k: int, indices: Tensor | None) -> tuple[int, int]:
    """The shape of a mixture of experts once it is combined."""
    terms = math.prod(input.shape[:-1]) if indices is None else indices.numel()
    return terms // max(top_k, 1), input.size(-1)


def codes(input: Tensor, shape: Sequence[int], format: str) -> Tensor:
    if format == "none":
        return input.new_empty(0)
    if format == "nvfp4":
        return input.new_empty(*shape[:-1], shape[-1] // 2, dtype=torch.uint8)
    return input.new_empty(size=shape, dtype=torch.float8_e4m3fn)


def byte_scales_shape(rows: int, groups: int, layout: str) -> tuple[int, int]:
    if layout == "swizzled_128x4":
        return _round_up(rows, _SWIZZLE_ROWS), _round_up(groups, _SCALES_PER_WORD)
    return rows, groups


def zero_padding_rows(words: Tensor) -> None:
    """Zeroes the rows that pad each column of packed scales to a multiple of 4. GEMMs load them.

    The last column has none, since the tensor's memory may end with its last row.
    """
    if words.dim() == 2:
        rows, columns = words.shape
        pitch = _round_up(rows, 4)
        if rows < pitch and columns > 1 and words.stride() == (1, pitch):
            first = words.storage_offset() + rows
            words.as_strided((pitch - rows, columns - 1), (1, pitch), first).zero_()


def scales(input: Tensor, shape: Sequence[int], format: str, layout: str, group: int) -> Tensor:
    if format in ("none", "fp8_static"):
        return input.new_empty(0)
    if format == "fp8_per_token":
        return input.new_empty(*shape[:-1], 1, dtype=torch.float32)
    rows = math.prod(shape[:-1])
    groups = shape[-1] // (NVFP4_GROUP if format == "nvfp4" else max(group, 1))
    if format == "fp8_per_group":
        strides = (1, rows) if layout == "column_major" else (groups, 1)
        return input.new_empty_strided((rows, groups), strides, dtype=torch.float32)
    if layout == "column_major":
        words = _round_up(groups, _SCALES_PER_WORD) // _SCALES_PER_WORD
        return input.new_empty_strided((rows, words), (1, _round_up(rows, 4)), dtype=torch.int32)
    return input.new_empty(byte_scales_shape(rows, groups, layout), dtype=torch.uint8)
