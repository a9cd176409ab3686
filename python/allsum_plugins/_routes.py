"""Which of an engine's groups allsum serves, and up to what size.

Every choice rests on values that a group's ranks share, since they must all make the same one.
"""

import logging
import math
import socket
from typing import NamedTuple

import allsum
import torch
import torch.distributed as dist
from allsum._library import FLOATS
from allsum._skip import skips_on_error
from torch import Tensor

_MAX_RANKS = 16

# Tokens come from the last stage, which cannot know in time that an earlier one has failed.
PIPELINED = "the model is split into pipeline stages"


class Route(NamedTuple):
    comm: allsum.Communicator
    max_bytes: float

    def accepts(self, tensor: Tensor) -> bool:
        return (
            tensor.dtype in FLOATS
            and tensor.device == self.comm.device
            and 0 < tensor.numel() * tensor.element_size() <= self.max_bytes
        )

    @skips_on_error(lambda self, *_, **__: self.comm.name)
    def sum(self, tensor: Tensor) -> Tensor:
        return self.comm.all_reduce(tensor, out=torch.empty_like(tensor), options=allsum.PDL)


routes: dict[dist.ProcessGroup, Route] = {}


def _why_not_served(group: dist.ProcessGroup, name: str, *, batch_invariant: bool) -> str | None:
    everyone = [("", False)] * group.size()
    dist.all_gather_object(everyone, (socket.gethostname(), batch_invariant), group)
    hosts, invariances = map(set, zip(*everyone, strict=True))
    if len(invariances) > 1:
        raise allsum.Error(f"only some ranks of {name} are in batch-invariant mode")
    if len(hosts) > 1:
        return "it spans machines"
    return f"it has more than {_MAX_RANKS} ranks" if group.size() > _MAX_RANKS else None


def open_route(
    group: dist.ProcessGroup,
    name: str,
    log: logging.Logger,
    *,
    batch_invariant: bool,
    why_not: str | None,
) -> Route | None:
    """Collective, unless the engine's settings give a `why_not`. Raises on all ranks or none."""
    why_not = why_not or _why_not_served(group, name, batch_invariant=batch_invariant)
    if why_not:
        log.warning("allsum does not serve the group %s: %s", name, why_not)
        return None
    comm = allsum.init(group, name=name)
    max_bytes, reason = (math.inf, "batch invariance") if batch_invariant else comm.serve_up_to()
    limit = "at any size" if batch_invariant else f"up to {max_bytes} bytes"
    log.info("allsum serves the group %s %s (%s)", name, limit, reason)
    routes[group] = Route(comm, max_bytes)
    return routes[group]


def close_route(group: dist.ProcessGroup, log: logging.Logger) -> None:
    route = routes.pop(group, None)
    if route is None:
        return
    log.info("allsum served %d calls of the group %s", route.comm.calls(), route.comm.name)
    route.comm._destroy_with_timeout(log)  # raising or waiting would block the engine's teardown


def check_routes() -> None:
    """Raises if results that have reached the host may be wrong. A graph's replay cannot."""
    for route in list(routes.values()):
        route.comm.check()
