"""Times the models of decoder_models.py on the GPU, a token at a time, and prints JSON lines.

Past and present share one buffer, as in onnxruntime-genai. The mask grows, or is as wide as the
cache, which ONNX Runtime needs for its CUDA graph. Both runtimes see the same tokens, and whichever
runs second is checked against the first.
"""

import argparse
import importlib
import json
import multiprocessing
import statistics
import time
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pynvml

from decoder_models import CONTEXT, SHAPES, Shape, bytes_per_token

#: The batch, and the length of its prompt.
REQUESTS = ((1, 128), (1, 2048), (16, 128))
STEPS = 40


@dataclass
class Decoder:
    runtime: ModuleType
    session: Any
    shape: Shape
    batch: int

    def __post_init__(self) -> None:
        self.real = np.float16 if "16" in self.session.get_outputs()[0].type else np.float32
        self.binding, self.values = self.session.io_binding(), {}
        self.random = np.random.default_rng(1)
        self.bind_logits(1)
        empty = np.zeros(
            (self.batch, self.shape.key_heads, CONTEXT, self.shape.head_size), self.real
        )
        for past, present in zip(
            self.session.get_inputs()[2:], self.session.get_outputs()[1:], strict=True
        ):
            self.bind(past.name, empty)
            self.binding.bind_ortvalue_output(present.name, self.values[past.name])

    def bind(self, name: str, array: np.ndarray) -> None:
        self.values[name] = self.runtime.OrtValue.ortvalue_from_numpy(array, "cuda", 0)
        self.binding.bind_ortvalue_input(name, self.values[name])

    def bind_logits(self, count: int) -> None:
        shape = [self.batch, count, self.shape.vocabulary]
        self.logits = self.runtime.OrtValue.ortvalue_from_shape_and_type(
            shape, self.real, "cuda", 0
        )
        self.binding.bind_ortvalue_output("logits", self.logits)

    def tokens(self, count: int) -> np.ndarray:
        return self.random.integers(0, self.shape.vocabulary, (self.batch, count))

    def milliseconds(self, graph_id: int = -1) -> float:
        options = self.runtime.RunOptions()
        options.add_run_config_entry("gpu_graph_id", str(graph_id))
        start = time.perf_counter()
        self.session.run_with_iobinding(self.binding, options)
        return (time.perf_counter() - start) * 1e3

    def prompt(self, length: int) -> list[float]:
        self.bind_logits(length)
        self.bind("input_ids", self.tokens(length))
        self.bind("attention_mask", np.ones((self.batch, length), np.int64))
        return [self.milliseconds() for _ in range(3)]

    def bind_step(self) -> None:
        self.bind_logits(1)
        self.bind("input_ids", self.tokens(1))
        self.bind("attention_mask", np.zeros((self.batch, CONTEXT), np.int64))

    def decode(self, prompt: int, fixed_mask: bool) -> list[float]:
        times = []
        for length in range(prompt + 1, prompt + 1 + STEPS):
            self.values["input_ids"].update_inplace(self.tokens(1))
            mask = np.repeat(np.arange(CONTEXT)[None] < length, self.batch, 0).astype(np.int64)
            if fixed_mask:
                self.values["attention_mask"].update_inplace(mask)
            else:
                self.bind("attention_mask", mask[:, :length].copy())
            times.append(self.milliseconds(self.batch * CONTEXT + prompt if fixed_mask else -1))
        return times


def used_mebibytes() -> float:
    return pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(0)).used / 2**20


def await_tuning(session: Any, shapes: int) -> None:
    """The first tokens of each batch size have set the tuner going."""
    deadline = time.monotonic() + 20
    while session.counters()["shapes_tuned"] < shapes and time.monotonic() < deadline:
        time.sleep(0.01)


def fill_kernel_cache(folder: Path, models: list[str]) -> None:
    import subito

    for model in models:
        subito.InferenceSession(folder / f"{model}.onnx", providers=["CUDAExecutionProvider"])


def measure(folder: Path, model: str, module: str) -> None:
    name, kind = model.rsplit("_", 1)
    runtime, is_peer = importlib.import_module(module), module == "onnxruntime"
    runtime.OrtValue.ortvalue_from_numpy(np.zeros(1), "cuda", 0)  # Starts the driver.
    before, start = used_mebibytes(), time.perf_counter()
    providers = [("CUDAExecutionProvider", {"enable_cuda_graph": "1"})]
    session = runtime.InferenceSession(str(folder / f"{model}.onnx"), providers=providers)
    loaded = {"load_s": time.perf_counter() - start, "loaded_mib": used_mebibytes() - before}
    batches: set[int] = set()
    for batch, prompt in REQUESTS:
        for fixed_mask in (True,) if is_peer else (True, False):
            decoder = Decoder(runtime, session, SHAPES[name], batch)
            prompts = decoder.prompt(prompt)
            decoder.bind_step()
            untuned = decoder.decode(prompt, fixed_mask)
            if not is_peer:
                batches.add(batch)
                await_tuning(session, len(batches))
            tokens = decoder.decode(prompt, fixed_mask)
            logits, saved = (
                np.float32(decoder.logits.numpy()),
                folder / f"{model}_{batch}_{prompt}.npy",
            )
            if not saved.exists():
                np.save(saved, logits)
            row = {"model": model, "runtime": module, "batch": batch, "prompt": prompt}
            row |= {"fixed_mask": fixed_mask, "token_ms": statistics.median(tokens)}
            row["first_tokens_ms"] = statistics.median(untuned[:12])
            row |= {"first_prompt_ms": prompts[0], "prompt_ms": min(prompts), **loaded}
            row["bytes_per_token"] = bytes_per_token(folder, name, kind)
            row["error"] = float(np.linalg.norm(logits - np.load(saved)) / np.linalg.norm(logits))
            print(json.dumps(row), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("runtime", choices=["subito", "onnxruntime"])
    parser.add_argument("models", nargs="+", help="such as llama_1b_int4")
    args = parser.parse_args()
    if args.runtime == "subito":
        child = multiprocessing.Process(target=fill_kernel_cache, args=(args.folder, args.models))
        child.start()
        child.join()
    pynvml.nvmlInit()
    for model in args.models:
        measure(args.folder, model, args.runtime)
