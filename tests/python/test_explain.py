"""What runs where: `explain` in Python and on the command line, and the verbose log."""

import json
import re
import sys

import numpy as np
import onnx
import onnxruntime
import pytest

import subito
from programs import EXAMPLE, SUBITO, run
from random_graphs import RandomGraph
from text_models import floats, ints, parse


def with_weights(model, **shapes):
    for name, shape in shapes.items():
        weight = np.abs(floats(*shape, seed=len(model.graph.initializer)))
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    return model


def all_nodes(graph):
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from all_nodes(attribute.g)


def explain(backend, model, inputs, **options):
    """The explanation, checked for what always holds, and its nodes by their first outputs."""
    told = backend.session(model, **options).explain(inputs)
    listed = sorted((it["op_type"], it["output"]) for it in told["nodes"])
    assert listed == sorted((it.op_type, it.output[0]) for it in all_nodes(model.graph))
    assert len({it["name"] for it in told["kernels"]}) == len(told["kernels"])
    pairs = {(k, n) for k, kernel in enumerate(told["kernels"]) for n in kernel["nodes"]}
    assert pairs == {(k, n) for n, node in enumerate(told["nodes"]) for k in node["kernels"]}
    for node in told["nodes"]:
        assert (node["role"] == "kernel") == bool(node["kernels"]) != bool(node["reason"])
    return told, {it["output"]: it for it in told["nodes"]}


def roles(nodes):
    return {output: it["role"] for output, it in nodes.items()}


def fused(told, kind):
    """The outputs of the nodes in each kernel of a kind."""
    kernels = [it for it in told["kernels"] if it["kind"] == kind]
    return [{told["nodes"][index]["output"] for index in it["nodes"]} for it in kernels]


def evaluate(formula, sizes):
    return eval(formula, {"div": lambda a, b: a // b}, sizes)


def test_every_role(backend):
    model = parse("""g (float[batch, frames] x) => (float[] y) {
        one = Constant<value = float {1}>()
        two = Add(one, one)
        same = Identity(x)
        unchanged = Mul(same, one)
        scaled = Pow(two, unchanged)
        measured = Exp(x)
        shape = Shape(measured)
        flat = Flatten<axis = 0>(scaled)
        back = Reshape(flat, shape)
        other = Sin(x)
        both = Concat<axis = 1>(back, other)
        unused = Cos(x)
        y = Softmax(both)
    }""")
    told, nodes = explain(backend, model, {"x": (3, 5)})
    assert roles(nodes) == {
        **dict.fromkeys(["one", "two"], "folded"),
        **dict.fromkeys(["same", "flat", "back", "both"], "view"),
        **dict.fromkeys(["unchanged", "measured", "unused"], "not_needed"),
        **dict.fromkeys(["scaled", "other", "y"], "kernel"),
        "shape": "sizes",
    }
    assert {it["provider"] for it in told["nodes"]} == {backend.provider}
    assert told["inputs"] == [{"name": "x", "dtype": "float32", "shape": ["batch", "frames"]}]
    assert told["outputs"] == [{"name": "y", "dtype": "float32", "shape": ["batch", "2*frames"]}]
    assert told["sizes"] == {"batch": 3, "frames": 5}


def test_lookups_and_joins_that_come_to_strides_are_views(backend):
    model = parse("""g (float[n, 4] x) => (float[] y) <int64 one = {1}, int64[2] halves = {4, 4}> {
        grown = Exp(x)
        joined = Concat<axis = 1>(grown, x)
        left, right = Split<axis = 1>(joined, halves)
        column = Gather<axis = 1>(left, one)
        y = Sin(column)
    }""")
    _, nodes = explain(backend, model, {})
    assert [nodes[it]["role"] for it in ["joined", "left", "column"]] == ["view"] * 3


@pytest.mark.parametrize("level", ["none", "all"])
def test_in_random_graphs_each_product_and_window_is_in_its_kind_of_kernel(cpu, level):
    kinds = {"Conv": {"conv"}, "MatMul": {"matmul", "attention"}, "MaxPool": {"pool"}}
    for seed in range(100):
        graph = RandomGraph(seed, length=3 + seed % 14)
        told, _ = explain(cpu, graph.model(), next(iter(graph.requests()))[0], level=level)
        for node in told["nodes"]:
            assert node["role"] not in ["host", "not_reached"], seed
            if node["op_type"] in kinds and node["role"] == "kernel":
                found = {told["kernels"][it]["kind"] for it in node["kernels"]}
                assert found & kinds[node["op_type"]], seed
        for kernel in told["kernels"]:
            assert kernel["nodes"], seed
            if any(kernel["kind"] in it for it in kinds.values()):
                assert kernel["kind"] in kinds.get(kernel["op_type"], {"attention"}), seed


def test_a_view_that_costs_a_copy_is_a_kernel(backend):
    model = parse("""g (float[n, 4] a, float[n, 4] b) => (float[] turned, float[] joined) {
        turned = Transpose(a)
        joined = Concat<axis = 0>(a, b)
    }""")
    told, nodes = explain(backend, model, {})
    assert set(roles(nodes).values()) == {"kernel"}
    assert {it["kind"] for it in told["kernels"]} == {"copy"}


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_what_a_convolution_absorbs(backend, precision):
    model = parse("""g (float[1, 16, n] x) => (float[] y) <int64[6] pads = {0, 0, 1, 0, 0, 1}> {
        padded = Pad(x, pads)
        conv = Conv(padded, w)
        norm = BatchNormalization(conv, scale, shift, mean, variance)
        y = Relu(norm)
    }""")
    vectors = dict.fromkeys(["scale", "shift", "mean", "variance"], (16,))
    told, _ = explain(
        backend, with_weights(model, w=(16, 16, 3), **vectors), {}, precision=precision
    )
    assert fused(told, "conv") == [{"padded", "conv", "norm", "y"}]
    assert [it["op_type"] for it in told["kernels"] if it["kind"] == "conv"] == ["Conv"]


def test_merged_products_attention_and_gelu(backend):
    model = parse("""g (float[1, 1, n, 64] x) => (float[] y)
            <float root = {1.4142135}, float one = {1}, float half = {0.5}, float scale = {0.125}> {
        q = MatMul(x, wq)
        k = MatMul(x, wk)
        v = MatMul(x, wv)
        turned = Transpose<perm = [0, 1, 3, 2]>(k)
        scores = MatMul(q, turned)
        scaled = Mul(scores, scale)
        weights = Softmax(scaled)
        mixed = MatMul(weights, v)
        h = MatMul(mixed, wo)
        divided = Div(h, root)
        erf = Erf(divided)
        raised = Add(erf, one)
        product = Mul(h, raised)
        y = Mul(product, half)
    }""")
    with_weights(model, **dict.fromkeys(["wq", "wk", "wv", "wo"], (64, 64)))
    told, nodes = explain(backend, model, {}, use_tf32=True)
    gelu = {"divided", "erf", "raised", "product", "y"}
    assert fused(told, "matmul") == [{"q", "k", "v"}, {"h", *gelu}]
    assert fused(told, "attention") == [{"scores", "scaled", "weights", "mixed"}]
    assert [it["op_type"] for it in told["kernels"]] == ["MatMul", "Attention", "MatMul"]
    assert nodes["turned"]["role"] == "view"


def test_a_repeated_node_is_in_its_twins_kernel(backend):
    model = parse("""g (float[n, 8] x, float[8, 8] w) => (float[] first, float[] y) {
        first = MatMul(x, w)
        again = MatMul(x, w)
        y = Softmax<axis = 0>(again)
    }""")
    told, _ = explain(backend, model, {})
    assert fused(told, "matmul") == [{"first", "again"}]


FLOW = """g (float[n] x, int64 count) => (float[] y, int64[] where) <float zero = {0}> {
    total = ReduceSum<keepdims = 0>(x)
    positive = Greater(total, zero)
    chosen = If(positive) <
        then_branch = a () => (float[] t) { t = Neg(x) },
        else_branch = b () => (float[] e) { e = Exp(x) }>
    y = Loop(count, , chosen) <body = c (int64 i, bool go, float[] s) => (bool on, float[] next) {
        on = Identity(go)
        next = Tanh(s)
    }>
    found = NonZero(x)
    where = Concat<axis = 1>(found, found)
}"""


def test_a_request_through_branches_and_loops(backend):
    told, nodes = explain(backend, parse(FLOW), {"x": np.float32([1, 0, 2]), "count": ints(3)})
    assert roles(nodes) == {
        **dict.fromkeys(["total", "positive", "t", "next", "found"], "kernel"),
        **dict.fromkeys(["chosen", "y"], "host"),
        "e": "not_reached",
        **dict.fromkeys(["on", "where"], "view"),
    }
    assert (nodes["t"]["graph"], nodes["next"]["graph"]) == ("chosen/then_branch", "y/body")
    assert told["segments"][told["kernels"][nodes["next"]["kernels"][0]]["segment"]]["runs"] == 3
    assert 'If "chosen"' in told["segments"][0]["end"]
    assert told["outputs"][1]["shape"] == ["1", "2*count(found)"]
    assert told["sizes"]["count(found)"] == 2
    waits = [it["cause"] for it in told["transfers"] if it["kind"] == "wait"]
    if backend.name == "cpu":
        assert not waits
    else:
        assert len(waits) == 3 and '"positive"' in waits[0] and 'NonZero "found"' in waits[1]


def test_before_a_request_nothing_runs_or_is_compiled(backend):
    session = backend.session(parse(FLOW))
    before = session.counters()
    nodes = {it["output"]: it for it in session.explain()["nodes"]}
    assert [nodes[it]["role"] for it in ["total", "t", "y"]] == ["kernel", "not_reached", "host"]
    after = session.counters()
    assert all(after[it] == before[it] for it in ["runs", "programs_built", "variants_built"])


def test_sizes_that_an_input_gives(backend):
    model = parse("""g (float[?] x, int64[1] times) => (float[] y) <int64[1] one = {1}> {
        more = Add(times, one)
        y = Tile(x, more)
    }""")
    told, nodes = explain(backend, model, {"x": (4,), "times": ints([2])})
    assert nodes["more"]["role"] == "sizes"
    assert told["sizes"] == {"shape(x)[0]": 4, "value(times)": 2}
    (formula,) = told["outputs"][0]["shape"]
    assert eval(formula, {"shape": lambda _: [7], "value": lambda _: 4, "x": 0, "times": 0}) == 35


def test_the_formulas_hold_at_other_sizes(backend):
    told, _ = explain(backend, onnx.load(EXAMPLE), {"x": (2, 80, 37)})
    for frames in [1, 6, 50]:
        (y,) = onnxruntime.InferenceSession(EXAMPLE).run(None, {"x": floats(3, 80, frames)})
        sizes = {"batch": 3, "frames": frames}
        assert tuple(evaluate(it, sizes) for it in told["outputs"][0]["shape"]) == y.shape


def test_the_memory_plan(backend):
    model = onnx.load(EXAMPLE)
    told, _ = explain(backend, model, {"x": (2, 80, 37)})
    (segment,) = told["segments"]
    stored = sum(len(it.raw_data) for it in model.graph.initializer)
    assert stored <= segment["weight_bytes"] <= 2 * stored
    temporaries = segment["temporaries"]
    assert len(temporaries) >= 4
    for index, a in enumerate(temporaries):
        assert evaluate(a["formula"], told["sizes"]) == a["bytes"]
        assert a["offset"] + a["bytes"] <= segment["arena_bytes"]
        for b in temporaries[:index]:
            assert (
                b["last_kernel"] < a["first_kernel"]
                or a["offset"] + a["bytes"] <= b["offset"]
                or b["offset"] + b["bytes"] <= a["offset"]
            )


TEXT = """g (string[n] words, float[n] x) => (string[] twice, float[] y) {
    [join] twice = StringConcat(words, words)
    [negate] y = Neg(x)
}"""


def test_text_is_on_the_host(backend):
    _, nodes = explain(backend, parse(TEXT), {})
    assert (nodes["twice"]["role"], nodes["twice"]["provider"]) == ("host", "CPUExecutionProvider")
    assert "text" in nodes["twice"]["reason"] and nodes["y"]["provider"] == backend.provider


def test_the_copies_and_waits_of_a_gpu(mock_gpu):
    command = [SUBITO, "explain", EXAMPLE, "--shape", "1x80x8", "--device", "cuda", "--json"]
    transfers = json.loads(run(*command, **mock_gpu).stdout)["transfers"]
    moved = [(it["kind"], it["count"], it["bytes"]) for it in transfers]
    assert moved == [("upload", 1, 2560), ("download", 1, 2560), ("wait", 1, 0)]
    assert '"x"' in transfers[0]["cause"] and '"y"' in transfers[1]["cause"]


def test_the_command_and_python_agree(backend):
    command = [SUBITO, "explain", EXAMPLE, "--device", backend.name, "--shape", "1x80x8"]
    told = backend.session(EXAMPLE, use_tf32=True).explain({"x": (1, 80, 8)})
    assert json.loads(run(*command, "--json").stdout) == told
    everything = run(*command, "--all").stdout
    assert all(it["name"] in everything for it in told["nodes"])
    assert all(it["formula"] in everything for it in told["segments"][0]["temporaries"])


def test_a_thousand_nodes_fit_a_screen(tmp_path):
    lines = [f"a{i} = Softmax<axis = {i % 2}>(b{i})  b{i + 1} = Sin(a{i})" for i in range(500)]
    onnx.save(
        parse(f"g (float[n, m] b0) => (float[] b500) {{ {' '.join(lines)} }}"), tmp_path / "m"
    )
    printed = run(SUBITO, "explain", tmp_path / "m", "--device", "cpu").stdout.splitlines()
    assert printed[1] == "1000 nodes in 500 kernels on CPUExecutionProvider" and len(printed) < 40


def test_made_up_inputs_that_fail_leave_what_is_known_at_load(tmp_path):
    model = parse("""g (float[3] x, int64[1] i) => (float[] y) <int64[1] far = {9}> {
        j = Add(i, far)
        y = Gather(x, j)
    }""")
    onnx.save(model, tmp_path / "m")
    done = run(SUBITO, "explain", tmp_path / "m")
    assert "made-up inputs do not suit" in done.stderr and "2 nodes in 1 kernel" in done.stdout
    run(SUBITO, "explain", tmp_path / "m", "--shape", "i=1", status=1)


def placements(log):
    """The messages from "Node placements" on, without what either library puts before them."""
    return re.findall(r"(?:subito:|ToAnEp\]) (Node placements| .*?)(?:\x1b\[m)?$", log, re.M)


def test_the_verbose_log_is_onnx_runtimes(capfd):
    model = parse("""g (float[n] x) => (float[] y) {
        one = Constant<value = float {1}>()
        more = Add(x, one)
        y = Exp(more)
    }""")
    logs = []
    for library in [onnxruntime, subito]:
        options = library.SessionOptions()
        options.log_severity_level = 0
        library.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        logs.append(placements(capfd.readouterr().err))
    assert logs[0] == logs[1] and len(logs[0]) == 2


def test_the_verbose_log_lists_the_nodes_of_two_providers(mock_gpu, tmp_path):
    onnx.save(parse(TEXT), tmp_path / "m")
    code = "import subito; subito.set_default_logger_severity(0); subito.InferenceSession('m')"
    assert placements(run(sys.executable, "-c", code, cwd=tmp_path, **mock_gpu).stderr) == [
        "Node placements",
        " Node(s) placed on [CPUExecutionProvider]. Number of nodes: 1",
        "  StringConcat (join)",
        " Node(s) placed on [CUDAExecutionProvider]. Number of nodes: 1",
        "  Neg (negate)",
    ]


def test_a_weight_that_the_gpu_packs_counts_once(mock_gpu, tmp_path):
    graph = "g (float[n, 256] x) => (float[n, 512] y) { y = MatMul(x, w) }"
    onnx.save(parse(graph, w=floats(256, 512)), tmp_path / "model.onnx")
    done = run(SUBITO, "explain", tmp_path / "model.onnx", "--device=cuda", "--json", **mock_gpu)
    assert json.loads(done.stdout)["segments"][0]["weight_bytes"] == 256 * 512 * 4
