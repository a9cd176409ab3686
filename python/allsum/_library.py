"""Loads the C library, and declares its calls that are not collectives."""

import ctypes
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import torch


class Error(RuntimeError):
    """A communicator could not be made, or has failed."""


class Config(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        ("device", c_int),
        ("max_blocks", c_int),
        ("workspace_bytes", c_size_t),
        ("timeout_ms", c_uint64),
        ("init_timeout_ms", c_uint64),
        ("profile", c_char_p),
        ("job", c_char_p),
        ("transport", c_int),
        ("flags", c_uint64),
    )


class Info(ctypes.Structure):
    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int) for name in ("rank", "size", "device", "numa_node", "ranks_per_gpu")),
        ("max_blocks", c_int),
        ("workspace_bytes", c_size_t),
        ("tuning", c_char_p),
        ("calls", c_uint64),
        ("launches", c_uint64 * 8),
        ("transport", c_int),
        ("nodes", c_int),
        ("why_on_host", c_char_p),
        ("serve_up_to", c_uint64),
        ("why_up_to", c_char_p),
    )


CALLER_ORDERS_GRAPHS = 1 << 0

SumNodes = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p, c_size_t, c_int, c_void_p)
FLOATS = (torch.float16, torch.bfloat16, torch.float32)  # allsum_dtype 1, 2 and 3

try:
    # Loading registers the kernels. It also loads liballsum, whose functions this handle finds too.
    native = ctypes.CDLL(str(Path(__file__).with_name("liballsum_torch.so")))
except OSError as error:
    if "undefined symbol" not in str(error):
        raise
    raise ImportError(f"allsum needs PyTorch 2.11 or later, not {torch.__version__}") from error


def _declare(name: str, result: type | None, *arguments: type) -> None:
    function = getattr(native, name)
    function.restype = result
    function.argtypes = arguments


_declare("allsum_status_name", c_char_p, c_int)
_declare("allsum_last_error", c_char_p)
_declare("allsum_comm_init_path", c_int, POINTER(c_void_p), c_int, c_int, c_char_p, POINTER(Config))
_declare("allsum_comm_join_nodes", c_int, c_void_p, c_int, SumNodes, c_void_p)
_declare("allsum_comm_destroy", c_int, c_void_p)
_declare("allsum_comm_abort", c_int, c_void_p)
_declare("allsum_comm_status", c_int, c_void_p, c_void_p)
_declare("allsum_comm_info", c_int, c_void_p, POINTER(Info))
_declare("allsum_mem_alloc", c_int, c_void_p, c_size_t, POINTER(c_void_p))
_declare("allsum_mem_keep", c_int, c_void_p, c_void_p)
_declare("allsum_mem_free", c_int, c_void_p, c_void_p)
_declare("allsum_torch_add_group", c_bool, c_char_p, c_void_p)
_declare("allsum_torch_remove_group", None, c_char_p)
_declare("allsum_torch_skip", None, c_char_p)


def describe(status: int) -> str:
    return f"{native.allsum_status_name(status).decode()}: {native.allsum_last_error().decode()}"


def check(status: int) -> None:
    if status:
        raise Error(describe(status))
