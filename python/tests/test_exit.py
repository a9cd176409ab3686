"""A process that exits right after its last call, while Gloo's threads are slow to be scheduled.

The case fails through the ranks' exit status too. It ends the process group, and so must come last
in its run.
"""

import os
import unittest
import weakref
from pathlib import Path
from unittest import mock

import allsum
import ranks
import torch.distributed as dist
from ranks import inputs, rank, total

kept_groups = []


def slow_down_gloos_workers():
    """They now share this thread's CPU, and run only while it sleeps."""
    cpus = sorted(os.sched_getaffinity(0))
    cpu = {cpus[rank % len(cpus)]}
    os.sched_setaffinity(0, cpu)
    for thread in Path("/proc/self/task").iterdir():
        if (thread / "comm").read_text().strip() == "pt_gloo_runloop":
            os.sched_setaffinity(int(thread.name), cpu)
            os.setpriority(os.PRIO_PROCESS, int(thread.name), 19)


class Exit(unittest.TestCase):
    def watch(self, collective):
        """Notes the second argument, which is the tensor that is sent."""
        original = getattr(dist, collective)

        def watched(*args):
            self.sent.append(weakref.ref(args[1]))
            return original(*args)

        self.enterContext(mock.patch.object(dist, collective, watched))

    def assert_dropped(self):
        self.assertEqual({tensor() is None for tensor in self.sent}, {True})

    def test_gloo_holds_no_tensor_once_a_call_has_returned(self):
        group, xs, self.sent = dist.new_group(backend="gloo"), inputs(4, 8), []
        kept_groups.append(group)  # as importing torch.distributed.nn keeps the world
        slow_down_gloos_workers()
        self.watch("all_gather")
        self.watch("all_to_all_single")
        with allsum.init(group, node=str(rank), workspace_bytes=ranks.WORKSPACE_BYTES) as comm:
            self.assert_dropped()
            for _ in range(50):
                result = comm.all_reduce(xs[rank])
                self.assert_dropped()
        self.assertTrue(result.equal(total(xs)))
        ranks.stop()
