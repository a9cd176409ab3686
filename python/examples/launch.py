"""Joins the ranks that torchrun has started."""

import os
import sys

import torch
import torch.distributed as dist


def report(text: str) -> None:
    if os.environ["RANK"] == "0":
        print(text, flush=True)


def start_ranks() -> torch.device:
    if "LOCAL_RANK" not in os.environ:
        sys.exit("Start this with torchrun.")
    local_rank = int(os.environ["LOCAL_RANK"])
    if int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
        report("Ranks share a GPU.")
        if "NCCL_MULTI_RANK_GPU_ENABLE" not in os.environ:  # a setting of NCCL 2.32
            # Otherwise NCCL accepts such ranks only if it takes them for separate machines.
            os.environ.update(NCCL_HOSTID=f"rank{local_rank}", NCCL_SOCKET_IFNAME="lo")
            os.environ.update(NCCL_IB_DISABLE="1")
            report("So NCCL uses sockets, and its time is no fair baseline.")
    device = torch.device("cuda", local_rank % torch.cuda.device_count())
    torch.cuda.set_device(device)
    dist.init_process_group("nccl")
    return device
