"""A small file that asks for too much is dealt with at once, in a process with little to spare."""

import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from models import make_model
from programs import run
from subito import errors
from text_models import assert_runs, floats, ints, parse

# The caps come on top of what Python has taken. A server's threads may have small stacks too.
CAPPED = """
import os, resource, sys, threading, time
import numpy as np, subito

def load():
    options = subito.SessionOptions()
    options.intra_op_num_threads = 1
    try:
        session = subito.InferenceSession(sys.argv[1], options, ["CPUExecutionProvider"])
        print("loaded")
        if session.get_inputs()[0].type == "tensor(string)":
            print(*session.run(None, {"x": np.array(["a"])}))
    except subito.errors.Error as error:
        print(type(error).__name__, error)

memory = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGESIZE") + 2**29
seconds = int(time.process_time()) + 10
resource.setrlimit(resource.RLIMIT_AS, (memory, memory))
resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds))
threading.stack_size(2**21)
thread = threading.Thread(target=load)
thread.start()
thread.join()
"""
FUNCTION = '<domain: "local", opset_import: ["": 21, "local": 1]>'


def graph(nodes, initializers=""):
    return parse(f"g (float[n] x) => (float[] y) <{initializers}> {{ {nodes} }}")


def functions(levels, body, last="y = Neg(x)", attributes=""):
    """F0 to F`levels`, each but the last of which calls the next as NEXT."""
    bodies = [body.replace("NEXT", f"local.F{level + 1}") for level in range(levels)] + [last]
    texts = [f"{FUNCTION} F{i} {attributes} (x) => (y) {{ {it} }}" for i, it in enumerate(bodies)]
    return parse("g (float[n] x) => (float[] y) { y = local.F0(x) }" + "".join(texts))


def branches(nodes):
    return f"""c = Constant<value = bool {{1}}>()  y = If(c) <
        then_branch = a () => (float[] t) {{ {nodes} }},
        else_branch = b () => (float[] t) {{ {nodes} }}>"""


def field(number, body):
    groups = [len(body) >> shift & 0x7F for shift in range(0, len(body).bit_length(), 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]]) + body


def nested_loops(depth):
    """`y = -x` inside loops of one iteration. Protobuf's own writers stop at a depth of 100."""

    def ports(inputs, outputs):
        declared = [{"name": name} for name in inputs], [{"name": name} for name in outputs]
        return onnx.GraphProto(input=declared[0], output=declared[1]).SerializeToString()

    inner = field(1, helper.make_node("Neg", [f"x{depth}"], [f"y{depth}"]).SerializeToString())
    for level in range(depth, 0, -1):
        body = inner + ports([f"i{level}", f"c{level}", f"x{level}"], [f"c{level}", f"y{level}"])
        loop = helper.make_node("Loop", ["one", "", f"x{level - 1}"], [f"y{level - 1}"])
        inner = field(1, loop.SerializeToString() + field(5, field(1, b"body") + field(6, body)))
    model = make_model([], {"x0": floats(2)}, ["y0"], {"one": ints(1)})
    main = model.graph.SerializeToString() + inner
    model.ClearField("graph")
    return model.SerializeToString() + field(7, main)


def sparse(count, elements):
    model = graph("y = Neg(x)")
    for index in range(count):
        values = numpy_helper.from_array(np.float32([1]), f"w{index}")
        tensor = helper.make_sparse_tensor(values, numpy_helper.from_array(ints([0])), [elements])
        model.graph.sparse_initializer.append(tensor)
    return model


def regex(pattern):
    node = helper.make_node("RegexFullMatch", ["x"], ["y"], pattern=pattern)
    return make_model(node, {"x": (onnx.TensorProto.STRING, [1])}, ["y"])


def joined_inputs(count):
    inputs = {f"x{index}": (np.float32, [None]) for index in range(count)}
    return make_model(helper.make_node("Concat", inputs, ["y"], axis=0), inputs, ["y"])


TWICE = "t = NEXT(x)  y = NEXT(t)"
LONG_LIST = f"c = Constant<value_ints = {[0] * 10_000}>()  y = Neg(x)"
REFUSED = {
    "rank": (
        lambda: graph("y = Reshape(x, s)", f"int64[17] s = {{-1{', 1' * 16}}}"),
        "17 axes, and the limit is 16",
    ),
    "nested subgraphs": (lambda: nested_loops(2000), "nested more than 64"),
    "nested calls": (lambda: functions(65, "y = NEXT(x)"), "nested more than 64"),
    "recursion": (lambda: functions(1, "y = NEXT(x)", "y = local.F0(x)"), "calls itself"),
    "recursion in a branch": (lambda: functions(0, "", branches("t = local.F0(x)")), "itself"),
    "doubling calls": (lambda: functions(40, TWICE), "over 4000000 nodes"),
    "doubling branches": (lambda: functions(30, branches("t = NEXT(x)")), "functions inlined"),
    "doubling names": (lambda: functions(16, f'["{"n" * 9999}"] {TWICE}'), "over 1073741824"),
    "doubling lists": (lambda: functions(16, TWICE, LONG_LIST), "over 1073741824"),
    "a sparse tensor": (lambda: sparse(1, 2**29), "made dense"),
    "many sparse tensors": (lambda: sparse(1000, 2**22), "made dense"),
    "the formula of a size": (lambda: joined_inputs(4001), "more than 4000 parts"),
    "regex size": (lambda: regex(r"\pL{1000}" * 10), "more than RE2's 8 MiB"),
}


def many_constants(count):
    """Each is small enough to fold, and they add up to gigabytes."""
    nodes = [
        f"c{i} = ConstantOfShape<value = float[1] {{{i}}}>(s)  r{i} = CumSum(c{i}, zero)"
        f"  v{i + 1} = Add(v{i}, r{i})"
        for i in range(count)
    ]
    return graph(
        f"v0 = ReduceSum(x)  {' '.join(nodes)}  y = Neg(v{count})",
        f"int64[1] s = {{{2**20}}}, int64 zero = {{0}}",
    )


ONES = "ones = ConstantOfShape<value = int64[1] {1}>(s)"


def spread_weights(node, *shape):
    """The node's weights `w` are one number, broadcast."""
    sizes = f"int64[{len(shape)}] s = {{{', '.join(map(str, shape))}}}"
    return parse(f"""g (float[1, 2, 2] x) => (float[] y) <{sizes}, float half = {{0.5}}> {{
        w = Expand(half, s)  y = {node}
    }}""")


DEFERRED = {
    "spread weights of a product": lambda: spread_weights("MatMul(x, w)", 2, 2**33),
    "spread weights of a convolution": lambda: spread_weights("Conv(x, w)", 2**32, 2, 1),
    "spread taps of a convolution": lambda: spread_weights("ConvTranspose(x, w)", 2, 2, 2**27),
    "taps that are only declared": lambda: parse(
        "g (float[1, 1, n, n] x, float[1, 2, 32767, 32767] w) => (float[] y) {"
        " y = ConvTranspose<strides = [3, 2]>(x, w) }"
    ),
    "a huge constant": lambda: graph(
        "c = ConstantOfShape(s)  e = Exp(c)  t = ReduceSum(e)  y = Add(x, t)",
        f"int64[1] s = {{{2**40}}}",
    ),
    "a shape from a huge sum": lambda: graph(
        f"{ONES}  t = ReduceSum(ones)  y = Expand(x, t)", f"int64[1] s = {{{2**46}}}"
    ),
    "a huge shape": lambda: graph(f"{ONES}  y = Reshape(x, ones)", f"int64[1] s = {{{2**40}}}"),
    "a constant of much work": lambda: graph(
        "c = ConstantOfShape(s)  t = Conv<pads = [500, 500, 500, 500]>(c, c)  y = Add(x, t)",
        "int64[4] s = {1, 1, 1000, 1000}",
    ),
    "many constants": lambda: many_constants(1000),
    "the deepest loops": lambda: nested_loops(63),
    "the deepest calls": lambda: functions(63, "y = NEXT(x)"),
    "the deepest regex": lambda: regex("(" * 100_000 + "(a?){1000}" + ")" * 100_000),
    "a long regex": lambda: regex("a?" * 5000),
}


def load_capped(model, folder):
    path = folder / "model.onnx"
    path.write_bytes(model if isinstance(model, bytes) else model.SerializeToString())
    done = run(sys.executable, "-c", CAPPED, path)
    assert not done.stderr
    return done.stdout


@pytest.mark.parametrize("name", REFUSED)
def test_a_model_past_a_limit_is_refused(tmp_path, name):
    build, message = REFUSED[name]
    printed = load_capped(build(), tmp_path)
    assert "NotImplemented" in printed and message in printed


def overlapping(count, size, location):
    model = graph("y = Neg(x)")
    for index in range(count):
        tensor = model.graph.initializer.add(name=f"w{index}", dims=[2 * size - 2 * index])
        tensor.data_type = onnx.TensorProto.INT4
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=location(index))
    return model


@pytest.mark.parametrize("location", [lambda _: "data", lambda index: "./" * index + "data"])
def test_external_tensors_may_overlap_up_to_a_limit(tmp_path, location):
    (tmp_path / "data").write_bytes(bytes(2**19))
    assert load_capped(overlapping(190, 2**19, location), tmp_path) == "loaded\n"
    printed = load_capped(overlapping(1000, 2**19, location), tmp_path)
    assert "NotImplemented" in printed and "the external tensors overlap" in printed


@pytest.mark.parametrize("name", DEFERRED)
def test_a_load_leaves_large_work_to_the_run(tmp_path, name):
    printed = load_capped(DEFERRED[name](), tmp_path)
    assert printed in ("loaded\n", "loaded\n[ True]\n")


def test_the_deepest_loops_run(backend):
    assert_runs(backend.session(nested_loops(63)), {"x0": floats(2)}, -floats(2))


@pytest.mark.parametrize(
    ("node", "shape"), [("MatMul(x, w)", (2, 2**20)), ("Conv(x, w)", (2**20, 2, 1))]
)
def test_spread_weights_give_the_right_answer(backend, node, shape):
    x = floats(1, 2, 2)
    halves = x.sum(2 if node.startswith("MatMul") else 1, keepdims=True) / 2
    expected = halves.repeat(2**20, halves.shape.index(1, 1))
    assert_runs(backend.session(spread_weights(node, *shape)), {"x": x}, expected)


def window(op, attributes):
    inputs = "x" if op.endswith("Pool") else "x, w"
    return parse(f"""g (float[1, 1, 4] x) => (float[] y) <float[1, 1, 3] w = {{1, 1, 1}}> {{
        y = {op}<kernel_shape = [3], {attributes}>({inputs})
    }}""")


@pytest.mark.parametrize("op", ["Conv", "ConvTranspose", "MaxPool", "AveragePool"])
@pytest.mark.parametrize(
    "attributes",
    [f"strides = [{2**63 - 2}]", f"dilations = [{2**27}]", f"pads = [{2**62}, {-(2**62)}]"],
)
def test_a_window_whose_offsets_could_overflow(cpu, op, attributes):
    with pytest.raises(errors.NotImplemented, match=f"{op}.*the limit is {2**28}"):
        cpu.session(window(op, attributes))


@pytest.mark.parametrize(("op", "function"), [("Conv", np.sum), ("MaxPool", np.max)])
def test_the_largest_stride(backend, op, function):
    x = floats(1, 1, 4)
    session = backend.session(window(op, f"strides = [{2**28}]"))
    assert_runs(session, {"x": x}, function(x[..., :3], keepdims=True))


def test_padding_that_takes_a_window_past_32_bits(backend):
    """The last window starts at 2^32, which is the first input if that wraps around."""
    model = parse(f"""g (float[1, 1, 4] x) => (float[] y)
        <float[2, 1, 3] w = {{1, 1, 1, 2, 2, 2}}, int64[6] pads = {{0, 0, 0, 0, 0, {2**32}}}> {{
        padded = Pad(x, pads)
        y = Conv<strides = [{2**28}]>(padded, w)
    }}""")
    x = floats(1, 1, 4)
    if backend.name == "cuda":
        with pytest.raises(errors.NotImplemented, match=r"limit of 2\^31"):
            backend.session(model).run(None, {"x": x})
    else:
        expected = np.zeros((1, 2, 17), np.float32)
        expected[0, :, 0] = x[..., :3].sum() * np.float32([1, 2])
        assert_runs(backend.session(model), {"x": x}, expected)
