"""Measures Subito's CPU back end beside ONNX Runtime's CPU provider, at batch 1.

`python cpu_peer.py DIR [NAME ...]` runs the models that `workloads.py DIR` wrote and the trained
models of the tests, and prints a Markdown table and a verdict on each target. Each runtime gets
fresh processes for each model, so that load time and peak memory are its own. The two take turns,
so that a change in the machine's speed meets both.
"""

import argparse
import importlib
import multiprocessing
import resource
import statistics
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

from cpu_workloads import NAMES, Carried, Workload, prepare

RUNTIMES = ("subito", "onnxruntime")
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
MEAN_TARGET = 1.4
LEAST_TARGET = 1.0
# Long enough for either runtime's idle threads to stop spinning before the other's turn.
PAUSE_SECONDS = 0.2


@dataclass
class Measured:
    """Times are in seconds. Loading ends with the first answer, as a runtime may defer work."""

    loads: list[float] = field(default_factory=list)
    runs: list[float] = field(default_factory=list)
    peak_bytes: int = 0


@dataclass(frozen=True)
class Row:
    name: str
    requests: int
    ours: Measured
    peer: Measured
    error: float
    is_accurate: bool

    @property
    def times(self) -> tuple[float, float]:
        return statistics.median(self.ours.runs), statistics.median(self.peer.runs)

    @property
    def loads(self) -> tuple[float, float]:
        return statistics.median(self.ours.loads), statistics.median(self.peer.loads)

    @property
    def speed(self) -> float:
        return self.times[1] / self.times[0]

    def __str__(self) -> str:
        return (
            f"| {self.name} | {self.requests} | {self.times[0] * 1e3:#.4g} "
            f"| {self.times[1] * 1e3:#.4g} | {self.speed:.2f}x | {self.error:.1e} "
            f"| {self.loads[0] * 1e3:.0f} ({self.loads[1] * 1e3:.0f}) "
            f"| {self.ours.peak_bytes / 1e6:.0f} ({self.peer.peak_bytes / 1e6:.0f}) |"
        )


class Worker:
    """The one session of a child process."""

    session: Any
    feeds: list[dict[str, Any]]

    @classmethod
    def load(cls, runtime: str, workload: Workload, threads: int, clock: str) -> float:
        module = importlib.import_module(runtime)
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        cls.feeds = workload.feeds
        start = CLOCKS[clock]()
        cls.session = module.InferenceSession(workload.model, options, ["CPUExecutionProvider"])
        next(cls.answers())
        return CLOCKS[clock]() - start

    @classmethod
    def answers(cls) -> Iterator[npt.NDArray[np.float32]]:
        """Makes the requests in order, and gives the first output of each."""
        outputs: list[Any] = []
        for recorded in cls.feeds:
            feed = {
                name: outputs[value.output] if isinstance(value, Carried) else value
                for name, value in recorded.items()
            }
            outputs = cls.session.run(None, feed)
            yield outputs[0]

    @classmethod
    def all_answers(cls, pooled: bool) -> npt.NDArray[np.float32]:
        return np.concatenate([(y.mean(1) if pooled else y).ravel() for y in cls.answers()])

    @classmethod
    def run(cls, clock: str) -> list[float]:
        """The mean time of a request in each pass over them, for at least a tenth of a second."""
        passes: list[float] = []
        while sum(passes) < 0.1:
            start = CLOCKS[clock]()
            for _ in cls.answers():
                pass
            passes.append(CLOCKS[clock]() - start)
        return [seconds / len(cls.feeds) for seconds in passes]

    @staticmethod
    def peak_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def fresh_process() -> ProcessPoolExecutor:
    # A spawned process would inherit this one's peak memory.
    return ProcessPoolExecutor(1, multiprocessing.get_context("forkserver"))


def measure(name: str, workload: Workload, args: argparse.Namespace) -> Row:
    with workload.model.open("rb") as file:  # Neither runtime pays for the disk.
        while file.read(1 << 20):
            pass
    results = [Measured() for _ in RUNTIMES]
    with ExitStack() as stack:
        for _ in range(args.loads):
            stack.close()
            children = [stack.enter_context(fresh_process()) for _ in RUNTIMES]
            for child, runtime, result in zip(children, RUNTIMES, results, strict=True):
                time.sleep(PAUSE_SECONDS)
                load = child.submit(Worker.load, runtime, workload, args.threads, args.clock)
                result.loads.append(load.result())
        for _ in range(args.turns):
            for child, result in zip(children, results, strict=True):
                time.sleep(PAUSE_SECONDS)
                result.runs += child.submit(Worker.run, args.clock).result()
                result.peak_bytes = child.submit(Worker.peak_bytes).result()
        ours, theirs = (c.submit(Worker.all_answers, workload.pooled).result() for c in children)
    error = float(np.linalg.norm(ours - theirs) / np.linalg.norm(theirs))
    return Row(name, len(workload.feeds), *results, error, error <= workload.error_limit)


def print_verdicts(rows: list[Row]) -> None:
    mean = statistics.geometric_mean(row.speed for row in rows)
    slowest = min(rows, key=lambda row: row.speed)
    verdict = "met" if mean >= MEAN_TARGET else "MISSED"
    print(f"\n- A geometric mean of at least {MEAN_TARGET}x (it is {mean:.2f}x): {verdict}")
    for target, holds in {
        f"No model under {LEAST_TARGET}x (the least is {slowest.speed:.2f}x)": (
            lambda row: row.speed >= LEAST_TARGET
        ),
        "Load time no more than ORT's": lambda row: row.loads[0] <= row.loads[1],
        "Peak memory no more than ORT's": lambda row: row.ours.peak_bytes <= row.peer.peak_bytes,
        "Each error within its limit": lambda row: row.is_accurate,
    }.items():
        missed = ", ".join(row.name for row in rows if not holds(row))
        print(f"- {target}: {f'MISSED by {missed}' if missed else 'met'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=NAMES)
    parser.add_argument("--threads", type=int, default=0, help="0 leaves it to each runtime")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument("--loads", type=int, default=3, help="how often each model is loaded")
    parser.add_argument(
        "--clock", choices=CLOCKS, default="wall", help="cpu suits one thread on a busy machine"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(NAMES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")
    if min(args.turns, args.loads) < 1:
        parser.error("--turns and --loads must be at least 1")

    print(
        "| Model | Requests | Subito ms | ORT ms | Speed | Error | Load ms (ORT) | Peak MB (ORT) |"
    )
    print("|---|---|---|---|---|---|---|---|")
    rows = []
    for name in args.names:
        with tempfile.TemporaryDirectory() as scratch:
            with fresh_process() as child:
                workload = child.submit(prepare, name, args.folder, Path(scratch)).result()
            rows.append(measure(name, workload, args))
        print(rows[-1], flush=True)
    print_verdicts(rows)
    if not all(row.is_accurate for row in rows):
        raise SystemExit("The timing of a wrong answer does not count.")


if __name__ == "__main__":
    main()
