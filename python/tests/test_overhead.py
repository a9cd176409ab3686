"""What the package adds to the C library's time. It prints its figures, and wants an idle GPU."""

import ctypes
import statistics
import time
from collections.abc import Callable
from ctypes import c_int, c_size_t, c_uint, c_void_p

import ranks
import torch
import torch.distributed as dist
from allsum import Normed
from allsum._library import check, native
from ranks import noise, rank

CALLS = 100  # few enough that no queue of launches fills
ROUNDS = 31
BFLOAT16 = 2

Calls = dict[str, Callable[[], object]]


class Args(ctypes.Structure):
    """allsum_args, for calling the library with nothing between."""

    _fields_ = (
        ("struct_size", c_size_t),
        *((name, c_int) for name in ("dtype", "algorithm", "transfer")),
        ("flags", c_uint),
        *((name, c_size_t) for name in ("tokens", "hidden")),
        ("input", c_void_p),
        ("input_stride", c_size_t),
        ("output", c_void_p),
        ("output_stride", c_size_t),
        *((name, c_int) for name in ("op", "root", "compression")),
        ("moe", c_void_p),
    )


def medians(title: str, timers: Calls) -> dict[str, float]:
    """Microseconds a call. The contenders take turns, so that drift affects them alike."""
    rounds = [{name: timer() for name, timer in timers.items()} for _ in range(ROUNDS)]
    results = {name: statistics.median(times[name] for times in rounds) for name in timers}
    if rank == 0:
        print(f"\n{title}", *(f"{us:8.2f} us  {name}" for name, us in results.items()), sep="\n")
    return results


class Overhead(ranks.Case):
    def setUp(self) -> None:
        super().setUp()
        self.x = noise(1, 4096).zero_()

    def call_c(self) -> None:
        address = self.x.data_ptr()
        args = Args(ctypes.sizeof(Args), BFLOAT16, hidden=self.x.numel(), tokens=1)
        args.input = args.output = address
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        check(native.allsum_all_reduce(self.comm._handle, ctypes.byref(args), stream))

    def host_timer(self, call: Callable[[], object]) -> Callable[[], float]:
        def timer() -> float:
            self.comm.barrier()
            ranks.synchronize()
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            seconds = time.perf_counter() - start
            ranks.synchronize()
            return seconds / CALLS * 1e6

        return timer

    def replay_timer(self, call: Callable[[], object]) -> Callable[[], float]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(CALLS):
                call()

        def timer() -> float:
            start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
            graph.replay()  # brings the ranks into step
            start.record()
            graph.replay()
            end.record()
            end.synchronize()
            return start.elapsed_time(end) / CALLS * 1e3

        return timer

    @ranks.needs_gpu
    def test_an_eager_call_takes_half_the_host_time_of_pytorchs(self) -> None:
        comm, x, name = self.comm, self.x, self.comm.name
        residual, weight, raw = x.clone(), x[0].clone(), torch.ops.allsum.all_reduce_out.default
        out = Normed(x, residual)
        calls: Calls = {
            "torch.distributed": lambda: dist.all_reduce(x),
            "in place": lambda: comm.all_reduce(x, out=x),
            "the operator alone": lambda: raw(x, x, name),
            "functional": lambda: comm.all_reduce(x),
            "norm, in place": lambda: comm.all_reduce_norm(x, residual, weight, out=out),
            "norm, functional": lambda: comm.all_reduce_norm(x, residual, weight),
            "check": comm.check,
        }
        with torch.no_grad():
            us = medians("Host time", {key: self.host_timer(call) for key, call in calls.items()})
        self.assertLessEqual(us["in place"], us["torch.distributed"] / 2)

    @ranks.needs_gpu
    def test_a_captured_call_is_within_3_percent_of_c(self) -> None:
        calls: Calls = {
            "C": self.call_c,
            "Python": lambda: self.comm.all_reduce(self.x, out=self.x),
        }
        us = medians("In a graph", {key: self.replay_timer(call) for key, call in calls.items()})
        self.assertLessEqual(us["Python"], us["C"] * 1.03)
