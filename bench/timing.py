"""Timing a session as the peer is timed: from the call until the GPU is idle."""

import json
import statistics
import time
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from cases import Array

REST_SECONDS = 0.25


def emit(part: str, model: str, precision: str, **figures: object) -> None:
    """Prints one result. Times are in milliseconds, unless the key ends in `_s`."""
    line = {"part": part, "model": model, "precision": precision, **figures}
    print(json.dumps(line), flush=True)


def milliseconds(call: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    call(*arguments)
    return (time.perf_counter() - start) * 1e3


def warm(call: Callable[[], object], runs: int = 60) -> float:
    return statistics.median([milliseconds(call) for _ in range(runs)][runs // 6 :])


def rested(call: Callable[[], object]) -> float:
    """A card at its power limit lowers its clock, so no earlier work may reach into a timing."""
    time.sleep(REST_SECONDS)
    return warm(call)


class ResidentRequest:
    """One input on the GPU, and its output left there. `runtime` is subito or onnxruntime.

    With `shape`, the output has one place, as ONNX Runtime's CUDA graph needs.
    """

    def __init__(
        self, runtime: ModuleType, session: Any, x: Array, shape: Sequence[int] | None = None
    ) -> None:
        self._session = session
        self._x = runtime.OrtValue.ortvalue_from_numpy(x, "cuda", 0)
        self._binding = session.io_binding()
        self._binding.bind_ortvalue_input("x", self._x)
        self._binding.bind_output("y", "cuda")
        if shape is not None:
            self._y = runtime.OrtValue.ortvalue_from_shape_and_type(shape, np.float32, "cuda", 0)
            self._binding.bind_ortvalue_output("y", self._y)

    def __call__(self) -> None:
        self._session.run_with_iobinding(self._binding)

    def take_result(self) -> Array:
        """Also gives the output's memory back."""
        result: Array = self._binding.copy_outputs_to_cpu()[0]
        self._binding.bind_output("y", "cuda")
        return result
