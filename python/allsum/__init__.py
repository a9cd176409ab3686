"""Collectives for tensor-parallel inference, as PyTorch operators. See docs/pytorch.md."""

from allsum._communicator import Communicator
from allsum._export import export_local
from allsum._init import init
from allsum._library import Error
from allsum._options import (
    COMPRESS_BF16,
    COMPRESS_FP8,
    COPY_ENGINE,
    ONE_SHOT,
    PDL,
    PDL_EARLY_TRIGGER,
    PULL,
    PUSH,
    TWO_SHOT,
    ZERO_COPY,
    ZERO_COPY_OUTPUT,
    Experts,
    Normed,
    Quant,
)
from allsum._rewrite import rewrite

__all__ = [
    "COMPRESS_BF16",
    "COMPRESS_FP8",
    "COPY_ENGINE",
    "ONE_SHOT",
    "PDL",
    "PDL_EARLY_TRIGGER",
    "PULL",
    "PUSH",
    "TWO_SHOT",
    "ZERO_COPY",
    "ZERO_COPY_OUTPUT",
    "Communicator",
    "Error",
    "Experts",
    "Normed",
    "Quant",
    "export_local",
    "init",
    "rewrite",
]
