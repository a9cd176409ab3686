"""Groups, nodes, failure and teardown."""

import time
import unittest
from datetime import timedelta

import allsum
import ranks
import torch
import torch.distributed as dist
from ranks import inputs, randn, rank, rms_norm, size, total
from torch.distributed.device_mesh import DeviceMesh


class Groups(ranks.Case):
    def test_a_gloo_group(self) -> None:
        self.assert_usable(self.init(dist.new_group(backend="gloo")))

    def test_subgroups(self) -> None:
        xs = inputs(4, 8)
        groups = [dist.new_group(range(first, size, 2), backend="gloo") for first in (0, 1)]
        comm = self.init(groups[rank % 2])
        self.assertEqual(comm.rank, rank // 2)
        self.assert_same(comm.all_gather(xs[rank]), torch.cat(xs[rank % 2 :: 2]))
        with self.assertRaisesRegex(ValueError, "not a process group that this rank belongs to"):
            allsum.init(groups[1 - rank % 2])

    def test_a_second_communicator_needs_a_name(self) -> None:
        with self.assertRaisesRegex(allsum.Error, "pass another name"):
            allsum.init()
        xs = inputs(4, 8)
        self.init(name="second", transport="host")
        self.assert_same(torch.ops.allsum.all_reduce(xs[rank], "second"), total(xs))

    def test_a_bad_setting_on_one_rank_fails_all(self) -> None:
        with self.assertRaisesRegex(allsum.Error, "rank 1 of the group: timeout is -1"):
            allsum.init(name="second", timeout=-1 if rank == 1 else 0)

    def test_a_setting_of_the_wrong_type_on_one_rank_fails_all(self) -> None:
        for setting in ("name", "workspace_bytes", "timeout", "profile", "transport"):
            with self.subTest(setting), self.assertRaisesRegex(allsum.Error, "rank 1 of the group"):
                allsum.init(**{"name": "second"} | ({setting: [1]} if rank == 1 else {}))

    def test_settings_as_they_are_usually_written(self) -> None:
        for settings in (
            {"transport": "auto", "timeout": timedelta(minutes=1), "init_timeout": None},
            {"transport": "AUTO", "order_graphs": False},
            {"transport": "Host", "init_timeout": timedelta(seconds=30)},
        ):
            with allsum.init(name="second", workspace_bytes=8e6, **settings) as comm:
                self.assert_usable(comm)
                self.assertEqual(
                    comm._info().transport, 2 if settings["transport"] == "Host" else 1
                )
                self.assertAlmostEqual(comm._info().workspace_bytes, 8e6, delta=2 << 20)

    def test_a_device_mesh(self) -> None:
        kind = ranks.device.type
        self.assert_usable(self.init(DeviceMesh.from_group(dist.group.WORLD, kind), name="mesh"))
        with self.assertRaisesRegex(ValueError, "the mesh has 2 dimensions"):
            allsum.init(DeviceMesh(kind, [list(range(size))], _init_backend=False))

    def test_a_destroyed_communicator_cannot_reach_its_successor(self) -> None:
        self.comm.destroy()
        self.init()
        with self.assertRaisesRegex(RuntimeError, "destroyed"):
            self.comm.all_reduce(randn(4))
        with self.assertRaisesRegex(allsum.Error, "destroyed"):
            self.comm.check()


class Failure(ranks.Case):
    def test_abort_fails_every_rank(self) -> None:
        self.comm.check()
        dist.barrier()
        if rank == 0:
            self.comm.abort()
        dist.barrier()
        with self.assertRaisesRegex(allsum.Error, "abort"):
            self.comm.check()
        with self.assertRaisesRegex(RuntimeError, "abort"):
            self.comm.all_reduce(randn(4))

    def test_a_refusal_on_one_rank_does_not_pair_up_different_calls(self) -> None:
        x = randn(4)
        if rank == 0:
            with self.assertRaisesRegex(RuntimeError, "op is 'mean'"):
                self.comm.all_reduce(x, "mean")
        with self.assertRaisesRegex(RuntimeError, "mismatch"):
            self.comm.all_reduce(x)
            ranks.synchronize()
            self.comm.check()

    def test_a_timedelta_is_the_timeout(self) -> None:
        comm, start = self.init(name="impatient", timeout=timedelta(seconds=0.3)), time.monotonic()
        if rank == 0:
            with self.assertRaisesRegex(RuntimeError, "timeout"):
                comm.all_reduce(randn(4))
                ranks.synchronize()
                comm.check()
            self.assertTrue(0.25 < time.monotonic() - start < 20)
        dist.barrier()
        self.assertRaisesRegex(allsum.Error, "timeout", comm.check)

    @ranks.needs_gpu
    def test_check_reports_a_failed_replay(self) -> None:
        comm = self.init(name="impatient", timeout=0.2)
        graph, result = ranks.capture_sum(comm, randn(4, 64))
        if rank == 0:
            graph.replay()
        ranks.synchronize()
        dist.barrier()
        if rank == 0:
            self.assertTrue(result.isnan().all())
        self.assertRaisesRegex(allsum.Error, "timeout", comm.check)


@unittest.skipIf(size % 2, "needs an even number of ranks")
class Nodes(ranks.Case):
    """Even and odd ranks play two machines."""

    def two_nodes(self, group: dist.ProcessGroup | None = None) -> allsum.Communicator:
        return self.init(group, name="nodes", node=f"node{rank % 2}")

    def expected(self, xs: list[torch.Tensor]) -> torch.Tensor:
        return total([total(xs[0::2]), total(xs[1::2])])

    def test_sums_and_norms(self) -> None:
        comm, xs, residual = self.two_nodes(), inputs(5, 256), randn(5, 256)
        self.assertEqual((comm.nodes, comm.size, comm.rank), (2, size, rank))
        self.assert_same(comm.all_reduce(xs[rank]), self.expected(xs))
        normed = comm.all_reduce_norm(xs[rank], residual)
        self.assert_close(normed.output, rms_norm(self.expected(xs) + residual))

    def test_over_gloo(self) -> None:
        comm, xs = self.two_nodes(dist.new_group(backend="gloo")), inputs(5, 256)
        self.assert_same(comm.all_reduce(xs[rank]), self.expected(xs))

    @unittest.skipIf(size < 4, "needs 4 ranks")
    def test_uneven_nodes_are_refused(self) -> None:
        with self.assertRaisesRegex(allsum.Error, "same number of ranks"):
            allsum.init(name="nodes", node=str(rank == 0))

    @ranks.needs_gpu
    def test_graph_capture(self) -> None:
        comm, xs = self.two_nodes(), inputs(5, 256)
        mine = torch.zeros_like(xs[0])
        graph, result = ranks.capture_sum(comm, mine)
        self.addCleanup(graph.reset)  # NCCL cannot end while a graph holds its work
        mine.copy_(xs[rank])
        graph.replay()
        self.assert_same(result, self.expected(xs))
