"""The library's callback for the step between nodes, over a torch.distributed group."""

import logging
from dataclasses import dataclass

import torch
import torch.distributed as dist

from allsum import _cuda, _deferred_free, _distributed
from allsum._library import FLOATS


@dataclass
class InterNodeSum:
    """Sums a shard among `peers`: one rank of `group` on each node, this one included.

    A subgroup would need every rank of the world to make it, so the peers swap shards in an
    all-to-all of the group itself. Adding in node order also gives all of them the same bits.
    """

    group: dist.ProcessGroup
    peers: list[int]
    device: torch.device

    def __call__(self, _user: None, address: int, count: int, code: int, stream: int | None) -> int:
        try:
            dtype = FLOATS[code - 1]
            with _deferred_free.inside_callback(), _cuda.ordered_with(stream or 0, self.device):
                self._sum(_cuda.bytes_at(address, count * dtype.itemsize, self.device), dtype)
        except BaseException:  # nothing can be raised through the C library
            logging.getLogger("allsum").exception("the sum between nodes failed")
            return 1
        return 0

    def _sum(self, shard: torch.Tensor, dtype: torch.dtype) -> None:
        rows = [int(rank in self.peers) for rank in range(self.group.size())]
        received = _distributed.all_to_all_rows(shard.repeat(len(self.peers), 1), rows, self.group)
        first, *others = received.view(dtype).float()
        shard.view(dtype).copy_(sum(others, first))
