"""Timing a Subito session as the peer is timed: from the call until the GPU is idle."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

import subito

Array = npt.NDArray[Any]


def open_session(model: Path, precision: str, **options: object) -> subito.InferenceSession:
    options["precision"] = "fp32" if precision == "tf32" else precision
    return subito.InferenceSession(model, providers=[("CUDAExecutionProvider", options)])


def milliseconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return (time.perf_counter() - start) * 1e3


def warm(call: Callable[[], object]) -> float:
    return statistics.median([milliseconds(call) for _ in range(60)][10:])


class ResidentRequest:
    """One input on the GPU, and its output left there."""

    def __init__(self, session: subito.InferenceSession, x: Array) -> None:
        self._session = session
        self._binding = session.io_binding()
        self._binding.bind_ortvalue_input("x", subito.OrtValue.ortvalue_from_numpy(x, "cuda"))
        self._binding.bind_output("y", "cuda")

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def take_result(self) -> Array:
        """Also gives the output's memory back."""
        result: Array = self._binding.copy_outputs_to_cpu()[0]
        self._binding.bind_output("y", "cuda")
        return result


def relative_error(actual: Array, expected: Array) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))
