"""Frees the library's memory once the Python object that owns it has died.

Freeing waits for the device, and a finalizer may run anywhere. There a wait could invalidate a
graph capture, or block a thread that a peer is waiting for. So unless it is plainly safe, the
memory is left for the next call that waits anyway: init, empty or destroy.
"""

import logging
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from allsum import _cuda
from allsum._library import Error

_pending: deque[Callable[[], None]] = deque()
_active_callbacks: list[None] = []

os.register_at_fork(after_in_child=_pending.clear)


def when_unreachable(owner: object, device: torch.device, free: Callable[[], None]) -> None:
    finalizer = weakref.finalize(owner, _finalize, os.getpid(), device, free)
    # An exiting process gives everything back anyway.
    finalizer.atexit = False  # type: ignore[misc]


def _is_only_thread() -> bool:
    """CUDA cannot tell whether another thread is capturing."""
    return threading.active_count() == 1 and threading.get_ident() == threading.main_thread().ident


def _finalize(pid: int, device: torch.device, free: Callable[[], None]) -> None:
    if pid != os.getpid() or sys.is_finalizing():
        return
    _pending.append(free)
    if not _active_callbacks and _is_only_thread() and _cuda.is_idle(device):
        free_pending()


@contextmanager
def inside_callback() -> Iterator[None]:
    """For Python that runs inside a call of the library, which must not be entered again."""
    _active_callbacks.append(None)
    try:
        yield
    finally:
        _active_callbacks.pop()


def free_pending() -> None:
    while True:
        try:
            free = _pending.popleft()
        except IndexError:
            return
        try:
            free()
        except Error as error:  # it is not the failure of the call that happens to be here
            logging.getLogger("allsum").warning("while freeing unreachable memory: %s", error)
