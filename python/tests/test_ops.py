"""The operators, called eagerly."""

import itertools
import time
import unittest

import allsum
import quantised
import ranks
import torch
import torch.distributed as dist
from allsum import Experts, Normed, Quant
from allsum._library import FLOATS
from ranks import device, inputs, randn, rank, rms_norm, size, total

ops = torch.ops.allsum
LAST = size - 1

STRIDED = {
    "columns of a wider matrix": lambda x: x.new_zeros(len(x), 99)[:, 3 : 3 + x.size(1)].copy_(x),
    "transposed": lambda x: x.t().contiguous().t(),
    "every other element": lambda x: x.repeat_interleave(2, 1)[:, ::2],
}


class Collectives(ranks.Case):
    def test_all_reduce_sums_every_dtype_and_shape(self) -> None:
        shapes = [(), (7,), (3, 40), (2, 3, 8), (0, 8), (8, 0)]
        for dtype, shape in itertools.product((*FLOATS, torch.int32, torch.int64), shapes):
            with self.subTest(dtype=dtype, shape=shape):
                xs = inputs(*shape, dtype=dtype)
                mine = xs[rank].clone()
                self.assert_same(self.comm.all_reduce(mine), total(xs))
                self.assert_same(mine, xs[rank])
                self.assertIs(self.comm.all_reduce(mine, out=mine), mine)
                self.assert_same(mine, total(xs))

    def test_other_reductions(self) -> None:
        xs = inputs(5, 8, dtype=torch.int64)
        stack = torch.stack(xs)
        self.assert_same(self.comm.all_reduce(xs[rank], "min"), stack.amin(0))
        self.assert_same(self.comm.all_reduce(xs[rank], "max"), stack.amax(0))
        self.assert_same(self.comm.all_reduce(xs[rank], "product"), stack.prod(0))
        average = stack.sum(0).div(size, rounding_mode="trunc")
        self.assert_same(self.comm.all_reduce(xs[rank], "avg"), average)

    def test_pytorchs_names_of_reductions(self) -> None:
        x = inputs(2 * size, 8, dtype=torch.int64)[rank]
        for name in ("sum", "product", "min", "max", "avg"):
            op = getattr(dist.ReduceOp, name.upper())
            for call in (self.comm.all_reduce, self.comm.reduce_scatter):
                self.assert_same(call(x, op), call(x, name))
            self.assert_same(
                self.comm.reduce(x, 0, dist.ReduceOp(op)), self.comm.reduce(x, 0, name)
            )

    def test_every_collective_in_every_layout(self) -> None:
        comm, xs = self.comm, inputs(2 * size, 24)
        own = slice(2 * rank, 2 * rank + 2)
        cases = [
            (comm.all_reduce, (), total(xs)),
            (comm.reduce_scatter, (), total(xs)[own]),
            (comm.reduce, (LAST,), total(xs)),
            (comm.all_gather, (), torch.cat(xs)),
            (comm.broadcast, (LAST,), xs[LAST]),
            (comm.all_to_all, (), torch.cat([x[own] for x in xs])),
            (comm.gather, (LAST,), torch.cat(xs)),
            (comm.scatter, (LAST,), xs[LAST][own]),
        ]
        layouts = [torch.clone, *STRIDED.values()]
        for (call, root, expected), turn in itertools.product(cases, range(len(layouts))):
            with self.subTest(call=call.__name__, turn=turn):
                layout = layouts[(turn + rank) % len(layouts)]  # ranks need not agree
                result = call(layout(xs[rank]), *root)
                out = call(layout(xs[rank]), *root, out=layout(torch.zeros_like(expected)))
                receives = rank == LAST or call.__name__ not in ("reduce", "gather")
                self.assert_same(result, expected if receives else torch.zeros_like(expected))
                self.assert_same(out, result)

    def test_strided_tensors_in_place(self) -> None:
        xs = inputs(6, 24)
        for name, layout in STRIDED.items():
            with self.subTest(name):
                mine = layout(xs[rank])
                self.assert_same(self.comm.all_reduce(mine, out=mine), total(xs))

    def test_expanded_and_sliced_inputs(self) -> None:
        xs = inputs(4, 6, 8)
        for view in (lambda x: x[0, :1].expand(5, 8), lambda x: x[:, :3], lambda x: x[:, 2:3]):
            self.assert_same(self.comm.all_reduce(view(xs[rank])), view(total(xs)))

    def test_gathers_in_place(self) -> None:
        xs = inputs(10)
        whole = xs[0].new_zeros(size, 10)
        self.comm.all_gather(whole[rank].copy_(xs[rank]), out=whole)
        self.assert_same(whole, torch.stack(xs))

    def test_moves_any_dtype(self) -> None:
        for dtype in (torch.bool, torch.int16, torch.float64):
            xs = inputs(3, 5, dtype=dtype)
            mine = STRIDED["columns of a wider matrix"](xs[rank])
            self.assert_same(self.comm.all_gather(mine), torch.cat(xs))

    def test_options_change_no_bits(self) -> None:
        xs = inputs(16, 256)
        for algorithm in (allsum.ONE_SHOT, allsum.TWO_SHOT):
            for transfer in (allsum.PUSH, allsum.PULL, allsum.COPY_ENGINE):
                options = algorithm | transfer | allsum.PDL
                self.assert_same(self.comm.all_reduce(xs[rank], options=options), total(xs))

    def test_compression(self) -> None:
        xs = inputs(4, 64, dtype=torch.float32)
        expected = total([x.bfloat16() for x in xs]).float()
        self.assert_same(self.comm.all_reduce(xs[rank], options=allsum.COMPRESS_BF16), expected)

    def test_zero_copy(self) -> None:
        xs = inputs(16, 256)
        shared = self.comm.empty((16, 256), torch.bfloat16).copy_(xs[rank])
        options = allsum.ZERO_COPY | allsum.ZERO_COPY_OUTPUT | allsum.PULL | allsum.TWO_SHOT
        self.assert_same(self.comm.all_reduce(shared, options=options), total(xs))
        self.assert_same(self.comm.all_reduce(shared, out=shared, options=options), total(xs))

    def test_a_barrier_waits_for_a_late_rank(self) -> None:
        start = time.monotonic()
        self.comm.barrier()
        ranks.synchronize()
        if rank == LAST:
            time.sleep(0.3)
        self.comm.barrier()
        ranks.synchronize()
        self.assertGreater(time.monotonic() - start, 0.3)

    @ranks.needs_gpu
    def test_runs_on_the_current_stream(self) -> None:
        xs = inputs(4, 64)
        mine, out = torch.zeros_like(xs[0]), torch.zeros_like(xs[0])
        ranks.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(100_000_000)
            self.comm.all_reduce(mine.copy_(xs[rank]), out=out)
        ranks.synchronize()
        self.assert_same(out, total(xs))

    @ranks.needs_gpu
    def test_raw_graph_capture(self) -> None:
        mine, residual, weight = randn(4, 256), randn(4, 256, seed=1), randn(256)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            transposed = self.comm.all_reduce(mine.t())
            normed = self.comm.all_reduce_norm(mine, residual, weight)
            self.comm.all_reduce(mine, out=mine)
        for seed in range(3):
            xs = inputs(4, 256, seed=seed)
            mine.copy_(xs[rank])
            graph.replay()
            self.assert_same(mine, total(xs))
            self.assert_same(transposed, total(xs).t())
            self.assert_close(normed.output, rms_norm(total(xs) + residual, weight))
            self.comm.check()


class Fusions(ranks.Case):
    def setUp(self) -> None:
        super().setUp()
        self.xs, self.residual, self.weight = inputs(5, 256), randn(5, 256), randn(256, seed=1)
        self.normed = rms_norm(total(self.xs) + self.residual, self.weight)

    def test_residual_and_norm(self) -> None:
        for dtype in FLOATS:
            xs, residual = inputs(2, 3, 72, dtype=dtype), randn(2, 3, 72, dtype=dtype)
            weight = randn(72, dtype=dtype)
            result = self.comm.all_reduce_norm(xs[rank], residual, weight, 0.5)
            self.assert_same(result.residual, total(xs) + residual)
            self.assert_close(result.output, rms_norm(total(xs) + residual, weight, 0.5))
            self.assertEqual(result[2:], (None, None))

    def test_in_place_and_strided(self) -> None:
        xs, start, weight = inputs(5, 64), randn(5, 64), randn(64, 2)[:, 1]
        for layout in (torch.clone, *STRIDED.values()):
            x, residual = layout(xs[rank]), layout(start)
            self.comm.all_reduce_norm(x, residual, weight, out=Normed(x, residual))
            self.assert_same(residual, total(xs) + start)
            self.assert_close(x, rms_norm(residual, weight))

    def test_bias_pre_norm_and_fp32_weights_with_an_offset(self) -> None:
        bias, weight = randn(256, seed=2), self.weight.float()
        result = self.comm.all_reduce_norm(
            self.xs[rank], None, weight, bias=bias, pre_weight=weight.flip(0), weight_offset=1
        )
        self.assert_close(result.residual, rms_norm(total(self.xs) + bias, 1 + weight.flip(0)))
        self.assert_close(result.output, rms_norm(result.residual, 1 + weight))

    def test_every_format_and_layout(self) -> None:
        scale = torch.tensor(0.25, device=device)
        layouts = ("row_major", "column_major", "swizzled_128x4")
        for quant in (
            Quant("fp8_static", scale=scale),
            Quant("fp8_per_token"),
            *(Quant("fp8_per_group", layout, 64) for layout in layouts[:2]),
            *(Quant("fp8_per_group_ue8m0", layout, 32) for layout in layouts),
            Quant("fp8_per_group_ue8m0", "column_major", 128),
            *(Quant("nvfp4", layout, scale=scale * 64) for layout in layouts),
        ):
            with self.subTest(format=quant.format, layout=quant.layout):
                result = self.comm.all_reduce_norm(
                    self.xs[rank], self.residual, self.weight, quant=quant, keep_output=False
                )
                self.assertIsNone(result.output)
                quantised.assert_encodes(result.codes, result.scales, quant, self.normed)

    def test_packed_scales_have_zeros_between_their_columns(self) -> None:
        quant = Quant("fp8_per_group_ue8m0", "column_major", 32)
        self.addCleanup(torch.use_deterministic_algorithms, False)
        torch.use_deterministic_algorithms(True)  # new tensors then hold no zeros by chance
        scales = self.comm.all_reduce_norm(self.xs[rank], quant=quant).scales
        self.assertEqual(scales.as_strided((3,), (1,), 5).tolist(), [0, 0, 0])

    def test_sharded_rows(self) -> None:
        for tokens in (5, 1):
            mine, own = self.xs[rank][:tokens], self.comm.owned_rows(tokens)
            whole = self.comm.all_reduce_norm(mine, self.residual[:tokens], self.weight)
            for scatter in (False, True):
                result = self.comm.all_reduce_norm(
                    mine, self.residual[own], self.weight, sharded=True, scatter=scatter
                )
                self.assert_same(result.output, whole.output[own] if scatter else whole.output)
                self.assert_same(self.comm.all_gather_rows(result.residual, tokens), whole.residual)

    def test_mixture_of_experts(self) -> None:
        xs, shared = inputs(6, 64, dtype=torch.float32), randn(3, 64, dtype=torch.float32)
        indices = torch.tensor([[5, 0], [-1, 2], [3, 3]], dtype=torch.int32, device=device)
        weights = torch.tensor([[0.5, 2], [4, 1], [1, 0.25]], device=device)
        experts = Experts(2, indices, weights, shared, 0.5)
        factors = (weights * (indices >= 0))[..., None]
        expected = total([(x[indices] * factors).sum(1) * 0.5 + shared for x in xs])
        self.assert_close(self.comm.moe_all_reduce(xs[rank], experts), expected)
        normed = self.comm.all_reduce_norm(xs[rank], experts=experts)
        self.assert_close(normed.output, rms_norm(expected))
        dense = self.comm.moe_all_reduce(xs[rank], Experts(2), out=torch.empty_like(shared))
        self.assert_close(dense, total([x[:3] + x[3:] for x in xs]))


class Shapes(ranks.Case):
    """Two shapes agree if one only merges dimensions of the other."""

    def test_merged_dimensions_are_accepted(self) -> None:
        comm, xs, residual = self.comm, inputs(2, 3, 8), randn(2, 3, 8)
        x, new = xs[rank], xs[0].new_empty
        for shape in ((48,), (6, 8), (2, 24), (1, 2, 3, 1, 8)):
            self.assert_same(comm.all_reduce(x, out=new(shape)), total(xs).view(shape))
            normed = comm.all_reduce_norm(
                x, residual.view(shape), out=Normed(new(shape), new(shape))
            )
            self.assert_same(normed.residual, (total(xs) + residual).view(shape))
        for shape in ((size * 48,), (size, 48), (size * 6, 8), (size, 2, 3, 8)):
            whole = comm.all_gather(x, out=new(shape))
            self.assert_same(whole, torch.cat(xs).view(shape))
            self.assert_same(comm.scatter(whole, 0, out=new(2, 3, 8)), x)

    def test_other_arrangements_are_refused(self) -> None:
        comm, x, other = self.comm, randn(2, 3, 8), randn(3, 2, 8)
        rows, whole, new = randn(4, 8), randn(4 * size, 8), x.new_empty
        codes, indices = new(2, 3, 8, dtype=torch.uint8), new(2, 3, dtype=torch.int32).zero_()
        wide, per_group = randn(3, 64), Quant("fp8_per_group", group_size=32)

        def quantise(x, quant, codes, scales):
            comm.all_reduce_norm(x, quant=quant, out=Normed(None, None, codes, scales.float()))

        cases = [
            ("residual", lambda: comm.all_reduce_norm(x, other)),
            ("residual", lambda: comm.all_reduce_norm(rows, randn(8, 4))),
            ("residual_out", lambda: comm.all_reduce_norm(x, out=Normed(x, other))),
            ("output", lambda: comm.all_reduce_norm(x, out=Normed(other))),
            ("output", lambda: comm.all_reduce(x, out=other)),
            ("output", lambda: comm.all_gather(rows, out=new(4, 8 * size))),
            ("output", lambda: comm.all_gather(randn(size, 3, 8), out=new(size, 3 * size, 8))),
            ("input", lambda: comm.reduce_scatter(whole, out=new(8, 4))),
            ("output", lambda: comm.all_gather_rows(rows, 4 * size, out=new(16 * size, 2))),
            ("indices", lambda: comm.moe_all_reduce(rows, Experts(2, indices))),
            ("input", lambda: comm.moe_all_reduce(other, Experts(2))),
            ("expert_weights", lambda: comm.moe_all_reduce(x, Experts(2, None, randn(3, 2)))),
            ("shared", lambda: comm.moe_all_reduce(x, Experts(2, shared=randn(8, 3)))),
            ("codes", lambda: quantise(other, Quant("fp8_per_token"), codes, new(6))),
            ("scales", lambda: quantise(wide, per_group, wide.to(torch.uint8), new(2, 3))),
        ]
        for index, (name, call) in enumerate(cases):
            with self.subTest(index):
                self.assertRaisesRegex(RuntimeError, f" {name} has the shape", call)


class Registration(ranks.Case):
    def test_opcheck(self) -> None:
        x, name = inputs(2 * size, 128)[rank], self.comm.name
        own, weight = x[self.comm.owned_rows(len(x))].clone(), randn(128)
        plain = "all_reduce reduce_scatter reduce all_gather broadcast all_to_all gather scatter"
        quant = {"format": "fp8_per_group", "layout": "column_major", "group_size": 64}
        cases = [(op, (x, name, size), {}) for op in plain.split()] + [
            ("all_gather_rows", (own, name, len(x)), {}),
            ("barrier", (x, name), {}),
            ("moe_all_reduce", (x, name), {"top_k": 2}),
            ("all_reduce_norm", (x, name, 0, x.clone(), weight), quant),
            ("reduce_scatter_norm", (x, name, 0, own, weight), quant),
        ]
        for op, args, kwargs in cases:
            with self.subTest(op):
                results = getattr(ops, op).default(*args, **kwargs)
                outputs = results if isinstance(results, tuple) else (results,)
                # opcheck cannot compare FP8 arguments.
                outputs = [t.view(torch.uint8) if t.itemsize == 1 else t for t in outputs]
                out_args = args if op == "barrier" else (*outputs, *args)
                for form, given in ((op, args), (op + "_out", out_args)):
                    report = torch.library.opcheck(getattr(ops, form).default, given, kwargs)
                    self.assertEqual(set(report.values()), {"SUCCESS"})

    @unittest.skipUnless(hasattr(torch.jit, "script"), "needs TorchScript")
    def test_torchscript_finds_the_operators(self) -> None:
        def function(x: torch.Tensor, name: str) -> torch.Tensor:
            return torch.ops.allsum.all_reduce(x, name)

        xs = inputs(4, 8)
        self.assert_same(torch.jit.script(function)(xs[rank], self.comm.name), total(xs))

    def test_gradients_are_refused(self) -> None:
        x = randn(4, 8).requires_grad_()
        for call in (
            lambda: self.comm.all_reduce(x).sum().backward(),
            lambda: self.comm.all_reduce_norm(randn(4, 8), x).output.sum().backward(),
            lambda: self.comm.all_reduce(x, out=randn(4, 8)),
        ):
            self.assertRaisesRegex(RuntimeError, "allsum has no gradients", call)

    def test_autograd_notices_a_write_to_a_saved_tensor(self) -> None:
        saved = randn(4, 8)
        loss = (randn(4, 8).requires_grad_() * saved).sum()
        self.comm.all_reduce(saved, out=saved)
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            loss.backward()

    def test_calls_keep_no_tensor_alive(self) -> None:
        x, residual = randn(4, 8), randn(8, 4).t()
        self.comm.all_reduce_norm(x, residual, out=Normed(x, residual))
        with self.assertRaises(RuntimeError):
            self.comm.all_reduce_norm(x, residual, randn(3), out=Normed(x, residual))
        self.assertEqual((x._use_count(), residual._use_count()), (1, 1))

    def test_inference_mode(self) -> None:
        with torch.inference_mode():
            xs = inputs(4, 8)
            expected = total(xs)
            self.assert_same(self.comm.all_reduce(xs[rank]), expected)
            self.assert_same(self.comm.all_reduce(xs[rank], out=xs[rank]), expected)

    def test_bad_arguments_are_named(self) -> None:
        comm, x = self.comm, randn(2 * size + 1, 64)
        codes = torch.empty_like(x, dtype=torch.uint8)
        per_token, per_group = Quant("fp8_per_token"), Quant("fp8_per_group", "column_major", 32)
        cases = {
            "no communicator is named 'other'": lambda: ops.all_reduce(x, "other"),
            "op is 'mean', which is none of 'sum'": lambda: comm.all_reduce(x, "mean"),
            "input must be float16": lambda: comm.all_reduce(x.double()),
            "output must have the dtype of input": lambda: comm.all_reduce(x, out=x.float()),
            "output has 64 elements": lambda: comm.all_reduce(x, out=x[0]),
            "ranks cannot share": lambda: comm.reduce_scatter(x),
            "size is 17": lambda: ops.all_gather(x, comm.name, 17),
            "root is 99": lambda: comm.broadcast(x, 99),  # refused by the library
            "which is no rank": lambda: comm.broadcast(x, 1 << 32),
            "more than one transfer": lambda: comm.all_reduce(x, options=allsum.PUSH | allsum.PULL),
            "unknown bits": lambda: comm.all_reduce(x, options=1 << 20),
            "weight has 8 elements": lambda: comm.all_reduce_norm(x, x, randn(8)),
            "weight must be float32 or": lambda: comm.all_reduce_norm(x, x, x[0].half()),
            "residual has 64 elements": lambda: comm.all_reduce_norm(x, x[0]),
            "format is 'int4'": lambda: comm.all_reduce_norm(x, quant=Quant("int4")),
            "top_k is 4": lambda: comm.moe_all_reduce(x, Experts(4)),
            "indices must be int32": lambda: comm.moe_all_reduce(x, Experts(1, x[0].long())),
            "scales has 1 elements": lambda: comm.all_reduce_norm(
                x, quant=per_token, out=Normed(None, None, codes, x[0, :1].float())
            ),
            "scales must be a column-major": lambda: comm.all_reduce_norm(
                x, quant=per_group, out=Normed(None, None, codes, x[:, :2].float())
            ),
        }
        for message, call in cases.items():
            with self.subTest(message), self.assertRaisesRegex(RuntimeError, message):
                call()
        self.assert_usable()

    @ranks.needs_gpu
    def test_a_cpu_tensor_is_refused(self) -> None:
        with self.assertRaisesRegex(RuntimeError, "input is on the CPU"):
            self.comm.all_reduce(randn(4).cpu())
