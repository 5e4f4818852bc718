"""ONNX Runtime's descriptions of devices and their memory."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field

from subito import _convert, _environment

_NVIDIA = 0x10DE


class OrtAllocatorType(enum.IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(enum.IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtHardwareDeviceType(enum.IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(enum.IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6

    def prefers_gpu(self) -> bool:
        return self.name in ("PREFER_GPU", "MAX_PERFORMANCE")


@dataclass(frozen=True)
class OrtDevice:
    _gpu: int | None

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        return OrtDevice(_convert.gpu_index(ort_device_name, device_id))

    def device_id(self) -> int:
        return self._gpu or 0

    def device_type(self) -> int:
        return OrtHardwareDeviceType.CPU if self._gpu is None else OrtHardwareDeviceType.GPU

    def device_vendor_id(self) -> int:
        return 0 if self._gpu is None else _NVIDIA


@dataclass(frozen=True)
class OrtMemoryInfo:
    name: str
    allocator_type: OrtAllocatorType
    device_id: int
    mem_type: OrtMemType


class OrtArenaCfg:
    """Subito plans its own memory, so an arena's settings are accepted and dropped."""

    def __init__(self, *settings: int | Mapping[str, int]) -> None:
        pass


def create_and_register_allocator(mem_info: OrtMemoryInfo, arena_cfg: OrtArenaCfg | None) -> None:
    """Has no effect: Subito plans its own memory."""


def create_and_register_allocator_v2(
    provider_type: str,
    mem_info: OrtMemoryInfo,
    provider_options: Mapping[str, str],
    arena_cfg: OrtArenaCfg | None,
) -> None:
    """Has no effect: Subito plans its own memory."""


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    device_id: int = 0
    vendor_id: int = 0
    vendor: str = ""
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    device: OrtHardwareDevice
    ep_options: dict[str, str] = field(default_factory=dict)
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_vendor: str = "Subito"


def get_ep_devices() -> list[OrtEpDevice]:
    """The CPU, and each usable GPU. This starts CUDA."""
    devices = [OrtEpDevice(_environment.CPU_PROVIDER, OrtHardwareDevice(OrtHardwareDeviceType.CPU))]
    for index in itertools.count():
        if _environment.why_cuda_is_unusable(index):
            break
        gpu = OrtHardwareDevice(OrtHardwareDeviceType.GPU, index, _NVIDIA, "NVIDIA")
        devices.append(OrtEpDevice(_environment.CUDA_PROVIDER, gpu, {"device_id": str(index)}))
    return devices
