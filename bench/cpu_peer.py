"""Measures Subito's CPU back end beside ONNX Runtime's CPU provider, at batch 1.

`python cpu_peer.py DIR [NAME ...]` reads the models that `workloads.py DIR` wrote, and prints a
Markdown table. Each runtime gets a fresh process for each model, so that load time and peak memory
are its own. The two take turns, so that a change in the machine's speed meets both.
"""

import argparse
import importlib
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt

RUNTIMES = ("subito", "onnxruntime")
CLOCKS = {"wall": time.perf_counter, "cpu": time.process_time}
ERROR_LIMIT = 2e-5
# Long enough for either runtime's idle threads to stop spinning before the other's turn.
PAUSE_SECONDS = 0.2

# The batch-1 points of workloads.py, which is not imported because it needs PyTorch.
SHAPES = {
    "resnet50": (1, 3, 224, 224),
    "mobilenet_v3": (1, 3, 224, 224),
    "vit_b16": (1, 3, 224, 224),
    "bert_base": (1, 128),
    "wav2vec2": (1, 80000),
    "hifigan": (1, 500, 80),
    "unet": (1, 3, 256, 256),
}


@dataclass
class Measured:
    """Times are in seconds. Loading ends with the first answer, as a runtime may defer work."""

    load: float
    output: npt.NDArray[np.float32]
    runs: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def make_input(name: str) -> npt.NDArray[Any]:
    random = np.random.default_rng(0)
    if name == "bert_base":
        return random.integers(1000, 30000, SHAPES[name])
    return random.standard_normal(SHAPES[name], dtype=np.float32)


class Worker:
    """The one session of a child process."""

    session: Any
    feed: dict[str, npt.NDArray[Any]]

    @classmethod
    def load(cls, runtime: str, model: Path, threads: int, clock: str) -> Measured:
        module = importlib.import_module(runtime)
        options = module.SessionOptions()
        options.intra_op_num_threads = threads
        cls.feed = {"x": make_input(model.stem)}
        start = CLOCKS[clock]()
        cls.session = module.InferenceSession(str(model), options, ["CPUExecutionProvider"])
        output = cls.session.run(None, cls.feed)[0]
        return Measured(CLOCKS[clock]() - start, output)

    @classmethod
    def run(cls, clock: str) -> list[float]:
        """Times requests for a tenth of a second, and at least one."""
        times: list[float] = []
        while sum(times) < 0.1:
            start = CLOCKS[clock]()
            cls.session.run(None, cls.feed)
            times.append(CLOCKS[clock]() - start)
        return times

    @staticmethod
    def peak_bytes() -> int:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def measure(model: Path, threads: int, turns: int, clock: str) -> list[Measured]:
    with model.open("rb") as file:  # Neither runtime pays for the disk.
        while file.read(1 << 20):
            pass
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        children = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in RUNTIMES]
        results = [
            child.submit(Worker.load, runtime, model, threads, clock).result()
            for child, runtime in zip(children, RUNTIMES, strict=True)
        ]
        for _ in range(turns):
            for child, result in zip(children, results, strict=True):
                time.sleep(PAUSE_SECONDS)
                result.runs += child.submit(Worker.run, clock).result()
                result.peak_bytes = child.submit(Worker.peak_bytes).result()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(SHAPES))
    parser.add_argument("--threads", type=int, default=0, help="0 leaves it to each runtime")
    parser.add_argument("--turns", type=int, default=9)
    parser.add_argument(
        "--clock", choices=CLOCKS, default="wall", help="cpu suits one thread on a busy machine"
    )
    args = parser.parse_args()
    if unknown := set(args.names) - set(SHAPES):
        parser.error(f"no such workload: {', '.join(sorted(unknown))}")

    print("| Model | Subito ms | ORT ms | Speed | Error | Load s (ORT) | Peak MB (ORT) |")
    print("|---|---|---|---|---|---|---|")
    speeds, errors = [], []
    for name in args.names:
        ours, peer = measure(args.folder / f"{name}.onnx", args.threads, args.turns, args.clock)
        our_time, peer_time = statistics.median(ours.runs), statistics.median(peer.runs)
        speeds.append(peer_time / our_time)
        errors.append(np.linalg.norm(ours.output - peer.output) / np.linalg.norm(peer.output))
        print(
            f"| {name} | {our_time * 1e3:.1f} | {peer_time * 1e3:.1f} | {speeds[-1]:.2f}x "
            f"| {errors[-1]:.1e} | {ours.load:.2f} ({peer.load:.2f}) "
            f"| {ours.peak_bytes / 1e6:.0f} ({peer.peak_bytes / 1e6:.0f}) |",
            flush=True,
        )
    print(f"\nGeometric mean of the speeds: {statistics.geometric_mean(speeds):.2f}x")
    if not all(error <= ERROR_LIMIT for error in errors):
        raise SystemExit(f"An error is above {ERROR_LIMIT}, so that timing does not count.")


if __name__ == "__main__":
    main()
