"""A tensor-parallel MLP is exported and saved by one run of run.py, and loaded by the next.

Both need ALLSUM_TEST_PROGRAMS, a folder. Each ends the process group, and so must come last in its
run.
"""

import os
import unittest
from pathlib import Path

import allsum
import graphs
import ranks
import torch
from ranks import device, randn, rank, size
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

NODES = {"one_node": "only", "two_nodes": f"node{rank * 2 // size}"}


def path_of(name: str) -> Path:
    return Path(os.environ["ALLSUM_TEST_PROGRAMS"], f"{rank}.{name}")


def batch(seed: int) -> torch.Tensor:
    return randn(20, 10, dtype=torch.float32, seed=seed)


def parallel_mlp() -> nn.Module:
    torch.manual_seed(0)
    model = nn.Sequential(
        nn.Linear(10, 3200),
        nn.ReLU(),
        nn.Linear(3200, 1600),
        nn.Linear(1600, 500),
        nn.ReLU(),
        nn.Linear(500, 100),
    )
    plan = {index: ColwiseParallel() for index in "03"} | {i: RowwiseParallel() for i in "25"}
    mesh = init_device_mesh(device.type, (size,))
    return parallelize_module(model.to(device), mesh, plan, src_data_rank=None)


def contents(program: torch.export.ExportedProgram) -> list[str]:
    nodes = program.graph.nodes
    return [f"{node.name} = {node.target}{node.args} {node.kwargs}" for node in nodes]


class Released(ranks.Case):
    def test_a_program_that_version_0_1_saved_still_runs(self) -> None:
        """It calls every operator in both forms, on the CPU and for two ranks named "tp"."""
        if (device.type, size) != ("cpu", 2):
            self.skipTest("needs 2 ranks on the CPU")
        comm = self.init(name="tp")
        program = torch.export.load(Path(__file__).with_name("saved_by_0_1.pt2"))
        operands = graphs.operands()[:3]
        expected = graphs.every_operator(comm, *operands)
        self.assertEqual(len(set(graphs.names(program.graph))), 25)
        self.assert_all_same(program.module()(*operands), expected)


class Save(unittest.TestCase):
    def test_save_then_destroy_the_communicator_first(self) -> None:
        model = parallel_mlp()
        for layout, node in NODES.items():
            with allsum.init(name="tp", node=node, workspace_bytes=ranks.WORKSPACE_BYTES):
                program = allsum.export_local(model, (batch(0),))
                allsum.rewrite(program)
                self.assertEqual(graphs.names(program.graph), ["all_reduce"] * 2)
                self.assertEqual(graphs.names(program.graph, "_c10d_functional"), [])
                with torch.no_grad():
                    expected = model(batch(1)).clone()
                torch.testing.assert_close(program.module()(batch(1)), expected)
                torch.export.save(program, path_of(f"{layout}.pt2"))
                saved = (contents(program), dict(program.state_dict), expected)
                torch.save(saved, path_of(f"{layout}.expected"))
        ranks.stop()


class Load(unittest.TestCase):
    def test_load_then_destroy_the_group_first(self) -> None:
        comm = None
        for layout, node in NODES.items():
            if comm:
                comm.destroy()
            comm = allsum.init(name="tp", node=node, workspace_bytes=ranks.WORKSPACE_BYTES)
            program = torch.export.load(path_of(f"{layout}.pt2"))
            nodes, state, expected = torch.load(path_of(f"{layout}.expected"))
            self.assertEqual(contents(program), nodes)
            torch.testing.assert_close(dict(program.state_dict), state, rtol=0, atol=0)
            torch.testing.assert_close(program.module()(batch(1)), expected)
        ranks.stop()
        comm.destroy()
