"""The SGLang plugin: allsum gets the tensor-parallel sums before any other backend does.

It does not pose as `ca_comm`, since SGLang lets that fail on one rank alone, turns it off for
deterministic inference, and has models that reach into it.
"""

import functools
import logging

import allsum
import torch
from sglang.srt.distributed.parallel_state import GroupCoordinator
from sglang.srt.environ import envs
from sglang.srt.runtime_context import get_parallel, get_server_args
from torch import Tensor

from allsum_plugins import _sglang_fusion
from allsum_plugins._hooks import Function, wrap
from allsum_plugins._routes import PIPELINED, Route, check_routes, close_route, open_route

_log = logging.getLogger("sglang.allsum")

_SERVED_GROUPS = ("tp", "attention_tp", "moe_tp", "moe_ep")


def _why_not_served(group: GroupCoordinator) -> str | None:
    if get_parallel().pp_size > 1:
        return PIPELINED
    if get_server_args().cuda_graph_persistence in ("save", "load"):
        return "a saved graph would outlive allsum's memory"
    return "it is elastic" if torch.distributed.get_backend(group.cpu_group) != "gloo" else None


def _init(original: Function, self: GroupCoordinator, *args: object, **kwargs: object) -> None:
    original(self, *args, **kwargs)
    self.allsum_route = None
    kind = self.unique_name.partition(":")[0]
    if kind not in _SERVED_GROUPS or self.world_size == 1:
        return
    _install_in_scheduler()
    self.allsum_route = open_route(
        self.cpu_group,
        self.unique_name,
        _log,
        batch_invariant=envs.SGLANG_ENABLE_DETERMINISTIC_INFERENCE.get(),
        why_not=_why_not_served(self),
    )
    if kind == "tp":
        _sglang_fusion.configure(self.allsum_route)


def _in_place(original: Function, self: GroupCoordinator, input_: Tensor) -> object:
    """A trace must not depend on the size, so it holds SGLang's operators, which lead back here."""
    route: Route | None = self.allsum_route
    if torch.compiler.is_compiling() or route is None or not route.accepts(input_):
        return original(self, input_)
    return route.comm.all_reduce(input_, out=input_, options=allsum.PDL)


def _out_of_place(
    original: Function, self: GroupCoordinator, input_: Tensor, *method: str
) -> object:
    route: Route | None = self.allsum_route
    if route is None or not route.accepts(input_):
        return original(self, input_, *method)
    return route.sum(input_)


def _destroy(original: Function, self: GroupCoordinator) -> None:
    self.allsum_route = None
    close_route(self.cpu_group, _log)
    original(self)


def _check_before_output(original: Function, *args: object, **kwargs: object) -> object:
    check_routes()  # the scheduler has waited for the step by now
    return original(*args, **kwargs)


@functools.cache
def _install_in_scheduler() -> None:
    """These imports are slow, and SGLang's other processes have no use for them."""
    streamer = "sglang.srt.managers.scheduler_components.output_streamer.SchedulerOutputStreamer"
    wrap(f"{streamer}.stream_output", _check_before_output)
    wrap(
        "sglang.srt.disaggregation.prefill.SchedulerDisaggregationPrefillMixin._send_kv",
        _check_before_output,
    )
    _sglang_fusion.install()


@functools.cache
def install() -> None:
    coordinator = "sglang.srt.distributed.parallel_state.GroupCoordinator"
    wrap(f"{coordinator}.__init__", _init)
    wrap(f"{coordinator}.all_reduce", _in_place)
    wrap(f"{coordinator}._all_reduce_in_place", _in_place)
    wrap(f"{coordinator}._all_reduce_out_place", _out_of_place)
    wrap(f"{coordinator}._flashinfer_allreduce", _out_of_place)
    wrap(f"{coordinator}.destroy", _destroy)
