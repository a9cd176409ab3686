"""What the tests of the two plugins share."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import allsum
import ranks
import torch
import torch.distributed as dist
from allsum_plugins import _hooks
from allsum_plugins._routes import routes
from ranks import inputs, rank, total

HIDDEN = 256
LIMIT_TOKENS = 32
SERVE_UP_TO = str(LIMIT_TOKENS * HIDDEN * 2)

_model = tempfile.TemporaryDirectory()
MODEL = _model.name
_llama = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": HIDDEN,
    "intermediate_size": 512,
    "vocab_size": 128,
    "num_attention_heads": 8,
    "num_hidden_layers": 2,
    "max_position_embeddings": 16384,
}
Path(MODEL, "config.json").write_text(json.dumps(_llama))


def environment(**variables):
    return mock.patch.dict(os.environ, variables)


class NoAttention(torch.nn.Module):
    """Attention needs the engine's kernels and its KV cache, and exchanges nothing."""

    def __init__(self, *_, **__):
        super().__init__()

    def forward(self, query, key, value, *_):
        return query + key + value


def with_random_weights(model):
    """Matrices differ between ranks, as shards do."""
    for seed, weight in enumerate(model.to(ranks.device, torch.float32).parameters()):
        terms = inputs(*weight.shape, dtype=weight.dtype, seed=seed)
        weight.copy_(terms[rank] / 64 if weight.dim() == 2 else terms[0] / 4)
    return model


class PluginTests:
    """A subclass names its `engine`, and has `load_plugins`, `start`, `release_tokens` and
    `sum_out_of_place`.

    `start` makes the engine's groups, and leaves the tensor-parallel one in `self.group`.
    """

    def setUp(self):
        self.enterContext(torch.no_grad())
        self.enterContext(
            environment(
                ALLSUM_PLUGIN=" On\r", ALLSUM_SERVE_UP_TO=SERVE_UP_TO, ALLSUM_WORKSPACE="4M"
            )
        )
        self.load_plugins()

    def join_world(self, parallel_state):
        parallel_state.init_distributed_environment(
            ranks.size, rank, local_rank=ranks.device.index or 0, backend=dist.get_backend()
        )
        self.addCleanup(parallel_state.destroy_model_parallel)
        self.addCleanup(ranks.synchronize)

    @property
    def comm(self):
        return routes[self.group.cpu_group].comm

    @contextlib.contextmanager
    def assert_served(self, calls):
        before = self.comm.calls()
        yield
        self.assertEqual(self.comm.calls() - before, calls)

    def watch_fusion(self):
        return mock.patch.object(self.comm, "all_reduce_norm", wraps=self.comm.all_reduce_norm)

    def check_sum(self, *shape, served, dtype=torch.bfloat16, reduce=None):
        terms = inputs(*shape, dtype=dtype)
        if not served:  # whole numbers, whose sum is the same in any order
            terms = [term.float().round().to(dtype) for term in terms]
        with self.assert_served(int(served)) if routes else contextlib.nullcontext():
            result = (reduce or self.group.all_reduce)(terms[rank].clone())
        self.assert_same(result, total(terms))

    def assert_normed(self, results, terms, residual, factor):
        expected = total(terms) + residual
        self.assert_same(results[1], expected)
        self.assert_close(results[0], ranks.rms_norm(expected, factor.float()))

    def test_off_imports_nothing(self):
        script = (
            f"import allsum_plugins, sys; allsum_plugins.{self.engine}(); "
            f"assert not {{'allsum', 'torch', '{self.engine}'}} & set(sys.modules)"
        )
        for setting in ("", "OFF"):
            with environment(ALLSUM_PLUGIN=setting):
                subprocess.run([sys.executable, "-c", script], check=True)

    def test_a_misspelt_setting_stops_the_engine(self):
        with environment(ALLSUM_PLUGIN="ture"), self.assertRaisesRegex(SystemExit, "'ture'"):
            self.load_plugins()

    def test_another_version_stops_the_engine_unless_forced(self):
        with mock.patch("importlib.metadata.version", return_value="99.0"):
            with self.assertRaisesRegex(SystemExit, f"for {self.engine} .* this is 99.0"):
                self.load_plugins()
            with environment(ALLSUM_PLUGIN="force"):
                self.load_plugins()

    def test_a_function_that_has_moved_is_an_error(self):
        with self.assertRaisesRegex(AttributeError, "moved_away"):
            _hooks.wrap(f"{self.engine}.moved_away", print)

    def test_serves_floats_up_to_the_limit(self):
        self.start()
        for dtype in (torch.bfloat16, torch.float16, torch.float32):
            self.check_sum(3, 5, 7, dtype=dtype, served=True)
        self.check_sum(LIMIT_TOKENS, HIDDEN, served=True)
        self.check_sum(LIMIT_TOKENS + 1, HIDDEN, served=False)
        self.check_sum(3, HIDDEN, dtype=torch.int32, served=False)

    def test_serves_a_transposed_tensor(self):
        self.start()
        terms = inputs(8, HIDDEN)
        with self.assert_served(1):
            self.assert_same(self.group.all_reduce(terms[rank].clone().T), total(terms).T)

    def test_a_sum_that_raises_is_counted(self):
        self.start()
        x, full = ranks.randn(3, HIDDEN), torch.OutOfMemoryError("out of memory")
        with self.assert_served(1), mock.patch.object(torch, "empty_like", side_effect=full):
            self.assertRaises(torch.OutOfMemoryError, self.sum_out_of_place, x)
        self.check_sum(3, HIDDEN, served=True)

    def test_batch_invariance_lifts_the_limit(self):
        self.start(batch_invariant=True)
        self.check_sum(20 * LIMIT_TOKENS, HIDDEN, served=True)

    def test_a_failure_withholds_the_tokens(self):
        self.start()
        self.release_tokens()
        dist.barrier(self.group.cpu_group)
        if rank == 1:
            self.comm.abort()
        dist.barrier(self.group.cpu_group)
        with self.assertRaisesRegex(allsum.Error, "aborted"):
            self.release_tokens()

    def test_a_failed_init_on_one_rank_stops_all(self):
        problem = ValueError("no room") if rank == 1 else None
        with (
            mock.patch("allsum._init._check_name", side_effect=problem),
            self.assertRaisesRegex(allsum.Error, "rank 1 of the group: no room"),
        ):
            self.start()

    def test_ranks_must_agree_on_batch_invariance(self):
        with self.assertRaisesRegex(allsum.Error, "only some ranks"):
            self.start(batch_invariant=rank == 0)

    def assert_not_served(self, reason, **settings):
        with self.assertLogs(f"{self.engine}.allsum", "WARNING") as logs:
            self.start(**settings)
        self.assertIn(reason, logs.output[0])
        self.assertNotIn(self.group.cpu_group, routes)

    def test_a_group_that_spans_machines_is_left_alone(self):
        with mock.patch("allsum_plugins._routes.socket") as socket:
            socket.gethostname.return_value = f"machine{rank}"
            self.assert_not_served("spans machines")
        self.check_sum(1, HIDDEN, served=False)

    def test_pipeline_stages_are_left_alone(self):
        if ranks.size < 4:
            self.skipTest("needs 4 ranks")
        self.assert_not_served("pipeline stages", stages=2)

    def test_teardown_frees_the_communicator(self):
        self.start()
        comm = self.comm
        self.doCleanups()
        self.assertFalse(routes)
        self.assertRaisesRegex(allsum.Error, "destroyed", comm.check)

    @ranks.needs_gpu
    def test_a_captured_sum_follows_its_input(self):
        self.start()
        x, graph = ranks.randn(4, HIDDEN), torch.cuda.CUDAGraph()
        with self.assert_served(1), self.group.graph_capture() as capture:  # noqa: SIM117
            with torch.cuda.graph(graph, stream=capture.stream):
                y = self.group.all_reduce(x)
        for seed in range(3):
            terms = inputs(4, HIDDEN, seed=seed)
            x.copy_(terms[rank])
            graph.replay()
            self.assert_same(y, total(terms))
        self.release_tokens()
