"""Reading models: encodings, external data, functions, and files that are not models."""

import io
import os
import pickle
import zipfile

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from models import make_model
from subito import errors
from text_models import assert_runs, floats, ints, parse

SCALE = "g (float[2] x) => (float[2] y) <float[2] w = {2, 3}> { y = Mul(x, w) }"
NUMERIC_TYPES = sorted(
    set(TensorProto.DataType.keys()) - {"UNDEFINED", "STRING", "COMPLEX64", "COMPLEX128"}
)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("name", NUMERIC_TYPES)
def test_every_dtype_in_both_encodings(cpu, name, raw):
    number = getattr(TensorProto, name)
    values = [1, 0, 1, 1, 0] if name in ("BOOL", "UINT2") else [1, -2, -1, 1, -2]
    if name.startswith("UINT") or name == "FLOAT8E8M0":
        values = np.abs(values)
    array = np.array(values).astype(helper.tensor_dtype_to_np_dtype(number))
    tensor = (
        numpy_helper.from_array(array, "w") if raw else helper.make_tensor("w", number, [5], array)
    )
    assert tensor.HasField("raw_data") == raw
    model = make_model(helper.make_node("Cast", ["w"], ["y"], to=1), [], ["y"], [tensor])
    assert_runs(cpu.session(model), {}, np.float32(values))


def test_a_large_weight_at_every_alignment(backend):
    w, x = floats(40, 40), floats(3, 40)
    for shift in range(4):
        graph = """g (float[3, 40] x, int64 n) => (float[] y, float[] z) {
            y = MatMul(x, w)
            z = Loop(n, , w) <body = b (int64 i, bool c, float[] v) => (bool c, float[] u) {
                u = Neg(v)
            }>
        }"""
        model = parse(graph)
        model.producer_name = "p" * (shift + 1)
        model.graph.initializer.append(numpy_helper.from_array(w, "w"))
        assert_runs(backend.session(model), {"x": x, "n": ints(1)}, x @ w, -w)


@pytest.mark.parametrize("indices", [[1, 5], [[0, 1], [1, 2]]])
def test_sparse_initializers_and_constants(backend, indices):
    sparse = helper.make_sparse_tensor(
        numpy_helper.from_array(np.float32([4, 7]), "w"),
        numpy_helper.from_array(ints(indices)),
        [2, 3],
    )
    nodes = [
        helper.make_node("Constant", [], ["c"], sparse_value=sparse),
        helper.make_node("Sum", ["x", "w", "c"], ["y"]),
    ]
    model = make_model(nodes, {"x": floats(2, 3)}, ["y"])
    model.graph.sparse_initializer.append(sparse)
    expected = floats(2, 3) + np.float32([[0, 8, 0], [0, 0, 14]])
    assert_runs(backend.session(model), {"x": floats(2, 3)}, expected)
    model.graph.sparse_initializer[0].dims[1] = 2
    with pytest.raises(errors.InvalidGraph, match=r'"w": its index \d is outside \[2,2\]'):
        backend.session(model)


def make_external(tensor, location, **entries):
    for field in ["raw_data", "float_data", "int64_data"]:
        tensor.ClearField(field)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))


def save(model, path):
    path.write_bytes(model.SerializeToString())
    return path


def test_any_tensor_may_be_external(backend, tmp_path):
    """Shapes, axes, attributes, and tensors in subgraphs and functions."""
    model = parse("""g (float[n] x, bool flag) => (float[] y) <int64[2] shape = {2, -1}> {
        folded = Reshape(x, shape)
        axes = Constant<value = int64[1] {1}>()
        sums = ReduceSum(folded, axes)
        y = If(flag) <
            then_branch = a () => (float[] t) <float k = {3}> { t = Mul(sums, k) },
            else_branch = b () => (float[] e) { e = local.Shift(sums) }>
    }
    <domain: "local", opset_import: ["": 21]>
    Shift (v) => (w) { k = Constant<value = float {5}>()  w = Add(v, k) }""")
    tensors = [
        model.graph.initializer[0],
        model.graph.node[1].attribute[0].t,
        model.graph.node[3].attribute[0].g.initializer[0],
        model.functions[0].node[0].attribute[0].t,
    ]
    data = b"odd"
    for tensor in tensors:
        raw = numpy_helper.to_array(tensor).tobytes()
        make_external(tensor, "data", offset=len(data), length=len(raw))
        data += raw
    (tmp_path / "data").write_bytes(data)
    session = backend.session(save(model, tmp_path / "model.onnx"))
    sums = floats(6).reshape(2, -1).sum(1, keepdims=True)
    assert_runs(session, {"x": floats(6), "flag": np.array(True)}, sums * 3)
    assert_runs(session, {"x": floats(6), "flag": np.array(False)}, sums + 5)


def test_a_model_cache_of_symbolic_links(cpu, tmp_path, monkeypatch):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "modèle à moi"
    blobs.mkdir()
    (snapshot / "sub folder").mkdir(parents=True)
    model = parse(SCALE)
    make_external(model.graph.initializer[0], "./sub folder/w..bin")
    (blobs / "1").write_bytes(np.float32([4, 5]).tobytes())
    (snapshot / "sub folder" / "w..bin").symlink_to(blobs / "1")
    (snapshot / "model.onnx").symlink_to(save(model, blobs / "2"))
    monkeypatch.chdir(snapshot)
    for path in [snapshot / "model.onnx", "model.onnx"]:
        assert_runs(cpu.session(path), {"x": np.float32([1, 2])}, np.float32([4, 10]))


@pytest.mark.parametrize(("link", "target"), [("sub/w.bin", "w.bin"), ("sub", "")])
def test_a_link_may_not_lead_out_of_the_models_folder(cpu, tmp_path, link, target):
    folder, other = tmp_path / "model", tmp_path / "model2"
    other.mkdir()
    (other / "w.bin").write_bytes(b"secrets!")
    (folder / link).parent.mkdir(parents=True)
    (folder / link).symlink_to(other / target)
    model = parse(SCALE)
    make_external(model.graph.initializer[0], "sub/w.bin")
    with pytest.raises(errors.InvalidGraph, match="leads out of the model's folder"):
        cpu.session(save(model, folder / "model.onnx"))


@pytest.mark.parametrize(
    ("location", "entries", "message"),
    [
        ("gone.bin", {}, r"data file is missing.*gone\.bin"),
        ("../model/w.bin", {}, "inside the model's folder"),
        ("{folder}/w.bin", {}, "inside the model's folder"),
        ("", {}, "inside the model's folder"),
        ("w.bin", {"offset": 4}, "has only 8"),
        ("w.bin", {"offset": 2**64 - 4}, "has only 8"),
        ("w.bin", {"offset": -1}, "not an offset"),
        ("w.bin", {"length": 4}, "holds 4 bytes, but its shape needs 8"),
        ("pointer.bin", {}, "git lfs pull"),
        ("sub/../../model/w.bin", {}, "inside the model's folder"),
        ("pipe", {}, "not a regular file"),
    ],
)
def test_bad_external_data(cpu, tmp_path, location, entries, message):
    folder = tmp_path / "model"
    folder.mkdir()
    (folder / "w.bin").write_bytes(bytes(8))
    os.mkfifo(folder / "pipe")
    (folder / "pointer.bin").write_bytes(LFS_POINTER)
    model = parse(SCALE)
    make_external(model.graph.initializer[0], location.format(folder=folder), **entries)
    with pytest.raises(errors.Error, match=f'tensor "w": .*{message}'):
        cpu.session(save(model, folder / "model.onnx"))


def test_external_data_of_a_model_given_as_bytes(cpu):
    model = parse(SCALE)
    make_external(model.graph.initializer[0], "w.bin")
    with pytest.raises(errors.NoSuchFile, match="by its path"):
        cpu.session(model)


def test_weights_over_2_gb_are_mapped(cpu, tmp_path):
    rows, start = 2**20 + 2, 2**32 + 8
    last = floats(512)
    with (tmp_path / "table").open("wb") as file:
        file.seek(start + (rows - 1) * last.nbytes)
        file.write(last.tobytes())
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[rows, 512])
    make_external(table, "table", offset=start)
    node = helper.make_node("Gather", ["table", "i"], ["y"])
    model = make_model(node, {"i": ints([0, 0])}, ["y"], [table])
    session = cpu.session(save(model, tmp_path / "model.onnx"))
    assert_runs(session, {"i": ints([rows - 1, 7])}, np.stack([last, 0 * last]))


def field_header(number, length):
    """The start of a protobuf field that holds `length` bytes."""
    groups = [length >> shift & 0x7F for shift in range(0, length.bit_length(), 7)]
    return bytes([number << 3 | 2, *(group | 0x80 for group in groups[:-1]), groups[-1]])


def test_a_single_file_over_4_gb(cpu, tmp_path):
    """Protobuf's own writers stop at 2 GB, so the fields around the weights are written here."""
    rows, last = 2**21 + 2, floats(512)
    model = make_model(helper.make_node("Gather", ["table", "i"], ["y"]), {"i": ints([0])}, ["y"])
    table = TensorProto(name="table", data_type=TensorProto.FLOAT, dims=[rows, 512])
    size = rows * last.nbytes
    start = table.SerializeToString() + field_header(9, size)
    start = model.graph.SerializeToString() + field_header(5, len(start) + size) + start
    model.ClearField("graph")
    with (tmp_path / "model.onnx").open("wb") as file:
        file.write(model.SerializeToString() + field_header(7, len(start) + size) + start)
        file.seek(size - last.nbytes, io.SEEK_CUR)
        file.write(last.tobytes())
    assert_runs(cpu.session(tmp_path / "model.onnx"), {"i": ints([-1])}, last[None])


def zip_archive():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    return file.getvalue()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
NOT_MODELS = {
    "Git LFS pointer": LFS_POINTER,
    "web page": b"\n\n<!DOCTYPE html><html></html>",
    "zip archive, such as a PyTorch checkpoint": zip_archive(),
    "pickle, such as a PyTorch checkpoint": pickle.dumps({}, 2),
    r"\.ort format": b"\x14\0\0\0ORTM" + bytes(32),
    "empty": b"",
    "another format": b"Entry not found",
}


@pytest.mark.parametrize("cause", NOT_MODELS)
def test_a_file_that_is_not_a_model(cpu, tmp_path, cause):
    (tmp_path / "model.onnx").write_bytes(NOT_MODELS[cause])
    with pytest.raises(errors.InvalidProtobuf, match=rf"model\.onnx is not an ONNX model.*{cause}"):
        cpu.session(tmp_path / "model.onnx")


def test_a_path_that_is_not_a_file(cpu, tmp_path):
    with pytest.raises(errors.NoSuchFile, match="No such file"):
        cpu.session(tmp_path / "absent.onnx")
    with pytest.raises(errors.NoSuchFile, match="Is a directory"):
        cpu.session(tmp_path)


def test_a_download_cut_off_at_any_byte(cpu):
    model = parse(SCALE)
    del model.opset_import[1]
    whole = model.SerializeToString()
    for length in range(1, len(whole)):
        with pytest.raises(errors.InvalidProtobuf, match="cut off"):
            cpu.session(whole[:length])


@pytest.mark.parametrize(
    ("dims", "message"),
    [([3], "needs 12"), ([-2], "negative"), ([2**40, 2**40], "64 bits"), ([1] * 17, "limit is 16")],
)
def test_a_tensor_whose_shape_is_wrong(cpu, dims, message):
    model = parse(SCALE)
    model.graph.initializer[0].dims[:] = dims
    with pytest.raises(errors.Error, match=f'tensor "w": .*{message}'):
        cpu.session(model)


def test_nodes_in_any_order(backend):
    model = parse("""g (float[n] x, bool flag) => (float[] y) {
        y = Add(chosen, a)
        chosen = If(flag) <
            then_branch = t () => (float[] d) { d = Neg(c)  c = Identity(b) },
            else_branch = e () => (float[] a) {}>
        b = Mul(a, a)
        a = Abs(x)
    }""")
    x = floats(3)
    assert_runs(backend.session(model), {"x": x, "flag": np.array(True)}, abs(x) - x * x)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, z)  z = Neg(y)", "cycle"),
        ("y = Identity(y)", "cycle"),
        ("y = Neg(nowhere)", 'nothing computes its input "nowhere"'),
        ("z = Neg(x)", 'nothing computes the output "y"'),
        ("y = Neg(x)  y = Abs(x)", '"y" is defined twice'),
        ("y, z = Constant<value_int = 1>()", "Constant: it needs one output"),
        ("y = Add(x)", "input 1 is missing"),
        ("y = Softmax<axis = 0.5>(x)", "axis must be an integer, but it is a float"),
    ],
)
def test_a_graph_that_breaks_the_rules(cpu, nodes, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        cpu.session(parse(f"g (float[2] x) => (float[] y) {{ {nodes} }}"))


def test_one_message_lists_every_missing_operator(cpu):
    model = parse("""g (float[2] x, bool flag) => (float[] y) {
        a = Frobnicate(x)
        b = local.Wrapper(a)
        y = If(flag) <
            then_branch = t () => (float[] c) { c = vendor.Fused(b) },
            else_branch = e () => (float[] d) { d = Frobnicate(b) }>
    }
    <domain: "local", opset_import: ["": 21]>
    Wrapper (v) => (w) { w = Hidden(v) }""")
    with pytest.raises(errors.NotImplemented, match=r": Frobnicate, Hidden, vendor\.Fused$"):
        cpu.session(model)


def test_an_opset_from_the_future(cpu):
    with pytest.raises(errors.NotImplemented, match="opset 99"):
        cpu.session(parse(SCALE, opset=99))


def test_functions_with_attributes_defaults_and_omitted_inputs(backend):
    model = parse("""g (float[n] x) => (float[] a, float[] b, float[] c) <float top = {0.5}> {
        a = local.Leaky(x)
        b, c = local.Twice<slope = 0.25>(x, top)
    }
    <domain: "local", opset_import: ["": 21]>
    Leaky <rate: float = 0.5> (x, high) => (y) {
        t = LeakyRelu<alpha: float = @rate>(x)
        y = Clip(t, , high)
    }
    <domain: "local", opset_import: ["": 21, "local": 1]>
    Twice <slope> (x, high) => (y, x) {
        t = local.Leaky<rate: float = @slope>(x)
        y = local.Leaky(t, high)
    }""")
    x = floats(9)
    expected = np.maximum(x, x / 2), np.minimum(np.maximum(x, x / 8), 0.5), x
    assert_runs(backend.session(model), {"x": x}, *expected)


def test_a_function_keeps_its_own_opset_and_overload(cpu):
    model = parse("""g (float[2, 1] x) => (float[] a, float[] b) {
        a = local.F:old(x)
        b = local.F:new(x)
    }
    <domain: "local", overload: "old", opset_import: ["": 11]>
    F (x) => (y) { y = Unsqueeze<axes = [0]>(x) }
    <domain: "local", overload: "new", opset_import: ["": 21]>
    F (x) => (y) { y = Neg(x) }""")
    assert_runs(cpu.session(model), {"x": floats(2, 1)}, floats(2, 1)[None], -floats(2, 1))


def test_a_function_that_calls_itself(cpu):
    model = parse("""g (float x) => (float y) { y = local.F(x) }
        <domain: "local", opset_import: ["local": 1]> F (x) => (y) { y = local.F(x) }""")
    with pytest.raises(errors.NotImplemented, match="calls itself"):
        cpu.session(model)


def test_functions_that_double_at_every_level(cpu):
    header = '<domain: "local", opset_import: ["local": 1]>'
    functions = [
        f"{header} F{i} (x) => (y) {{ t = local.F{i + 1}(x)  y = local.F{i + 1}(t) }}"
        for i in range(40)
    ]
    model = parse("g (float x) => (float y) { y = local.F0(x) }" + "".join(functions))
    with pytest.raises(errors.NotImplemented, match="over 4000000 nodes"):
        cpu.session(model)


def test_a_long_chain_in_reverse_order(cpu):
    count = 20_001
    nodes = [
        onnx.NodeProto(op_type="Neg", input=[f"v{i}"], output=[f"v{i + 1}"]) for i in range(count)
    ]
    model = make_model(nodes[::-1], {"v0": floats(2)}, [f"v{count}"])
    assert_runs(cpu.session(model), {"v0": floats(2)}, -floats(2))


@pytest.mark.parametrize("width", [64, 2048], ids=["held in memory", "held on disk"])
@pytest.mark.parametrize("external", [False, True])
def test_a_session_does_not_depend_on_its_files(backend, tmp_path, width, external):
    graph = """g (float[1, n] x, int64[1] axis) => (float[] y) {
        p = MatMul(x, w)
        y = ReduceSum(p, axis)
    }"""
    path, x = tmp_path / "m.onnx", np.ones((1, width), np.float32)

    def save(value):
        model = parse(graph)
        w = np.full((width, width), value, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(w, "w"))
        if external:
            (tmp_path / "w.bin").write_bytes(w.tobytes())
            onnx.external_data_helper.set_external_data(model.graph.initializer[0], "w.bin")
            model.graph.initializer[0].ClearField("raw_data")
        path.write_bytes(model.SerializeToString())

    save(1)
    old = backend.session(path)
    save(2)
    new = backend.session(path)
    for file in tmp_path.iterdir():
        file.write_bytes(b"")
    for session, value in [(old, 1), (new, 2)]:
        # Each axis compiles a variant, which needs the weight again.
        assert_runs(session, {"x": x, "axis": np.int64([0])}, x * width * value)
        assert_runs(session, {"x": x, "axis": np.int64([1])}, np.float32([[width * width * value]]))
