#!/usr/bin/env python3
"""The NCCL shim under PyTorch and its watchdog, with two ranks on real GPUs.

Usage: torch_test.py PATH/liballsum_nccl_preload.so
"""

import os
import subprocess
import sys
import tempfile
import time
import unittest
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path


def capture(call):
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        call()
    return graph


def run_rank(case, rank, store):
    import torch
    import torch.distributed as dist

    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl", f"file://{store}", rank=rank, world_size=2, device_id=device)
    x = torch.ones(4096, device=device)
    dist.all_reduce(x)
    call = partial(dist.all_reduce, x if case == "uneven" else x[: 4096 >> rank])
    if case == "uneven":
        graphs = [capture(call) for _ in range(2 * rank)]
        for _ in range(3):
            graphs[1].replay() if graphs else call()
        print(f"sums {x.unique().tolist()}", flush=True)
        graphs.clear()
        dist.destroy_process_group()
        return
    if case == "replay":
        graph = capture(call)
        for _ in range(2):
            graph.replay()
            torch.cuda.synchronize()
    else:
        call()
        torch.cuda.synchronize()
    if case == "watchdog":
        time.sleep(5)
    if case == "destroy":
        dist.destroy_process_group()
    print("went on", flush=True)
    os._exit(0)


class UnderPyTorch(unittest.TestCase):
    def run_ranks(self, case):
        def start(rank):
            # Posing as two hosts lets any NCCL put both ranks on one GPU.
            settings = {"LD_PRELOAD": self.library, "NCCL_HOSTID": f"host{rank}"}
            settings |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
            settings |= {
                "TORCH_NCCL_DUMP_ON_TIMEOUT": "0",
                "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "1",
            }
            command = [sys.executable, __file__, case, str(rank), f"{folder}/store"]
            return subprocess.run(
                command, env=os.environ | settings, capture_output=True, text=True, timeout=40
            )

        with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
            return list(pool.map(start, range(2)))

    def check_mismatch_raises(self, case, exception):
        for rank in self.run_ranks(case):
            self.assertNotIn("went on", rank.stdout)
            self.assertIn("ranks disagree", rank.stderr)
            self.assertRegex(rank.stderr, exception)

    def test_one_rank_replays_and_the_other_calls(self):
        for rank in self.run_ranks("uneven"):
            self.assertEqual((rank.returncode, rank.stdout), (0, "sums [16.0]\n"), rank.stderr)

    def test_the_watchdog_raises_after_an_eager_call(self):
        self.check_mismatch_raises("watchdog", "watchdog thread terminated with exception")

    def test_the_next_replay_raises(self):
        self.check_mismatch_raises("replay", "CUDA error: unspecified launch failure")

    def test_destroying_the_group_raises(self):
        self.check_mismatch_raises("destroy", "ncclInvalidUsage")


if __name__ == "__main__":
    if len(sys.argv) == 4:
        run_rank(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    else:
        UnderPyTorch.library = str(Path(sys.argv.pop(1)).resolve())
        unittest.main()
