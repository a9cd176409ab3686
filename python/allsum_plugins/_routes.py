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
from allsum._skip import skips_on_error
from torch import Tensor

_MOST_RANKS = 16
_FLOATS = (torch.float16, torch.bfloat16, torch.float32)

# Tokens come from the last stage, which cannot know in time that an earlier one has failed.
PIPELINED = "the model is split into pipeline stages"


class Route(NamedTuple):
    comm: allsum.Communicator
    most_bytes: float

    def takes(self, tensor: Tensor) -> bool:
        return (
            tensor.dtype in _FLOATS
            and tensor.device == self.comm.device
            and 0 < tensor.numel() * tensor.element_size() <= self.most_bytes
        )

    @skips_on_error(lambda self, *_, **__: self.comm.name)
    def sum(self, tensor: Tensor) -> Tensor:
        return self.comm.all_reduce(tensor, out=torch.empty_like(tensor), options=allsum.PDL)


routes: dict[dist.ProcessGroup, Route] = {}


def _find_obstacle(group: dist.ProcessGroup, name: str, *, batch_invariant: bool) -> str | None:
    everyone = [("", False)] * group.size()
    dist.all_gather_object(everyone, (socket.gethostname(), batch_invariant), group)
    hosts, invariances = map(set, zip(*everyone, strict=True))
    if len(invariances) > 1:
        raise allsum.Error(f"only some ranks of {name} are in batch-invariant mode")
    if len(hosts) > 1:
        return "it spans machines"
    return f"it has more than {_MOST_RANKS} ranks" if group.size() > _MOST_RANKS else None


def open_route(
    group: dist.ProcessGroup,
    name: str,
    log: logging.Logger,
    *,
    batch_invariant: bool,
    obstacle: str | None,
) -> Route | None:
    """Collective, unless the engine's settings are an `obstacle`. Raises on all ranks or none."""
    obstacle = obstacle or _find_obstacle(group, name, batch_invariant=batch_invariant)
    if obstacle:
        log.warning("allsum does not serve the group %s: %s", name, obstacle)
        return None
    comm = allsum.init(group, name=name)
    most_bytes, reason = (math.inf, "batch invariance") if batch_invariant else comm.serve_up_to()
    limit = "at any size" if batch_invariant else f"up to {most_bytes} bytes"
    log.info("allsum serves the group %s %s (%s)", name, limit, reason)
    routes[group] = Route(comm, most_bytes)
    return routes[group]


def close_route(group: dist.ProcessGroup, log: logging.Logger) -> None:
    route = routes.pop(group, None)
    if route is None:
        return
    log.info("allsum served %d calls of the group %s", route.comm.calls(), route.comm.name)
    route.comm._destroy_promptly(log)  # raising or waiting would hold up the engine's own teardown


def check_routes() -> None:
    """Raises if results that have reached the host may be wrong. A graph's replay cannot."""
    for route in list(routes.values()):
        route.comm.check()
