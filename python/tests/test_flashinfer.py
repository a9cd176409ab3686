"""allsum.flashinfer, called as FlashInfer's users call it."""

import itertools

import quantised
import ranks
import torch
from allsum import Quant, _group_quant
from allsum import flashinfer as comm
from ranks import device, inputs, randn, rank, rms_norm, size, total

TOKENS, HIDDEN = 5, 256
Pattern = comm.AllReduceFusionPattern


class Case(ranks.Case):
    def setUp(self) -> None:
        self.xs = inputs(TOKENS, HIDDEN)
        self.residual, self.weight = randn(TOKENS, HIDDEN), randn(HIDDEN, seed=1)
        self.normed = rms_norm(total(self.xs) + self.residual, self.weight)


class CustomAllReduce(Case):
    def setUp(self) -> None:
        super().setUp()
        self.workspace = comm.trtllm_create_ipc_workspace_for_all_reduce(rank, size, 8, HIDDEN)
        self.addCleanup(comm.trtllm_destroy_ipc_workspace_for_all_reduce, self.workspace)
        self.flags = itertools.count(1)

    def call(self, op: int, strategy: int = 4, config: int = 0) -> tuple[torch.Tensor, ...]:
        pointers = [torch.tensor(self.workspace[i], dtype=torch.int64) for i in (0, 2, 3, 4, 5, 6)]
        flat = self.xs[rank].flatten()
        out, intermediate = torch.zeros_like(flat), torch.zeros_like(flat)
        operands = (self.weight * 2, self.residual.flatten(), self.weight, self.weight.flip(0))
        settings = (size, rank, TOKENS, op, strategy, config, True, next(self.flags))
        comm.trtllm_custom_all_reduce(
            flat, out, *settings, *pointers[:3], *operands, 1e-6, intermediate, *pointers[3:]
        )
        return out.view(TOKENS, HIDDEN), intermediate.view(TOKENS, HIDDEN)

    def test_every_strategy_and_config(self) -> None:
        for strategy, config in itertools.product((1, 3, 4, 5), (0, 1, 2)):
            self.assert_same(self.call(0, strategy, config)[0], total(self.xs))

    def test_residual_norm(self) -> None:
        out, intermediate = self.call(comm.AllReduceFusionOp.RESIDUAL_RMS_NORM)
        self.assert_same(intermediate, total(self.xs) + self.weight * 2 + self.residual)
        self.assert_close(out, rms_norm(intermediate, self.weight))

    def test_pre_and_post_norm(self) -> None:
        self.residual.zero_()
        out, intermediate = self.call(comm.AllReduceFusionOp.RESIDUAL_RMS_PREPOST_NORM)
        first = rms_norm(total(self.xs) + self.weight * 2, self.weight.flip(0))
        self.assert_close(intermediate, first)
        self.assert_close(out, rms_norm(intermediate, self.weight))

    def test_refusals(self) -> None:
        for arguments, name in (((4,), "fusion_op"), ((0, 0), "strategy"), ((0, 4, 3), "config")):
            with self.assertRaisesRegex(ValueError, f"{name}_code is"):
                self.call(*arguments)
        comm.trtllm_destroy_ipc_workspace_for_all_reduce(self.workspace)
        with self.assertRaisesRegex(ValueError, "has been destroyed"):
            self.call(0)


class Fusion(Case):
    def setUp(self) -> None:
        super().setUp()
        self.workspace = comm.create_allreduce_fusion_workspace(
            "trtllm", size, rank, max_token_num=8, hidden_dim=HIDDEN, dtype=torch.bfloat16
        )
        self.addCleanup(self.workspace.destroy)
        self.residual_out = torch.zeros_like(self.residual)

    def call(self, pattern: int, rows: torch.Tensor | None = None, **more: object) -> torch.Tensor:
        return comm.allreduce_fusion(
            self.xs[rank] if rows is None else rows,
            self.workspace,
            pattern,
            launch_with_pdl=True,
            residual_in=self.residual,
            residual_out=self.residual_out,
            rms_gamma=self.weight,
            **more,
        )

    def test_all_reduce(self) -> None:
        for use_oneshot in (None, True, False):
            self.assert_same(self.call(Pattern.kAllReduce, use_oneshot=use_oneshot), total(self.xs))

    def test_norm(self) -> None:
        out = torch.zeros_like(self.residual)
        self.assertIs(self.call(Pattern.kARResidualRMSNorm, norm_out=out, weight_bias=1.0), out)
        self.assert_same(self.residual_out, total(self.xs) + self.residual)
        self.assert_close(out, rms_norm(self.residual_out, self.weight.float() + 1))

    def test_quantising_patterns(self) -> None:
        scale = torch.tensor([16.0], device=device)
        words = torch.zeros(128, 4, dtype=torch.int32, device=device)
        packed = torch.empty_strided((TOKENS, 2), (1, 8), dtype=torch.int32, device=device)
        ue8m0 = "fp8_per_group_ue8m0"
        cases = [
            ((2, 4), Quant("fp8_static", scale=scale / 64), None, {"scale_factor": 0.25}),
            ((3, 5), Quant("nvfp4", "swizzled_128x4", 0, scale), words, {"scale_factor": scale}),
            ((3, 5), Quant("nvfp4", scale=scale), words, {"scale_factor": 16, "layout_code": 2}),
            ((8, 9), Quant(ue8m0, "column_major", 32), packed, {"block_quant_group_size": 32}),
            ((10, 11), Quant("fp8_per_token"), torch.zeros(TOKENS, 1, device=device), {}),
            ((13, 14), Quant(ue8m0, "swizzled_128x4", 32), words, {}),
        ]
        for patterns, quant, scales, more in cases:
            for pattern in patterns:
                with self.subTest(pattern=pattern, layout=quant.layout):
                    codes = torch.zeros(TOKENS, HIDDEN, dtype=torch.uint8, device=device)
                    is_fp4 = quant.format == "nvfp4"
                    codes = codes[:, ::2].clone() if is_fp4 else codes.view(torch.float8_e4m3fn)
                    out = torch.zeros_like(self.normed)
                    result = self.call(
                        pattern, norm_out=out, quant_out=codes, scale_out=scales, **more
                    )
                    self.assertIs(result, codes)
                    quantised.assert_encodes(codes, scales, quant, self.normed)
                    self.assert_close(out, self.normed * (pattern == patterns[1]))

    def packed_outputs(self, group: int) -> dict[str, object]:
        """Full of old bytes. The scales' memory goes on after their last row."""
        words = (HIDDEN // group + 3) // 4
        self.memory = torch.full((words, 8), -1, dtype=torch.int32, device=device)
        return {
            "quant_out": torch.ones(TOKENS, HIDDEN, device=device).to(torch.float8_e4m3fn),
            "scale_out": self.memory.t()[:TOKENS],
            "block_quant_group_size": group,
        }

    def test_the_padding_rows_of_packed_scales_are_zero(self) -> None:
        for pattern, group in itertools.product((8, 9), (32, 16)):
            self.call(pattern, **self.packed_outputs(group))
            self.assertFalse(self.memory[:-1, TOKENS:].any())
            self.assertEqual(self.memory[-1, TOKENS:].tolist(), [-1] * 3)

    def test_any_group_size_that_divides_a_row(self) -> None:
        for pattern, group in itertools.product((8, 9), (2, 16, 256)):
            outputs, normed = self.packed_outputs(group), torch.zeros_like(self.normed)
            codes = self.call(pattern, norm_out=normed, **outputs)
            quant = Quant("fp8_per_group_ue8m0", "column_major", group)
            quantised.assert_encodes(codes, outputs["scale_out"], quant, self.normed)
            self.assert_close(normed, self.normed * (pattern == 9))
        with self.assertRaisesRegex(ValueError, "block_quant_group_size is 48"):
            self.call(8, **self.packed_outputs(48))

    def test_pytorchs_quantisation_has_the_kernels_bits(self) -> None:
        self.weight[:32] = 0
        self.weight[32:64] *= 1e-9
        self.weight[200] = torch.inf
        for group in _group_quant.KERNEL_GROUPS:
            theirs, ours = self.packed_outputs(group), self.packed_outputs(group)
            normed = torch.empty_like(self.residual)
            self.call(9, norm_out=normed, **theirs)
            _group_quant.quantise(normed, group, ours["quant_out"], ours["scale_out"])
            self.assert_same(ours["scale_out"], theirs["scale_out"])
            codes = (outputs["quant_out"].float() for outputs in (ours, theirs))
            torch.testing.assert_close(*codes, rtol=0, atol=0, equal_nan=True)

    def test_packed_scales_when_compiled(self) -> None:
        self.addCleanup(torch.compiler.reset)
        compiled = torch.compile(self.call, fullgraph=True, dynamic=False, backend="aot_eager")
        for group in (32, 16):
            eager, traced = self.packed_outputs(group), self.packed_outputs(group)
            self.assert_same(compiled(8, **traced), self.call(8, **eager))
            self.assert_same(traced["scale_out"], eager["scale_out"])

    def test_flat_buffers(self) -> None:
        out, self.residual_out = (self.residual.new_zeros(TOKENS * HIDDEN) for _ in range(2))
        self.residual = self.residual.flatten()
        self.call(Pattern.kARResidualRMSNorm, norm_out=out)
        self.assert_close(out, self.normed.flatten())

    def test_the_class_of_the_workspace(self) -> None:
        self.assertIsInstance(self.workspace, comm.TRTLLMAllReduceFusionWorkspace)
        self.workspace = comm.TRTLLMAllReduceFusionWorkspace(
            tp_size=size, tp_rank=rank, max_token_num=8, hidden_dim=HIDDEN, dtype=torch.bfloat16
        )
        self.addCleanup(self.workspace.destroy)
        self.assert_same(self.call(Pattern.kAllReduce), total(self.xs))

    def test_moe_patterns(self) -> None:
        xs, shared = inputs(2 * TOKENS, HIDDEN), randn(TOKENS, HIDDEN, seed=2)
        weights = torch.tensor([[0.5] * TOKENS, [2.0] * TOKENS], device=device)
        terms = [x[:TOKENS].float() / 2 + x[TOKENS:].float() * 2 + shared for x in xs]
        expected = total([term.bfloat16() for term in terms]) + self.residual
        out = self.call(
            Pattern.kMoEReductionARResidualRMSNorm,
            moe_reduction_device_num_experts=2,
            moe_reduction_scale_input=weights,
            moe_reduction_active_experts_token_input=xs[rank],
            moe_reduction_token_input=shared,
        )
        self.assert_same(self.residual_out, expected)
        self.assert_close(out, rms_norm(expected, self.weight))
        indices = torch.arange(2 * TOKENS, dtype=torch.int32, device=device).view(2, -1).t()
        experts = {
            "expanded_idx_to_permuted_idx": indices,
            "expert_scale_factor": weights.t().bfloat16(),
            "shared_expert_output": shared,
        }
        self.assert_same(self.call(Pattern.kMoEFinalizeARResidualRMSNorm, xs[rank], **experts), out)
        codes = torch.zeros_like(out, dtype=torch.float8_e4m3fn)
        quant = Quant("fp8_static", scale=torch.tensor([0.25], device=device))
        experts |= {"quant_out": codes, "scale_factor": quant.scale}
        self.call(Pattern.kMoEFinalizeARResidualRMSNormFP8Quant, xs[rank], **experts)
        quantised.assert_encodes(codes, None, quant, out)

    def test_refusals(self) -> None:
        with self.assertRaisesRegex(ValueError, "pattern is 99"):
            self.call(99)
        with self.assertRaisesRegex(ValueError, "quant_out must be contiguous and hold"):
            self.call(2, scale_factor=1.0, quant_out=randn(4))
        with self.assertRaisesRegex(ValueError, "layout_code is 1"):
            self.call(3, scale_factor=1.0, layout_code=comm.QuantizationSFLayout.SWIZZLED_8x4)
        with self.assertRaisesRegex(ValueError, "pass the tensor-parallel group"):
            comm.create_allreduce_fusion_workspace(world_size=size + 1, rank=rank)
