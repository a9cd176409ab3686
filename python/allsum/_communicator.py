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

from allsum import _cuda, _deferred_free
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
    """One rank's handle on a group of GPUs. `allsum.init` makes it, and `with` destroys it.

    Its attributes are `rank`, `size` (the number of ranks), `nodes`, `device` and `name`. Any
    thread may call any method. Collectives run on the current stream, and take tensors on `device`
    with any strides. Ranks must agree on shapes and dtypes. Many share these arguments:

    - `out`: where to write the result, with its shape and dtype. It may be the input, and it is
      returned. By default the result is a new tensor.
    - `op`: "sum", "product", "min", "max" or "avg", or that `torch.distributed.ReduceOp`.
      Reductions take float16, bfloat16, float32, int32 and int64.
    - `root`: a rank of the group, from 0 to `size - 1`.
    - `options`: constants of `allsum` joined by `|`, such as `allsum.TWO_SHOT | allsum.PDL`.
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
            self._destroy_with_timeout(logging.getLogger("allsum"))

    def _destroy_with_timeout(self, log: logging.Logger) -> None:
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
        """Waits for queued calls and frees the communicator, on this rank only.

        It raises a failure that no call has raised yet, and does nothing the second time or in a
        forked child.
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
            _deferred_free.free_pending()

    def check(self) -> None:
        """Raises `Error` if the communicator has failed. It makes no CUDA call, so it is cheap."""
        check(native.allsum_comm_status(self._handle, None))

    def abort(self) -> None:
        """Fails the communicator on every rank of this node, and ends their waiting kernels."""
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
        """Returns the count of calls, refused ones included. A captured one counts once."""
        return int(self._info().calls)

    def serve_up_to(self) -> tuple[int, str]:
        """Returns the size in bytes up to which allsum should beat NCCL, and the reason for it."""
        info = self._info()
        return info.serve_up_to, info.why_up_to.decode()

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Returns an uninitialised tensor of `shape` and `dtype` that peers can read in place.

        Pass it with `ZERO_COPY`. The call is collective and blocking, and every rank asks for the
        same number of bytes. The tensor may outlive the communicator.
        """
        _deferred_free.free_pending()
        handle, address = self._handle, ctypes.c_void_p()
        try:
            count = _count_bytes(shape, dtype)
        except Exception:
            native.allsum_mem_alloc(handle, 0, address)  # which fails on the peers too
            raise
        check(native.allsum_mem_alloc(handle, count, address))
        check(native.allsum_mem_keep(handle, address))
        memory = _cuda.bytes_at(address.value or 0, count, self.device)
        _deferred_free.when_unreachable(
            memory.untyped_storage(),
            self.device,
            lambda: check(native.allsum_mem_free(handle, address)),
        )
        return memory.view(dtype).view(tuple(shape))

    def owned_rows(self, tokens: int) -> slice:
        """Returns which of `tokens` rows are this rank's: each in turn gets ceil(tokens / size)."""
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
        """Reduces `input`, of any shape, over the ranks. The result has its shape and dtype."""
        return self._run("all_reduce", input, out, 0, name_of(op), 0, options)

    @_collective
    def reduce_scatter(
        self, input: Tensor, op: Op = "sum", *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Reduces `input`, (size * n, ...), and returns part `rank`: (n, ...), in its dtype."""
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
        """As `all_reduce` of `input`, for the root only. Others get zeros, or `out` unchanged."""
        return self._run("reduce", input, out, 0, name_of(op), root, options)

    @_collective
    def all_gather(self, input: Tensor, *, out: Tensor | None = None, options: int = 0) -> Tensor:
        """Joins each rank's `input`, (n, ...) of any dtype, into (size * n, ...) in rank order."""
        return self._run("all_gather", input, out, self.size, "sum", 0, options)

    @_collective
    def broadcast(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Returns the root's `input`, of any shape and dtype. Other ranks' values are ignored."""
        return self._run("broadcast", input, out, 0, "sum", root, options)

    @_collective
    def all_to_all(self, input: Tensor, *, out: Tensor | None = None, options: int = 0) -> Tensor:
        """Sends part r of `input`, (size * n, ...) of any dtype, to rank r.

        The result has the same shape and dtype, and its part r comes from rank r.
        """
        return self._run("all_to_all", input, out, self.size, "sum", 0, options)

    @_collective
    def gather(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """As `all_gather` of `input`, for the root only. Others get zeros, or `out` unchanged."""
        return self._run("gather", input, out, self.size, "sum", root, options)

    @_collective
    def scatter(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Returns part `rank`, (n, ...), of the root's `input`, (size * n, ...) of any dtype.

        On the other ranks, `input` gives only the shape and dtype.
        """
        return self._run("scatter", input, out, self.size, "sum", root, options)

    @_collective
    def all_gather_rows(
        self, input: Tensor, tokens: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Joins the ranks' `owned_rows` of a tensor into the whole, (`tokens`, hidden).

        `input` is (this rank's owned rows, hidden), of any dtype, which the result has too.
        """
        return self._run("all_gather_rows", input, out, tokens, "sum", 0, options)

    @_collective
    def barrier(self) -> None:
        """Makes the current stream wait until every rank's has reached it. The host goes on."""
        _ops.barrier.default(torch.empty(0, device=self.device), self.name)

    @_collective
    def moe_all_reduce(
        self, input: Tensor, experts: Experts, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Combines each token's expert rows as `experts` says, and sums that over the ranks.

        `input` is float16, bfloat16 or float32, in the shape that `Experts` gives. The result is
        (tokens, hidden), in the same dtype.
        """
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
        """Sums over the ranks, adds a residual, applies RMSNorm and quantises, in one kernel.

            new_residual = sum(input) + bias + residual
            output = new_residual * rsqrt(mean(new_residual**2) + eps) * (weight_offset + weight)

        It returns `Normed(output, new_residual, codes, scales)`. An argument that is None is left
        out of the formula. Tensors have the dtype of `input` unless it says otherwise.

        - `input`: (..., hidden) of float16, bfloat16 or float32. hidden is at most 32,768.
        - `residual`: the shape of `input`, or (tokens, hidden) with `experts`.
        - `weight`, `pre_weight`: (hidden,). They may both be float32 instead.
        - `eps`, `weight_offset`: numbers. Gemma's offset is 1.
        - `bias`: (hidden,).
        - `pre_norm`: also normalises before the residual is added. `pre_weight` implies it.
        - `quant`: also stores the output as quantised codes and scales.
        - `keep_output`: if False, stores only those. `out` overrides it.
        - `experts`: first combines the rows of `input`, as `moe_all_reduce` does.
        - `sharded`: both residuals hold this rank's `owned_rows` only, as (owned, hidden).
        - `scatter`: so do the output, codes and scales. Both need `residual`, unless `out` is set.
        - `out`: a `Normed` of the tensors to write. They may be `input` and `residual`.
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
