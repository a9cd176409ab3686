"""Puts a hook around one of an engine's functions."""

import functools
import inspect
import pkgutil
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

Function = Callable[..., Any]


def wrap(target: str, hook: Function) -> None:
    """Calls of `target`, a dotted name, become calls of `hook`, with the original put first."""
    owner_name, _, name = target.rpartition(".")
    owner = pkgutil.resolve_name(owner_name)
    original = getattr(owner, name)

    @functools.wraps(original)
    def hooked(*args: object, **kwargs: object) -> object:
        return hook(original, *args, **kwargs)

    is_static = isinstance(inspect.getattr_static(owner, name, None), staticmethod)
    setattr(owner, name, staticmethod(hooked) if is_static else hooked)
    if isinstance(owner, ModuleType):
        for module in list(sys.modules.values()):  # those that have imported it by name
            if isinstance(module, ModuleType) and vars(module).get(name) is original:
                setattr(module, name, hooked)
