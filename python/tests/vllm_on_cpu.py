"""Has vLLM take the CPU for an H100, so that its CUDA classes can be made without one."""

import os

import vllm.platforms
from vllm.platforms.cuda import NonNvmlCudaPlatform
from vllm.platforms.interface import DeviceCapability


class Platform(NonNvmlCudaPlatform):
    device_type = "cpu"
    dispatch_key = "CPU"

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(9, 0)

    @classmethod
    def get_device_name(cls, device_id=0):
        return "NVIDIA H100"


vllm.platforms.current_platform = Platform()
os.environ["VLLM_DISABLE_PYNCCL"] = "1"
