"""The operators that ONNX Runtime's tools, onnxruntime-genai's builder and old exporters write."""

import numpy as np
import pytest
from onnx import helper

import subito
from models import make_model
from one_node import Fixed, Node, assert_same, ints, normal, run
from peer import OnnxRuntime, assert_as_in_ort

MICROSOFT = {"domain": "com.microsoft"}


def codes(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Affine", {"alpha": 2.0, "beta": -1.0}),
        ("Crop", {"border": [1, 2, 3, 0]}),
        ("Crop", {"border": [1, 2, 0, 0], "scale": [3, 2]}),
        ("ImageScaler", {"scale": 0.5, "bias": [1.0, 2.0, 3.0]}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 40.0}),
        ("Scale", {"scale": 3.0}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.5}),
    ],
)
def test_the_old_zoo(backend, op, attributes):
    assert_as_in_ort(backend, op, normal(2, 3, 6, 7), opset=8, **attributes)


def test_dynamic_slice(backend):
    assert_as_in_ort(
        backend, "DynamicSlice", normal(4, 5), np.int64([1]), np.int64([-1]), ints(1), opset=9
    )


def test_a_crop_outside_the_image(backend):
    with pytest.raises(subito.errors.InvalidArgument, match="outside the input"):
        run(backend, "Crop", normal(1, 1, 4, 4), border=[3, 0, 2, 0], opset=8)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16])
def test_quantization_in_the_microsoft_domain(backend, dtype):
    parameters = Fixed([1e-4, 0.01, 0.5], np.float32), Fixed([1, 2, 100], dtype)
    assert_as_in_ort(backend, "QuantizeLinear", normal(2, 3, 9), *parameters, axis=1, **MICROSOFT)
    assert_as_in_ort(
        backend, "DequantizeLinear", codes(2, 3).astype(dtype), *parameters, axis=1, **MICROSOFT
    )


# ONNX Runtime has the diffusion operators for CUDA only, so NumPy stands for their definitions.
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float16, 1e-2)])
@pytest.mark.parametrize("skip", [None, (2, 3, 5, 8), (2, 1, 1, 8), (2, 8)])
@pytest.mark.parametrize("activation", [0, 1])
def test_group_norm(backend, dtype, tolerance, skip, activation):
    x, bias, (gamma, beta) = normal(2, 3, 5, 8, dtype=dtype), normal(8, dtype=dtype), normal(2, 8)
    extra = [normal(*skip, dtype=dtype)[::-1], bias] if skip else []
    total = x + extra[0].reshape(2, *(skip[1:-1] or (1, 1)), 8) + bias if skip else x
    groups = total.astype(float).reshape(2, 15, 4, 2)
    y = (groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(
        groups.var((1, 3), keepdims=True) + 1e-5
    )
    y = y.reshape(x.shape) * gamma + beta
    y = (y / (1 + np.exp(-y)) if activation else y).astype(dtype)
    options = {"groups": 4, "activation": activation, **MICROSOFT}
    inputs = Fixed(gamma), Fixed(beta), *extra
    if skip:
        assert_same(
            run(backend, "SkipGroupNorm", x, *inputs, outputs=2, **options),
            [y, total],
            tolerance,
            tolerance,
        )
    else:
        assert_same(run(backend, "GroupNorm", x, *inputs, **options), y, tolerance, tolerance)
        planar = run(
            backend, "GroupNorm", np.moveaxis(x, 3, 1), *inputs, channels_last=0, **options
        )
        assert_same(planar, np.moveaxis(y, 3, 1), tolerance, tolerance)


def test_the_other_diffusion_operators(backend):
    x, bias = normal(2, 5, 8), normal(8)
    assert_same(
        run(backend, "BiasAdd", x, bias, x[::-1], **MICROSOFT), x + bias + x[::-1], 1e-6, 1e-6
    )
    left, right = np.split(x + bias, 2, -1)
    gated = left * run(OnnxRuntime, "Gelu", right, opset=20)
    assert_same(run(backend, "BiasSplitGelu", x, bias, **MICROSOFT), gated, 1e-5, 1e-5)
    image, weights = normal(2, 4, 7, 6), normal(8, 2, 3, 2)
    window = {"group": 2, "strides": [2, 1], "pads": [1, 0, 1, 1]}
    expected = run(OnnxRuntime, "Conv", image, weights, bias, opset=21, **window)
    last = np.moveaxis(image, 1, 3), Fixed(np.moveaxis(weights, 1, 3)), bias
    assert_same(
        run(backend, "NhwcConv", *last, **window, **MICROSOFT),
        np.moveaxis(expected, 1, 3),
        1e-5,
        1e-5,
    )


def test_gates(backend):
    x = normal(2, 3, 8)
    assert_as_in_ort(backend, "GatedAdd", x, x[::-1], normal(2, 3, 1), **MICROSOFT)
    assert_as_in_ort(backend, "GatedRMSNorm", x, Fixed(normal(4)), x[::-1], **MICROSOFT)
    assert_as_in_ort(backend, "GatedRMSNorm", x * 1e-3, Fixed(normal(8)), x[::-1], **MICROSOFT)
    assert_as_in_ort(
        backend, "LinearAttentionGate", 30 * x, *normal(2, 8), x[::-1], outputs=2, **MICROSOFT
    )


@pytest.mark.parametrize("tokens", [1, 70])
@pytest.mark.parametrize(("query_heads", "key_heads"), [(2, 2), (4, 2), (2, 4), (1, 4)])
def test_linear_attention(backend, tokens, query_heads, key_heads):
    """genai's Qwen 3.5 has more heads of values than of queries and keys."""
    heads = {"q_num_heads": query_heads, "kv_num_heads": key_heads, "outputs": 2}
    query, key = (
        normal(2, tokens, query_heads * 4),
        normal(tokens, 2, min(query_heads, key_heads) * 4) / 3,
    )
    gates = -abs(normal(2, tokens, key_heads)), abs(np.tanh(normal(2, tokens, key_heads)))
    inputs = query, key.swapaxes(0, 1), normal(2, tokens, key_heads * 3), normal(2, key_heads, 4, 3)
    assert_as_in_ort(
        backend, "LinearAttention", *inputs, *gates, tolerance=1e-4, **heads, **MICROSOFT
    )


def test_causal_conv_with_state(backend):
    inputs = normal(2, 5, 7), Fixed(normal(5, 1, 4)), Fixed(normal(5)), normal(2, 5, 3)
    options = {"outputs": 2, "activation": "silu", **MICROSOFT}
    assert_as_in_ort(backend, "CausalConvWithState", *inputs, **options)
    with pytest.raises(subito.errors.NotImplemented, match="state_window"):
        run(backend, "CausalConvWithState", *inputs, state_window=2, **options)


def weight_bytes(node):
    return sum(it["weight_bytes"] for it in node.session.explain(node.feed)["segments"])


@pytest.mark.parametrize("quant_type", [0, 1])
@pytest.mark.parametrize(("depth", "width"), [(256, 128), (33, 7)])
def test_matmul_bnb4(backend, quant_type, depth, width):
    count = depth * width
    inputs = normal(2, 3, depth), Fixed(codes((count + 1) // 2)), Fixed(normal(-(-count // 64)))
    options = {"K": depth, "N": width, "block_size": 64, "quant_type": quant_type, **MICROSOFT}
    assert_as_in_ort(backend, "MatMulBnb4", *inputs, tolerance=1e-4, **options)
    assert weight_bytes(Node(backend, "MatMulBnb4", *inputs, **options)) < count + 200


SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.702}
SWIGLU |= {"activation_beta": 1.0, "swiglu_limit": 1.5}


def check_experts(backend, op, weights, **options):
    """On few tokens, on many, and on many that all choose the same experts."""
    first = normal(1, 32), normal(1, 6)
    options |= {"k": 2, "opset": 21, **MICROSOFT}
    ours, theirs = (Node(it, op, *first, *weights, **options) for it in (backend, OnnxRuntime))
    for tokens, skew in [(1, 0), (3, 0), (6, 0), (41, 0), (41, 50)]:
        request = normal(tokens, 32), normal(tokens, 6) + skew * np.arange(6, dtype=np.float32) / 9
        assert_same(ours(*request), theirs(*request), 2e-4, 2e-4)
    return ours


@pytest.mark.parametrize("normalize", [0, 1])
@pytest.mark.parametrize("activation", ["relu", "gelu", "silu", "identity", "swiglu"])
def test_moe(backend, normalize, activation):
    rows = 32 if activation == "swiglu" else 16
    weights = map(
        Fixed, [normal(6, rows, 32) / 4, normal(6, rows), normal(6, 32, 16) / 4, normal(6, 32)]
    )
    options = SWIGLU if activation == "swiglu" else {"activation_type": activation}
    check_experts(backend, "MoE", list(weights), normalize_routing_weights=normalize, **options)


def packed_experts(bits, block, has_zero_points=False):
    layers, zero_points = [], []
    for rows, depth in [(128, 32), (32, 64)]:
        blocks = [depth // block] if block else []
        scales = abs(normal(6, rows, *blocks)) / 2 ** (bits + 1)
        layers += map(Fixed, [codes(6, rows, depth * bits // 8), scales, normal(6, rows)])
        zero_points += (
            [Fixed(codes(6, rows, depth // block * bits // 8))] if has_zero_points else []
        )
    return layers + [None] * 3 * has_zero_points + zero_points


@pytest.mark.parametrize(
    ("bits", "block", "has_zero_points"),
    [(4, 0, False), (8, 0, False), (4, 16, False), (2, 16, False), (4, 16, True)],
)
def test_qmoe_keeps_its_experts_packed(backend, bits, block, has_zero_points):
    weights = packed_experts(bits, block, has_zero_points)
    options = {"expert_weight_bits": bits, "normalize_routing_weights": 1, **SWIGLU}
    node = check_experts(
        backend, "QMoE", weights, **options, **({"block_size": block} if block else {})
    )
    assert weight_bytes(node) < 1.05 * sum(it.array.nbytes for it in weights if it)


def test_qmoe_is_moe_on_the_dequantized_weights(backend):
    """ONNX Runtime's QMoE on the CPU always normalises, and is a percent off on these codes."""
    packed, plain = packed_experts(8, 16, True), []
    for (stored, scales, bias), zero in zip([packed[:3], packed[3:6]], packed[9:], strict=True):
        steps = stored.array.astype(np.float32) - zero.array.repeat(16, 2)
        plain += [Fixed(steps * scales.array.repeat(16, 2)), bias]
    request, options = (normal(20, 32), normal(20, 6)), {"k": 2, "opset": 21, **SWIGLU, **MICROSOFT}
    actual = run(backend, "QMoE", *request, *packed, expert_weight_bits=8, block_size=16, **options)
    assert_same(actual, run(OnnxRuntime, "MoE", *request, *plain, **options), 2e-4, 2e-4)


def test_qmoe_refuses_a_layout_that_cannot_be_told(backend):
    def in_halves(**options):
        weights = [
            Fixed(it.array, np.float16) if it.array.dtype != np.uint8 else it
            for it in packed_experts(4, 16)
        ]
        request = normal(2, 32, dtype=np.float16), normal(2, 6, dtype=np.float16)
        return run(
            backend,
            "QMoE",
            *request,
            *weights,
            block_size=16,
            opset=21,
            **SWIGLU,
            **options,
            **MICROSOFT,
        )

    for options in ({}, {"weights_prepacked": 1}):
        with pytest.raises(
            subito.errors.NotImplemented, match=r"CUTLASS.*qmoe_weights_prepacked=0"
        ):
            in_halves(**options)
    exact = run(
        backend,
        "QMoE",
        normal(2, 32),
        normal(2, 6),
        *packed_experts(4, 16),
        block_size=16,
        **SWIGLU,
        **MICROSOFT,
    )
    assert_same(in_halves(weights_prepacked=0), exact.astype(np.float16), 1e-2, 1e-2)


@pytest.mark.parametrize("has_beams", [False, True])
def test_decoder_masked_attention(backend, has_beams):
    """ONNX Runtime updates the cache in place, so it is given one buffer for past and present."""
    feed = dict(zip("qkv", normal(3, 4, 1, 64), strict=True))
    feed |= dict(zip(["past_k", "past_v"], normal(2, 4, 2, 6, 32), strict=True))
    feed |= {"length": np.int32([3]), "bias": normal(192)}
    if has_beams:
        feed |= {"beams": np.int32([2]), "from": (codes(2, 2, 6) % 2).astype(np.int32)}
    inputs = [
        *"qkv",
        "",
        "",
        "past_k",
        "past_v",
        "length",
        *(["beams", "from"] if has_beams else ["", ""]),
        "bias",
    ]
    outputs = ["y", "present_k", "present_v"]
    options = {"num_heads": 2, "past_present_share_buffer": 1, **MICROSOFT}
    model = make_model(
        helper.make_node("DecoderMaskedMultiHeadAttention", inputs, outputs, **options),
        feed,
        outputs,
    )
    actual = backend.session(model).run(None, feed)
    theirs = OnnxRuntime.session(model)
    binding = theirs.io_binding()
    for name, array in feed.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    for it in "kv":
        cache = feed[f"past_{it}"]
        binding.bind_output(f"present_{it}", "cpu", 0, cache.dtype, cache.shape, cache.ctypes.data)
    theirs.run_with_iobinding(binding)
    assert_same(actual, binding.copy_outputs_to_cpu(), 2e-5, 2e-5)
