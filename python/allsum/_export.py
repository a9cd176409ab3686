"""Exports one rank's share of a DTensor model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.fx.experimental.proxy_tensor import make_fx


class _LocalModel(nn.Module):
    def __init__(self, graph: nn.Module, state: dict[str, Tensor]) -> None:
        super().__init__()
        self.graph = graph
        self.names = [name.replace(".", "__") for name in state]
        for name, tensor in zip(self.names, state.values(), strict=True):
            self.register_buffer(name, tensor)

    def forward(self, *inputs: Tensor) -> object:
        return self.graph([self.get_buffer(name) for name in self.names], inputs)


def export_local(model: nn.Module, inputs: tuple[Tensor, ...]) -> torch.export.ExportedProgram:
    """Returns this rank's share of a DTensor `model`, exported for the shapes of `inputs`.

    torch.export refuses DTensor parameters, and a device mesh could not be saved anyway. Tracing
    beneath DTensor leaves plain local shards, and the collectives that `rewrite` replaces.
    """
    from torch.distributed.tensor import DTensor  # takes most of a second

    state: dict[str, Tensor] = dict(model.named_parameters()) | dict(model.named_buffers())

    def distribute(local: Tensor, like: Tensor) -> Tensor:
        if not isinstance(like, DTensor):
            return local
        return DTensor.from_local(
            local, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()
        )

    def run(shards: list[Tensor], arguments: tuple[Tensor, ...]) -> Any:  # noqa: ANN401
        tensors = dict(zip(state, map(distribute, shards, state.values()), strict=True))
        return torch.func.functional_call(model, tensors, arguments)

    with torch.no_grad():
        shards = {
            name: (tensor.to_local() if isinstance(tensor, DTensor) else tensor).detach()
            for name, tensor in state.items()
        }
        graph = make_fx(run, tracing_mode="fake")(list(shards.values()), inputs)
        return torch.export.export(_LocalModel(graph, shards), inputs)
