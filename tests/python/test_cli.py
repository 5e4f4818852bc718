"""The `subito` command."""

import io
import json
import os
import re
import shutil
import sys

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper, numpy_helper

from models import make_model
from programs import EXAMPLE, SUBITO, run
from test_ml import zip_model

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    folder = tmp_path / "a földer"
    folder.mkdir()
    monkeypatch.chdir(folder)


def subito(*arguments, **options):
    done = run(SUBITO, *arguments, **options)
    return done.stdout + done.stderr


def identities(inputs, output_names=None, path="model.onnx"):
    """Saves a model that gives back each input, by default as NAME.out."""
    outputs = dict(zip(output_names or [f"{n}.out" for n in inputs], inputs.values(), strict=True))
    nodes = [helper.make_node("Identity", [a], [b]) for a, b in zip(inputs, outputs, strict=True)]
    onnx.save(make_model(nodes, inputs, outputs), path)
    return path


def round_trip(dtype, file="x.npy"):
    model = identities({"x": (dtype, None)})
    subito("run", model, "--device", "cpu", "--input", f"x={file}", "--output", "out")
    return np.load("out/x.out.npy")


def test_run_gives_onnx_runtimes_answer(backend):
    x = np.random.default_rng(0).normal(size=(1, 80, 37)).astype(np.float32)
    np.save("x.npy", x)
    flags = ["--device", backend.name, "--no-tf32", "--input", "x=x.npy", "--output", "new/out"]
    printed = subito("run", *flags, EXAMPLE)
    assert f"device: {backend.name}" in printed and "output y: float32[1,80,40]" in printed
    (expected,) = onnxruntime.InferenceSession(EXAMPLE).run(None, {"x": x})
    np.testing.assert_allclose(np.load("new/out/y.npy"), expected, atol=2e-5)


def test_without_a_gpu_the_cause_is_named():
    cause = subito("run", EXAMPLE, "--device", "cuda", status=1, CUDA_VISIBLE_DEVICES="")
    printed = subito("run", EXAMPLE, CUDA_VISIBLE_DEVICES="")
    assert "CUDA is not usable: " in cause
    assert printed.startswith("device: cpu (no GPU is usable; `subito doctor` tells why)\n")


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["<f4", ">f4", ">f2", ">i8", "u1", "?", "<U3", ">U3"])
def test_every_form_of_npy(version, order, dtype):
    x = X.astype(dtype, order)
    with open("x.npy", "wb") as file:
        np.lib.format.write_array(file, x, version)
    declared = TensorProto.STRING if x.dtype.kind == "U" else np.dtype(x.dtype.name)
    np.testing.assert_array_equal(round_trip(declared), x)


@pytest.mark.parametrize(
    "x", [X[0, 0, 1], X[0, 0], X[:, :0], np.array(["é", "", "日本語"])], ids=repr
)
def test_scalars_vectors_empties_and_text(x):
    np.save("x.npy", x)
    declared = TensorProto.STRING if x.dtype.kind == "U" else x.dtype
    np.testing.assert_array_equal(round_trip(declared), x, strict=True)


@pytest.mark.parametrize("saved", [np.float32, ml_dtypes.bfloat16])
def test_types_that_numpy_lacks(saved):
    np.save("x.npy", X.astype(saved))
    np.testing.assert_array_equal(round_trip(TensorProto.BFLOAT16), X, strict=True)


def test_pb_input():
    onnx.save_tensor(numpy_helper.from_array(X), "x.pb")
    np.testing.assert_array_equal(round_trip(np.float32, "x.pb"), X)


def edited(change):
    def write(file):
        np.save(file, X)
        file.seek(0)
        changed = change(file.read())
        file.seek(0)
        file.truncate()
        file.write(changed)

    return write


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda file: None, "it is empty"),
        (lambda file: file.write(b"1,2,3\n"), "not a .npy file"),
        (lambda file: file.write(b"version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda file: np.savez(file, x=X), ".npz"),
        (lambda file: np.save(file, X.astype(object)), "pickled"),
        (lambda file: np.save(file, X.astype(np.complex64)), "c8"),
        (lambda file: np.save(file, X.astype(np.float64)), "float64"),
        (lambda file: np.save(file, np.zeros(2, "f4,i4")), "records"),
        (edited(lambda it: it[:-1]), "cut off"),
        (edited(lambda it: it[:30]), "cut off"),
        (
            edited(lambda it: it.replace(b"3, 4), }" + b" " * 18, b"4611686018427387904, 4), }")),
            "cut",
        ),
        (edited(lambda it: it.replace(b"(2, 3", b"(2,-3")), "bad shape"),
        (edited(lambda it: it.replace(b"shape", b"shake")), "no shape"),
    ],
)
def test_a_bad_input_file_names_its_cause(write, words):
    with open("x.npy", "w+b") as file:
        write(file)
    assert words in subito("run", identities({"x": X}), "--input", "x.npy", status=1)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
@pytest.mark.parametrize("dtype", [">f4", "<U2", "S2"])
def test_an_array_that_lacks_its_last_byte(dtype, shape):
    with open("x.npy", "w+b") as file:
        np.save(file, np.ones(shape, dtype))
        file.truncate(file.seek(-1, io.SEEK_END))
    assert "cut off" in subito("run", identities({"x": X}), "--input", "x.npy", status=1)


@pytest.mark.parametrize("shape", ["x=2x80x9", "x=2,80,9", "x=[2, 80, 9]", "x=(2,80,9,)", "2X80X9"])
def test_ways_to_type_a_shape(shape):
    assert "input x: float32[2,80,9], made up" in subito("run", EXAMPLE, "--shape", shape)


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--shape", "x=1x-80x9"], 1, "not a shape"),
        (["--shape", "x=1x80x"], 1, "not a shape"),
        (["--shape", "x=1x80x1.5"], 1, "not a shape"),
        (["--shape", "x=1x79x9"], 1, "79"),
        (["--shape", "mel=1x80x9"], 1, 'inputs are: "x"'),
        (["--input", "x=absent.npy"], 1, "No such file"),
        (["--shape", "1x80x1", "--shape", "1x80x2", "--output", "out"], 1, "one run"),
        (["--device", "tpu"], 2, "auto|cpu|cuda"),
        (["--precision", "fp8"], 2, "fp32|fp16|bf16"),
    ],
)
def test_bad_arguments(arguments, status, words):
    assert words in subito("run", EXAMPLE, *arguments, status=status)


def test_made_up_inputs_are_valid_and_agree_on_named_sizes():
    tokens = (np.int64, ["batch", "tokens"])
    inputs = {"ids": tokens, "attention_mask": tokens, "image": (np.float16, [None, 3, "h", "w"])}
    subito("run", identities(inputs), "--shape", "ids=2x7", "--output", ".")
    np.testing.assert_array_equal(np.load("ids.out.npy"), np.zeros((2, 7), np.int64), strict=True)
    np.testing.assert_array_equal(np.load("attention_mask.out.npy"), np.ones((2, 7)))
    image = np.load("image.out.npy")
    assert image.shape == (1, 3, 64, 64) and 0 < image.min() < image.max() <= 1


def test_output_names_stay_in_the_folder_and_off_the_terminal(tmp_path):
    model = identities(dict.fromkeys("abc", X), ["../up", ".._up", "\x1b[2J"])
    assert "\x1b" not in subito("run", model, "--output", "out")
    saved = sorted(path.name for path in tmp_path.glob("*/out/*"))
    assert saved == [".._up-2.npy", ".._up.npy", "_[2J.npy"]


def test_bench_times_each_shape(backend):
    shapes = ["--shape", "x=1x80x8", "--shape", "x=1x80x16"]
    printed = subito("bench", EXAMPLE, "--device", backend.name, "--runs", "3", *shapes)
    rows = re.findall(r"(\w+) tensors: median [\d.]+ ms.* over 3 runs", printed)
    assert rows == (["host", "GPU"] if backend.name == "cuda" else ["host"]) * 2


def test_tune(cuda, tmp_path):
    printed = subito("tune", EXAMPLE, "--shape", "1x80x8", SUBITO_CACHE_DIR=tmp_path / "cache")
    assert "tuning: " in printed and any((tmp_path / "cache").iterdir())


def test_tune_needs_a_gpu():
    assert "CUDA is not usable" in subito("tune", EXAMPLE, status=1, CUDA_VISIBLE_DEVICES="")


def write_case(folder, *pairs):
    for index, (x, y) in enumerate(pairs):
        data = folder / f"test_data_set_{index}"
        data.mkdir(parents=True)
        onnx.save_tensor(numpy_helper.from_array(x), data / "input_0.pb")
        onnx.save_tensor(numpy_helper.from_array(y), data / "output_0.pb")
    identities({"x": (pairs[0][0].dtype, None)}, ["y"], folder / "model.onnx")


def test_check_folders(backend, tmp_path):
    odd = np.float32([np.nan, np.inf, 1])
    large = np.int64([2**60])
    write_case(tmp_path / "cases/good", (X, X + 1e-5), (odd, odd))
    write_case(tmp_path / "cases/value", (X, X), (X, np.where(X == 5, 5.1, X)))
    write_case(tmp_path / "cases/nan", (odd, np.float32([0, np.inf, 1])))
    write_case(tmp_path / "cases/integer", (large, large + 1))
    write_case(tmp_path / "cases/shape", (X, X[0]))
    write_case(tmp_path / "cases/unchecked", (X, X))
    shutil.rmtree(tmp_path / "cases/unchecked/test_data_set_0")
    check = ["check", "--device", backend.name]
    assert "1 passed, 0 failed" in subito(*check, tmp_path / "cases/good")
    printed = subito(*check, tmp_path / "cases", status=1)
    assert "1 passed, 5 failed" in printed
    assert 'test_data_set_1: output "y" differs in 1 of 24 elements; element 5' in printed
    assert "is float32[2,3,4], not float32[3,4]" in printed
    assert "holds no folder" in subito(*check, ".", status=1)


def test_check_names_the_first_node_that_is_not_finite(backend):
    assert "1 passed" in subito("check", EXAMPLE, "--device", backend.name)
    steps = [("Neg", "x", "a"), ("Log", "a", "b"), ("Exp", "b", "y")]
    nodes = [helper.make_node(op, [a], [b], f"the {op}") for op, a, b in steps]
    onnx.save(make_model(nodes, {"x": X}, {"y": X}), "model.onnx")
    assert 'Log "the Log"' in subito("check", "model.onnx", "--device", backend.name, status=1)


def test_exec_passes_arguments_and_status_on():
    assert subito("exec", "--", "sh", "-c", 'echo "$0"; exit 7', "--help", status=7) == "--help\n"
    assert "cannot run" in subito("exec", "no such program", status=127)
    assert "Usage" in subito("exec", "--", status=2)


def test_info_lists_a_model_that_cannot_run():
    nodes = [
        helper.make_node("Add", ["x", "w"], ["a"]),
        helper.make_node("Odd", ["a"], ["y"], domain="mine"),
    ]
    onnx.save(
        make_model(nodes, {"x": (np.float32, ["n", 3])}, ["y"], {"w": np.float32([1, 2, 3])}),
        "odd.onnx",
    )
    printed = subito("info", "odd.onnx")
    assert "input x: float32[n,3]" in printed and "weights: 3 float32" in printed
    assert re.search(r"1 +Add +opset 21 *\n +1 +mine.Odd +opset 1 +not supported", printed)


def test_bench_compares_with_onnx_runtime():
    arguments = "bench", EXAMPLE, "--device=cpu", "--shape=x=1x80x16", "--runs=3", "--compare"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    report = json.loads(subito(*arguments, "--json", PATH=path))
    (request,) = report["requests"]
    assert report["device"] == "cpu" and request["shapes"] == {"x": [1, 80, 16]}
    assert request["onnxruntime"]["version"] == onnxruntime.__version__
    for times in (request["host_tensors"], request["onnxruntime"]["host_tensors"]):
        assert times["runs"] == 3 and 0 < times["min_ms"] <= times["median_ms"]
    assert "times its speed" in subito(*arguments, PATH=path)
    assert "is Subito here" in subito("exec", SUBITO, *arguments, status=1, PATH=path)


def test_inputs_are_written_out():
    declared = {"scales": (np.float32, [3]), "ids": (np.int64, [1, "n"]), "flag": (bool, [])}
    declared |= {"text": (object, [1]), "byte": (np.uint8, ["a", "b"])}
    nodes = [helper.make_node("Identity", [name], [f"{name}_out"]) for name in declared]
    onnx.save(make_model(nodes, declared, [f"{name}_out" for name in declared]), "same.onnx")
    given = "scales=0.667,1,0.8", f"ids={2**62 + 1},-2", "flag=true", "text=a, b", "byte=1,2,3,4"
    subito("run", "same.onnx", *(f"--input={it}" for it in given), "--shape=byte=2x2", "--output=.")
    expected = [
        np.float32([0.667, 1, 0.8]).tolist(),
        [[2**62 + 1, -2]],
        True,
        ["a, b"],
        [[1, 2], [3, 4]],
    ]
    assert [np.load(f"{name}_out.npy").tolist() for name in declared] == expected
    for bad, message in [
        ("scales=1,2", "do not fill"),
        ("ids=1.5", "nor a list of int64"),
        ("byte=256", "cannot hold"),
    ]:
        assert message in subito("run", "same.onnx", "--input", bad, status=1)


def test_run_saves_maps():
    onnx.save(zip_model(TensorProto.INT64, classlabels_int64s=[3, 1, 2]), "zip.onnx")
    assert "a sequence of 1 map" in subito("run", "zip.onnx", "--input=7,8,9", "--output=.")
    assert [np.load(f"y_0_{it}.npy").tolist() for it in ("keys", "values")] == [
        [1, 2, 3],
        [8, 9, 7],
    ]


def test_help():
    assert "doctor" in subito("help") and "--compare" in subito("help", "bench")


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        (["bnech"], "bench"),
        (["help", "docter"], "doctor"),
        (["run", EXAMPLE, "--devcie", "cpu"], "--device"),
        (["run", EXAMPLE, "--device", "cdua"], "cuda"),
    ],
)
def test_a_mistyped_word_gets_a_suggestion(words, meant):
    assert f"Did you mean {meant}?" in subito(*words, status=2)


def test_gpu_is_a_name_for_cuda():
    assert "CUDA is not usable" in subito(
        "run", EXAMPLE, "--device=gpu", status=1, CUDA_VISIBLE_DEVICES=""
    )


@pytest.mark.parametrize(("centred", "name"), [("Sub(x, m)", "Layer"), ("Identity(x)", "RMS")])
def test_a_profile_names_a_fused_norm(centred, name):
    graph = f"""<ir_version: 8, opset_import: ["": 13]> g (float[4,32] x) => (float[4,32] y) {{
        m = ReduceMean<axes=[-1]>(x)
        d = {centred}
        squares = Mul(d, d)
        variance = ReduceMean<axes=[-1]>(squares)
        epsilon = Constant<value_float=1e-5>()
        padded = Add(variance, epsilon)
        deviation = Sqrt(padded)
        y = Div(d, deviation)
    }}"""
    onnx.save(onnx.parser.parse_model(graph), "norm.onnx")
    assert f"{name}Normalization" in subito("profile", "norm.onnx", "--device=cpu")
