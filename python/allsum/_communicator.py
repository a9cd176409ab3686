"""A communicator: its lifetime, and a method for each operator."""

import ctypes
import logging
import math
import operator
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C._distributed_c10d import _resolve_process_group

from allsum import _cuda, _reclaim
from allsum._library import Error, Info, check, native
from allsum._ops import NO_GRADIENT, functional_kernels, out_kernels, refuse
from allsum._options import Experts, Normed, Op, Quant, name_of
from allsum._skip import skips_on_error

communicators: dict[str, "Communicator"] = {}

# How long queued calls may still take once the program is giving up.
_GRACE_SECONDS = 3.0

_collective = skips_on_error(lambda self, *_, **__: self.name)
_ops = torch.ops.allsum
_NO_QUANT = ("none", "row_major", 0, None)
_NO_EXPERTS = (0, None, None, None, 1.0)


def _wants_gradients(arguments: tuple[object, ...]) -> bool:
    if torch.is_grad_enabled():
        for tensor in arguments:
            if isinstance(tensor, Tensor) and tensor.requires_grad:
                return True
    return False


def _functional(name: str, arguments: tuple[object, ...]) -> Callable[..., Any]:
    """Only compilers and autograd need the operator, which costs two trips back into Python."""
    if torch.compiler.is_compiling() or _wants_gradients(arguments):
        op: Callable[..., Any] = getattr(_ops, name).default
        return op
    return functional_kernels[name]


def _write(name: str, outputs: tuple[Tensor | None, ...], arguments: tuple[Any, ...]) -> None:
    """Does autograd's part, since a kernel for that would double the time of an eager call."""
    if _wants_gradients(outputs + arguments):
        refuse(arguments[0], arguments[1], NO_GRADIENT)
    elif torch.compiler.is_compiling():
        getattr(_ops, name + "_out").default(*outputs, *arguments)
    else:
        torch._C._increment_version([tensor for tensor in outputs if tensor is not None])
        out_kernels[name](*outputs, *arguments)


def _count_bytes(shape: Sequence[int], dtype: torch.dtype) -> int:
    count = math.prod(map(operator.index, shape)) * dtype.itemsize
    if any(extent < 1 for extent in shape) or count >= 2**63:
        raise ValueError(f"shape is {tuple(shape)}; it must have 1 to 2**63 - 1 bytes")
    return count


class Communicator:
    """Made by allsum.init. Collectives run on the current stream, and return `out` if it is given.

    `out` may be the input. Parts lie along the first dimension, and `root` is a rank of the group.
    Any thread may call any method. A collective that raises keeps its place in the order of calls.
    """

    def __init__(
        self,
        handle: ctypes.c_void_p,
        name: str,
        group: dist.ProcessGroup,
        nodes: int,
        device: torch.device,
        sum_nodes: object,
    ) -> None:
        self.name = name
        self.group_name = group.group_name
        self.rank = group.rank()
        self.size = group.size()
        self.nodes = nodes
        self.device = device
        self._group = weakref.ref(group)
        self._handle = handle  # the library refuses it once it is destroyed
        self._pid = os.getpid()
        self._destroyed = threading.Lock()  # taken for good by the first call of destroy
        self._sum_nodes = sum_nodes  # the library holds only its address
        if not native.allsum_torch_add_group(name.encode(), handle):
            raise MemoryError
        communicators[name] = self

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        if error is None or (isinstance(error, SystemExit) and not error.code):
            self.destroy()
        else:
            self._destroy_promptly(logging.getLogger("allsum"))

    def _destroy_promptly(self, log: logging.Logger) -> None:
        """For a program that is giving up: its peers may never make the queued calls."""
        if self._pid != os.getpid():
            return
        timer = threading.Timer(_GRACE_SECONDS, native.allsum_comm_abort, (self._handle,))
        try:
            timer.start()
        except RuntimeError:  # the interpreter is exiting
            native.allsum_comm_abort(self._handle)
        try:
            self.destroy()
        except Error as failure:
            log.warning("allsum: %s: %s", self.name, failure)
        finally:
            timer.cancel()
            if timer.is_alive():
                timer.join()

    def destroy(self) -> None:
        """Local. Lets queued calls finish, and raises a failure that no call has raised yet.

        It does nothing the second time, or in a forked child.
        """
        if self._pid != os.getpid() or not self._destroyed.acquire(blocking=False):
            return
        name = self.name
        self.name += " (destroyed)"  # so that its methods cannot reach a successor
        native.allsum_torch_remove_group(name.encode())
        del communicators[name]
        try:
            check(native.allsum_comm_destroy(self._handle))
        finally:
            self._sum_nodes = None
            _reclaim.free_pending()

    def check(self) -> None:
        """Raises if the communicator has failed. It makes no CUDA call, so it suits every step."""
        check(native.allsum_comm_status(self._handle, None))

    def abort(self) -> None:
        """Local. Fails the communicator on every rank of this node, even while destroy waits."""
        check(native.allsum_comm_abort(self._handle))

    def _has_group(self) -> bool:
        """Whether `group_name` still means its group. PyTorch reuses a destroyed group's name."""
        try:
            return _resolve_process_group(self.group_name) is self._group()
        except RuntimeError:
            return False

    def _info(self) -> Info:
        info = Info(ctypes.sizeof(Info))
        check(native.allsum_comm_info(self._handle, info))
        return info

    def calls(self) -> int:
        """How many calls have been made, refused ones included. A captured one counts once."""
        return int(self._info().calls)

    def serve_up_to(self) -> tuple[int, str]:
        """The bytes up to which allsum should be faster than another library, and why that size."""
        info = self._info()
        return info.serve_up_to, info.why_up_to.decode()

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Collective and blocking. A tensor for ZERO_COPY, which may outlive the communicator."""
        _reclaim.free_pending()
        handle, address = self._handle, ctypes.c_void_p()
        try:
            count = _count_bytes(shape, dtype)
        except Exception:
            native.allsum_mem_alloc(handle, 0, address)  # which fails on the peers too
            raise
        check(native.allsum_mem_alloc(handle, count, address))
        check(native.allsum_mem_keep(handle, address))
        memory = _cuda.bytes_at(address.value or 0, count, self.device)
        _reclaim.when_unreachable(
            memory.untyped_storage(),
            self.device,
            lambda: check(native.allsum_mem_free(handle, address)),
        )
        return memory.view(dtype).view(tuple(shape))

    def owned_rows(self, tokens: int) -> slice:
        """This rank's rows of a sharded tensor: allsum_owned_rows, in a form that can be traced."""
        share = (tokens + self.size - 1) // self.size
        return slice(min(self.rank * share, tokens), min((self.rank + 1) * share, tokens))

    def _run(self, name: str, input: Tensor, out: Tensor | None, *rest: object) -> Tensor:
        arguments = (input, self.name, *rest)
        if out is None:
            result: Tensor = _functional(name, arguments)(*arguments)
            return result
        _write(name, (out,), arguments)
        return out

    @_collective
    def all_reduce(
        self, input: Tensor, op: Op = "sum", *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("all_reduce", input, out, 0, name_of(op), 0, options)

    @_collective
    def reduce_scatter(
        self, input: Tensor, op: Op = "sum", *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("reduce_scatter", input, out, self.size, name_of(op), 0, options)

    @_collective
    def reduce(
        self,
        input: Tensor,
        root: int,
        op: Op = "sum",
        *,
        out: Tensor | None = None,
        options: int = 0,
    ) -> Tensor:
        """Only the root's result means anything."""
        return self._run("reduce", input, out, 0, name_of(op), root, options)

    @_collective
    def all_gather(self, input: Tensor, *, out: Tensor | None = None, options: int = 0) -> Tensor:
        return self._run("all_gather", input, out, self.size, "sum", 0, options)

    @_collective
    def broadcast(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("broadcast", input, out, 0, "sum", root, options)

    @_collective
    def all_to_all(self, input: Tensor, *, out: Tensor | None = None, options: int = 0) -> Tensor:
        return self._run("all_to_all", input, out, self.size, "sum", 0, options)

    @_collective
    def gather(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Only the root's result means anything."""
        return self._run("gather", input, out, self.size, "sum", root, options)

    @_collective
    def scatter(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """On other ranks than the root, `input` gives only the shape."""
        return self._run("scatter", input, out, self.size, "sum", root, options)

    @_collective
    def all_gather_rows(
        self, input: Tensor, tokens: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Makes `tokens` rows whole again, of which `input` holds the owned ones."""
        return self._run("all_gather_rows", input, out, tokens, "sum", 0, options)

    @_collective
    def barrier(self) -> None:
        """No rank's stream passes it until all have reached it. The host does not wait."""
        _ops.barrier.default(torch.empty(0, device=self.device), self.name)

    @_collective
    def moe_all_reduce(
        self, input: Tensor, experts: Experts, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("moe_all_reduce", input, out, options, *experts)

    @_collective
    def all_reduce_norm(
        self,
        input: Tensor,
        residual: Tensor | None = None,
        weight: Tensor | None = None,
        eps: float = 1e-6,
        *,
        bias: Tensor | None = None,
        pre_norm: bool = False,
        pre_weight: Tensor | None = None,
        weight_offset: float = 0.0,
        quant: Quant | None = None,
        keep_output: bool = True,
        experts: Experts | None = None,
        sharded: bool = False,
        scatter: bool = False,
        out: Normed | None = None,
        options: int = 0,
    ) -> Normed:
        """Sums, adds `bias` and `residual`, applies RMSNorm and quantises, in one kernel.

        With `sharded`, the residuals hold the owned rows only. With `scatter`, so do all outputs.
        Without `keep_output`, only the codes of the norm's output are stored.
        """
        name = "reduce_scatter_norm" if scatter else "all_reduce_norm"
        norm = (residual, weight, eps, bias, pre_weight, weight_offset, pre_norm, sharded)
        arguments = (
            input,
            self.name,
            options,
            *norm,
            *(_NO_QUANT if quant is None else quant),
            *(_NO_EXPERTS if experts is None else experts),
        )
        if out is not None:
            _write(name, tuple(out), arguments)
            return out
        output, new_residual, codes, scales = _functional(name, arguments)(*arguments, keep_output)
        return Normed(
            output if keep_output else None,
            new_residual,
            None if quant is None else codes,
            None if quant is None or quant.format == "fp8_static" else scales,
        )
