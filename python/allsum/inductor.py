"""allsum under torch.compile: `torch.compile(model, options=allsum.inductor.options())`."""

from functools import partial
from pathlib import Path
from typing import Any

from torch import fx
from torch._inductor import ir
from torch._inductor.custom_graph_pass import CustomGraphPass, get_hash_for_files
from torch._inductor.lowering import register_lowering
from torch._ops import OpOverload
from torch.utils._pytree import tree_map_only

from allsum._ops import functional_ops
from allsum._rewrite import candidates, rewrite_graph

__all__ = ["options"]


class _Rewrite(CustomGraphPass):
    def __init__(self, *, fuse: bool) -> None:
        self._fuse = fuse

    def __call__(self, graph: fx.Graph) -> None:
        rewrite_graph(graph, fuse=self._fuse)

    def uuid(self) -> bytes:
        """Keys Inductor's cache, so it covers all that the result depends on."""
        groups = [(c.name, c.group_name, c.size, c.nodes, c.device) for c in candidates()]
        sources = tuple(sorted(str(path) for path in Path(__file__).parent.glob("*.py")))
        return get_hash_for_files(sources, extra=repr((self._fuse, groups)))


def _lower_as_collective(op: OpOverload, *args: object, **kwargs: object) -> object:
    """Inductor keeps its collectives in order, so this orders allsum's calls with NCCL's."""
    results = ir._CollectiveKernel.create(op, *args, **kwargs)
    return tree_map_only(ir.IRNode, ir.TensorBox.create, results)


for _op in functional_ops:
    register_lowering(_op, type_promotion_kind=None)(partial(_lower_as_collective, _op))


def options(*, fuse: bool = True, cuda_graphs: bool = False) -> dict[str, Any]:
    """Returns the `options` for torch.compile that put allsum in place of PyTorch's collectives.

    `fuse` is as in `allsum.rewrite`. `cuda_graphs` has the effect of the mode "reduce-overhead".
    """
    return {
        "post_grad_custom_pre_pass": _Rewrite(fuse=fuse),
        "reorder_for_locality": False,  # it may put another collective between a sum and its norm
        "triton.cudagraphs": cuda_graphs,
    }
