"""Calls match by the order in which each host issues them, eagerly or by replaying a graph."""

import allsum
import ranks
import torch
import torch.nn.functional as F
from ranks import capture_sum, inputs, randn, rank, total

LARGE = (512, 4096)  # 4 MiB, which takes several launches


@ranks.needs_gpu
class Case(ranks.Case):
    def setUp(self):
        self.comm = self.init(timeout=20)

    def assert_sums(self, *pairs):
        ranks.synchronize()
        self.comm.check()
        for result, terms in pairs:
            self.assert_same(result, total(terms))


class UnevenCapture(Case):
    def test_one_rank_replays_and_the_others_call_eagerly(self):
        mine = randn(4, 256)
        if rank == 0:
            graph, result = capture_sum(self.comm, mine)
        for seed in range(4):
            xs = inputs(4, 256, seed=seed)
            mine.copy_(xs[rank])
            if rank == 0:
                graph.replay()
            else:
                result = self.comm.all_reduce(mine)
            self.assert_sums((result, xs))

    def test_ranks_replay_different_graphs_and_never_some(self):
        xs = inputs(4, 256)
        graph, result = [capture_sum(self.comm, xs[rank]) for _ in range(rank + 1)][-1]
        for _ in range(3):
            graph.replay()
            self.assert_sums((result, xs), (self.comm.all_reduce(xs[rank]), xs))

    def test_a_refusal_on_one_rank_fails_the_next_replay(self):
        x = randn(4, 256)
        graph, result = capture_sum(self.comm, x)
        if rank == 0:
            self.assertRaises(TypeError, self.comm.all_reduce, x, output=x)
        graph.replay()
        self.assertTrue(result.isnan().all())
        self.assertRaisesRegex(RuntimeError, "mismatch", self.comm.check)

    def test_a_refusal_on_all_ranks_leaves_replays_working(self):
        xs = inputs(4, 256)
        graph, result = capture_sum(self.comm, xs[rank])
        self.assertRaises(TypeError, self.comm.all_reduce, xs[rank], output=None)
        graph.replay()
        self.assert_sums((result, xs))


class Streams(Case):
    def test_two_calls_on_forked_streams_in_one_graph(self):
        for shape in ((4, 256), LARGE):
            xs, ys = inputs(*shape), inputs(*shape, seed=1)
            first, second = torch.empty_like(xs[0]), torch.empty_like(ys[0])
            graph, side = torch.cuda.CUDAGraph(), torch.cuda.Stream()
            with torch.cuda.graph(graph):
                side.wait_stream(torch.cuda.current_stream())
                self.comm.all_reduce(xs[rank], out=first)
                with torch.cuda.stream(side):
                    self.comm.all_reduce(ys[rank], out=second)
                torch.cuda.current_stream().wait_stream(side)
            for _ in range(10):
                graph.replay()
            self.assert_sums((first, xs), (second, ys))

    def test_replays_beside_each_other_and_an_eager_call(self):
        for shape in ((4, 256), LARGE):
            terms = [inputs(*shape, seed=seed) for seed in range(3)]
            captures = [capture_sum(self.comm, xs[rank]) for xs in terms[:2]]
            graphs, results = zip(*captures, strict=True)
            eager, streams = torch.empty_like(results[0]), [torch.cuda.Stream() for _ in terms]
            torch.cuda._sleep(1)  # loads its kernel, which may wait for the device
            ranks.synchronize()
            for turn in range(9):
                with torch.cuda.stream(streams[(turn + rank) % 3]):
                    torch.cuda._sleep(1_000_000)
                for graph, stream in zip(graphs, streams, strict=False):
                    with torch.cuda.stream(stream):
                        graph.replay()
                with torch.cuda.stream(streams[2]):
                    self.comm.all_reduce(terms[2][rank], out=eager)
            self.assert_sums(*zip((*results, eager), terms, strict=True))


class SharedGpu(Case):
    def test_waiting_ranks_leave_room_for_a_late_ranks_gemms(self):
        """It shows something only if the ranks share a GPU, and best with four."""
        comm = allsum.init(name="default", timeout=20)
        self.addCleanup(comm.destroy)
        shapes = (((3584, 4096), (4096, 1792)), ((512, 4096), (4096, 512)))
        layers = [[randn(*shape) / 256 for shape in pair] for pair in shapes]
        for tokens in (24, 64):
            xs = inputs(tokens, 4096)

            def mlp(x, up, down):
                return F.linear(F.linear(x, up)[:, : down.size(1)], down)

            expected = [total([mlp(x, *layer) for x in xs]) for layer in layers]
            for _ in range(500):
                results = []
                for layer in layers:
                    y = mlp(xs[rank], *layer)
                    results.append(comm.all_reduce(y, out=y))
            ranks.synchronize()
            comm.check()
            for result, wanted in zip(results, expected, strict=True):
                torch.testing.assert_close(result, wanted, rtol=0.05, atol=0.5)
