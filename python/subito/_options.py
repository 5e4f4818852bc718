"""Options of a session and of a run."""

import enum
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt

from subito import _core, _environment, errors
from subito._devices import OrtEpDevice, OrtExecutionProviderDevicePolicy
from subito._value import OrtValue


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class Cancellation(_core.RunControl):
    """The flag that cancels a load. A copy of the options shares it, and a pickle has a new one."""

    def __deepcopy__(self, memo: object) -> "Cancellation":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return Cancellation, ()


class _Library(_core.OperatorLibrary):
    """A library's custom operators. A pickle loads it again."""

    def __init__(self, path: str, entries: dict[str, str]) -> None:
        super().__init__(path, entries)
        self._arguments = os.path.abspath(path) if os.path.exists(path) else path, entries

    def __deepcopy__(self, memo: object) -> "_Library":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Library, self._arguments


@dataclass(eq=False, kw_only=True, slots=True)
class SessionOptions:
    """How a session is made. The choice of device and precision is in its providers."""

    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    intra_op_num_threads: int = 0
    use_deterministic_compute: bool = False
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    log_severity_level: int = -1
    optimized_model_filepath: str = ""

    # Accepted for programs written for ONNX Runtime, and without effect.
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    inter_op_num_threads: int = 0
    log_verbosity_level: int = 0
    logid: str = ""
    use_per_session_threads: bool = True

    _entries: dict[str, str] = field(default_factory=dict, init=False)
    _sizes_by_name: dict[str, int] = field(default_factory=dict, init=False)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict, init=False)
    _initializers: dict[str, npt.NDArray[Any]] = field(default_factory=dict, init=False)
    _data_files: dict[str, npt.NDArray[np.uint8]] = field(default_factory=dict, init=False)
    _libraries: list[_Library] = field(default_factory=list, init=False)
    _loading: Cancellation = field(default_factory=Cancellation, init=False)
    _providers: list[tuple[str, dict[str, str]]] = field(default_factory=list, init=False)
    _policy: OrtExecutionProviderDevicePolicy | None = field(default=None, init=False)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f'the session options have no entry "{key}"')
        return self._entries[key]

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation] = size

    def add_initializer(self, name: str, ort_value: OrtValue) -> None:
        """Replaces the model's initializer of that name. A session takes a copy."""
        if name in self._initializers:
            raise errors.InvalidArgument(f'the initializer "{name}" is given twice')
        if not ort_value.is_tensor():
            raise errors.InvalidArgument(f'the initializer "{name}" must be a tensor')
        self._initializers[name] = ort_value.numpy()

    def add_external_initializers(
        self, names: Sequence[str], ort_values: Sequence[OrtValue]
    ) -> None:
        for name, value in zip(names, ort_values, strict=True):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[bytes], lengths: Sequence[int]
    ) -> None:
        for name, buffer, length in zip(names, buffers, lengths, strict=True):
            self._data_files[name] = np.frombuffer(buffer, np.uint8, length)

    def register_custom_ops_library(self, path: str | os.PathLike[str]) -> None:
        self._libraries.append(_Library(os.fspath(path), dict(self._entries)))

    def set_load_cancellation_flag(self, value: bool) -> None:
        """While set, from any thread, loads with these options fail."""
        self._loading.terminate = value

    def set_provider_selection_policy(self, policy: OrtExecutionProviderDevicePolicy) -> None:
        self._policy = policy

    def add_provider_for_devices(
        self, ep_devices: Sequence[OrtEpDevice], provider_options: Mapping[str, str]
    ) -> None:
        self.add_provider(ep_devices[0].ep_name, {**ep_devices[0].ep_options, **provider_options})

    def add_provider(self, provider_name: str, provider_options: Mapping[str, str]) -> None:
        self._providers.append((provider_name, dict(provider_options)))

    def has_providers(self) -> bool:
        return bool(self._providers) or self._policy is not None

    def _chosen_providers(self) -> list[tuple[str, dict[str, str]]]:
        """Those of a session that is given none. An empty list takes the GPU if there is one."""
        if self._providers or self._policy is None or self._policy.prefers_gpu():
            return self._providers
        return [(_environment.CPU_PROVIDER, {})]


class RunOptions(_core.RunControl):
    """Options of a run. Setting `terminate`, from any thread, cancels the runs that use them."""

    def __init__(self) -> None:
        super().__init__()
        self.log_severity_level = -1
        self.log_verbosity_level = 0
        self.logid = ""
        self.only_execute_path_to_fetches = False
        self._entries: dict[str, str] = {}

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._add_entry(key, value)
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f'the run options have no entry "{key}"')
        return self._entries[key]
