"""The operators that ONNX Runtime defines, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import subito
from models import make_model
from one_node import Fixed, Node, assert_same, normal, run
from peer import OnnxRuntime, assert_as_in_ort, variants

CONTRIB = {"domain": "com.microsoft", "opset": 22}


def check(backend, op, *inputs, **options):
    assert_as_in_ort(backend, op, *inputs, **CONTRIB, **options)


def weights(*shape):
    return Fixed(normal(*shape) / np.sqrt(shape[0]), np.float32)


def codes(dtype, *shape):
    """Seven bits wide, since ONNX Runtime's byte products saturate on some processors."""
    low = -64 if dtype == np.int8 else 0
    return np.random.default_rng(shape).integers(low, low + 128, shape, dtype)


def scales(*shape):
    return np.asarray(0.005 + abs(normal(*shape)) / 100, np.float32)


def rotary_tables(pairs):
    angles = normal(32, pairs)
    return Fixed(np.cos(angles)), Fixed(np.sin(angles))


@pytest.mark.parametrize(
    ("op", "bias", "attributes"),
    [
        ("Gelu", False, {}),
        ("BiasGelu", True, {}),
        ("FastGelu", False, {}),
        ("FastGelu", True, {}),
        ("QuickGelu", False, {}),
        ("QuickGelu", False, {"alpha": 1.0}),
    ],
)
def test_activations(backend, op, bias, attributes):
    check(backend, op, 3 * normal(2, 3, 10), *[weights(10)] * bias, **attributes)


@pytest.mark.parametrize(
    ("a", "b", "attributes"),
    [
        ((2, 3, 4), (4, 5), {"alpha": 0.5}),
        ((2, 4, 3), (2, 5, 4), {"transA": 1, "transB": 1}),
        ((3, 2, 6, 4), (5, 2, 6, 4), {"transBatchA": 1, "transBatchB": 1, "transB": 1}),
        ((4,), (5, 4), {"transA": 1, "transB": 1}),
    ],
)
def test_fused_matmul(backend, a, b, attributes):
    check(backend, "FusedMatMul", normal(*a), normal(*b), **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", []),
        ("Tanh", []),
        ("Sigmoid", []),
        ("LeakyRelu", [0.25]),
        ("Clip", [-0.5, 1.0]),
        ("HardSigmoid", [0.25, 0.375]),
    ],
)
def test_fused_conv(backend, activation, parameters):
    inputs = normal(2, 3, 5, 5), weights(4, 3, 3, 3), weights(4), normal(2, 4, 3, 3)
    attributes = {"activation_params": parameters} if parameters else {}
    check(backend, "FusedConv", *inputs, activation=activation, **attributes)


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Softsign", {}),
        ("Softplus", {}),
        ("Elu", {"alpha": 0.5}),
        ("ThresholdedRelu", {"alpha": 0.5}),
        ("Selu", {"alpha": 0.5, "gamma": 2.0}),
        ("ScaledTanh", {"alpha": 0.5, "beta": 2.0}),
    ],
)
def test_fused_gemm(backend, activation, parameters):
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    inputs = normal(3, 8), weights(5, 8), weights(5)
    check(backend, "FusedGemm", *inputs, transB=1, beta=0.5, activation=activation, **attributes)


@pytest.mark.parametrize("skip_shape", [(2, 3, 8), (1, 3, 8), (3, 8)])
@pytest.mark.parametrize("centered", [True, False])
def test_skip_layer_normalization(backend, skip_shape, centered):
    op = "SkipLayerNormalization" if centered else "SkipSimplifiedLayerNormalization"
    vectors = [Fixed(v) for v in normal(3 if centered else 2, 8)]
    inputs = normal(2, 3, 8), normal(*skip_shape) ** 2, *vectors
    y, _, _, total = run(OnnxRuntime, op, *inputs, outputs=4, epsilon=0.1, **CONTRIB)
    actual = run(backend, op, *inputs, outputs=4, epsilon=0.1, **CONTRIB)
    center = total.mean(-1, keepdims=True)
    spread = ((total - center * centered) ** 2).mean(-1, keepdims=True)
    assert_same(actual, [y, center, (spread + 0.1) ** -0.5, total], 1e-5, 1e-5)


@pytest.mark.parametrize("op", ["LayerNormalization", "SimplifiedLayerNormalization"])
def test_layer_normalization_before_it_was_standard(backend, op):
    assert_as_in_ort(backend, op, normal(2, 3, 4), weights(3, 4), opset=12, axis=1, outputs=1)


IDS = np.int32([[3, 1, 4, 1], [5, 9, 2, 6]])
PADDED = np.int32([[1, 1, 1, 1], [1, 1, 0, 0]])


@pytest.mark.parametrize("segments", [True, False])
@pytest.mark.parametrize("positions", [None, IDS[:1], IDS[::-1]])
def test_embed_layer_normalization(backend, segments, positions):
    tables = weights(10, 8), weights(12, 8), weights(2, 8) if segments else None
    rest = weights(8), Fixed(normal(2, 8)[0]), PADDED, positions
    inputs = IDS, IDS % 2 if segments else None, *tables, *rest
    check(backend, "EmbedLayerNormalization", *inputs, outputs=3)


def test_quantised_embed_layer_normalization(backend):
    tables = [Fixed(codes(np.uint8, *shape)) for shape in [(10, 8), (12, 8), (2, 8), (8,), (8,)]]
    parameters = map(Fixed, [*scales(5), *codes(np.uint8, 5)])
    check(
        backend, "QEmbedLayerNormalization", IDS, IDS % 2, *tables, PADDED, *parameters, outputs=2
    )


MASKS = {
    "none": None,
    "lengths": np.int32([4, 2]),
    "ends_and_starts": np.int32([4, 3, 0, 1]),
    "keys": PADDED,
    "pairs": np.int32(normal(2, 4, 4) > 0) | np.eye(4, dtype=np.int32),
}


@pytest.mark.parametrize("mask", MASKS)
def test_attention_masks(backend, mask):
    inputs = normal(2, 4, 8), weights(8, 28), weights(28), MASKS[mask], None, normal(2, 2, 4, 4)
    check(backend, "Attention", *inputs, num_heads=2, qkv_hidden_sizes=[8, 8, 12], scale=0.3)


def check_decoding(backend, op, inputs, past, lengths, next_past, options):
    """Each request's `inputs(length, past)` take the last one's past, and need no new variant."""
    first = inputs(lengths[0], past)
    ours, theirs = (Node(b, op, *first, **options) for b in (backend, OnnxRuntime))
    counts = set()
    for length in lengths:
        feed = [v for v in inputs(length, past) if isinstance(v, np.ndarray)]
        expected = theirs(*feed)
        assert_same(ours(*feed), expected, 2e-5, 2e-5)
        past = next_past(expected)
        counts.add(variants(ours.session))
    assert len(counts) == 1


@pytest.mark.parametrize("op", ["Attention", "QAttention"])
def test_attention_decodes_with_a_past(backend, op):
    def inputs(steps, past):
        mask = np.ones((2, past.shape[3] + steps), np.int32)
        mask[1, 1] = 0
        if op == "Attention":
            return [normal(2, steps, 8), weights(8, 48), weights(48), mask, past]
        stored = map(Fixed, [codes(np.int8, 8, 48), normal(48), scales(), scales(48)])
        return [codes(np.uint8, 2, steps, 8), *stored, mask, Fixed(60, np.uint8), None, past]

    past = normal(2, 2, 2, 0, 8)
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 2, **CONTRIB}
    check_decoding(backend, op, inputs, past, (3, 1, 2, 1), lambda outputs: outputs[1], options)


def test_attention_writes_into_a_shared_buffer(backend):
    inputs, buffer = [normal(2, 2, 8), weights(8, 24), weights(24), None], normal(2, 2, 2, 9, 4)
    options = {"num_heads": 2, "unidirectional": 1, "outputs": 2, **CONTRIB}
    y, present = run(OnnxRuntime, "Attention", *inputs, buffer[..., :3, :], **options)
    shared = *inputs, buffer, None, np.int32([3])
    actual = run(backend, "Attention", *shared, past_present_share_buffer=1, **options)
    assert_same(actual, [y, np.concatenate([present, buffer[..., 5:, :]], 3)], 2e-5, 2e-5)


@pytest.mark.parametrize("mask", ["none", "lengths", "keys", "pairs"])
def test_multi_head_attention(backend, mask):
    inputs = *normal(2, 2, 4, 8), normal(2, 4, 12), weights(28), MASKS[mask], normal(1, 2, 4, 4)
    check(backend, "MultiHeadAttention", *inputs, num_heads=2)


def test_multi_head_attention_with_a_past(backend):
    inputs = *normal(3, 2, 2, 8), weights(24), None, None, *normal(2, 2, 2, 3, 4)
    check(backend, "MultiHeadAttention", *inputs, num_heads=2, unidirectional=1, outputs=3)


def test_multi_head_attention_on_projected_keys(backend):
    inputs = normal(2, 3, 8), *normal(2, 2, 2, 5, 4), weights(24)
    check(backend, "MultiHeadAttention", *inputs, num_heads=2)


def test_multi_head_attention_on_packed_inputs(backend):
    packed, options = normal(2, 5, 2, 3, 4), {"num_heads": 2, **CONTRIB}
    q, k, v = (packed[:, :, :, i].reshape(2, 5, 8) for i in range(3))
    expected = run(OnnxRuntime, "MultiHeadAttention", q, k, v, **options)
    for inputs in [[packed], [q, packed[:, :, :, 1:]]]:
        assert_same(run(backend, "MultiHeadAttention", *inputs, **options), expected, 2e-5, 2e-5)


@pytest.mark.parametrize("positions", [np.array([5]), np.array([[3, 1, 4], [1, 5, 9]])])
@pytest.mark.parametrize(
    ("shape", "attributes"),
    [
        ((2, 3, 16), {}),
        ((2, 4, 3, 8), {"interleaved": 1}),
        ((2, 3, 24), {"num_heads": 2, "rotary_embedding_dim": 8}),
    ],
)
def test_rotary_embedding(backend, positions, shape, attributes):
    check(backend, "RotaryEmbedding", normal(*shape), positions, *rotary_tables(4), **attributes)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"packed": True, "scale": 0.1},
        {"do_rotary": 1},
        {"do_rotary": 1, "rotary_interleaved": 1, "local_window_size": 3},
        {"softcap": 1.5},
        {"smooth_softmax": 1},
        {"sink": True, "bias": True},
    ],
    ids=str,
)
def test_group_query_attention_decodes(backend, attributes):
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **CONTRIB, **attributes}
    packed, sink, bias = (options.pop(name, False) for name in ("packed", "sink", "bias"))

    def inputs(steps, past):
        total, qkv = past[0].shape[2] + steps, normal(1, steps, 128)
        return [
            *([qkv, None, None] if packed else np.split(qkv, [64, 96], 2)),
            *past,
            np.int32([total - 1]),
            np.array(total, np.int32),
            *(rotary_tables(8) if options.get("do_rotary") else [None, None]),
            None,
            normal(1, 4, steps, total) if bias else None,
            weights(4) if sink else None,
        ]

    past, op = normal(2, 1, 2, 0, 16), "GroupQueryAttention"
    check_decoding(backend, op, inputs, past, (5, 1, 3, 1), lambda outputs: outputs[1:], options)


def test_group_query_attention_with_rows_of_different_lengths_in_one_buffer(backend):
    qkv = np.split(normal(2, 1, 128), [64, 96], 2)
    inputs = *qkv, *normal(2, 2, 2, 10, 16), np.int32([6, 2]), np.int32(7), *rotary_tables(8)
    options = {"num_heads": 4, "kv_num_heads": 2, "do_rotary": 1, "outputs": 3}
    check(backend, "GroupQueryAttention", *inputs, **options)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("parameter_shape", [(), (6,)])
def test_products_with_byte_weights(backend, dtype, parameter_shape):
    b, scale = Fixed(codes(dtype, 20, 6)), Fixed(scales(*parameter_shape))
    zero_point, bias = Fixed(codes(dtype, *parameter_shape)), weights(6)
    check(backend, "DynamicQuantizeMatMul", normal(2, 3, 20), b, scale, zero_point, bias)
    a = codes(np.uint8, 2, 3, 20)
    check(backend, "MatMulIntegerToFloat", a, b, scales(), scale, np.uint8(9), zero_point, bias)


@pytest.mark.parametrize(
    ("bits", "zero_points"),
    [(2, None), (4, None), (8, None), (2, "packed"), (4, "packed"), (8, "packed"), (4, "float")],
)
def test_matmul_n_bits(backend, bits, zero_points):
    rng = np.random.default_rng(bits)
    b = rng.integers(0, 256, (6, 3, 4 * bits), np.uint8)
    zeros = {
        "packed": Fixed(rng.integers(0, 256, (6, -(-3 * bits // 8))), np.uint8),
        "float": Fixed(8 + normal(6, 3)),
    }.get(zero_points)
    inputs = normal(2, 3, 80), Fixed(b), Fixed(scales(6, 3)), zeros, None, weights(6)
    check(backend, "MatMulNBits", *inputs, K=80, N=6, bits=bits, block_size=32)


def test_matmul_n_bits_with_blocks_out_of_order(backend):
    rng = np.random.default_rng(0)
    b, order = rng.integers(0, 256, (6, 3, 16), np.uint8), rng.permutation(96) // 32
    inputs = normal(3, 96), Fixed(b), Fixed(scales(6, 3)), None, Fixed(order, np.int32)
    check(backend, "MatMulNBits", *inputs, K=96, N=6, bits=4, block_size=32)


def quantised(*shape):
    """An operand of the QLinear operators."""
    return codes(np.uint8, *shape), Fixed(4 * scales(*shape).flat[0]), Fixed(50, np.uint8)


RESULT = Fixed(0.0137, np.float32), Fixed(90, np.uint8)
PROBABILITY = Fixed(1 / 256, np.float32), Fixed(0, np.uint8)
WINDOW = {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1], "strides": [2, 1]}


@pytest.mark.parametrize(
    ("op", "inputs", "attributes"),
    [
        ("Add", [*quantised(2, 3, 5), *quantised(3, 1), *RESULT], {}),
        ("Mul", [*quantised(2, 3, 5), *quantised(5), *RESULT], {}),
        ("Sigmoid", [*quantised(4, 9), *PROBABILITY], {}),
        ("LeakyRelu", [*quantised(4, 9), *RESULT], {"alpha": 0.25}),
        ("Where", [normal(4, 9) > 0, *quantised(4, 9), *quantised(9), *RESULT], {}),
        ("Concat", [*RESULT, *quantised(2, 3), *quantised(2, 5)], {"axis": -1}),
        ("AveragePool", [*quantised(2, 3, 6, 5), *RESULT], WINDOW),
        ("AveragePool", [*quantised(2, 6, 5, 3), *RESULT], {"channels_last": 1, **WINDOW}),
        ("GlobalAveragePool", [*quantised(2, 3, 6, 5), *RESULT], {}),
        ("GlobalAveragePool", [*quantised(2, 6, 5, 3), *RESULT], {"channels_last": 1}),
    ],
)
def test_qlinear_operators(backend, op, inputs, attributes):
    check(backend, f"QLinear{op}", *inputs, **attributes)


@pytest.mark.parametrize("softmax_opset", [11, 13])
def test_qlinear_softmax(backend, softmax_opset):
    x, scale, zero_point = quantised(2, 3, 4)
    stored = {f"p{i}": v.array for i, v in enumerate([scale, zero_point, *PROBABILITY])}
    attributes = {"domain": "com.microsoft", "axis": 1, "opset": softmax_opset}
    node = helper.make_node("QLinearSoftmax", ["x", *stored], ["y"], **attributes)
    model = make_model(node, {"x": x}, {"y": x}, stored)
    actual, expected = (b.session(model).run(None, {"x": x}) for b in (backend, OnnxRuntime))
    assert_same(actual, expected)


@pytest.mark.parametrize("result", [[], RESULT])
def test_qgemm(backend, result):
    b = map(Fixed, [codes(np.int8, 6, 20), scales(6) / 9, np.zeros(6, np.int8)])
    c = Fixed(999 * normal(6), np.int32)
    check(backend, "QGemm", *quantised(3, 20), *b, c, *result, transB=1, alpha=0.5)


def test_empty_batches(backend):
    x = normal(0, 4, 8)
    for op, inputs, attributes in [
        ("Attention", [x, weights(8, 24), weights(24), np.int32([])], {"num_heads": 2}),
        ("MultiHeadAttention", [x, x, x], {"num_heads": 2}),
        ("SkipLayerNormalization", [x, x, weights(8)], {}),
        ("DynamicQuantizeMatMul", [x, Fixed(codes(np.int8, 8, 8)), scales()], {}),
    ]:
        assert_same(run(backend, op, *inputs, **attributes, **CONTRIB), x)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"num_heads": 0}, "num_heads must be positive"),
        ({"num_heads": 3}, "8 features do not split into 3"),
        ({"num_heads": 2, "qkv_hidden_sizes": [8, 8, 10]}, "must add up to"),
        ({"num_heads": 2, "do_rotary": 1}, "do_rotary is not supported"),
    ],
)
def test_a_bad_attention_is_refused(backend, attributes, message):
    with pytest.raises(subito.errors.Error, match=message):
        run(backend, "Attention", normal(1, 2, 8), weights(8, 24), **attributes, **CONTRIB)
