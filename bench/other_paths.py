"""Times the code of older cards, and true float32, untuned at batch 32. It prints a table.

`python other_paths.py MODEL_DIR`. An older card's code runs as PTX on this one, beside this card's
own. True float32 stands beside ONNX Runtime's CUDA provider with `use_tf32=0`.
"""

import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

from cases import CASES
from reference import Reference
from timing import ResidentRequest, warm

NAMES = ("resnet50", "bert_base")
HALF, EXACT = {"precision": "fp16"}, {"use_tf32": "0"}
#: The runtime, its options, the card that it plays, and the row to compare with.
PATHS = {
    "fp16": ("subito", HALF, "", "fp16"),
    "fp16 as sm_89": ("subito", HALF, "sm_89", "fp16"),
    "fp16 as sm_75": ("subito", HALF, "sm_75", "fp16"),
    "ORT, `use_tf32=0`": ("onnxruntime", EXACT, "", "ORT, `use_tf32=0`"),
    "`use_tf32=0`": ("subito", EXACT, "", "ORT, `use_tf32=0`"),
}
#: Too few for the tuner to start by itself.
RUNS = 12


def measure(folder: Path, path: str) -> list[tuple[float, float]]:
    """Each model's time and error."""
    module, options, *_ = PATHS[path]
    runtime, found = importlib.import_module(module), []
    for name in NAMES:
        model, point = folder / f"{name}.onnx", CASES[name].points[1]
        session = runtime.InferenceSession(model, providers=[("CUDAExecutionProvider", options)])
        request = ResidentRequest(runtime, session, CASES[name].make_input(*point))
        found.append((warm(request, RUNS), Reference(model).error(point, request.take_result())))
    return found


def main(folder: str) -> None:
    print("| Path |", *(f"{name}, ms | Time over the baseline's | Error |" for name in NAMES))
    print("|---" * (1 + 3 * len(NAMES)) + "|")
    rows = {}
    for path, (*_, card, baseline) in PATHS.items():
        # A process plays one card.
        environment = os.environ | {"SUBITO_CUDA_EMULATE": card}
        command = [sys.executable, __file__, folder, path]
        rows[path] = json.loads(subprocess.check_output(command, env=environment))
        pairs = zip(rows[path], rows[baseline], strict=True)
        cells = (f"{ms:.2f} | {ms / base:.2f}x | {error:.1e} |" for (ms, error), (base, _) in pairs)
        print(f"| {path} |", *cells, flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 2:
        main(sys.argv[1])
    else:
        print(json.dumps(measure(Path(sys.argv[1]), sys.argv[2])))
