"""Starts a whole vLLM or SGLang server with the plugin on, and checks it over HTTP. Needs GPUs.

The model is a small Llama with random weights, for 2, 3 or 6 ranks. Arguments after the engine's
name go to the engine. With ALLSUM_PLUGIN=off, this gives the engine's own time for a token.
"""

import argparse
import contextlib
import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import requests
import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

COMMANDS = {
    "vllm": ("-m", "vllm.entrypoints.cli.main", "serve"),
    "sglang": ("-m", "sglang.launch_server", "--model-path"),
}
VOCABULARY = 1536
PROMPT_TOKENS = (2, 5, 70, 600, 3000)  # the last is above allsum's limit
TOLERANCE = 0.1  # of a log probability, between bf16 and fp32
DECODED_TOKENS = 100
TIMEOUT_SECONDS = 20
STALLS = 10
START_SECONDS = 900


def make_model(folder):
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=1536,
        intermediate_size=3072,
        num_hidden_layers=4,
        num_attention_heads=12,
        num_key_value_heads=6,
        max_position_embeddings=4096,
    )
    model = LlamaForCausalLM(config).to(torch.bfloat16)
    model.save_pretrained(folder)
    words = Tokenizer(models.WordLevel({f"t{i}": i for i in range(VOCABULARY)}, unk_token="t0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained(folder)
    return LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)


class Server:
    def __init__(self, engine, model, arguments, log):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        self.url, self.model = f"http://127.0.0.1:{port}", model
        address = ("--host", "127.0.0.1", "--port", port)
        self.process = subprocess.Popen(
            [sys.executable, *COMMANDS[engine], model, *address, *arguments],
            env={"ALLSUM_PLUGIN": "on", "ALLSUM_TIMEOUT": f"{TIMEOUT_SECONDS}s"} | os.environ,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )

    def wait_until_ready(self):
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                return requests.get(f"{self.url}/health", timeout=60).raise_for_status()
            except requests.RequestException:
                time.sleep(1)
        sys.exit("The server did not start.")

    def complete(self, prompt, tokens, logprobs=1):
        request = {"model": self.model, "prompt": prompt, "max_tokens": tokens, "temperature": 0}
        request |= {"ignore_eos": True, "logprobs": logprobs}
        response = requests.post(f"{self.url}/v1/completions", json=request, timeout=120)
        response.raise_for_status()
        return response.json()["choices"][0]

    def second_rank(self):
        children = psutil.Process(self.process.pid).children(recursive=True)
        return next(child for child in children if "TP1" in "".join(child.cmdline()))

    def stop(self):
        self.process.terminate()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self.process.wait(20)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)


@torch.no_grad()
def largest_error(reference, prompt, answer):
    tokens = [int(word) for word in re.findall(r"\d+", "".join(answer["tokens"]))]
    logits = reference(torch.tensor([prompt + tokens[:-1]])).logits[0, len(prompt) - 1 :]
    expected = logits.log_softmax(-1)[range(len(tokens)), tokens]
    return (torch.tensor(answer["token_logprobs"]) - expected).abs().max().item()


def check_answers(server, reference, *, batch_invariant):
    prompts = [torch.randint(3, VOCABULARY, (length,)).tolist() for length in PROMPT_TOKENS]

    def answer(prompt):
        return server.complete(prompt, 16)["logprobs"]

    alone = [answer(prompt) for prompt in prompts]
    with ThreadPoolExecutor() as pool:
        together = list(pool.map(answer, prompts))
    errors = [
        largest_error(reference, *pair) for pair in zip(prompts * 2, alone + together, strict=True)
    ]
    print(f"Log probabilities differ from transformers' by at most {max(errors):.3f}.")
    assert all(error <= TOLERANCE for error in errors)
    if batch_invariant:
        assert [a["token_logprobs"] for a in alone] == [a["token_logprobs"] for a in together]
        print("They have the same bits alone and in a batch.")


def print_time(server):
    def seconds(tokens):
        start = time.perf_counter()
        server.complete([5, 6], tokens, logprobs=None)
        return time.perf_counter() - start

    least = min(seconds(DECODED_TOKENS + 1) - seconds(1) for _ in range(3))
    print(f"A token takes {least / DECODED_TOKENS * 1e6:.0f} us.")


def check_stalled_rank(server, log):
    """The rank comes back after the others have given up, so the engine itself sees no fault.

    Where they wait for it on the host instead, the answer must be whole, and this tries again.
    """
    rank = server.second_rank()
    start = time.perf_counter()
    expected = server.complete([5, 6], DECODED_TOKENS)
    seconds = time.perf_counter() - start
    with ThreadPoolExecutor() as pool:
        for _ in range(STALLS):
            request = pool.submit(server.complete, [5, 6], DECODED_TOKENS)
            time.sleep(seconds / 3)
            rank.suspend()
            time.sleep(TIMEOUT_SECONDS + 2)
            rank.resume()
            if request.exception():
                break
            assert request.result()["text"] == expected["text"], "wrong tokens were released"
    message = re.search(r"allsum\S*Error: timeout.*", log.read_text())
    assert request.exception() and message, "no request failed by allsum's check"
    print(f"A stalled rank fails the request: {message[0]}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--log", type=Path, default=Path("server.log"))
    parser.add_argument("--batch-invariant", action="store_true", help="expect the same bits")
    parser.add_argument("--stall", action="store_true", help="end by stalling a rank")
    parser.add_argument("engine", choices=COMMANDS)
    parser.add_argument("arguments", nargs=argparse.REMAINDER)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, options.log.open("w") as log:
        reference = make_model(folder)
        server = Server(options.engine, folder, options.arguments, log)
        try:
            server.wait_until_ready()
            is_served = "allsum serves the group" in options.log.read_text()
            assert is_served == (os.environ.get("ALLSUM_PLUGIN") != "off")
            check_answers(server, reference, batch_invariant=options.batch_invariant)
            print_time(server)
            if options.stall:
                check_stalled_rank(server, options.log)
        finally:
            server.stop()


if __name__ == "__main__":
    main()
