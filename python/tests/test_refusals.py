"""A call that raises, in whatever layer, is counted exactly once in the order of calls."""

import contextlib
from functools import partial
from unittest import mock

import graphs
import ranks
import torch
from allsum import Experts, Normed, Quant, flashinfer
from ranks import inputs, randn, rank, size, total
from torch._subclasses.fake_tensor import FakeTensorMode

ops = torch.ops.allsum


def out_of_memory(function):
    return mock.patch.object(torch, function, side_effect=torch.OutOfMemoryError("out of memory"))


class Case(ranks.Case):
    def assert_one_skip(self, message, call, comm=None):
        comm = comm or self.comm
        before = comm.calls()
        with self.assertRaisesRegex(Exception, message):
            call()
        self.assertEqual(comm.calls() - before, 1)

    def assert_fails_all_ranks(self, call):
        """`call` takes a weight, which needs gradients where inference mode is forgotten."""
        weight = torch.nn.Parameter(randn(8))
        if rank == 0:
            with self.assertRaisesRegex(RuntimeError, "allsum has no gradients"):
                call(randn(4, 8), weight)
        with torch.no_grad(), self.assertRaisesRegex(RuntimeError, "mismatch"):
            call(randn(4, 8), weight)
            ranks.synchronize()
            self.comm.check()


class Eager(Case):
    def refusals(self):
        comm, name, x = self.comm, self.comm.name, randn(2 * size, 8)
        learnt, meta = randn(8).requires_grad_(), randn(8).to("meta")

        def without_memory(call):
            with out_of_memory("empty_like"):
                call()

        return [
            ("no gradients", lambda: comm.all_reduce_norm(x, x, learnt, out=Normed(x))),
            ("unexpected keyword", lambda: comm.all_reduce(x, output=x)),
            ("missing 1 required", lambda: comm.broadcast(x)),
            ("positional argument", lambda: comm.barrier(x)),
            ("must be Tensor", lambda: comm.all_reduce([1.0])),
            ("not iterable|an iterable", lambda: comm.moe_all_reduce(x, 2)),
            ("Expected a value of type 'int'", lambda: comm.broadcast(x, "first")),
            ("Expected a value of type 'int'", lambda: comm.broadcast(x, "first", out=x)),
            ("no tensor arguments", lambda: ops.all_reduce(None, name)),
            ("Expected a value of type 'Tensor'", lambda: ops.all_reduce_out.default(x, 1, name)),
            ("Unknown keyword", lambda: ops.all_reduce(x, group=name, average=True)),
            ("missing value", lambda: ops.all_gather_rows.default(x, name)),
            ("out of memory", lambda: without_memory(lambda: comm.all_reduce(x))),
            ("out of memory", lambda: without_memory(lambda: ops.all_reduce(x, name))),
            ("residual is None", lambda: comm.all_reduce_norm(x, sharded=True)),
            ("residual is None", lambda: comm.all_reduce_norm(x, weight=learnt, sharded=True)),
            ("size is 0", lambda: ops.reduce_scatter(x, name)),
            ("top_k is 0", lambda: comm.moe_all_reduce(x, Experts(0))),
            ("strided", lambda: ops.all_reduce_out(x, x.to_sparse(), name)),
            ("op is 'mean'", lambda: comm.all_reduce(x, "mean")),
            ("op is 'mean'", lambda: ops.all_reduce(x, name, 0, "mean")),
            ("op is 'band'", lambda: comm.all_reduce(x, torch.distributed.ReduceOp.BAND)),
            ("root is 99", lambda: comm.broadcast(x, 99)),
            ("root is 99", lambda: ops.broadcast(x, name, root=99)),
            ("weight is on meta", lambda: comm.all_reduce_norm(x, x, meta)),
            ("weight is on meta", lambda: comm.all_reduce_norm(x, x, meta, out=Normed(x))),
            ("weight is on meta", lambda: ops.all_reduce_norm(x, name, weight=meta)),
            ("output is on meta", lambda: comm.all_reduce(x, out=x.to("meta"))),
            ("input is on meta", lambda: comm.all_reduce(x.to("meta"), out=x)),
        ]

    def test_every_layer_skips_once(self):
        for index, (message, call) in enumerate(self.refusals()):
            with self.subTest(index=index, message=message):
                self.assert_one_skip(message, call)
        self.assert_usable()

    def test_ranks_that_refuse_in_different_layers_stay_in_step(self):
        refusals = self.refusals()
        for turn in range(0, len(refusals), 4):
            message, call = refusals[(turn + 7 * rank) % len(refusals)]
            self.assertRaisesRegex(Exception, message, call)
            self.assert_usable()

    def test_a_rank_outside_inference_mode_fails_all(self):
        self.assert_fails_all_ranks(
            lambda x, weight: self.comm.all_reduce_norm(x, None, weight, out=Normed(x))
        )

    def test_a_meta_weight_leaves_the_output_alone(self):
        out = randn(4, 8, seed=1)
        with self.assertRaisesRegex(RuntimeError, "weight is on meta"):
            self.comm.all_reduce_norm(randn(4, 8), None, randn(8).to("meta"), out=Normed(out))
        self.assert_same(out, randn(4, 8, seed=1))

    def test_an_empty_call_is_counted_once(self):
        comm, x = self.comm, randn(0, 32)
        calls = (
            *(comm.all_reduce, comm.all_gather, comm.reduce_scatter, comm.all_to_all),
            lambda x: comm.all_reduce(x.t(), out=x.t()),
            lambda x: comm.broadcast(x, 0),
            lambda x: comm.all_gather_rows(x, 0),
            lambda x: comm.moe_all_reduce(x, Experts(2)),
            lambda x: comm.all_reduce_norm(x, x, quant=Quant("fp8_per_token")),
            lambda x: comm.all_reduce_norm(x, x, scatter=True),
        )
        for count, call in enumerate(calls, 1):
            call(x)
            self.assertEqual(comm.calls(), count)
        self.assert_usable()

    def test_tracing_skips_nothing(self):
        meta = randn(4, 8).to("meta")
        self.assertEqual(self.comm.all_gather(meta).shape, (4 * size, 8))
        self.assertRaises(RuntimeError, self.comm.all_reduce, meta, out=meta[0])
        with FakeTensorMode() as mode:
            fake = torch.empty(4, 8, device=ranks.device)
            self.assertRaises(RuntimeError, self.comm.all_reduce, fake, out=fake[0])
            self.assertRaises(TypeError, self.comm.barrier, 1)
        self.assertIs(fake.fake_mode, mode)
        self.assertRaises(RuntimeError, ops.all_reduce, fake, self.comm.name, "many")
        model = graphs.Module(lambda x: self.comm.all_reduce(x, out=x[0]))
        with self.assertRaisesRegex(RuntimeError, "an output has the shape"):
            torch.export.export(model, (randn(4, 8),))
        self.assertEqual(self.comm.calls(), 0)

    def test_a_bad_shape_for_empty_on_one_rank_fails_all(self):
        comm = self.init(name="impatient", init_timeout=20)
        with self.assertRaisesRegex(Exception, "shape is" if rank == 0 else "rank 0.*bytes"):
            comm.empty((4, -1 if rank == 0 else 8), torch.float32)
        self.assertEqual(comm.empty((4, 8), torch.float32).shape, (4, 8))


class FlashInfer(Case):
    def setUp(self):
        pass

    def test_allreduce_fusion(self):
        workspace, x = flashinfer.create_allreduce_fusion_workspace(), randn(4, 8)
        self.addCleanup(workspace.destroy)
        fusion = flashinfer.allreduce_fusion
        for message, call in {
            "pattern is 99": lambda: fusion(x, workspace, 99),
            "residual_in is None": lambda: fusion(input=x, workspace=workspace, pattern=1),
            "unexpected keyword": lambda: fusion(x, workspace, 0, gamma=x),
            "output has 8 elements": lambda: fusion(x, workspace, 0, output=x[0]),
        }.items():
            with self.subTest(message):
                self.assert_one_skip(message, call, workspace.comm)
        packed = {
            "quant_out": torch.empty_like(x, dtype=torch.uint8),
            "scale_out": x.new_empty(4, 1, dtype=torch.int32),
            "block_quant_group_size": 4,
        }
        with mock.patch.object(torch.Tensor, "amax", side_effect=MemoryError("after the call")):
            self.assert_one_skip(
                "after the call",
                lambda: fusion(x, workspace, 8, residual_in=x, rms_gamma=x[0], **packed),
                workspace.comm,
            )
        self.assert_usable(workspace.comm)

    def test_custom_all_reduce(self):
        keys = flashinfer.trtllm_create_ipc_workspace_for_all_reduce(rank, size, 8, 8)
        self.addCleanup(flashinfer.trtllm_destroy_ipc_workspace_for_all_reduce, keys)
        comm, x = flashinfer._ipc_workspaces[keys[0][0]], randn(4, 8)
        start = (x, x, size, rank, 4, 0, 99, 0, False, 1, torch.tensor(keys[0]))
        call = partial(flashinfer.trtllm_custom_all_reduce, *start)
        self.assert_one_skip("strategy_code is 99", partial(call, *[None] * 11), comm)
        self.assert_one_skip("missing", call, comm)
        self.assert_usable(comm)


class Compiled(Case):
    """A compiled call is refused when the graph runs, as an eager one would be."""

    def setUp(self):
        super().setUp()
        self.addCleanup(torch.compiler.reset)

    def compile(self, function, **settings):
        torch.compiler.reset()
        return torch.compile(function, **{"fullgraph": True} | settings)

    def test_a_refusal_skips_once_after_the_calls_before_it(self):
        comm, x = self.comm, randn(2, 3, 8)
        learnt, meta = randn(8).requires_grad_(), randn(8).to("meta")
        for message, call in {
            "no gradients": lambda x: comm.all_reduce_norm(x, x, learnt, out=Normed(x.clone())),
            "weight is on meta": lambda x: comm.all_reduce_norm(x, x, meta),
            "an output is torch.float32": lambda x: comm.all_reduce(x, out=x.float()),
            "an output has the shape": lambda x: comm.all_reduce(x, out=x.new_empty(3, 2, 8)),
            "residual is None": lambda x: comm.all_reduce_norm(x, sharded=True),
        }.items():
            with self.subTest(message):
                before = comm.calls()
                compiled = self.compile(lambda x, call=call: call(comm.all_reduce(x)))
                self.assertRaisesRegex(Exception, message, compiled, x)
                self.assertEqual(comm.calls() - before, 2)
        self.assert_usable()

    def test_a_refusal_that_breaks_the_graph_skips_once(self):
        workspace = flashinfer.AllReduceFusionWorkspace(self.comm)
        for message, call in {
            "unexpected keyword": lambda x: self.comm.all_reduce(x, output=x),
            "pattern is 99": lambda x: flashinfer.allreduce_fusion(x, workspace, 99),
        }.items():
            compiled = self.compile(call, fullgraph=False, backend="eager")
            self.assert_one_skip(message, partial(compiled, randn(4, 8)))
        self.assert_usable()

    def test_a_rank_outside_inference_mode_fails_all(self):
        self.assert_fails_all_ranks(
            self.compile(lambda x, w: self.comm.all_reduce_norm(x, None, w, out=Normed(x)))
        )

    def test_a_rank_that_only_could_ask_for_gradients_still_makes_its_call(self):
        xs, weight = inputs(4, 8), torch.nn.Parameter(randn(8))
        compiled = self.compile(lambda x: self.comm.all_reduce_norm(x, None, weight))
        with contextlib.nullcontext() if rank == 0 else torch.no_grad():
            self.assert_same(compiled(xs[rank]).residual.detach(), total(xs))

    def test_a_rank_whose_compiler_fails_may_go_on_eagerly(self):
        def broken(*_):
            raise OSError("no room for the cache")

        xs = inputs(4, 8)
        if rank == 0:
            compiled = self.compile(self.comm.all_reduce, backend=broken)
            self.assertRaisesRegex(Exception, "no room", compiled, xs[rank])
        self.assertEqual(self.comm.calls(), 0)
        self.assert_usable()
