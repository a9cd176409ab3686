"""The plugin under SGLang's own loader, settings, groups and layers."""

from types import SimpleNamespace
from unittest import mock

import allsum
import engines
import ranks
import sglang.srt.plugins
import torch
from allsum_plugins import _sglang_fusion
from engines import HIDDEN, LIMIT_TOKENS, environment
from ranks import inputs, randn, rank
from sglang.srt.arg_groups.model_override_base import model_config_of
from sglang.srt.disaggregation.prefill import SchedulerDisaggregationPrefillMixin
from sglang.srt.distributed import parallel_state
from sglang.srt.distributed.device_communicators import pynccl
from sglang.srt.layers.layer_boundary.fusions.allreduce import fused_ffn_input
from sglang.srt.layers.layernorm import GemmaRMSNorm, RMSNorm
from sglang.srt.managers.scheduler_components.output_streamer import SchedulerOutputStreamer
from sglang.srt.model_executor.forward_batch_info import ForwardBatch, ForwardMode
from sglang.srt.models.llama import LlamaModel
from sglang.srt.runtime_context import SpawnRanks, get_parallel, get_server_args, publish
from sglang.srt.server_args import ServerArgs

parallel_state.set_custom_all_reduce(False)  # it would first be compiled
if ranks.device.type == "cpu":
    pynccl.NCCLLibrary = mock.Mock(side_effect=OSError("no GPU"))  # which SGLang does without


def norm_of(kind=RMSNorm, **variant):
    norm = kind(HIDDEN, **variant).to(ranks.device, torch.bfloat16)
    norm._forward_method = norm.forward_native  # SGLang's kernels are a package of their own
    getattr(norm.weight, "weight_loader", torch.Tensor.copy_)(norm.weight, randn(HIDDEN))
    return norm


def boundary(norm, x, residual):
    """What a layer does between attention and its MLP. None if it would not fuse."""
    return fused_ffn_input(SimpleNamespace(norm=norm), x, residual, mock.sentinel.batch)


def run_operator(name, *arguments):
    """Even on CPU tensors, for which SGLang registers none."""
    keys = torch._C.DispatchKeySet(torch._C.DispatchKey.CUDA)
    return getattr(torch.ops.sglang, name).default.redispatch(keys, *arguments)


class Plugin(engines.PluginTests, ranks.Case):
    engine = "sglang"

    def load_plugins(self):
        sglang.srt.plugins._plugins_loaded = False
        sglang.srt.plugins.load_plugins()

    def start(self, *, batch_invariant=False, stages=1, **settings):
        arguments = ServerArgs(
            model_path=engines.MODEL,
            device="cuda",
            attention_backend="triton",
            tp_size=ranks.size // stages,
            pp_size=stages,
            **settings,
        )
        publish(arguments, role="scheduler", ranks=SpawnRanks(world_rank=rank))
        self.enterContext(environment(SGLANG_ENABLE_DETERMINISTIC_INFERENCE=str(batch_invariant)))
        self.join_world(parallel_state)
        parallel_state.initialize_model_parallel()
        self.group = get_parallel().tp_group

    def release_tokens(self):
        streamer = mock.Mock(defer_outputs=False)
        try:
            SchedulerOutputStreamer.stream_output(streamer, [], False)
        except allsum.Error:
            streamer._stream_output_generation.assert_not_called()
            raise
        streamer._stream_output_generation.assert_called_once()

    def sum_out_of_place(self, x):
        return self.group._all_reduce_out_place(x, "auto")

    def fuse(self, norm, tokens, run=boundary):
        self.terms, self.residual = inputs(tokens, HIDDEN), randn(tokens, HIDDEN)
        results = run(norm, self.terms[rank].clone(), self.residual)
        self.assert_same(self.residual, randn(tokens, HIDDEN))
        return results

    def test_the_operators_of_a_traced_sum_are_served(self):
        self.start()
        name = self.group.unique_name
        for reduce in (
            lambda x: run_operator("inplace_all_reduce", x, name) or x,
            lambda x: run_operator("outplace_all_reduce", x, name, "auto"),
            lambda x: run_operator("flashinfer_allreduce", x, name),
        ):
            self.check_sum(3, HIDDEN, served=True, reduce=reduce)

    @ranks.needs_gpu
    def test_one_compiled_sum_serves_both_sides_of_the_limit(self):
        self.start()
        compiled = torch.compile(self.group.all_reduce, dynamic=True, fullgraph=True)
        self.check_sum(LIMIT_TOKENS + 1, HIDDEN, served=False, reduce=compiled)
        with torch.compiler.set_stance("fail_on_recompile"):
            self.check_sum(3, HIDDEN, served=True, reduce=compiled)

    def test_fuses_up_to_the_limit(self):
        self.start()
        for norm, factor in (
            (norm_of(), randn(HIDDEN)),
            (norm_of(GemmaRMSNorm), randn(HIDDEN).float() + 1),
        ):
            with self.assert_served(1), mock.patch.object(norm, "forward") as own_norm:
                results = self.fuse(norm, LIMIT_TOKENS)
            own_norm.assert_not_called()
            self.assert_normed(results, self.terms, self.residual, factor)
        self.assertIsNone(self.fuse(norm, LIMIT_TOKENS + 1))

    def test_gemmas_weight_may_come_from_a_state_dict(self):
        self.start()
        norm, weight = norm_of(GemmaRMSNorm), randn(HIDDEN, seed=1) / 512
        norm.state_dict()["weight"].copy_(weight)
        results = self.fuse(norm, 5)
        self.assert_normed(results, self.terms, self.residual, weight.float() + 1)
        exact = self.comm.all_reduce_norm(self.terms[rank], self.residual, weight, weight_offset=1)
        self.assert_same(results[0], exact.output)

    def test_a_fused_call_that_raises_is_counted(self):
        self.start()
        x = randn(5, HIDDEN)
        with self.assert_served(1), self.assertRaisesRegex(RuntimeError, "size of tensor"):
            norm_of().forward_with_allreduce_fusion(x, x, randn(3))

    def test_sglangs_llama_gives_the_same_with_and_without_allsum(self):
        self.start(dtype="float32")
        config = model_config_of(get_server_args()).hf_config
        with mock.patch("sglang.srt.models.llama.RadixAttention", engines.NoAttention):
            model = engines.with_random_weights(LlamaModel(config))
        for module in model.modules():
            if hasattr(module, "forward_native"):
                module._forward_method = module.forward_native
        tokens = torch.arange(5, device=ranks.device)

        def run():
            batch = ForwardBatch(
                forward_mode=ForwardMode.DECODE,
                batch_size=5,
                input_ids=tokens,
                req_pool_indices=tokens,
                seq_lens=tokens + 1,
                out_cache_loc=tokens,
                seq_lens_sum=15,
            )
            return model(tokens, tokens, batch)

        with self.assert_served(5), self.watch_fusion() as spy:
            result = run()
        self.assertEqual(spy.call_count, 3)  # all but the first layer's input and the last's output
        self.group.allsum_route = None
        _sglang_fusion.configure(None)
        with self.assert_served(0):
            self.assert_close(result, run())

    def test_fuses_when_compiled(self):
        self.start()
        self.addCleanup(torch._dynamo.reset)
        compiled = torch.compile(
            RMSNorm.forward_with_allreduce_fusion, dynamic=True, fullgraph=True
        )
        with self.assert_served(1):
            results = self.fuse(norm_of(), 5, compiled)
        self.assert_normed(results, self.terms, self.residual, randn(HIDDEN))

    def test_a_norm_that_rounds_differently_runs_after_a_plain_sum(self):
        self.start()
        norm = norm_of(cast_x_before_out_mul=True)
        with self.assert_served(1):
            results = self.fuse(norm, 5)
        self.assert_all_same(results, norm(ranks.total(self.terms), self.residual))

    def test_deterministic_inference_keeps_sglangs_norm(self):
        self.start(batch_invariant=True)
        self.assertIsNone(self.fuse(norm_of(), 1))

    def test_sglangs_switch_keeps_fusion_off(self):
        self.start(enforce_disable_flashinfer_allreduce_fusion=True)
        self.assertIsNone(self.fuse(norm_of(), 1))

    def test_data_parallel_attention_gets_plain_sums(self):
        self.start(attn_dp_size=ranks.size)
        self.check_sum(3, HIDDEN, served=True)
        self.assertIsNone(self.fuse(norm_of(), 1))

    def test_a_failure_withholds_the_kv_cache(self):
        self.start()
        self.comm.abort()
        with self.assertRaisesRegex(allsum.Error, "aborted"):
            SchedulerDisaggregationPrefillMixin._send_kv(mock.Mock(), mock.Mock(), 1)
