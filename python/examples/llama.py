"""Decodes with a tensor-parallel Llama from transformers, through allsum and through NCCL.

    torchrun --nproc-per-node 2 python/examples/llama.py

The weights are random. The model is the same in both runs: only torch.compile's options differ.
"""

import argparse
import statistics
import sys
import time

import allsum
import allsum.inductor
import torch
import torch.distributed as dist
from launch import report, start_ranks
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers import LlamaConfig, LlamaForCausalLM, StaticCache

PROMPT_TOKENS = 16
WARM_UP_STEPS = 4
HEAD_SIZE = 128
VOCABULARY = 4096
TOLERANCE = 0.05  # of the largest logit: bf16 roundings fall differently in the two runs


def parallel_llama(layers: int, hidden: int, device: torch.device) -> nn.Module:
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=hidden,
        intermediate_size=hidden * 7 // 2,
        num_hidden_layers=layers,
        num_attention_heads=hidden // HEAD_SIZE,
    )
    torch.manual_seed(0)  # so every rank starts from the same weights
    with device:
        model = LlamaForCausalLM(config).to(torch.bfloat16).eval()
    mesh = init_device_mesh(device.type, (dist.get_world_size(),))
    by_columns = ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj")
    plan = {name: ColwiseParallel() for name in (*by_columns, "mlp.gate_proj", "mlp.up_proj")}
    plan |= {name: RowwiseParallel() for name in ("self_attn.o_proj", "mlp.down_proj")}
    for layer in model.model.layers:
        parallelize_module(layer, mesh, plan, src_data_rank=None)
    return model


@torch.no_grad()
def decode(model: nn.Module, tokens: Tensor, options: dict[str, object]) -> tuple[Tensor, float]:
    """Feeds the given tokens one by one. Returns their logits, and a step's median seconds."""
    cache = StaticCache(model.config, max_cache_len=tokens.size(1))

    def forward(ids: Tensor) -> Tensor:
        return model(ids, past_key_values=cache, use_cache=True).logits

    forward(tokens[:, :PROMPT_TOKENS])
    step = torch.compile(forward, fullgraph=True, options=options)
    logits, seconds = [], []
    for column in tokens[:, PROMPT_TOKENS:].split(1, dim=1):
        ids = column.clone(memory_format=torch.contiguous_format)
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = step(ids)
        torch.cuda.synchronize()
        seconds.append(time.perf_counter() - start)
        logits.append(result.float())
    torch.compiler.reset()  # NCCL cannot end while a CUDA graph holds its work
    return torch.cat(logits, dim=1), statistics.median(seconds[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--hidden", type=int, default=4096)
    parser.add_argument("--batch", type=int, default=4)
    parser.add_argument("--steps", type=int, default=32)
    options = parser.parse_args()
    if min(options.layers, options.batch, options.steps, options.hidden) < 1:
        parser.error("every option must be at least 1")
    device = start_ranks()
    if options.hidden % (HEAD_SIZE * dist.get_world_size()):
        parser.error(f"--hidden must be a multiple of {HEAD_SIZE} times the ranks")

    model = parallel_llama(options.layers, options.hidden, device)
    shape = (options.batch, PROMPT_TOKENS + WARM_UP_STEPS + options.steps)
    tokens = torch.randint(VOCABULARY, shape).to(device)

    with allsum.init() as comm:
        logits, seconds = decode(model, tokens, allsum.inductor.options(cuda_graphs=True))
        comm.check()
    report(f"allsum: {seconds * 1e6:.0f} us a step")
    expected, seconds = decode(model, tokens, {"triton.cudagraphs": True})
    report(f"NCCL: {seconds * 1e6:.0f} us a step")

    difference = ((logits - expected).abs().max() / expected.abs().max()).item()
    report(f"The logits differ by at most {difference:.2%} of the largest.")
    dist.destroy_process_group()
    sys.exit(not difference <= TOLERANCE)


if __name__ == "__main__":
    main()
