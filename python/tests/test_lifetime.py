"""Teardown, threads, forks, and how long memory lives."""

import contextlib
import gc
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import allsum
import ranks
import torch
import torch.distributed as dist
from allsum import _communicator, _deferred_free, _distributed, flashinfer
from allsum._library import native
from ranks import inputs, rank, size, total


class Case(ranks.Case):
    def setUp(self):
        super().setUp()
        self.gloo = dist.new_group(backend="gloo")  # whose barrier leaves the GPU alone
        self.addCleanup(dist.destroy_process_group, self.gloo)
        self.xs = inputs(4, 64)

    def barrier(self):
        dist.barrier(self.gloo)

    def assert_peers_aborted(self):
        self.barrier()
        if rank != 0:
            self.assertRaisesRegex(allsum.Error, "abort", self.comm.check)


class Teardown(Case):
    def test_leaving_the_block_lets_a_queued_call_finish(self):
        with self.comm:
            if rank == 1:
                time.sleep(0.3)
            result = self.comm.all_reduce(self.xs[rank])
        self.assert_same(result, total(self.xs))

    def failed_communicator(self):
        """Rank 0's call has timed out, and no rank has been told."""
        comm = self.init(name="impatient", timeout=0.1)
        if rank == 0:
            comm.all_reduce(self.xs[0])
            ranks.synchronize()
        self.barrier()
        return comm

    def test_leaving_the_block_raises_a_failure_that_nothing_has(self):
        with self.assertRaisesRegex(allsum.Error, "timeout"), self.failed_communicator():
            pass

    def test_a_failure_is_raised_only_once(self):
        with self.failed_communicator() as comm:
            self.assertRaisesRegex(allsum.Error, "timeout", comm.check)

    def test_a_failure_does_not_mask_the_programs_own_error(self):
        comm = self.failed_communicator()
        with self.assertLogs("allsum") as logs, self.assertRaisesRegex(KeyError, "mine"), comm:
            raise KeyError("mine")
        self.assertIn("timeout", logs.output[0])

    def test_an_error_after_the_last_call_does_not_fail_the_peers(self):
        with contextlib.suppress(KeyError), self.comm:
            result = self.comm.all_reduce(self.xs[rank])
            if rank == 0:
                raise KeyError
            self.barrier()
        if rank == 0:
            self.barrier()
        self.assert_same(result, total(self.xs))

    @ranks.needs_gpu
    def test_an_error_does_not_wait_for_a_call_that_no_peer_makes(self):
        if rank == 0:
            start = time.monotonic()
            with (
                mock.patch.object(_communicator, "_GRACE_SECONDS", 0.2),
                self.assertRaises(KeyError),
                self.comm,
            ):
                result = self.comm.all_reduce(self.xs[0])
                raise KeyError
            self.assertLess(time.monotonic() - start, 20)
            self.assertTrue(result.isnan().all())
        self.assert_peers_aborted()

    def test_a_forked_child_may_leave_the_block(self):
        shared = self.comm.empty((4, 64), torch.bfloat16).copy_(self.xs[rank])
        ranks.synchronize()
        for error in (None, KeyError()):
            child = os.fork()
            if child == 0:
                status = 1
                try:
                    del shared
                    self.comm.__exit__(type(error), error, None)
                    status = 0
                finally:
                    os._exit(status)
            self.assertEqual(os.waitpid(child, 0)[1], 0)
        self.barrier()
        self.assert_same(self.comm.all_reduce(shared, options=allsum.ZERO_COPY), total(self.xs))
        self.comm.check()

    @ranks.needs_gpu
    def test_a_graph_from_before_gives_nan_and_fails_the_successor(self):
        graph, result = ranks.capture_sum(self.comm, self.xs[rank])
        graph.replay()
        self.comm.destroy()
        self.assert_same(result, total(self.xs))
        successor = self.init()
        graph.replay()
        self.assertTrue(result.isnan().all())
        self.assertRaises(allsum.Error, successor.check)


class Threads(Case):
    def test_a_watchdog_polls_while_another_thread_destroys(self):
        def poll(comm):
            with self.assertRaisesRegex(allsum.Error, "destroyed"):
                while True:
                    comm.check()
                    comm.calls()

        with ThreadPoolExecutor(3) as pool:
            for _ in range(5):
                comm = self.init(name="watched")
                watchdog = pool.submit(poll, comm)
                time.sleep(0.01)
                for future in (pool.submit(comm.destroy), pool.submit(comm.destroy), watchdog):
                    future.result(60)

    def test_calls_from_two_threads_take_turns(self):
        def work():
            return [self.comm.all_reduce(self.xs[rank]) for _ in range(30)]

        with ThreadPoolExecutor(2) as pool:
            first, second = pool.submit(work), pool.submit(work)
        results = torch.stack(first.result() + second.result())
        self.assert_same(results, total(self.xs).expand_as(results))
        self.assertEqual(self.comm.calls(), 60)
        self.comm.check()

    @ranks.needs_gpu
    def test_check_and_abort_work_while_destroy_waits(self):
        if rank == 0:
            result = self.comm.all_reduce(self.xs[0])
            with ThreadPoolExecutor(1) as pool:
                destroying = pool.submit(self.comm.destroy)
                time.sleep(0.3)
                try:
                    self.assertFalse(destroying.done())
                    self.comm.check()
                finally:
                    self.comm.abort()
                destroying.result(30)
            self.assertTrue(result.isnan().all())
        self.assert_peers_aborted()


class Memory(Case):
    def setUp(self):
        gc.collect()
        super().setUp()
        self.frees = self.enterContext(
            mock.patch.object(native, "allsum_mem_free", wraps=native.allsum_mem_free)
        )

    def pretend_threads(self, count):
        """PyTorch's compiler leaves threads behind."""
        return mock.patch.object(threading, "active_count", return_value=count)

    def test_a_tensor_keeps_its_memory_after_destroy(self):
        row = self.comm.empty((4, 64), torch.bfloat16).copy_(self.xs[rank])[1]
        self.comm.destroy()
        self.barrier()
        successor = self.init()
        others = [successor.empty((4, 64), torch.bfloat16).zero_() for _ in range(3)]
        self.assert_same(row, self.xs[rank][1])
        self.assertNotIn(row.untyped_storage().data_ptr(), [other.data_ptr() for other in others])
        self.frees.assert_not_called()
        ranks.synchronize()
        with self.pretend_threads(1), self.assertNoLogs("allsum"):
            del row
        self.frees.assert_called_once()

    def test_with_other_threads_freeing_waits_for_the_next_blocking_call(self):
        with self.pretend_threads(2):
            self.comm.empty((8,), torch.float32)
            self.frees.assert_not_called()
            second = self.comm.empty((8,), torch.float32)
            self.assertEqual(self.frees.call_count, 1)
            del second
            self.comm.destroy()
            self.assertEqual(self.frees.call_count, 2)

    def test_nothing_is_freed_from_within_a_call(self):
        comm = self.init(self.gloo, name="nodes", node=str(rank))
        held, send = [self.comm.empty((8,), torch.float32)], _distributed.all_to_all_rows

        def drop_first(*arguments):
            ranks.synchronize()
            held.clear()
            return send(*arguments)

        with self.pretend_threads(1), mock.patch.object(_distributed, send.__name__, drop_first):
            self.assert_same(comm.all_reduce(self.xs[rank]), total(self.xs))
        self.assertEqual((held, self.frees.call_count), ([], 0))

    def test_a_dropped_workspace_is_destroyed(self):
        self.enterContext(mock.patch.dict(os.environ, ALLSUM_WORKSPACE="4M"))
        comms = []
        with self.pretend_threads(1):
            for _ in range(6):
                workspace = flashinfer.create_allreduce_fusion_workspace()
                comms.append(workspace.comm)
                result = flashinfer.allreduce_fusion(self.xs[rank], workspace, 0)
                self.assert_same(result, total(self.xs))
                ranks.synchronize()
                del workspace
        for comm in comms:
            self.assertRaisesRegex(allsum.Error, "destroyed", comm.check)

    def test_a_borrowed_communicator_outlives_its_workspace(self):
        flashinfer.AllReduceFusionWorkspace(self.comm)
        _deferred_free.free_pending()
        self.assert_usable()

    @ranks.needs_gpu
    def test_dropped_workspaces_give_their_memory_back(self):
        def free_bytes():
            for name in ("first", "second"):  # the second frees what peers still had mapped
                self.init(self.gloo, name=name).destroy()
                self.barrier()
            return torch.cuda.mem_get_info()[0]

        before = free_bytes()
        with mock.patch.dict(os.environ, ALLSUM_WORKSPACE="128M"):
            for _ in range(6):
                flashinfer.create_allreduce_fusion_workspace(group=self.gloo)
        self.assertLess(before - free_bytes(), size * (128 << 20))

    @ranks.needs_gpu
    def test_a_finalizer_during_a_capture_leaves_it_valid(self):
        held = [flashinfer.create_allreduce_fusion_workspace(group=self.gloo)]
        comm = held[0].comm
        held.append(self.comm.empty((4, 64), torch.bfloat16).copy_(self.xs[rank]))
        graph = torch.cuda.CUDAGraph()
        with self.pretend_threads(1), torch.cuda.graph(graph):
            result = self.comm.all_reduce(held[1], options=allsum.ZERO_COPY | allsum.PULL)
            held.clear()
        self.frees.assert_not_called()
        other = self.comm.empty((4, 64), torch.bfloat16).zero_()
        self.frees.assert_called_once()
        self.assertRaisesRegex(allsum.Error, "destroyed", comm.check)
        graph.replay()  # which has kept its input alive
        self.assert_same(result, total(self.xs))
        self.assertFalse(other.any())
        self.comm.check()
