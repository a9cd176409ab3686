"""A communicator: its lifetime, and a method for each operator."""

import ctypes
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from allsum import _cuda
from allsum._library import Error, Info, check, native
from allsum._ops import NO_GRADIENT, functional_kernels
from allsum._options import Experts, Normed, Op, Quant

communicators: dict[str, "Communicator"] = {}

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


def _prepare_writes(outputs: tuple[Tensor | None, ...], inputs: tuple[object, ...]) -> None:
    """Does autograd's part, since a kernel for that would double the time of an eager call."""
    if _wants_gradients(outputs + inputs):
        raise RuntimeError(NO_GRADIENT)
    if not torch.compiler.is_compiling():
        torch._C._increment_version([tensor for tensor in outputs if tensor is not None])


class Communicator:
    """Made by allsum.init. Collectives run on the current stream, and return `out` if it is given.

    `out` may be the input. Parts lie along the first dimension, and `root` is a rank of the group.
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
        self._handle: ctypes.c_void_p | None = handle
        self._sum_nodes = sum_nodes  # the library holds only its address
        if not native.allsum_torch_add_group(name.encode(), handle):
            raise MemoryError
        communicators[name] = self

    def __enter__(self) -> "Communicator":
        return self

    def __exit__(self, *_: object) -> None:
        self.destroy()

    def _live_handle(self) -> ctypes.c_void_p:
        if self._handle is None:
            raise Error(f"the communicator '{self.name}' has been destroyed")
        return self._handle

    def destroy(self) -> None:
        """Local. Synchronise first: a call that still waits for a peer is cut short, and raises."""
        handle, self._handle = self._handle, None
        if handle is None:
            return
        native.allsum_torch_remove_group(self.name.encode())
        del communicators[self.name]
        self.name += " (destroyed)"  # so that its methods cannot reach a successor
        status = native.allsum_comm_destroy(handle)
        self._sum_nodes = None
        check(status)

    def check(self) -> None:
        """Raises if the communicator has failed. It makes no CUDA call, so it suits every step."""
        check(native.allsum_comm_status(self._live_handle(), None))

    def abort(self) -> None:
        """Local, from any thread. Fails the communicator on every rank of this node."""
        check(native.allsum_comm_abort(self._live_handle()))

    def _info(self) -> Info:
        info = Info(ctypes.sizeof(Info))
        check(native.allsum_comm_info(self._live_handle(), info))
        return info

    def calls(self) -> int:
        """How many calls have been made. A captured one counts once."""
        return int(self._info().calls)

    def serve_up_to(self) -> tuple[int, str]:
        """The bytes up to which allsum should be faster than another library, and why that size."""
        info = self._info()
        return info.serve_up_to, info.why_up_to.decode()

    def empty(self, shape: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Collective and blocking. A tensor for ZERO_COPY, which is valid until `destroy`."""
        if any(extent < 1 for extent in shape):
            raise ValueError(f"shape is {tuple(shape)}; every extent must be at least 1")
        count = math.prod(shape) * dtype.itemsize
        address = ctypes.c_void_p()
        check(native.allsum_mem_alloc(self._live_handle(), count, address))
        return _cuda.bytes_at(address.value or 0, count, self.device).view(dtype).view(*shape)

    def owned_rows(self, tokens: int) -> slice:
        """This rank's rows of a sharded tensor: allsum_owned_rows, in a form that can be traced."""
        share = (tokens + self.size - 1) // self.size
        return slice(min(self.rank * share, tokens), min((self.rank + 1) * share, tokens))

    def _run(self, name: str, input: Tensor, out: Tensor | None, *rest: object) -> Tensor:
        arguments = (input, self.name, *rest)
        if out is None:
            result: Tensor = _functional(name, arguments)(*arguments)
            return result
        _prepare_writes((out,), arguments)
        getattr(_ops, name + "_out").default(out, *arguments)
        return out

    def all_reduce(
        self, input: Tensor, op: Op = "sum", *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("all_reduce", input, out, 0, op, 0, options)

    def reduce_scatter(
        self, input: Tensor, op: Op = "sum", *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("reduce_scatter", input, out, self.size, op, 0, options)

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
        return self._run("reduce", input, out, 0, op, root, options)

    def all_gather(self, input: Tensor, *, out: Tensor | None = None, options: int = 0) -> Tensor:
        return self._run("all_gather", input, out, self.size, "sum", 0, options)

    def broadcast(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("broadcast", input, out, 0, "sum", root, options)

    def all_to_all(self, input: Tensor, *, out: Tensor | None = None, options: int = 0) -> Tensor:
        return self._run("all_to_all", input, out, self.size, "sum", 0, options)

    def gather(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Only the root's result means anything."""
        return self._run("gather", input, out, self.size, "sum", root, options)

    def scatter(
        self, input: Tensor, root: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """On other ranks than the root, `input` gives only the shape."""
        return self._run("scatter", input, out, self.size, "sum", root, options)

    def all_gather_rows(
        self, input: Tensor, tokens: int, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        """Makes `tokens` rows whole again, of which `input` holds the owned ones."""
        return self._run("all_gather_rows", input, out, tokens, "sum", 0, options)

    def barrier(self) -> None:
        """No rank's stream passes it until all have reached it. The host does not wait."""
        _ops.barrier.default(torch.empty(0, device=self.device), self.name)

    def moe_all_reduce(
        self, input: Tensor, experts: Experts, *, out: Tensor | None = None, options: int = 0
    ) -> Tensor:
        return self._run("moe_all_reduce", input, out, options, *experts)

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
            _prepare_writes(tuple(out), arguments)
            getattr(_ops, name + "_out").default(*out, *arguments)
            return out
        output, new_residual, codes, scales = _functional(name, arguments)(*arguments, keep_output)
        return Normed(
            output if keep_output else None,
            new_residual,
            None if quant is None else codes,
            None if quant is None or quant.format == "fp8_static" else scales,
        )
