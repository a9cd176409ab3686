"""PyTorch gives a new world the name of the one before. This must come last in its run."""

import allsum
import graphs
import ranks
import torch
import torch.distributed as dist
from ranks import device, rank, size


class NewWorld(ranks.Case):
    def setUp(self):
        store = dist.distributed_c10d._get_default_store()

        def replace_world(label, own_rank, world_size):
            dist.destroy_process_group()
            own = dist.PrefixStore(label, store)
            dist.init_process_group("gloo", store=own, rank=own_rank, world_size=world_size)

        replace_world(f"alone{rank}", 0, 1)
        self.old = self.init(name="old")
        replace_world("together", rank, size)

    def test_the_pass_takes_no_communicator_of_an_earlier_world(self):
        x = torch.full((4,), rank + 1.0, device=device)
        program = torch.export.export(graphs.Module(graphs.summed), (x,))
        allsum.rewrite(program)
        self.assertEqual(graphs.names(program.graph), [])
        new = self.init(name="new")
        self.assertEqual(new.group_name, self.old.group_name)
        allsum.rewrite(program)
        self.assertEqual(program.module()(x).tolist(), [size * (size + 1) / 2] * 4)
        self.assertEqual((self.old.calls(), new.calls()), (0, 1))
