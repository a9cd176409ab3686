"""The vLLM plugin: allsum gets the tensor-parallel sums before any other backend does.

vLLM's own backends stay as they are, for larger messages and for models that reach into them.
"""

import functools

import allsum
from torch import Tensor
from vllm import envs
from vllm.config import get_current_vllm_config_or_none
from vllm.distributed.device_communicators.cuda_communicator import CudaCommunicator
from vllm.logger import init_logger
from vllm.ray import ray_env

from allsum_plugins import _vllm_fusion
from allsum_plugins._hooks import Function, wrap
from allsum_plugins._routes import PIPELINED, check_routes, close_route, open_route, routes

_log = init_logger("vllm.allsum")


def _why_not_served(*, is_stateless: bool) -> str | None:
    config = get_current_vllm_config_or_none()
    if config is not None and config.parallel_config.pipeline_parallel_size > 1:
        return PIPELINED
    return "it is elastic" if is_stateless else None


def _init(original: Function, self: CudaCommunicator, *args: object, **kwargs: object) -> None:
    original(self, *args, **kwargs)
    if self.unique_name.partition(":")[0] != "tp" or self.world_size == 1:
        return
    _install_in_worker()
    open_route(
        self.cpu_group,
        self.unique_name,
        _log,
        batch_invariant=envs.VLLM_BATCH_INVARIANT,
        why_not=_why_not_served(is_stateless=kwargs.get("tcp_store_group") is not None),
    )


def _all_reduce(original: Function, self: CudaCommunicator, input_: Tensor) -> object:
    route = routes.get(self.cpu_group)
    if route is None or not route.accepts(input_):
        return original(self, input_)
    return route.sum(input_)


def _destroy(original: Function, self: CudaCommunicator) -> None:
    close_route(self.cpu_group, _log)
    original(self)


def _checkpoint_prepare(original: Function, self: CudaCommunicator) -> None:
    if self.cpu_group in routes:
        raise allsum.Error("a CUDA checkpoint cannot hold allsum's memory; unset ALLSUM_PLUGIN")
    original(self)


def _get_output(original: Function, self: object) -> object:
    output = original(self)  # waits for the step
    check_routes()
    return output


@functools.cache
def _install_in_worker() -> None:
    """These imports are slow and may start CUDA, which would keep vLLM from forking its workers."""
    for kind in ("AsyncOutput", "AsyncPoolingOutput"):
        wrap(f"vllm.v1.worker.gpu.async_utils.{kind}.get_output", _get_output)
    _vllm_fusion.install_in_worker()


@functools.cache
def install() -> None:
    communicator = "vllm.distributed.device_communicators.cuda_communicator.CudaCommunicator"
    wrap(f"{communicator}.__init__", _init)
    wrap(f"{communicator}.all_reduce", _all_reduce)
    wrap(f"{communicator}.destroy", _destroy)
    wrap(f"{communicator}.checkpoint_prepare", _checkpoint_prepare)
    _vllm_fusion.install()
    ray_env.DEFAULT_ENV_VAR_PREFIXES.add("ALLSUM_")  # so that Ray's workers get the settings
