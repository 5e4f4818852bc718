"""Times the files of quantized_models.py, and prints a table.

On the GPU each stands beside Subito's time for the float model, and on the CPU beside ONNX
Runtime's for the same file. An error is the distance from the float model's result, for us and for
ONNX Runtime.
"""

import argparse
import functools
from pathlib import Path

import onnxruntime

import subito
from cases import CASES, Array
from reference import open_on_cpu, quiet_options, relative_error
from timing import ResidentRequest, warm

GPU_ROWS = (
    ("resnet50", "symmetric", "fp32"),
    ("resnet50", "symmetric", "fp16"),
    ("resnet50", "default", "fp32"),
    ("bert_base", "symmetric", "fp32"),
    ("bert_base", "symmetric", "fp16"),
    ("bert_base", "fp8", "fp16"),
    ("bert_base", "dynamic", "fp32"),
    ("vit_b16", "fp8", "fp16"),
)
CPU_ROWS = [
    (name, kind)
    for name in ("resnet50", "bert_base")
    for kind in ("symmetric", "default", "dynamic")
]
#: Too few for the tuner to start by itself.
UNTUNED_RUNS = 12


def row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{it:.3g}" if isinstance(it, float) else str(it) for it in cells),
        "|",
        flush=True,
    )


def header(*cells: str) -> None:
    row(*cells)
    print("|---" * len(cells) + "|")


@functools.cache
def on_gpu(path: Path, name: str, precision: str, tunes: bool) -> tuple[list[float], int, Array]:
    """The time at each point, the bytes of the weights, and the result at the first point."""
    session = subito.InferenceSession(
        path, providers=[("CUDAExecutionProvider", {"precision": precision})]
    )
    weights, times, results = session.counters()["device_bytes"], [], []
    for point in CASES[name].points:
        x = CASES[name].make_input(*point)
        if tunes:
            session.tune({"x": x})
        request = ResidentRequest(subito, session, x)
        times.append(warm(request, 60 if tunes else UNTUNED_RUNS))
        results.append(request.take_result())
    return times, weights, results[0]


@functools.cache
def peer_result(path: Path, name: str) -> Array:
    options = quiet_options()
    # Its fused kernels saturate on AVX2, and its rewrites do not know fp8.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return open_on_cpu(path, options).run(
        None, {"x": CASES[name].make_input(*CASES[name].points[0])}
    )[0]


def errors(folder: Path, name: str, kind: str, ours: Array) -> list[float]:
    exact = peer_result(folder / f"{name}.onnx", name)
    return [
        relative_error(it, exact)
        for it in (ours, peer_result(folder / f"{name}_{kind}.onnx", name))
    ]


def gpu_table(folder: Path, tunes: bool) -> None:
    header(
        "Model",
        "Precision",
        "Batch 1, ms",
        "Speed",
        "Batch 32, ms",
        "Speed",
        "Weights",
        "Error",
        "ORT's",
    )
    for name, kind, precision in GPU_ROWS:
        (wide, wide_bytes, _), (narrow, narrow_bytes, result) = (
            on_gpu(folder / f"{stem}.onnx", name, precision, tunes)
            for stem in (name, f"{name}_{kind}")
        )
        times = [figure for a, b in zip(wide, narrow, strict=True) for figure in (b, a / b)]
        row(
            f"{name} {kind}",
            precision,
            *times,
            narrow_bytes / wide_bytes,
            *errors(folder, name, kind, result),
        )


def cpu_table(folder: Path, threads: int) -> None:
    header("Model", "Subito, ms", "ORT, ms", "Speed", "Error", "ORT's")
    for name, kind in CPU_ROWS:
        feed, calls = {"x": CASES[name].make_input(*CASES[name].points[0])}, []
        for runtime in (subito, onnxruntime):
            options = runtime.SessionOptions()
            options.intra_op_num_threads = threads
            session = runtime.InferenceSession(
                folder / f"{name}_{kind}.onnx", options, ["CPUExecutionProvider"]
            )
            calls.append(functools.partial(session.run, None, feed))
        ours, theirs = map(
            min, zip(*([warm(call, 12) for call in calls] for _ in range(3)), strict=True)
        )
        row(
            f"{name} {kind}",
            ours,
            theirs,
            theirs / ours,
            *errors(folder, name, kind, calls[0]()[0]),
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("--untuned", action="store_true")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    if args.device == "cpu":
        cpu_table(args.folder, args.threads)
    else:
        gpu_table(args.folder, not args.untuned)
