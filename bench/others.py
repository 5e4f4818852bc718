"""Times the models of architectures.py in float16, beside PyTorch replayed as a CUDA graph.

Run `architectures.py DIR` first. This prints a Markdown table. Each model has its own process.
"""

import argparse
import functools
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

import subito
from architectures import ARCHITECTURES, load
from gpu_lock import gpu_lock
from reference import relative_error
from timing import ResidentRequest, rested
from torch_peer import captured
from torch_peer import rested as rested_torch

Row = tuple[str, float, float, float, float]


@torch.no_grad()
def measure(folder: Path, name: str) -> list[Row]:
    torch.backends.cudnn.allow_tf32 = False
    architecture = ARCHITECTURES[name]
    inputs = [architecture.make_input(batch) for batch in architecture.batches]
    provider = ("CUDAExecutionProvider", {"precision": "fp16"})
    with gpu_lock(alone=False):
        model = load(name).cuda()
        expected = [model(x.cuda()).cpu().numpy() for x in inputs]
        session = subito.InferenceSession(folder / f"{name}.onnx", providers=[provider])
        model = model.half().to(memory_format=torch.channels_last)
    torch.backends.cudnn.benchmark = True
    rows = []
    with gpu_lock(alone=True):
        for x, answer in zip(inputs, expected, strict=True):
            request = ResidentRequest(subito, session, x.numpy())
            session.tune({"x": x.numpy()})
            ours = rested(request)
            narrow = x.cuda().half() if x.is_floating_point() else x.cuda()
            if x.dim() == 4:
                narrow = narrow.contiguous(memory_format=torch.channels_last)
            results = request.take_result(), model(narrow).float().cpu().numpy()
            errors = [relative_error(result, answer) for result in results]
            theirs = rested_torch(captured(model, narrow))
            rows.append((f"{name} {len(x)}", ours, theirs, errors[0], errors[1]))
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(ARCHITECTURES))
    args = parser.parse_args()
    print("| Model, batch | Subito | PyTorch | Speed | Error | PyTorch's error |")
    print("|---|---|---|---|---|---|")
    speeds = []
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(len(args.names), context, max_tasks_per_child=1) as pool:
        for rows in pool.map(functools.partial(measure, args.folder), args.names):
            for label, ours, theirs, error, their_error in rows:
                speeds.append(theirs / ours)
                figures = f"{ours:.3f} | {theirs:.3f} | {speeds[-1]:.2f}x"
                print(f"| {label} | {figures} | {error:.1e} | {their_error:.1e} |", flush=True)
    print(f"\nGeometric mean of the speeds: {statistics.geometric_mean(speeds):.2f}x")


if __name__ == "__main__":
    main()
