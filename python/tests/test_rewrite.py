"""The graph pass on exported programs."""

import allsum
import graphs
import ranks
import torch
from graphs import Module, summed
from ranks import rank, rms_norm
from torch import Tensor


class Rewrite(ranks.Case):
    def rewritten(
        self, function: graphs.Function, dtype: torch.dtype = torch.bfloat16, *, fuse: bool = True
    ) -> torch.fx.Graph:
        """Also checks that the program still computes the function, for another token count."""
        rows = {0: 2 * torch.export.Dim("pairs")}
        program = torch.export.export(
            Module(function), graphs.operands(4, dtype), dynamic_shapes=[(rows, rows, None, None)]
        )
        allsum.rewrite(program, fuse=fuse)
        actual = program.module()(*graphs.operands(6, dtype))
        graphs.assert_near(actual, function(*graphs.operands(6, dtype)))
        return program.graph

    def fused(self, function: graphs.Function, dtype: torch.dtype = torch.bfloat16) -> dict:
        graph = self.rewritten(function, dtype)
        self.assertEqual(graphs.names(graph), ["all_reduce_norm"])
        self.assertFalse({"rsqrt", "rms_norm", "clamp"} & set(graphs.names(graph, "aten")))
        return graphs.calls(graph)[0].kwargs

    def test_replaces_each_collective_and_its_wait(self) -> None:
        graph = self.rewritten(graphs.plain)
        self.assertEqual(graphs.names(graph), ["all_gather", "reduce_scatter", "all_reduce"])
        self.assertEqual(graphs.names(graph, "_c10d_functional"), [])

    def test_llamas_weight_stays_outside_since_it_follows_a_rounding(self) -> None:
        self.assertNotIn("weight", self.fused(graphs.llama))
        self.assertIn("weight", self.fused(graphs.llama, torch.float32))

    def test_fuses_gemmas_norm_through_a_view(self) -> None:
        self.assertEqual(self.fused(graphs.gemma)["weight_offset"], 1)

    def test_fuses_pytorchs_norm(self) -> None:
        self.assertEqual(self.fused(graphs.builtin)["eps"], 1e-5)

    def test_fuses_fp8_and_stores_the_output_only_if_it_is_read(self) -> None:
        static, per_token = self.fused(graphs.static_fp8), self.fused(graphs.token_fp8)
        self.assertEqual((static["format"], static["keep_output"]), ("fp8_static", False))
        self.assertEqual((per_token["format"], per_token["keep_output"]), ("fp8_per_token", True))

    def test_fuses_in_a_decomposed_program(self) -> None:
        operands = graphs.operands()
        program = torch.export.export(Module(graphs.static_fp8), operands).run_decompositions()
        allsum.rewrite(program)
        self.assertEqual(graphs.calls(program.graph)[0].kwargs["format"], "fp8_static")
        graphs.assert_near(program.module()(*operands), graphs.static_fp8(*operands))

    def test_fusion_can_be_turned_off(self) -> None:
        self.assertEqual(graphs.names(self.rewritten(graphs.llama, fuse=False)), ["all_reduce"])

    def test_fuses_nothing_that_would_differ(self) -> None:
        def sum_is_read(x: Tensor, r: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
            x = summed(x)
            return rms_norm(x + r), x

        def residual_is_written(x: Tensor, r: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
            r, x = r.clone(), summed(x)
            r[0].zero_()
            return (rms_norm(x + r),)

        def norms_columns(x: Tensor, r: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
            wide = (summed(x) + r).float()
            return ((wide * torch.rsqrt(wide.pow(2).mean(0, keepdim=True) + 1e-6)).to(x.dtype),)

        def squares_in_bf16(x: Tensor, r: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
            r = summed(x) + r
            return (r * torch.rsqrt(r.pow(2).mean(-1, keepdim=True) + 1e-6),)

        for index, function in enumerate(
            (
                sum_is_read,
                residual_is_written,
                norms_columns,
                squares_in_bf16,
                lambda x, r, *_: (rms_norm(summed(x, "max") + r),),
                lambda x, r, *_: (rms_norm(torch.add(summed(x), r, alpha=2)),),
                lambda x, r, w, _: (rms_norm(summed(x) + w),),
                lambda x, r, *_: (rms_norm(summed(x) + r.float()),),
            )
        ):
            with self.subTest(index):
                self.assertEqual(graphs.names(self.rewritten(function)), ["all_reduce"])

    def test_leaves_what_no_communicator_can_run(self) -> None:
        self.assertEqual(graphs.names(self.rewritten(graphs.builtin, torch.float64)), [])
        self.comm.destroy()
        self.assertEqual(graphs.names(self.rewritten(graphs.plain)), [])
        self.init(node=f"node{rank}")
        self.assertEqual(graphs.names(self.rewritten(graphs.plain)), [])

    def test_an_ignored_call_survives_export(self) -> None:
        def function(x: Tensor, residual: Tensor, *_: Tensor) -> tuple[Tensor, ...]:
            self.comm.all_gather(x)
            self.comm.all_reduce(x, out=x.clone())
            return (residual + 1,)

        program = torch.export.export(Module(function), graphs.operands())
        self.assertEqual(graphs.names(program.graph), ["all_gather", "all_reduce_out"])
        code = program.run_decompositions().graph_module.code
        self.assertRegex(code, r"(?s)allsum\.all_gather\.default.*allsum\.all_reduce\.default")
