"""Runs the GPU benchmark: exports the models, times the peers and Subito, and writes the report.

Models and results go to FOLDER. Steps may be run one command at a time: results are appended, and
the report takes the latest of each. A model that fails costs only its own results.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cases import CASES, MODELS, PRECISIONS

DECODERS = ("llama_1b_fp16", "llama_1b_int4", "qwen_0_5b_int4", "llama_8b_int4")


def script(name: str, *arguments: object, output: Path | None = None, mode: str = "a") -> bool:
    """Runs another file of this folder. Returns whether it succeeded."""
    command = [sys.executable, "-W", "ignore", Path(__file__).with_name(name), *map(str, arguments)]
    with open(output or os.devnull, mode) as file:
        status = subprocess.run(command, stdout=file).returncode
    if status != 0:
        print(f"Failed with status {status}:", name, *arguments, file=sys.stderr)
    return status == 0


def export(args: argparse.Namespace) -> bool:
    def prepare(name: str) -> bool:
        exported = script("workloads.py", args.folder, name)
        return exported and (name not in CASES or script("reference.py", args.folder, name))

    with ThreadPoolExecutor(len(args.models)) as pool:
        return all(list(pool.map(prepare, args.models)))


def torch(args: argparse.Namespace) -> bool:
    parts = [("known" if name in CASES else "decode", name) for name in args.models]
    parts += [("new", name) for name in args.models if name in CASES and CASES[name].sizes]
    jobs = [(*part, precision) for part in parts for precision in args.precisions]
    output = args.results / "torch.jsonl"
    with ThreadPoolExecutor(len(jobs)) as pool:
        return all(list(pool.map(lambda it: script("torch_peer.py", *it, output=output), jobs)))


def ort(args: argparse.Namespace) -> bool:
    pairs = [(name, it) for name in args.models if name in CASES for it in args.precisions]
    output = args.results / "ort.jsonl"
    with ThreadPoolExecutor(len(pairs)) as pool:
        done = pool.map(lambda it: script("ort_peer.py", args.folder, *it, output=output), pairs)
        return all(list(done))


def subito(args: argparse.Namespace) -> bool:
    from subito_gpu import PARTS

    options = ["--parts", *(args.parts or PARTS), "--precisions", *args.precisions]
    output = args.results / "subito.jsonl"
    return script("subito_gpu.py", args.folder, *args.models, *options, output=output)


def decoders(args: argparse.Namespace) -> bool:
    output = args.results / "decoders.jsonl"
    written = [script("decoder_models.py", args.folder, *it.rsplit("_", 1)) for it in DECODERS]
    timed = [
        script("decoding.py", args.folder, runtime, *DECODERS, output=output)
        for runtime in ("onnxruntime", "subito")
    ]
    return all(written + timed)


def report(args: argparse.Namespace) -> bool:
    files, output = sorted(args.results.glob("*.jsonl")), args.results / "report.md"
    plot = args.results / "speed.svg"
    succeeded = script("report.py", *files, "--plot", plot, output=output, mode="w")
    print(output.read_text())
    return succeeded


STEPS = {step.__name__: step for step in (export, torch, ort, subito, decoders, report)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--steps", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=PRECISIONS)
    parser.add_argument("--parts", nargs="+", help="those of subito_gpu.py; all by default")
    parser.add_argument("--results", type=Path, help="FOLDER/results by default")
    args = parser.parse_args()
    args.results = args.results or args.folder / "results"
    args.results.mkdir(parents=True, exist_ok=True)

    succeeded = True
    for name, step in STEPS.items():
        if name in args.steps:
            started = time.monotonic()
            succeeded &= step(args)
            print(f"Step {name} took {time.monotonic() - started:.0f} s", file=sys.stderr)
    sys.exit(not succeeded)


if __name__ == "__main__":
    main()
