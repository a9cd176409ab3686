"""allsum's own collectives over a torch.distributed group.

Gloo's worker thread drops a collective's tensors only after the collective has returned, and takes
the GIL to do so. If the interpreter has begun to exit by then, the process aborts with "terminate
called without an active exception". Destroying the group would join that thread, but PyTorch's own
modules often keep the group alive. So these functions wait until the tensors are dropped.
"""

import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch import Tensor

_TEXT_BYTES = 2048
_MAX_SECONDS = 10.0


def _run(collective: Callable[[], object], group: dist.ProcessGroup, *tensors: Tensor) -> None:
    def count_references() -> int:
        return sum(map(sys.getrefcount, tensors))  # C++ holds one for as long as it has a tensor

    before = count_references()
    collective()
    if group._get_backend(tensors[0].device).name() == "gloo":
        deadline = time.monotonic() + _MAX_SECONDS
        while count_references() > before and time.monotonic() < deadline:
            time.sleep(1e-5)


def gather_text(text: str, group: dist.ProcessGroup, device: torch.device) -> list[str]:
    """Every rank's text, cut short if it is very long. Uses `device` if the group has no CPU."""
    if any(kind.type == "cpu" for kind in group._device_types):
        device = torch.device("cpu")
    data = text.encode(errors="replace")[:_TEXT_BYTES].ljust(_TEXT_BYTES, b"\0")
    mine = torch.tensor(list(data), dtype=torch.uint8, device=device)
    texts = [torch.empty_like(mine) for _ in range(group.size())]
    _run(lambda: dist.all_gather(texts, mine, group), group, mine, *texts)
    return [bytes(row.tolist()).rstrip(b"\0").decode(errors="replace") for row in texts]


def all_to_all_rows(sent: Tensor, counts: list[int], group: dist.ProcessGroup) -> Tensor:
    """Sends `counts[r]` rows to rank r, and gets as many back. `sent` must be a new tensor."""
    received = torch.empty_like(sent)
    _run(
        lambda: dist.all_to_all_single(received, sent, counts, counts, group), group, sent, received
    )
    return received
