"""The plugin under vLLM's own loader, configuration, groups and fusion pass.

Only FlashInfer's kernels, which it would first compile, are replaced.
"""

import os
from types import SimpleNamespace
from unittest import mock

import ranks

if ranks.device.type == "cpu":
    import vllm_on_cpu  # noqa: F401

import allsum
import engines
import flashinfer.comm
import torch
import vllm.ir.ops
import vllm.plugins
from allsum_plugins._routes import routes
from engines import HIDDEN, LIMIT_TOKENS, environment
from ranks import inputs, randn, rank
from vllm.compilation.passes.inductor_pass import pass_context
from vllm.compilation.passes.ir.inplace_functionalization import VllmIRInplaceFunctionalizationPass
from vllm.compilation.passes.pass_manager import PostGradPassManager
from vllm.config import (
    ModelConfig,
    ParallelConfig,
    SchedulerConfig,
    VllmConfig,
    set_current_vllm_config,
)
from vllm.config.compilation import FI_ALLREDUCE_FUSION_MAX_SIZE_MB
from vllm.distributed import parallel_state
from vllm.distributed.device_communicators.flashinfer_all_reduce import destroy_fi_ar_workspace
from vllm.model_executor.layers.quantization.input_quant_fp8 import QuantFP8
from vllm.model_executor.layers.quantization.utils.quant_utils import GroupShape
from vllm.model_executor.models import ModelRegistry
from vllm.model_executor.models.llama import LlamaForCausalLM, LlamaModel
from vllm.ray.ray_env import get_env_vars_to_copy
from vllm.v1.worker.gpu.async_utils import AsyncOutput, AsyncPoolingOutput

BATCH_TOKENS = 8192

their_fusion = flashinfer.comm.allreduce_fusion = mock.Mock()
flashinfer.comm.create_allreduce_fusion_workspace = lambda backend, **_: mock.Mock(backend=backend)
os.environ.update(VLLM_ALLREDUCE_USE_FLASHINFER="0", VLLM_ALLREDUCE_USE_SYMM_MEM="0")
parallel_state.set_custom_all_reduce(False)
ModelRegistry.register_model("LlamaForCausalLM", LlamaForCausalLM)  # spares it a subprocess


def layer(x, residual, weight):
    total = parallel_state.get_tp_group().all_reduce(x)
    return vllm.ir.ops.fused_add_rms_norm(total, residual, weight, 1e-6)


class Plugin(engines.PluginTests, ranks.Case):
    engine = "vllm"

    def load_plugins(self):
        vllm.plugins.plugins_loaded = False
        vllm.plugins.load_general_plugins()

    def start(self, *, batch_invariant=False, stages=1, dtype="bfloat16"):
        self.enterContext(environment(VLLM_BATCH_INVARIANT=str(int(batch_invariant))))
        self.enterContext(environment(VLLM_USE_BREAKABLE_CUDAGRAPH="0"))
        their_fusion.reset_mock()
        size = ranks.size // stages
        self.config = VllmConfig(
            model_config=ModelConfig(engines.MODEL, dtype=dtype, skip_tokenizer_init=True),
            scheduler_config=SchedulerConfig.default_factory(max_num_batched_tokens=BATCH_TOKENS),
            parallel_config=ParallelConfig(
                tensor_parallel_size=size,
                pipeline_parallel_size=stages,
                distributed_executor_backend="uni",
            ),
        )
        self.enterContext(set_current_vllm_config(self.config))
        self.addCleanup(destroy_fi_ar_workspace)
        self.join_world(parallel_state)
        parallel_state.initialize_model_parallel(size, stages)
        self.group = parallel_state.get_tp_group()
        self.ranges = self.config.compilation_config.get_compile_ranges()

    def release_tokens(self):
        """A step's output as it is after its copy to the host, which needs streams."""
        output = mock.Mock(_has_fault=None, num_nans=None, num_drafted_tokens_per_req_np=None)
        output.sampled_token_ids = torch.tensor([[7, 0]])
        output.num_sampled_tokens_np = torch.tensor([1])
        self.assertEqual(AsyncOutput.get_output(output).sampled_token_ids, [[7]])

    def sum_out_of_place(self, x):
        return self.group.all_reduce(x)

    def use_a_gpu_that_vllm_does_not_fuse_on(self):
        self.enterContext(mock.patch.dict(FI_ALLREDUCE_FUSION_MAX_SIZE_MB, clear=True))

    def compile(self, function):
        """With vLLM's passes, for the first of its ranges of token counts."""
        passes = PostGradPassManager()
        passes.configure(self.config)
        self.addCleanup(torch._dynamo.reset)
        self.enterContext(torch._dynamo.config.patch(specialize_float=True))  # as in vLLM's graphs
        self.enterContext(pass_context(self.ranges[0]))
        self.enterContext(vllm.ir.enable_torch_wrap(True))
        options = {
            "pre_grad_custom_pass": VllmIRInplaceFunctionalizationPass(self.config),
            "post_grad_custom_post_pass": passes,
            "enable_auto_functionalized_v2": False,
            "fx_graph_cache": False,  # it would pickle the passes
        }
        return torch.compile(function, dynamic=True, fullgraph=True, options=options)

    def check_fused(self, function, tokens):
        terms, residual, weight = inputs(tokens, HIDDEN), randn(tokens, HIDDEN), randn(HIDDEN)
        with self.assert_served(1), self.watch_fusion() as spy:
            results = function(terms[rank].clone(), residual.clone(), weight)
        spy.assert_called_once()
        their_fusion.assert_not_called()
        self.assert_normed(results, terms, residual, weight)

    def test_the_sum_leaves_its_input_alone(self):
        self.start()
        x = randn(2, HIDDEN)
        self.group.all_reduce(x)
        self.assert_same(x, randn(2, HIDDEN))

    def test_fused_calls_above_the_limit_stay_with_flashinfer(self):
        self.start()
        compiled = self.compile(layer)
        self.check_fused(compiled, LIMIT_TOKENS)
        x = randn(LIMIT_TOKENS + 1, HIDDEN)
        with self.assert_served(0):
            compiled(x, x.clone(), x[0].clone())
        their_fusion.assert_called_once()

    def test_fuses_where_vllm_would_not(self):
        self.use_a_gpu_that_vllm_does_not_fuse_on()
        self.enterContext(environment(ALLSUM_SERVE_UP_TO=str(2 << 20)))
        self.start()
        self.assertEqual([span.end for span in self.ranges], [4096, BATCH_TOKENS])
        self.check_fused(self.compile(layer), 5)

    def test_a_lower_limit_keeps_that_fusion_off(self):
        self.use_a_gpu_that_vllm_does_not_fuse_on()
        self.start()
        x = randn(LIMIT_TOKENS + 1, HIDDEN)
        with self.assert_served(0):
            self.compile(layer)(x, x.clone(), x[0].clone())
        their_fusion.assert_not_called()

    def test_batch_invariance_fuses_every_token_count(self):
        self.start(batch_invariant=True)
        self.assertEqual([span.end for span in self.ranges], [BATCH_TOKENS])
        compiled = self.compile(layer)
        for tokens in (2, 20 * LIMIT_TOKENS):
            self.check_fused(compiled, tokens)

    def test_gemmas_weight_is_not_rounded(self):
        def gemma_layer(x, residual, weight):
            return layer(x, residual, weight.float() + 1.0)

        self.start()
        x, residual, weight = inputs(5, HIDDEN)[rank], randn(5, HIDDEN), randn(HIDDEN) / 512
        expected = self.comm.all_reduce_norm(x, residual, weight, weight_offset=1)
        with self.watch_fusion() as spy:
            output, _ = self.compile(gemma_layer)(x, residual, weight)
        spy.assert_called_once()
        self.assert_same(output, expected.output)

    def test_fuses_fp8(self):
        self.start()
        quantise = QuantFP8(static=True, group_shape=GroupShape.PER_TENSOR)
        scale = torch.full((1, 1), 0.125, device=ranks.device)

        def quantised_layer(x, residual, weight, scale):
            normed, residual = layer(x, residual, weight)
            return quantise(normed, scale)[0], residual

        x, residual, weight = inputs(5, HIDDEN)[rank], randn(5, HIDDEN), randn(HIDDEN)
        quant = allsum.Quant("fp8_static", scale=scale)
        expected = self.comm.all_reduce_norm(x, residual, weight, quant=quant)
        with self.watch_fusion() as spy:
            codes, residual = self.compile(quantised_layer)(x, residual, weight, scale)
        self.assertEqual(spy.call_args.kwargs["quant"].format, "fp8_static")
        self.assert_same(codes, expected.codes)
        self.assert_same(residual, expected.residual)

    def test_vllms_llama_is_fused_throughout(self):
        self.start(dtype="float32")
        with mock.patch("vllm.model_executor.models.llama.Attention", engines.NoAttention):
            model = engines.with_random_weights(LlamaModel(vllm_config=self.config))
        model.embed_tokens.use_fused_embedding = ranks.device.type == "cuda"
        tokens = torch.arange(5, device=ranks.device)
        with mock.patch.dict(routes, clear=True):
            expected = model.forward(tokens, tokens, None)
        with self.assert_served(5), self.watch_fusion() as spy:
            result = self.compile(model.forward)(tokens, tokens, None)
        self.assertEqual(spy.call_count, 5)
        self.assert_close(result, expected)

    @ranks.needs_gpu
    def test_models_that_fuse_by_hand(self):
        from vllm.models.common.ops.fused_allreduce_rms_norm import fused_allreduce_rms_norm

        def by_hand(x, residual, weight):
            norm = SimpleNamespace(weight=weight, variance_epsilon=1e-6)
            return fused_allreduce_rms_norm(x, residual, norm)

        self.start()
        self.check_fused(by_hand, 5)

    def test_a_failure_withholds_embeddings(self):
        self.start()
        self.comm.abort()
        self.assertRaisesRegex(allsum.Error, "aborted", AsyncPoolingOutput.get_output, mock.Mock())

    def test_a_cuda_checkpoint_is_refused(self):
        self.start()
        with self.assertRaisesRegex(allsum.Error, "checkpoint"):
            self.group.device_communicator.checkpoint_prepare()

    def test_rays_workers_get_the_settings(self):
        self.assertLessEqual({"ALLSUM_PLUGIN", "ALLSUM_SERVE_UP_TO"}, get_env_vars_to_copy())
