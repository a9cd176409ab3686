"""torch.compile: the operators alone, the graph pass alone, and both together."""

import re
from collections.abc import Callable

import allsum
import graphs
import ranks
import torch
import torch.distributed as dist
from ranks import inputs, rank, rms_norm, total
from torch import Tensor
from torch._dynamo.utils import counters
from torch._inductor.cudagraph_trees import get_manager
from torch._inductor.utils import run_and_get_code


def collectives_in(code: list[str]) -> list[str]:
    """The calls in Inductor's output, in order. PyTorch's own are marked with a leading colon."""
    pattern = r"^ +(?:\w+ = )?torch\.ops\.(allsum|_c10d_functional)\.(?!wait)(\w+?)_?\.default\("
    calls = re.findall(pattern, "\n".join(code), re.MULTILINE)
    return [name if space == "allsum" else f":{name}" for space, name in calls]


class Case(ranks.Case):
    def setUp(self) -> None:
        super().setUp()
        torch.compiler.reset()
        counters.clear()
        self.addCleanup(torch.compiler.reset)

    def layer(self, x: Tensor, residual: Tensor, weight: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        x = x * 2
        self.comm.all_reduce(x, out=x)
        normed = self.comm.all_reduce_norm(x, residual, weight)
        return self.comm.all_gather(normed.output), normed.residual

    def assert_replays(self, compiled: Callable[..., object], eager: graphs.Function) -> None:
        for step in range(5):
            x, *rest = graphs.operands()
            graphs.assert_near(compiled(x + step, *rest), eager(x + step, *rest))
        self.comm.check()
        self.assertEqual(counters["inductor"]["cudagraph_skips"], 0)
        manager = get_manager(ranks.device.index, create_if_none_exists=False)
        self.assertEqual(manager.path_state.name, "EXECUTION")


class Operators(Case):
    def test_one_graph_serves_every_token_count(self) -> None:
        compiled = torch.compile(self.layer, fullgraph=True, dynamic=True)
        for tokens in (4, 7, 33):
            operands = graphs.operands(tokens)
            self.assert_all_same(compiled(*operands), self.layer(*operands))
        self.assertEqual(counters["stats"]["unique_graphs"], 1)

    def test_writes_reach_the_callers_tensors(self) -> None:
        def function(x: Tensor, residual: Tensor, weight: Tensor) -> None:
            self.comm.all_reduce_norm(x, residual, weight, out=allsum.Normed(x, residual))

        x, residual, weight, _ = graphs.operands()
        expected = total(inputs(4, 64)) + residual
        torch.compile(function, fullgraph=True)(x, residual, weight)
        self.assert_same(residual, expected)
        self.assert_close(x, rms_norm(expected, weight))

    def test_calls_keep_their_order_when_a_rank_ignores_the_results(self) -> None:
        def function(x: Tensor) -> tuple[Tensor, ...]:
            gathered = self.comm.all_gather(x)
            copy = self.comm.broadcast(x, 0, out=torch.empty_like(x))
            self.comm.barrier()
            summed = self.comm.all_reduce(x)
            return (summed, copy, gathered) if rank == 0 else (summed,)

        xs = inputs(4, 64)
        results, code = run_and_get_code(torch.compile(function, fullgraph=True), xs[rank])
        self.assertEqual(collectives_in(code), ["all_gather", "broadcast", "barrier", "all_reduce"])
        for actual, expected in zip(results, (total(xs), xs[0], torch.cat(xs)), strict=False):
            self.assert_same(actual, expected)

    def test_fusions_with_a_dynamic_token_count(self) -> None:
        def function(x: Tensor, residual: Tensor, weight: Tensor, _: Tensor) -> list[Tensor]:
            comm, quant = self.comm, allsum.Quant("fp8_per_group", "column_major", 32)
            owned = residual[comm.owned_rows(len(x))]
            normed = comm.all_reduce_norm(x, owned, weight, quant=quant, sharded=True)
            whole = comm.all_gather_rows(normed.residual, x.size(0))
            return [normed.codes, normed.scales, whole, comm.moe_all_reduce(x, allsum.Experts(2))]

        compiled = torch.compile(function, fullgraph=True, dynamic=True)
        for tokens in (6, 10):
            operands = graphs.operands(tokens)
            self.assert_all_same(compiled(*operands), function(*operands))
        self.assertEqual(counters["stats"]["unique_graphs"], 1)

    def test_gradients_are_refused(self) -> None:
        compiled = torch.compile(self.comm.all_reduce, fullgraph=True)
        with self.assertRaisesRegex(RuntimeError, "allsum has no gradients"):
            compiled(graphs.operands()[0].requires_grad_()).sum().backward()

    def test_pytorchs_names_of_reductions(self) -> None:
        xs = inputs(4, 64)
        compiled = torch.compile(lambda x, op: self.comm.all_reduce(x, op), fullgraph=True)
        self.assert_same(compiled(xs[rank], dist.ReduceOp.MAX), torch.stack(xs).amax(0))
        self.assert_same(compiled(xs[rank], dist.ReduceOp.SUM), total(xs))

    def test_a_branch_of_cond_runs_or_says_why_it_cannot(self) -> None:
        def function(x: Tensor, flag: Tensor) -> Tensor:
            return torch.cond(flag, lambda x: self.comm.all_reduce(x), torch.neg, (x,))

        xs, flag = inputs(4, 64), torch.tensor(True, device=ranks.device)
        self.assert_same(function(xs[rank], flag), total(xs))
        try:
            result = torch.compile(function, fullgraph=True)(xs[rank], flag)
        except RuntimeError as error:
            self.assertRegex(str(error), "PyTorch .* cannot compile .* inside torch.cond")
        else:
            self.assert_same(result, total(xs))

    def test_the_shapes_of_outputs_are_checked_as_in_eager_calls(self) -> None:
        def function(x: Tensor, out: Tensor) -> Tensor:
            return self.comm.all_gather(x, out=out)

        xs, size = inputs(ranks.size, 8), ranks.size
        compiled = torch.compile(function, fullgraph=True, backend="aot_eager", dynamic=False)
        for shape in ((size, size, 8), (size * size * 8,)):
            self.assert_same(compiled(xs[rank], xs[0].new_empty(shape)), torch.cat(xs).view(shape))
        for shape in ((size, size * 8), (size * size * 2, 4)):
            with self.assertRaisesRegex(RuntimeError, "has the shape"):
                compiled(xs[rank], xs[0].new_empty(shape))

    @ranks.needs_gpu
    def test_a_new_communicator_gets_a_new_capture(self) -> None:
        compiled = torch.compile(self.layer, fullgraph=True, mode="reduce-overhead")
        self.assert_replays(compiled, self.layer)
        self.comm.destroy()
        self.comm = self.init()
        self.assert_replays(compiled, self.layer)

    @ranks.needs_gpu
    def test_reduce_overhead(self) -> None:
        compiled = torch.compile(self.layer, fullgraph=True, mode="reduce-overhead")
        self.assert_replays(compiled, self.layer)


class Pass(Case):
    def setUp(self) -> None:
        super().setUp()
        # Not earlier, so that the operators are also tested with nothing of it.
        import allsum.inductor  # noqa: F401

    def compiled_calls(self, function: graphs.Function) -> list[str]:
        compiled = torch.compile(function, fullgraph=True, options=allsum.inductor.options())
        operands = graphs.operands()
        for rows in operands[:2]:
            torch._dynamo.mark_dynamic(rows, 0)
        with torch.no_grad():
            actual, self.code = run_and_get_code(compiled, *operands)
        graphs.assert_near(actual, function(*operands))
        return collectives_in(self.code)

    def test_replaces_collectives(self) -> None:
        expected = ["all_gather", "reduce_scatter", "all_reduce"]
        self.assertEqual(self.compiled_calls(graphs.plain), expected)

    def test_fuses_every_kind_of_norm(self) -> None:
        kinds = (graphs.llama, graphs.gemma, graphs.builtin, graphs.static_fp8, graphs.token_fp8)

        def function(*operands: Tensor) -> tuple[Tensor, ...]:
            return tuple(result for kind in kinds for result in kind(*operands))

        self.assertEqual(self.compiled_calls(function), ["all_reduce_norm"] * len(kinds))
        for format in ("fp8_static", "fp8_per_token"):
            self.assertIn(format, "".join(self.code))

    def test_keeps_the_order_of_operators_replaced_calls_and_pytorchs_own(self) -> None:
        def function(x: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
            first = self.comm.all_gather(x)
            second = graphs.summed(x.double())  # which allsum cannot reduce
            third = graphs.summed(x)
            fourth = self.comm.broadcast(x, 0)
            fifth = graphs.summed(x.double(), "max")
            return (fifth + fourth, third, second + first[: len(x)]) if rank == 0 else (fifth,)

        expected = ["all_gather", ":all_reduce", "all_reduce", "broadcast", ":all_reduce"]
        self.assertEqual(self.compiled_calls(function), expected)

    def test_the_cache_key_follows_the_group_and_not_its_name(self) -> None:
        group = dist.new_group(backend="gloo")
        self.init(group, name="old")
        rewrite = allsum.inductor.options()["post_grad_custom_pre_pass"]
        before = rewrite.uuid()
        dist.destroy_process_group(group)
        self.assertNotEqual(rewrite.uuid(), before)

    @ranks.needs_gpu
    def test_cuda_graphs(self) -> None:
        def function(*operands: Tensor) -> tuple[Tensor, ...]:
            return *graphs.llama(*operands), *self.layer(*operands)

        options = allsum.inductor.options(cuda_graphs=True)
        self.assert_replays(torch.compile(function, fullgraph=True, options=options), function)
