"""Makes a communicator from a torch.distributed group."""

import ctypes
import os
import secrets
import socket
from typing import Any, Literal, TypeVar

import torch.distributed as dist

from allsum import _cuda
from allsum._communicator import Communicator, communicators
from allsum._library import Config, Error, SumNodes, describe, native
from allsum._nodes import NodeLink

_TRANSPORTS = {None: 0, "peer": 1, "host": 2}
_T = TypeVar("_T")


def _gather(value: _T, group: dist.ProcessGroup) -> list[_T]:
    values: list[Any] = [None] * group.size()
    dist.all_gather_object(values, value, group)
    return values


def _agree(problem: str | None, group: dist.ProcessGroup) -> None:
    for rank, text in enumerate(_gather(problem, group)):
        if text:
            raise Error(f"rank {rank} of the group: {text}")


def _find_problem(name: str, transport: str | None, limits: dict[str, float]) -> str | None:
    if not name or "\0" in name:
        return f"name is {name!r}; it must be a text with no NUL"
    if name in communicators:
        return f"a communicator is named '{name}' already; destroy it, or pass another name"
    if transport not in _TRANSPORTS:
        return f"transport is {transport!r}, not 'peer', 'host' or None"
    for setting, value in limits.items():
        if not 0 <= value < (2**63 if setting == "workspace_bytes" else 2**31):
            return f"{setting} is {value}, which is out of range"
    return None


def _milliseconds(seconds: float) -> int:
    return max(round(seconds * 1000), 1) if seconds else 0


def _find_nodes(group: dist.ProcessGroup, node: str) -> tuple[list[list[int]], bytes]:
    """Returns each node's ranks, and the path through which they meet."""
    places = _gather((node, secrets.token_hex(8)), group)
    nodes: dict[str, list[int]] = {}
    for rank, (place, _) in enumerate(places):
        nodes.setdefault(place, []).append(rank)
    if len({len(ranks) for ranks in nodes.values()}) > 1:
        raise Error(f"every node needs the same number of ranks, but they have {nodes}")
    return list(nodes.values()), f"/dev/shm/torch-{places[nodes[node][0]][1]}".encode()


def init(
    group: dist.ProcessGroup | None = None,
    *,
    name: str | None = None,
    node: str | None = None,
    workspace_bytes: int = 0,
    max_blocks: int = 0,
    timeout: float = 0,
    init_timeout: float = 0,
    profile: str | os.PathLike[str] | None = None,
    transport: Literal["peer", "host"] | None = None,
) -> Communicator:
    """Makes a communicator on the current CUDA device. Collective over `group`, and blocking.

    Operators find it by `name`, by default the group's own. Ranks with the same `node`, by default
    the host name, share a machine. The rest are fields of allsum_config, with times in seconds.
    """
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"group is {group!r}, not a process group that this rank belongs to")
    name = group.group_name if name is None else name
    device = _cuda.current_device()
    limits = {
        "workspace_bytes": workspace_bytes,
        "max_blocks": max_blocks,
        "timeout": timeout,
        "init_timeout": init_timeout,
    }
    _agree(_find_problem(name, transport, limits), group)
    nodes, path = _find_nodes(group, socket.gethostname() if node is None else node)
    neighbours = next(ranks for ranks in nodes if group.rank() in ranks)
    local_rank = neighbours.index(group.rank())
    config = Config(
        struct_size=ctypes.sizeof(Config),
        device=-1 if device.index is None else device.index,
        max_blocks=max_blocks,
        workspace_bytes=workspace_bytes,
        timeout_ms=_milliseconds(timeout),
        init_timeout_ms=_milliseconds(init_timeout),
        profile=None if profile is None else os.fsencode(profile),
        transport=_TRANSPORTS[transport],
    )
    handle = ctypes.c_void_p()
    sum_nodes = None
    try:
        status = native.allsum_comm_init_path(handle, local_rank, len(neighbours), path, config)
        _agree(describe(status) if status else None, group)
        if len(nodes) > 1:
            sum_nodes = SumNodes(NodeLink(group, [ranks[local_rank] for ranks in nodes], device))
            status = native.allsum_comm_join_nodes(handle, len(nodes), sum_nodes, None)
            _agree(describe(status) if status else None, group)
        return Communicator(handle, name, group, len(nodes), device, sum_nodes)
    except BaseException:
        native.allsum_comm_destroy(handle)
        raise
