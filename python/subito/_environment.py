"""What belongs to the process: the usable providers, and logging."""

import os
import platform
import sys
import warnings

from subito import _core

CPU_PROVIDER = "CPUExecutionProvider"
CUDA_PROVIDER = "CUDAExecutionProvider"

_WARNING = 2
_default_severity = _WARNING
seed: int | None = None


def log(level: int, severity: int, message: str) -> None:
    """Reports a message from the library. A negative level means the default one.

    Warnings ignore the level. Many libraries turn ONNX Runtime's log off, and their users must
    still learn that the GPU was not taken. Python's warning filters silence them.
    """
    if severity >= _WARNING:
        warn(message)
    elif severity >= threshold(level):
        print(f"subito: {message}", file=sys.stderr)


def threshold(level: int) -> int:
    return level if level >= 0 else _default_severity


def warn(message: str) -> None:
    """Warns once in the life of the process."""
    if _core.is_news(message):
        warnings.warn(message, RuntimeWarning, stacklevel=_depth_of_caller())


def _depth_of_caller() -> int:
    """The `stacklevel` at which our caller finds the first frame outside this package."""
    depth, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        depth, frame = depth + 1, frame.f_back
    return depth


def prefer_wheels() -> None:
    """A process holds one copy of each of NVIDIA's libraries, so take those that PyTorch would."""
    wheels = ("nvidia/cudnn", "nvidia/cu13", "nvidia/cublas", "torch")
    sites = (site for site in sys.path if os.path.basename(site).endswith("-packages"))
    folders = (os.path.join(site, wheel, "lib") for site in sites for wheel in wheels)
    _core.prefer_library_folders([folder for folder in folders if os.path.isdir(folder)])


def get_available_providers() -> list[str]:
    """The providers that can run on this machine, best first. It does not start CUDA."""
    names, problems = _core.available_providers()
    for problem in problems:
        warn(problem)
    return names


def get_all_providers() -> list[str]:
    """The providers that Subito has, usable here or not."""
    return [CUDA_PROVIDER, CPU_PROVIDER]


def get_device() -> str:
    """Returns "GPU" if one is usable, else "CPU"."""
    return "GPU" if CUDA_PROVIDER in get_available_providers() else "CPU"


def why_cuda_is_unusable(device_id: int = 0) -> str | None:
    """The cause and its remedy, or None if that GPU can be used. This starts CUDA."""
    return _core.why_cuda_is_unusable(device_id)


def get_build_info() -> str:
    return f"Subito {_core.VERSION}"


def print_debug_info() -> None:
    """Prints the versions, and whether a GPU is usable. `subito doctor` tells more."""
    print(f"{get_build_info()}, with the interface of ONNX Runtime {_core.ORT_VERSION}")
    print(f"Python {platform.python_version()} on {platform.platform()}")
    print(why_cuda_is_unusable() or "CUDA is usable")


def set_seed(number: int) -> None:
    """Seeds the random operators that have no seed of their own, in later sessions."""
    global seed
    seed = number


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    """Has no effect: each session has threads of its own."""


def set_default_logger_severity(severity: int) -> None:
    """At 1 (info), sessions say on stderr where they run; at 0 (verbose), where each node does."""
    global _default_severity
    if severity not in range(5):
        raise ValueError(f"the severity is {severity}, but must be 0 to 4")
    _default_severity = severity


def set_default_logger_verbosity(verbosity: int) -> None:
    """Has no effect: there is one level of detail."""


def enable_telemetry_events() -> None:
    """Has no effect: Subito sends nothing anywhere."""


def disable_telemetry_events() -> None:
    """Has no effect: Subito sends nothing anywhere."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: str | None = None
) -> None:
    """Has no effect: Subito finds NVIDIA's libraries by itself."""
