"""cuDNN and cuBLASLt, each forced on the steps that it accepts, against ONNX Runtime.

A failing test's captured standard error tells why a library declined.
"""

import numpy as np
import onnxruntime
import pytest
from onnx.helper import make_node

import subito
from kernel_checks import ARITHMETIC, integers, model_of, normal
from test_kernels import CONVOLUTIONS, SIZES, TRANSPOSED


def open_session(cuda, model, family, arithmetic, **options):
    options.setdefault("cudnn_conv_algo_search", "HEURISTIC")
    return cuda.session(model, kernels=family, **ARITHMETIC[arithmetic][0], **options)


@pytest.fixture(autouse=True)
def reasons(monkeypatch):
    monkeypatch.setenv("SUBITO_DUMP", "tuning")


def check(cuda, family, arithmetic, nodes, inputs, weights, draw=integers, opset=21, **options):
    """Runs a tuned model through graph replays, on new buffers each time. Returns the number of
    steps of a run that were the library's."""
    model = model_of(nodes, inputs, weights, opset)
    session = open_session(cuda, model, family, arithmetic, **options)
    peer = onnxruntime.InferenceSession(model.SerializeToString())
    session.tune({name: tuple(shape) for name, shape in inputs.items()})
    runs, kept, plans = 4, [], session.counters()["library_plans"]
    for run in range(runs):
        feeds = {name: draw(dims, [run, i]) for i, (name, dims) in enumerate(inputs.items())}
        (expected,) = peer.run(None, feeds)
        binding = session.io_binding()
        for name, value in feeds.items():
            binding.bind_ortvalue_input(name, subito.OrtValue.ortvalue_from_numpy(value, "cuda", 0))
        result = subito.OrtValue.ortvalue_from_numpy(np.zeros_like(expected), "cuda", 0)
        binding.bind_ortvalue_output("y", result)
        session.run_with_iobinding(binding)
        kept.append(binding)
        limit = ARITHMETIC[arithmetic][1] * np.nanmax(np.abs(expected))
        np.testing.assert_allclose(result.numpy(), expected, rtol=0, atol=limit)
    counters = session.counters()
    assert counters["candidates_rejected"] == counters["tuning_failures"] == 0
    assert counters["library_plans"] == plans >= min(counters.get(f"{family}_steps", 0), 1)
    assert counters["cudnn_steps"] + counters["cublaslt_steps"] == counters.get(
        f"{family}_steps", 0
    )
    return counters.get(f"{family}_steps", 0) // runs


def depthwise_copy(source, target, channels, rank):
    weights = np.zeros([channels, 1] + [3] * rank, np.float32)
    weights[(..., *[1] * rank)] = 1
    node = make_node("Conv", [source, f"to_{target}"], [target], group=channels, pads=[1, 1] * rank)
    return node, {f"to_{target}": weights}


def convolution(op, case, activation="LeakyRelu", residual=False, size=0):
    """Copies that no library takes keep its input and result channels-last and narrow."""
    channels, outputs, taps, attributes = case
    groups = attributes.get("group", 1)
    leading = [outputs, channels // groups] if op == "Conv" else [channels, outputs // groups]
    first, first_weights = depthwise_copy("x", "p", channels, len(taps))
    last, last_weights = depthwise_copy("v", "y", outputs, len(taps))
    nodes = [
        first,
        make_node(op, ["p", "w", "bias"], ["t"], **attributes),
        make_node("Add", ["t", "p"], ["u"]) if residual else make_node("Identity", ["t"], ["u"]),
        make_node(activation, ["u"], ["v"]),
        last,
    ]
    weights = {"w": integers(leading + taps), "bias": integers([outputs], 3)}
    inputs = {"x": [2, channels, *SIZES[len(taps)][size]]}
    return nodes, inputs, weights | first_weights | last_weights


def product(activation="Relu", residual=False, k=256, n=256):
    """The second of three products neither reads nor writes the caller's buffers."""
    attributes = {"approximate": "tanh"} if activation == "Gelu" else {}
    nodes = [
        make_node("MatMul", ["x", "in"], ["p"]),
        make_node("MatMul", ["p", "w"], ["s"]),
        make_node("Add", ["s", "bias"], ["t"]),
        make_node("Add", ["t", "p"], ["u"]) if residual else make_node("Identity", ["t"], ["u"]),
        make_node(activation, ["u"], ["v"], **attributes),
        make_node("MatMul", ["v", "out"], ["y"]),
    ]
    weights = {"w": integers([k, n]), "bias": integers([n], 3)}
    weights |= {
        "in": np.eye(k, dtype=np.float32)[::-1].copy(),
        "out": np.eye(n, dtype=np.float32)[::-1].copy(),
    }
    return nodes, {"x": [3, 50, k]}, weights


@pytest.fixture(scope="module")
def cudnn(request, cuda):
    inputs = dict.fromkeys("qkv", (1, 1, 64, 64))
    return needs(request, cuda, "cudnn", make_node("Attention", list(inputs), ["y"]), inputs)


@pytest.fixture(scope="module")
def cublaslt(request, cuda):
    inputs = dict.fromkeys("ab", (64, 64))
    return needs(request, cuda, "cublaslt", make_node("MatMul", list(inputs), ["y"]), inputs)


def needs(request, cuda, family, node, inputs):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUBITO_DUMP", "tuning")
        if check(cuda, family, "fp16", [node], inputs, {}, normal, opset=23) == 0:
            required = request.config.getoption("require_gpu")
            (pytest.fail if required else pytest.skip)(f"{family} is not usable")
    return cuda


@pytest.mark.parametrize(
    ("arithmetic", "case"),
    [("tf32", "3x3"), ("bf16", "3x3")]
    + [("fp16", case) for case in ["deep", "uneven", "pointwise", "groups", "3-D"]],
)
def test_conv(cudnn, arithmetic, case):
    assert check(cudnn, "cudnn", arithmetic, *convolution("Conv", CONVOLUTIONS[case])) == 1


@pytest.mark.parametrize("case", ["overlapping", "1-D", "dilated", "groups"])
def test_conv_transpose(cudnn, case):
    model = convolution("ConvTranspose", TRANSPOSED[case], "Identity")
    steps = check(cudnn, "cudnn", "fp16", *model)
    assert steps == 1 or case != "1-D"


@pytest.mark.parametrize("case", ["stem", "odd channels"])
def test_conv_is_right_whether_or_not_cudnn_takes_it(cudnn, case):
    check(cudnn, "cudnn", "fp16", *convolution("Conv", CONVOLUTIONS[case]))


@pytest.mark.parametrize(
    ("activation", "fuse"), [("Relu", 1), ("Relu", 0), ("Gelu", 1), ("Softsign", 1)]
)
def test_conv_with_bias_residual_and_activation(cudnn, activation, fuse, capfd):
    model = convolution("Conv", (64, 64, [3, 3], {"pads": [1] * 4}), activation, residual=True)
    steps = check(cudnn, "cudnn", "fp16", *model, fuse_conv_bias=fuse)
    log = capfd.readouterr().err
    assert steps == 1, log
    assert f"winner: {'fused' if fuse and activation != 'Softsign' else 'unfused'}" in log


@pytest.mark.parametrize(
    ("option", "value", "steps"),
    [
        ("cudnn_conv1d_pad_to_nc1d", 1, 1),
        ("cudnn_conv_algo_search", "EXHAUSTIVE", 1),
        ("cudnn_conv_use_max_workspace", 0, 1),
        ("enable_cuda_graph", 0, 1),
        ("prefer_nhwc", 0, 0),
    ],
)
def test_options(cudnn, option, value, steps):
    model = convolution("Conv", CONVOLUTIONS["1-D"], size=1)
    assert check(cudnn, "cudnn", "fp16", *model, **{option: value}) == steps


@pytest.mark.parametrize(
    ("arithmetic", "head", "key_heads", "queries", "causal"),
    [("fp16", 64, 2, 197, 1), ("bf16", 128, 4, 5, 0)],
)
def test_attention(cudnn, arithmetic, head, key_heads, queries, causal):
    keys = [2, key_heads, 197, head]
    inputs = {"q": [2, 4, queries, head], "k": keys, "v": keys}
    nodes = [make_node("Attention", list(inputs), ["y"], is_causal=causal)]
    assert check(cudnn, "cudnn", arithmetic, nodes, inputs, {}, normal, opset=23) == 1


@pytest.mark.parametrize(
    ("arithmetic", "activation", "residual"),
    [("fp16", "Gelu", True), ("tf32", "Relu", False), ("bf16", "Identity", True)],
)
def test_matmul(cublaslt, arithmetic, activation, residual, capfd):
    steps = check(cublaslt, "cublaslt", arithmetic, *product(activation, residual))
    log = capfd.readouterr().err
    assert steps == 3, log
    assert ("winner: unfused" in log) == (activation == "Relu")


@pytest.mark.parametrize(("a", "b"), [([2, 3, 50, 24], [2, 3, 24, 40]), ([1, 37], [37, 19])])
def test_matmul_of_two_inputs(cublaslt, a, b):
    nodes = [make_node("MatMul", ["a", "b"], ["y"])]
    assert check(cublaslt, "cublaslt", "fp16", nodes, {"a": a, "b": b}, {}) == 1


def test_conv_without_tf32_is_exact(cudnn):
    model = convolution("Conv", CONVOLUTIONS["3x3"], "Relu", size=1)
    assert check(cudnn, "cudnn", "float32", *model, normal) == 1


def test_matmul_without_tf32_is_exact(cublaslt):
    assert check(cublaslt, "cublaslt", "float32", *product(), normal) == 3


@pytest.mark.parametrize(("family", "arithmetic"), [("cudnn", "fp16"), ("cublaslt", "tf32")])
def test_relu_passes_nan_on(request, family, arithmetic):
    case = product() if family == "cublaslt" else convolution("Conv", CONVOLUTIONS["3x3"], "Relu")
    nodes, inputs, weights = case
    model = model_of(nodes, inputs, weights)
    session = open_session(request.getfixturevalue(family), model, family, arithmetic)
    feeds = {"x": np.full(inputs["x"], np.nan, np.float32)}
    session.tune(feeds)
    assert np.isnan(session.run(None, feeds)[0]).all()
    assert session.counters()[f"{family}_steps"] > 0


def test_winners_are_kept_on_disk(cudnn, monkeypatch, tmp_path):
    monkeypatch.delenv("SUBITO_DUMP")
    monkeypatch.setenv("SUBITO_CACHE_DIR", str(tmp_path))
    inputs = dict.fromkeys("qkv", (2, 4, 100, 64))
    model = [make_node("Attention", list(inputs), ["y"])], inputs, {}, normal, 23

    def files():
        return {path: path.stat().st_ino for path in tmp_path.rglob("*")}

    steps = check(cudnn, "cudnn", "fp16", *model)
    written = files()
    assert check(cudnn, "cudnn", "fp16", *model) == steps > 0
    assert files() == written


def test_own_kernels_use_no_library(cuda):
    assert check(cuda, "own", "fp16", *product()) == 0
