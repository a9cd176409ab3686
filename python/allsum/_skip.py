"""Counts a call that raises exactly once in the communicator's order, by calling allsum_skip.

Otherwise this rank's next call would pair up with the call that its peers are still in. Calls nest:
allsum.flashinfer calls a method, which calls an operator. The innermost layer that sees an
exception skips the call, and marks the exception so that the outer ones do not.
"""

import functools
import re
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch
from torch._compile import _disable_dynamo
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import is_fake
from torch.jit._builtins import _register_builtin
from torch.utils._pytree import tree_leaves

from allsum._library import native

_P = ParamSpec("_P")
_T = TypeVar("_T")

# Takes a call's arguments, which may be anything, and returns the name of its communicator.
FindName = Callable[..., object]

_MARK = "_allsum_counted"
_FROM_NATIVE_KERNEL = re.compile(r"allsum::\w+: ")  # native/call.cc has counted these calls


def mark_counted(error: BaseException) -> None:
    """Says that the call which raised `error` has been counted already."""
    vars(error)[_MARK] = True


def _is_counted(error: BaseException) -> bool:
    return _MARK in vars(error) or bool(_FROM_NATIVE_KERNEL.match(str(error)))


def _is_traced(arguments: object) -> bool:
    """Whether the call would not have reached the library even if it had succeeded."""
    leaves = tree_leaves(arguments)
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    return (
        torch._guards.active_fake_mode() is not None
        or any(isinstance(leaf, torch.fx.Proxy) for leaf in leaves)
        or any(map(is_fake, tensors))
        or (bool(tensors) and all(tensor.is_meta for tensor in tensors))
    )


@_disable_dynamo  # it must see the real arguments, and run when the call does
def _skip(
    error: BaseException, find_name: FindName, args: tuple[object, ...], kwargs: dict[str, object]
) -> None:
    if _is_counted(error) or _is_traced((args, kwargs)):
        return
    try:
        name = find_name(*args, **kwargs)
    except Exception:  # the arguments name no communicator, and `error` says so
        return
    if isinstance(name, str):
        native.allsum_torch_skip(name.encode(errors="replace"))
        mark_counted(error)


def skips_on_error(find_name: FindName) -> Callable[[Callable[_P, _T]], Callable[_P, _T]]:
    """Decorates a function that makes one collective call."""

    def decorate(function: Callable[_P, _T]) -> Callable[_P, _T]:
        @functools.wraps(function)
        def call(*args: _P.args, **kwargs: _P.kwargs) -> _T:
            try:
                return function(*args, **kwargs)
            except BaseException as error:
                if torch.compiler.is_dynamo_compiling():  # fullgraph shows only this message
                    torch._dynamo.graph_break(msg=f"allsum refused a call: {error.args}")
                _skip(error, find_name, args, kwargs)
                raise

        return call

    return decorate


def group_argument(*args: object, **kwargs: object) -> object:
    """In every operator's schema, `group` is the first string."""
    return next((item for item in (kwargs.get("group"), *args) if isinstance(item, str)), None)


def skip_on_dispatch_error(op: OpOverload) -> None:
    """The dispatcher refuses arguments before any kernel runs, and has no hook for that.

    Call it before `op` is first hashed. A subclass would not do: Inductor tests the exact type.
    """
    packet = op.overloadpacket
    op._op = skips_on_error(group_argument)(op._op)
    packet._op = skips_on_error(group_argument)(packet._op)
    _register_builtin(packet._op, packet._qualified_op_name)  # how TorchScript finds it
