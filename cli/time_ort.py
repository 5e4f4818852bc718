"""Times ONNX Runtime for `subito bench --compare`, in a folder that holds the request."""

import os
import sys
import time
from pathlib import Path

import numpy as np

try:
    import onnxruntime as ort
except ImportError:
    sys.exit(f"{sys.executable} has no ONNX Runtime. Install it with: pip install onnxruntime")
if ort.get_build_info().startswith("Subito"):
    sys.exit("onnxruntime is Subito here. Do not run the comparison under `subito exec`")

device, threads, use_tf32, count, runs, budget_ms = Path("settings").read_text().split()
providers: list[tuple[str, dict[str, str]]] = [("CPUExecutionProvider", {})]
if device == "cuda" and "CUDAExecutionProvider" in ort.get_available_providers():
    ort.preload_dlls()
    providers.insert(0, ("CUDAExecutionProvider", {"use_tf32": use_tf32}))
options = ort.SessionOptions()
options.intra_op_num_threads = int(threads)
session = ort.InferenceSession(os.fsdecode(Path("model").read_bytes()), options, providers)
feed = {Path(f"{i}.name").read_bytes().decode(): np.load(f"{i}.npy") for i in range(int(count))}


def milliseconds() -> float:
    start = time.perf_counter()
    session.run(None, feed)
    return 1000 * (time.perf_counter() - start)


for _ in range(4):
    milliseconds()
times: list[float] = []
total = 0.0
while len(times) < int(runs) or total < float(budget_ms):
    times.append(milliseconds())
    total += times[-1]
Path("times").write_text(" ".join([ort.__version__, session.get_providers()[0], *map(str, times)]))
