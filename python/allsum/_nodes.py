"""The library's callback for the step between nodes, over a torch.distributed group."""

import logging
from collections.abc import Sequence

import torch
import torch.distributed as dist

from allsum import _cuda, _deferred_free, _distributed
from allsum._library import FLOAT_DTYPES


class InterNodeSum:
    """Sums a shard among `peers`: one rank of `group` on each node, this one included.

    A subgroup would need every rank of the world to make it, so the peers swap shards in an
    all-to-all of the group itself. Adding in node order also gives all of them the same bits.
    """

    def __init__(
        self, group: dist.ProcessGroup, peers: Sequence[int], device: torch.device
    ) -> None:
        self._group = group
        self._peers = peers
        self._device = device

    def __call__(self, _user: None, address: int, count: int, code: int, stream: int | None) -> int:
        try:
            dtype = FLOAT_DTYPES[code]
            with _deferred_free.inside_callback(), _cuda.ordered_with(stream or 0, self._device):
                self._sum(_cuda.bytes_at(address, count * dtype.itemsize, self._device), dtype)
        except BaseException:  # nothing can be raised through the C library
            logging.getLogger("allsum").exception("the sum between nodes failed")
            return 1
        return 0

    def _sum(self, shard: torch.Tensor, dtype: torch.dtype) -> None:
        rows = [int(rank in self._peers) for rank in range(self._group.size())]
        received = _distributed.all_to_all_rows(
            shard.repeat(len(self._peers), 1), rows, self._group
        )
        first, *others = received.view(dtype).float()
        shard.view(dtype).copy_(sum(others, first))
