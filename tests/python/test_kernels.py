"""The heavy kernels in every arithmetic, over ragged sizes, against ONNX Runtime.

Operands are small integers, which float16, bfloat16 and TF32 hold exactly, so products must be
right to the last bit that the result's type keeps.
"""

import numpy as np
import pytest
from onnx.helper import make_node

from kernel_checks import (
    check,
    every_arithmetic,
    feeds_for,
    integers,
    normal,
    sixteenths,
)
from models import make_model


def with_epilogue(anchor, channels, rank):
    bias = integers([channels] + [1] * (rank - 2), 3)
    return [
        anchor,
        make_node("Add", ["t", "bias"], ["u"]),
        make_node("LeakyRelu", ["u"], ["y"], alpha=0.5),
    ], bias


@every_arithmetic
@pytest.mark.parametrize(("k", "n"), [(64, 128), (1, 1), (37, 19), (1544, 72), (200, 1000)])
def test_matmul_with_weights(backend, arithmetic, k, n):
    nodes, bias = with_epilogue(make_node("MatMul", ["x", "w"], ["t"]), n, 2)
    requests = [{"b": b, "m": m} for b, m in [(1, 1), (2, 33), (1, 129), (7, 701)]]
    check(
        backend,
        arithmetic,
        nodes,
        {"x": ["b", "m", k]},
        {"w": integers([k, n]), "bias": bias},
        requests,
    )


@every_arithmetic
@pytest.mark.parametrize(
    ("a", "b"),
    [
        (["b", 3, "m", "k"], ["b", 3, "k", "n"]),
        (["b", 1, "m", 24], [3, 24, "n"]),
        (["m", 40], ["b", 40, 16]),
        ([2, 1, "b", "m", 8], [3, 1, 8, 5]),
    ],
)
def test_matmul_of_two_inputs(backend, arithmetic, a, b):
    requests = [{"b": 2, "m": 5, "k": 3, "n": 7}, {"b": 3, "m": 150, "k": 301, "n": 66}]
    check(
        backend,
        arithmetic,
        [make_node("MatMul", ["a", "w"], ["y"])],
        {"a": a, "w": b},
        {},
        requests,
    )


@every_arithmetic
def test_matmul_with_the_batch_inside_the_sequence(backend, arithmetic):
    nodes = [
        make_node("Transpose", ["x"], ["t"], perm=[1, 0, 2]),
        make_node("MatMul", ["t", "w"], ["y"]),
    ]
    requests = [{"b": 1, "m": 200}, {"b": 5, "m": 33}]
    check(backend, arithmetic, nodes, {"x": ["b", "m", 80]}, {"w": integers([80, 72])}, requests)


# Input channels, output channels, taps, attributes.
CONVOLUTIONS = {
    "3x3": (64, 96, [3, 3], {"pads": [1, 1, 1, 1]}),
    "uneven": (24, 40, [2, 3], {"pads": [0, 2, 1, 0], "strides": [2, 3], "dilations": [3, 1]}),
    "pointwise": (72, 24, [1, 1], {}),
    "strided pointwise": (128, 64, [1, 1], {"strides": [2, 2]}),
    "deep": (256, 32, [3, 3], {"auto_pad": "SAME_UPPER", "strides": [2, 2]}),
    "stem": (3, 32, [7, 7], {"pads": [3, 3, 3, 3], "strides": [2, 2]}),
    "patches": (3, 48, [4, 4], {"strides": [4, 4]}),
    "odd channels": (13, 5, [3, 3], {"pads": [1, 0, 0, 1]}),
    "groups": (96, 48, [3, 3], {"group": 2, "pads": [1, 1, 1, 1]}),
    "many groups": (96, 48, [3, 3], {"group": 24, "pads": [1, 1, 1, 1]}),
    "small groups": (12, 18, [3, 3], {"group": 3}),
    "depthwise": (40, 40, [5, 5], {"group": 40, "pads": [2, 2, 2, 2]}),
    "strided depthwise": (6, 6, [3, 3], {"group": 6, "pads": [1, 0, 1, 1], "strides": [2, 2]}),
    "long depthwise": (16, 16, [15], {"group": 16, "pads": [14, 0], "dilations": [2]}),
    "1-D": (32, 32, [11], {"pads": [25, 25], "dilations": [5]}),
    "waveform": (1, 64, [10], {"strides": [5]}),
    "long stride": (16, 8, [3], {"strides": [9]}),
    "3-D": (16, 24, [3, 2, 3], {"pads": [1, 0, 2, 1, 1, 0], "strides": [1, 2, 1]}),
}
TRANSPOSED = {
    "doubling": (64, 32, [2, 2], {"strides": [2, 2]}),
    "overlapping": (
        32,
        20,
        [4, 3],
        {"strides": [2, 2], "pads": [1, 0, 1, 1], "output_padding": [0, 1]},
    ),
    "1-D": (64, 32, [8], {"strides": [4], "pads": [2, 2]}),
    "dilated": (8, 3, [3, 2], {"strides": [2, 1], "dilations": [3, 2]}),
    "depthwise": (40, 40, [12], {"group": 40, "strides": [2], "pads": [5, 5]}),
    "groups": (32, 12, [3], {"group": 2, "strides": [3], "pads": [0, 2]}),
    "3-D": (8, 8, [2, 3, 2], {"strides": [2, 1, 3]}),
}
SIZES = {1: [[61], [4001]], 2: [[8, 9], [61, 70]], 3: [[3, 4, 5], [9, 12, 17]]}


def check_convolution(backend, arithmetic, op, case, **how):
    inputs, outputs, taps, attributes = case
    groups = attributes.get("group", 1)
    leading = [outputs, inputs // groups] if op == "Conv" else [inputs, outputs // groups]
    nodes, bias = with_epilogue(
        make_node(op, ["x", "w"], ["t"], **attributes), outputs, 2 + len(taps)
    )
    axes = ["n", "d", "h", "w"][: 1 + len(taps)]
    requests = [
        dict(zip(axes, [n, *size], strict=True))
        for n, size in zip([1, 5], SIZES[len(taps)], strict=True)
    ]
    weights = {"w": integers(leading + taps), "bias": bias}
    return check(
        backend, arithmetic, nodes, {"x": ["n", inputs, *axes[1:]]}, weights, requests, **how
    )


@every_arithmetic
@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_conv(backend, arithmetic, case):
    check_convolution(backend, arithmetic, "Conv", CONVOLUTIONS[case])


@every_arithmetic
@pytest.mark.parametrize("case", TRANSPOSED)
def test_conv_transpose(backend, arithmetic, case):
    check_convolution(backend, arithmetic, "ConvTranspose", TRANSPOSED[case])


def check_attention(backend, arithmetic, head, value, key_heads, masking, **how):
    inputs = {
        "q": ["b", 4, "s", head],
        "k": ["b", key_heads, "t", head],
        "v": ["b", key_heads, "t", value],
    }
    if masking == "mask":
        inputs["mask"] = ["b", 1, "s", "t"]
    nodes = [make_node("Attention", list(inputs), ["y"], is_causal=int(masking == "causal"))]
    if masking == "bias":
        inputs["table"] = [1, "s", "t", 4]
        nodes[0].input.append("mask")
        nodes.insert(0, make_node("Transpose", ["table"], ["mask"], perm=[0, 3, 1, 2]))
    sizes = [(2, 5, 7), (1, 1, 300), (9, 197, 197), (3, 520, 650)]
    requests = [{"b": b, "s": s, "t": t} for b, s, t in sizes]
    return check(backend, arithmetic, nodes, inputs, {}, requests, sixteenths, opset=23, **how)


@every_arithmetic
@pytest.mark.parametrize(
    ("head", "value", "key_heads", "masking"),
    [
        (64, 64, 4, None),
        (64, 64, 2, "causal"),
        (32, 48, 4, "mask"),
        (10, 6, 1, "mask"),
        (64, 64, 4, "bias"),
        (128, 128, 4, "causal"),
    ],
)
def test_attention(backend, arithmetic, head, value, key_heads, masking):
    check_attention(backend, arithmetic, head, value, key_heads, masking)


@pytest.mark.parametrize("op", ["Softmax", "ReduceSum", "ReduceMax", "LayerNormalization"])
@pytest.mark.parametrize("dims", [["a", 768], ["a", 5], ["a", "b"], ["b", 40, "a"], ["b", "a", 24]])
def test_folds_along_rows_and_columns(backend, op, dims):
    weights = {}
    if op.startswith("Reduce"):
        weights = {"axes": np.array([1])}
    elif op == "LayerNormalization":
        weights = {"scale": np.ones([1], np.float32)}
    attributes = {} if op.startswith("Reduce") else {"axis": 1}
    nodes = [make_node(op, ["x", *weights], ["y"], **attributes)]
    requests = [{"a": a, "b": b} for a, b in [(2, 3), (1, 1), (3001, 2), (7, 1030)]]
    check(backend, "float32", nodes, {"x": dims}, weights, requests)


@pytest.mark.parametrize("arithmetic", ["float32", "tf32", "fp16"])
@pytest.mark.parametrize("case", ["deep", "uneven", "depthwise", "causal", "mask"])
def test_every_candidate_of_the_tuner_is_right(cuda, arithmetic, case, monkeypatch):
    monkeypatch.setenv("SUBITO_DUMP", "tuning")
    if case in ("causal", "mask"):
        head, value = (64, 64) if case == "causal" else (80, 72)
        session = check_attention(cuda, arithmetic, head, value, 2, case, tune=True)
    else:
        session = check_convolution(cuda, arithmetic, "Conv", CONVOLUTIONS[case], tune=True)
    assert session.counters()["shapes_tuned"] >= 2
    assert session.counters()["candidates_rejected"] == 0


@pytest.mark.parametrize("arithmetic", ["tf32", "fp16"])
@pytest.mark.parametrize(
    ("op", "weights", "attributes"),
    [
        ("Conv", [72, 40, 1, 1], {}),
        ("Conv", [256, 40, 3, 3], {"pads": [1, 1, 1, 1]}),
        ("ConvTranspose", [40, 18, 2, 2], {"strides": [2, 2]}),
    ],
)
def test_candidates_for_many_tiles_are_right(
    cuda, arithmetic, op, weights, attributes, monkeypatch, capfd
):
    monkeypatch.setenv("SUBITO_DUMP", "tuning")
    nodes = [
        make_node(op, ["x", "w"], ["t"], **attributes),
        make_node("MaxPool", ["t"], ["y"], kernel_shape=[2, 2]),
    ]
    session = check(
        cuda,
        arithmetic,
        nodes,
        {"x": ["n", 40, 101, 103]},
        {"w": integers(weights)},
        [{"n": 6}],
        tune=True,
    )
    assert capfd.readouterr().err.count(" us ") > 4
    assert session.counters()["candidates_rejected"] == 0


@pytest.mark.parametrize("arithmetic", ["tf32", "fp16"])
@pytest.mark.parametrize(
    ("op", "x", "weights", "attributes"),
    [
        ("Conv", [64, 99, 103], [64, 64, 3, 3], {"pads": [1, 1, 1, 1]}),
        ("Conv", [200, 65, 61], [120, 200, 2, 3], {"pads": [0, 2, 1, 0], "dilations": [3, 1]}),
        ("Conv", [24, 120, 111], [3, 24, 5, 5], {"pads": [2, 2, 2, 2]}),
        ("Conv", [3, 201, 230], [32, 3, 7, 7], {"pads": [3, 3, 3, 3], "strides": [2, 2]}),
        ("Conv", [32, 20001], [32, 32, 11], {"pads": [25, 25], "dilations": [5]}),
        ("ConvTranspose", [48, 9001], [48, 10, 8], {"strides": [4], "pads": [2, 2]}),
    ],
)
def test_candidates_that_share_loads_between_taps_are_right(
    cuda, arithmetic, op, x, weights, attributes, monkeypatch, capfd
):
    monkeypatch.setenv("SUBITO_DUMP", "tuning")
    outputs = weights[0 if op == "Conv" else 1]
    anchor = make_node(op, ["x", "w"], ["t"], **attributes)
    nodes, bias = with_epilogue(anchor, outputs, len(weights))
    constants = {"w": integers(weights), "bias": bias}
    session = check(cuda, arithmetic, nodes, {"x": ["n", *x]}, constants, [{"n": 7}], tune=True)
    timed = capfd.readouterr().err
    assert " halo" in timed or " consumers " not in timed  # Only Hopper has either.
    assert session.counters()["candidates_rejected"] == 0


@pytest.mark.parametrize("arithmetic", ["tf32", "fp16"])
@pytest.mark.parametrize(("weights", "open_axes"), [([64, 64, 3, 3], "hw"), ([32, 32, 7], "w")])
def test_one_session_serves_a_convolution_from_no_input_to_a_large_one(
    cuda, arithmetic, weights, open_axes
):
    anchor = make_node("Conv", ["x", "w"], ["t"], pads=[4] * 2 * len(open_axes))
    nodes, bias = with_epilogue(anchor, weights[0], len(weights))
    sides = [1, 2, 9, 30, 67, 101, 190, 333]
    requests = [{"h": side, "w": side + 3 if "h" in open_axes else side**2} for side in sides]
    inputs, constants = {"x": [2, weights[1], *open_axes]}, {"w": integers(weights), "bias": bias}
    session = check(cuda, arithmetic, nodes, inputs, constants, requests)
    (y,) = session.run(None, feeds_for(inputs, {"h": 0, "w": 0}, integers))
    assert y.size > 0 and (y == np.where(bias < 0, bias / 2, bias)).all()


@pytest.mark.parametrize(("arithmetic", "channels", "taps"), [("tf32", 256, 3), ("fp16", 128, 11)])
def test_convolutions_that_differ_only_in_dilation_are_tuned_apart(
    cuda, arithmetic, channels, taps
):
    """The weights fit in shared memory beside the narrow patches, and not beside the wide ones."""
    dilations = [1, 3, 5, 13]
    nodes = [
        make_node("Conv", [f"x{d}", "w"], [f"t{d}"], dilations=[d], pads=[d * (taps // 2)] * 2)
        for d in dilations
    ]
    nodes.append(make_node("Concat", [f"t{d}" for d in dilations], ["t"], axis=0))
    nodes.append(make_node("MaxPool", ["t"], ["y"], kernel_shape=[2]))
    inputs = {f"x{d}": [1, channels, "n"] for d in dilations}
    weights = {"w": integers([channels, channels, taps])}
    check(cuda, arithmetic, nodes, inputs, weights, [{"n": 3844}, {"n": 20000}], tune=True)


def test_a_deterministic_scatter_adds_in_order(cuda):
    updates = normal([500, 12]) * 1000
    rows = np.random.default_rng(1).integers(0, 3, [500, 1])
    feeds = {"x": normal([3, 12]), "rows": rows, "updates": updates}
    model = make_model(make_node("ScatterND", list(feeds), ["y"], reduction="add"), feeds, ["y"])
    expected = feeds["x"].copy()
    np.add.at(expected, rows[:, 0], updates)
    (actual,) = cuda.session(model, deterministic=True).run(None, feeds)
    np.testing.assert_array_equal(actual, expected)


@every_arithmetic
def test_a_product_with_many_columns_of_tiles(backend, arithmetic):
    """Its tiles go in bands of rows, of which the last is lower."""
    nodes, weights = [make_node("MatMul", ["x", "w"], ["y"])], {"w": integers([40, 6500])}
    check(backend, arithmetic, nodes, {"x": ["m", 40]}, weights, [{"m": 70}, {"m": 2200}])


@pytest.mark.parametrize("rows", [2049, 4096])
def test_candidates_that_multicast_are_right(cuda, rows, monkeypatch):
    monkeypatch.setenv("SUBITO_DUMP", "tuning")
    nodes, weights = [make_node("MatMul", ["x", "w"], ["y"])], {"w": integers([1000, 3400])}
    session = check(cuda, "fp16", nodes, {"x": ["m", 1000]}, weights, [{"m": rows}], tune=True)
    assert session.counters()["candidates_rejected"] == 0


def test_a_norm_with_a_warp_for_each_row_is_right(cuda, monkeypatch):
    monkeypatch.setenv("SUBITO_DUMP", "tuning")
    nodes = [make_node("LayerNormalization", ["x", "w", "w"], ["y"])]
    weights = {"w": integers([520])}
    session = check(cuda, "float32", nodes, {"x": ["m", 520]}, weights, [{"m": 3001}], tune=True)
    assert session.counters()["candidates_rejected"] == 0


@pytest.mark.parametrize("pads", [[1, 1, 1, 1], [0, 0, 0, 0], [2, 0, 1, 3]])
@pytest.mark.parametrize(("inputs", "outputs"), [(32, 32), (37, 150), (530, 41)])
def test_three_by_three_with_many_channels(backend, inputs, outputs, pads):
    """On the CPU these take Winograd's tiles of two by two, which odd sizes leave ragged."""
    nodes = [make_node("Conv", ["x", "w", "b"], ["y"], pads=pads)]
    weights = {"w": integers([outputs, inputs, 3, 3]), "b": integers([outputs])}
    requests = [dict(zip("nhw", it, strict=True)) for it in [(1, 3, 3), (3, 7, 8), (1, 30, 45)]]
    check(backend, "float32", nodes, {"x": ["n", inputs, "h", "w"]}, weights, requests)


@pytest.mark.parametrize("dims", [["a", "b", 16], ["b", 530], ["a", "b", 5, 9]])
def test_running_sums_down_columns(backend, dims):
    nodes = [make_node("CumSum", ["x", "axis"], ["y"])]
    requests = [{"a": a, "b": b} for a, b in [(1, 1), (3, 37), (2, 1500)]]
    check(backend, "float32", nodes, {"x": dims}, {"axis": np.array(dims.index("b"))}, requests)
