"""Makes a communicator from a torch.distributed group."""

import ctypes
import numbers
import os
import secrets
import socket
import sys
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import DeviceMesh

from allsum import _cuda, _deferred_free
from allsum._communicator import Communicator, communicators
from allsum._distributed import gather_text
from allsum._library import CALLER_ORDERS_GRAPHS, Config, Error, SumNodes, describe, native
from allsum._nodes import InterNodeSum

_TRANSPORTS = ("auto", "peer", "host")

_used_names: set[str] = set()


def _raise_on_all_ranks(problem: str | None, group: dist.ProcessGroup) -> None:
    for rank, text in enumerate(gather_text(problem or "", group, _cuda.current_device())):
        if text:
            raise Error(f"rank {rank} of the group: {text}")


def _process_group(group: object) -> dist.ProcessGroup:
    if isinstance(group, DeviceMesh):
        if group.ndim != 1:
            raise ValueError(f"the mesh has {group.ndim} dimensions; pass one, such as mesh['tp']")
        group = group.get_group()
    if group is None:
        group = dist.distributed_c10d._get_default_group()
    if not isinstance(group, dist.ProcessGroup):
        raise ValueError(f"group is {group!r}, not a process group that this rank belongs to")
    return group


def _check_name(name: object) -> None:
    if not isinstance(name, str) or not name or b"\0" in name.encode():
        raise ValueError(f"name is {name!r}; it must be a text with no NUL")
    if name in communicators:
        raise ValueError(
            f"a communicator is named '{name}' already; destroy it, or pass another name"
        )


def _number(setting: str, value: object, limit: int) -> float:
    if value is None:
        return 0
    if not isinstance(value, numbers.Real) or not 0 <= float(value) < limit:
        raise ValueError(f"{setting} is {value!r}, not a number from 0 to {limit - 1}")
    return float(value)


def _whole_number(setting: str, value: object, limit: int) -> int:
    number = _number(setting, value, limit)
    return max(round(number), 1) if number else 0


def _milliseconds(setting: str, time: object) -> int:
    seconds = _number(setting, time.total_seconds() if isinstance(time, timedelta) else time, 2**31)
    return max(round(seconds * 1000), 1) if seconds else 0


def _transport(transport: object) -> int:
    word = "auto" if transport is None else str(transport).strip().lower()
    if word not in _TRANSPORTS:
        raise ValueError(f"transport is {transport!r}, not 'auto', 'peer' or 'host'")
    return _TRANSPORTS.index(word)


def _drop_stale_captures(name: str) -> None:
    """Compiled code finds a communicator by name, but its CUDA graphs hold the old one."""
    if name in _used_names and "torch._inductor.cudagraph_trees" in sys.modules:
        torch.compiler.reset()
    _used_names.add(name)


def _find_nodes(group: dist.ProcessGroup, node: str) -> tuple[list[list[int]], bytes]:
    """Returns each node's ranks, and the path through which they meet."""
    texts = gather_text(f"{secrets.token_hex(8)} {node}", group, _cuda.current_device())
    entries = [text.split(" ", 1) for text in texts]
    nodes: dict[str, list[int]] = {}
    for rank, (_, node_name) in enumerate(entries):
        nodes.setdefault(node_name, []).append(rank)
    if len({len(ranks) for ranks in nodes.values()}) > 1:
        raise Error(f"every node needs the same number of ranks, but they have {nodes}")
    first = nodes[entries[group.rank()][1]][0]
    return list(nodes.values()), f"/dev/shm/torch-{entries[first][0]}".encode()


def init(
    group: dist.ProcessGroup | DeviceMesh | None = None,
    *,
    name: str | None = None,
    node: str | None = None,
    workspace_bytes: float | None = 0,
    max_blocks: int | None = 0,
    timeout: float | timedelta | None = 0,
    init_timeout: float | timedelta | None = 0,
    profile: str | os.PathLike[str] | None = None,
    transport: str | None = None,
    order_graphs: bool = True,
) -> Communicator:
    """Returns a communicator on the current CUDA device. Collective over `group`, and blocking.

    A setting that is 0 or None takes its environment variable, or else its default.

    - `group`: a process group or a 1-D device mesh. The default is the whole world.
    - `name`: how operators and saved graphs find the communicator. The default is the group's name.
    - `node`: equal for the ranks of one machine. The default is the host name.
    - `workspace_bytes`: the size of the buffer through which a rank exchanges data, such as `1e9`.
    - `max_blocks`: the most thread blocks, and so SMs, that one launch uses.
    - `timeout`, `init_timeout`: how long a kernel, or a blocking call, waits for a peer. Seconds or
      a `timedelta`.
    - `profile`: the path of a file that `allsum-tune` wrote.
    - `transport`: "peer" puts the workspace in GPU memory, "host" in pinned host memory, and "auto"
      chooses. Letter case does not matter.
    - `order_graphs`: False if the program itself keeps each CUDA graph's replay from overlapping
      the communicator's other work.
    """
    group = _process_group(group)
    name = group.group_name if name is None else name
    device = _cuda.current_device()
    problem = None
    try:
        _check_name(name)
        config = Config(
            struct_size=ctypes.sizeof(Config),
            device=-1 if device.index is None else device.index,
            max_blocks=_whole_number("max_blocks", max_blocks, 2**31),
            workspace_bytes=_whole_number("workspace_bytes", workspace_bytes, 2**63),
            timeout_ms=_milliseconds("timeout", timeout),
            init_timeout_ms=_milliseconds("init_timeout", init_timeout),
            profile=None if profile is None else os.fsencode(profile),
            transport=_transport(transport),
            flags=0 if order_graphs else CALLER_ORDERS_GRAPHS,
        )
    except (TypeError, ValueError, OverflowError) as error:
        problem = str(error) or repr(error)
    _raise_on_all_ranks(problem, group)
    _drop_stale_captures(name)
    _deferred_free.free_pending()
    nodes, path = _find_nodes(group, socket.gethostname() if node is None else str(node))
    node_ranks = next(ranks for ranks in nodes if group.rank() in ranks)
    local_rank = node_ranks.index(group.rank())
    handle = ctypes.c_void_p()
    sum_nodes = None
    try:
        status = native.allsum_comm_init_path(handle, local_rank, len(node_ranks), path, config)
        _raise_on_all_ranks(describe(status) if status else None, group)
        if len(nodes) > 1:
            sum_nodes = SumNodes(
                InterNodeSum(group, [ranks[local_rank] for ranks in nodes], device)
            )
            status = native.allsum_comm_join_nodes(handle, len(nodes), sum_nodes, None)
            _raise_on_all_ranks(describe(status) if status else None, group)
        return Communicator(handle, name, group, len(nodes), device, sum_nodes)
    except BaseException:
        native.allsum_comm_destroy(handle)
        raise
