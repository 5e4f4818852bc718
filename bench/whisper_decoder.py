"""Whisper-small's decoder with random weights, merged as optimum does, and its time for a token.

One branch of an If reads the encoder's states and fills the caches. The other takes one token, and
grows its caches by Concat. Give FILE to export it, and FILE RUNTIME to time it on the GPU.
"""

import importlib
import io
import json
import statistics
import sys
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

LAYERS, HEADS, WIDTH, FRAMES, STEPS = 12, 12, 768, 1500, 100
CACHES = [
    f"{layer}.{side}.{half}"
    for layer in range(LAYERS)
    for side in ("decoder", "encoder")
    for half in ("key", "value")
]
PAST, PRESENT = ([f"{stem}.{name}" for name in CACHES] for stem in ("past_key_values", "present"))


def export_branches() -> list[onnx.GraphProto]:
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = transformers.WhisperConfig(
                d_model=WIDTH,
                encoder_layers=0,
                encoder_attention_heads=HEADS,
                decoder_layers=LAYERS,
                decoder_attention_heads=HEADS,
                decoder_ffn_dim=4 * WIDTH,
            )
            self.whisper = transformers.WhisperForConditionalGeneration(config)

        def forward(
            self, ids: torch.Tensor, states: torch.Tensor, *past: torch.Tensor
        ) -> tuple[torch.Tensor, ...]:
            own, cross = (
                transformers.DynamicCache(
                    list(zip(past[i::4], past[i + 1 :: 4], strict=True)) or None
                )
                for i in (0, 2)
            )
            both = transformers.EncoderDecoderCache(own, cross)
            hidden = self.whisper.model.decoder(
                ids, encoder_hidden_states=states, past_key_values=both
            )[0]
            layers = (
                own.layers
                if past
                else [x for pair in zip(own.layers, cross.layers, strict=True) for x in pair]
            )
            return self.whisper.proj_out(hidden), *(
                half for it in layers for half in (it.keys, it.values)
            )

    torch.manual_seed(0)
    step, graphs = Step().eval(), []
    for past in (PAST, []):
        inputs = {
            "input_ids": torch.ones(2, 1 if past else 3, dtype=torch.int64),
            "encoder_hidden_states": torch.zeros(2, 7, WIDTH),
        }
        inputs |= {name: torch.zeros(2, HEADS, 5 if "decoder" in name else 7, 64) for name in past}
        axes = {name: {0: "batch", 2 if name in past else 1: name} for name in inputs}
        outputs, file = (
            ["logits", *(n for n in PRESENT if not past or "decoder" in n)],
            io.BytesIO(),
        )
        with torch.no_grad():
            torch.onnx.export(
                step,
                tuple(inputs.values()),
                file,
                input_names=list(inputs),
                output_names=outputs,
                dynamic_axes=axes,
                opset_version=17,
                dynamo=False,
            )
        graphs.append(onnx.load_from_string(file.getvalue()).graph)
    return graphs


def export(path: Path) -> None:
    def port(
        name: str, shape: list[int | str] | None = None, dtype: int = TensorProto.FLOAT
    ) -> onnx.ValueInfoProto:
        return helper.make_tensor_value_info(name, dtype, shape)

    weights: dict[tuple[bytes, str], onnx.TensorProto] = {}
    branches, outputs = {}, ["logits", *PRESENT]
    for branch, graph in zip(("then_branch", "else_branch"), export_branches(), strict=True):
        names = {name: f"{branch}/{name}" for name in outputs}
        for tensor in graph.initializer:
            name, tensor.name = tensor.name, f"{branch}/{tensor.name}"
            names[name] = weights.setdefault((tensor.raw_data, str(tensor.dims)), tensor).name
        for node in graph.node:
            node.input[:], node.output[:] = (
                [names.get(n, n) for n in side] for side in (node.input, node.output)
            )
        empty = numpy_helper.from_array(np.zeros((0, HEADS, 1, 64), np.float32))
        missing = set(outputs) - {output.name for output in graph.output}
        nodes = [
            *graph.node,
            *(helper.make_node("Constant", [], [names[n]], value=empty) for n in missing),
        ]
        branches[branch] = helper.make_graph(nodes, branch, [], [port(names[n]) for n in outputs])
    inputs = [
        port("input_ids", ["batch", "tokens"], TensorProto.INT64),
        port("encoder_hidden_states", ["batch", "frames", WIDTH]),
        *(port(name, ["batch", HEADS, name.split(".")[2] + "_length", 64]) for name in PAST),
        port("use_cache_branch", [1], TensorProto.BOOL),
    ]
    node = helper.make_node("If", ["use_cache_branch"], outputs, **branches)
    graph = helper.make_graph(
        [node], "merged", inputs, [port(n) for n in outputs], weights.values()
    )
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path
    )


def measure(path: Path, module: str) -> None:
    runtime, rng = importlib.import_module(module), np.random.default_rng(0)
    start = time.perf_counter()
    session = runtime.InferenceSession(str(path), providers=["CUDAExecutionProvider"])
    figures = {"runtime": module, "load_s": time.perf_counter() - start}
    loaded = session.counters()["kernels_compiled"] if module == "subito" else None
    states = runtime.OrtValue.ortvalue_from_numpy(
        rng.standard_normal((1, FRAMES, WIDTH), np.float32), "cuda", 0
    )
    empty = runtime.OrtValue.ortvalue_from_numpy(np.zeros((1, HEADS, 1, 64), np.float32), "cuda", 0)
    caches, times = dict.fromkeys(PAST, empty), []
    for step in range(STEPS):
        binding = session.io_binding()
        binding.bind_cpu_input("input_ids", rng.integers(0, 50000, (1, 1 if step else 4)))
        binding.bind_cpu_input("use_cache_branch", np.array([step > 0]))
        for name, value in {"encoder_hidden_states": states, **caches}.items():
            binding.bind_ortvalue_input(name, value)
        for name in ["logits", *PRESENT]:
            binding.bind_output(name, "cuda")
        start = time.perf_counter()
        session.run_with_iobinding(binding)
        times.append((time.perf_counter() - start) * 1e3)
        logits, *present = binding.get_outputs()
        caches |= {
            n: value for n, value in zip(PAST, present, strict=True) if not step or "decoder" in n
        }
    found, saved = logits.numpy(), path.with_suffix(".npy")
    if not saved.exists():
        np.save(saved, found)
    error = float(np.linalg.norm(found - np.load(saved)) / np.linalg.norm(found))
    if loaded is not None:
        figures["kernels_compiled"] = session.counters()["kernels_compiled"] - loaded
    figures |= {"first": max(times[:2]), "token_ms": statistics.median(times), "error": error}
    print(json.dumps(figures))


if __name__ == "__main__":
    (export if len(sys.argv) == 2 else measure)(Path(sys.argv[1]), *sys.argv[2:])
