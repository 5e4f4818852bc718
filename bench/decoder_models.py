"""Llama-shaped decoders with seeded random weights, laid out as onnxruntime-genai's builder does.

`python decoder_models.py FOLDER NAME fp32|fp16|int4` writes FOLDER/NAME_KIND.onnx and its data.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

BLOCK, CONTEXT = 32, 4096


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    inner: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int


SHAPES = {
    "tiny": Shape(2, 256, 512, 4, 2, 64, 1024),
    "qwen_0_5b": Shape(24, 896, 4864, 14, 2, 64, 151936),
    "llama_1b": Shape(16, 2048, 8192, 32, 8, 64, 128256),
    "llama_8b": Shape(32, 4096, 14336, 32, 8, 128, 128256),
}


def write(folder: Path, name: str, kind: str) -> None:
    shape, rng = SHAPES[name], np.random.default_rng(0)
    real = np.float32 if kind == "fp32" else np.float16
    real_type = helper.np_dtype_to_tensor_dtype(np.dtype(real))
    folder.mkdir(parents=True, exist_ok=True)
    nodes, weights, data = [], [], (folder / f"{name}_{kind}.data").open("wb")
    pool = rng.standard_normal(4_000_037, np.float32)

    def normal(scale: float, *dims: int) -> np.ndarray:
        return np.resize((np.roll(pool, rng.integers(pool.size)) * scale).astype(real), dims)

    def weight(array: np.ndarray) -> str:
        key = f"w{len(weights)}"
        if array.nbytes < 1024:
            weights.append(numpy_helper.from_array(array, key))
            return key
        tensor = TensorProto(
            name=key,
            dims=array.shape,
            data_type=helper.np_dtype_to_tensor_dtype(array.dtype),
            data_location=TensorProto.EXTERNAL,
        )
        data.write(bytes(-data.tell() % 4096))
        for field, value in (
            ("location", Path(data.name).name),
            ("offset", data.tell()),
            ("length", array.nbytes),
        ):
            tensor.external_data.add(key=field, value=str(value))
        data.write(array.data)
        weights.append(tensor)
        return key

    def node(op: str, *inputs: str, outputs: list[str] | None = None, **attributes: object) -> str:
        outputs = outputs or [f"v{len(nodes)}"]
        nodes.append(helper.make_node(op, inputs, outputs, f"{op}_{len(nodes)}", **attributes))
        return outputs[0]

    def linear(x: str, k: int, n: int, outputs: list[str] | None = None) -> str:
        if kind != "int4":
            return node("MatMul", x, weight(normal(0.5 * k**-0.5, k, n)), outputs=outputs)
        # Codes 1 to 15 lie evenly around the zero point, 8.
        low, high = (rng.integers(1, 16, 1_000_003, np.uint8) for _ in range(2))
        codes = np.resize(low | high << 4, (n, k // BLOCK, BLOCK // 2))
        scales = np.abs(normal(0.03 * k**-0.5, n * k // BLOCK)) + real(0.09 * k**-0.5)
        return node(
            "MatMulNBits",
            x,
            weight(codes),
            weight(scales),
            outputs=outputs,
            domain="com.microsoft",
            K=k,
            N=n,
            bits=4,
            block_size=BLOCK,
        )

    def norm(stream: str, update: str | None) -> tuple[str, str]:
        gain = weight(1 + normal(0.05, shape.width))
        if update is None:
            return node(
                "SimplifiedLayerNormalization", stream, gain, axis=-1, epsilon=1e-5, stash_type=1
            ), stream
        outputs = [f"n{len(nodes)}", "", "", f"s{len(nodes)}"]
        node(
            "SkipSimplifiedLayerNormalization",
            stream,
            update,
            gain,
            outputs=outputs,
            domain="com.microsoft",
            epsilon=1e-5,
        )
        return outputs[0], outputs[3]

    one = weight(np.array([1], np.int64))
    lengths = node(
        "Cast", node("Sub", node("ReduceSum", "attention_mask", one), one), to=TensorProto.INT32
    )
    total = node(
        "Cast",
        node("Gather", node("Shape", "attention_mask"), weight(np.array(1, np.int64))),
        to=TensorProto.INT32,
    )
    angles = np.outer(
        np.arange(CONTEXT), 5e5 ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
    )
    cos, sin = weight(np.cos(angles).astype(real)), weight(np.sin(angles).astype(real))
    inputs = [
        helper.make_tensor_value_info(
            "input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]
        ),
        helper.make_tensor_value_info(
            "attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]
        ),
    ]
    outputs = [
        helper.make_tensor_value_info(
            "logits", real_type, ["batch_size", "sequence_length", shape.vocabulary]
        )
    ]
    stream, update = (
        node("Gather", weight(normal(1, shape.vocabulary, shape.width)), "input_ids"),
        None,
    )
    for layer in range(shape.layers):
        past, present = (
            [f"{stem}.{layer}.{half}" for half in ("key", "value")]
            for stem in ("past_key_values", "present")
        )
        for ports, names, length in (
            (inputs, past, "past_sequence_length"),
            (outputs, present, "total_sequence_length"),
        ):
            ports += [
                helper.make_tensor_value_info(
                    n, real_type, ["batch_size", shape.key_heads, length, shape.head_size]
                )
                for n in names
            ]
        x, stream = norm(stream, update)
        packed = linear(x, shape.width, (shape.heads + 2 * shape.key_heads) * shape.head_size)
        x = node(
            "GroupQueryAttention",
            packed,
            "",
            "",
            *past,
            lengths,
            total,
            cos,
            sin,
            outputs=[f"a{layer}", *present],
            domain="com.microsoft",
            num_heads=shape.heads,
            kv_num_heads=shape.key_heads,
            do_rotary=1,
            scale=shape.head_size**-0.5,
        )
        x, stream = norm(stream, linear(x, shape.heads * shape.head_size, shape.width))
        gate, up = linear(x, shape.width, shape.inner), linear(x, shape.width, shape.inner)
        update = linear(
            node("Mul", node("Mul", gate, node("Sigmoid", gate)), up), shape.inner, shape.width
        )
    linear(norm(stream, update)[0], shape.width, shape.vocabulary, ["logits"])
    data.close()
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(
        helper.make_model(
            helper.make_graph(nodes, name, inputs, outputs, weights),
            opset_imports=opsets,
            ir_version=10,
        ),
        folder / f"{name}_{kind}.onnx",
    )


def bytes_per_token(folder: Path, name: str, kind: str) -> int:
    """The weights that one step must read: all but the embedding table."""
    shape = SHAPES[name]
    return (folder / f"{name}_{kind}.data").stat().st_size - shape.vocabulary * shape.width * (
        4 if kind == "fp32" else 2
    )


if __name__ == "__main__":
    write(Path(sys.argv[1]), *sys.argv[2:])
