"""The options that change a model as it loads, and the saved model."""

import pickle

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import TensorProto, helper

import subito
from models import make_model
from one_node import assert_same, normal
from peer import OnnxRuntime

W, OTHER, X = normal(64, 32), normal(32, 64).T.copy(), normal(3, 64)


def product():
    model = make_model(
        helper.make_node("MatMul", ["x", "w"], ["y"]),
        {"x": (np.float32, ["rows", 64])},
        {"y": (np.float32, ["rows", 32])},
        {"w": W},
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    return model


@pytest.fixture
def external(tmp_path):
    (tmp_path / "source").mkdir()
    path = tmp_path / "source" / "model.onnx"
    onnx.save(product(), path, save_as_external_data=True, location="weights.bin")
    return path


def result(session):
    return session.run(None, {"x": X})[0]


@pytest.mark.parametrize("runtime", [subito, onnxruntime])
@pytest.mark.parametrize("way", [("name", "rows"), ("denotation", "DATA_BATCH")])
def test_a_free_dimension_is_fixed(runtime, way):
    options = runtime.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{way[0]}")(way[1], 3)
    session = runtime.InferenceSession(product().SerializeToString(), options)
    assert session.get_inputs()[0].shape == [3, 64]
    assert result(session).shape == (3, 32)
    with pytest.raises(Exception, match=r"xpect.*3"):
        session.run(None, {"x": X[:2]})


@pytest.mark.parametrize("way", ["one", "external", "file"])
def test_initializers_come_through_the_options(backend, external, way):
    external.with_name("weights.bin").unlink()
    options, given = subito.SessionOptions(), OTHER.copy()
    value = subito.OrtValue.ortvalue_from_numpy(given)
    if way == "one":
        options.add_initializer("w", value)
    elif way == "external":
        options.add_external_initializers(["w"], [value])
    else:
        options.add_external_initializers_from_files_in_memory(
            ["weights.bin"], [given], [given.nbytes]
        )
    session = subito.InferenceSession(
        external.read_bytes(),
        options,
        [(backend.provider, {"use_tf32": 0} if backend.name == "cuda" else {})],
    )
    given[:] = 0
    for it in (session, pickle.loads(pickle.dumps(session))):
        assert_same(result(it), X @ OTHER, 1e-4, 1e-4)


def test_an_initializer_that_does_not_fit(external):
    options = subito.SessionOptions()
    options.add_initializer("w", subito.OrtValue.ortvalue_from_numpy(X))
    with pytest.raises(subito.errors.InvalidArgument, match=r"must be float32\[64,32\]"):
        subito.InferenceSession(external, options)
    options = subito.SessionOptions()
    options.add_external_initializers_from_files_in_memory(["weights.bin"], [b"short"], [5])
    with pytest.raises(subito.errors.InvalidArgument, match="outside the 5 bytes"):
        subito.InferenceSession(external, options)


@pytest.mark.parametrize("data_file", ["", "saved.data"])
@pytest.mark.parametrize("is_given", [False, True])
def test_a_saved_model_stands_alone(external, tmp_path, data_file, is_given):
    saved = tmp_path / "saved.onnx"
    options = subito.SessionOptions(optimized_model_filepath=str(saved))
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", data_file
    )
    options.add_free_dimension_override_by_name("rows", 3)
    if is_given:
        options.add_initializer("w", subito.OrtValue.ortvalue_from_numpy(OTHER))
    subito.InferenceSession(external, options)
    external.parent.rename(tmp_path / "gone")
    assert {it.name for it in tmp_path.iterdir()} == {"gone", "saved.onnx", data_file} - {""}
    onnx.checker.check_model(saved, full_check=True)
    for session in (
        OnnxRuntime.session(saved),
        subito.InferenceSession(saved, None, ["CPUExecutionProvider"]),
    ):
        assert session.get_inputs()[0].shape == [3, 64]
        assert_same(result(session), X @ (OTHER if is_given else W), 1e-4, 1e-4)


def test_a_model_is_saved_over_its_own_files(external, cpu):
    options = subito.SessionOptions(optimized_model_filepath=str(external))
    options.add_session_config_entry(
        "session.optimized_model_external_initializers_file_name", "weights.bin"
    )
    first = subito.InferenceSession(external, options, [cpu.provider])
    for session in (first, OnnxRuntime.session(external)):
        assert_same(result(session), X @ W, 1e-4, 1e-4)


def test_packed_and_nested_tensors_are_saved(tmp_path):
    packed = helper.make_tensor("codes", TensorProto.INT4, [3], b"\xf1\x07", raw=True)
    cast = helper.make_node("Cast", ["codes"], ["a"], to=TensorProto.FLOAT)
    branch = helper.make_graph(
        [cast], "branch", [], [helper.make_empty_tensor_value_info("a")], [packed]
    )
    choice = helper.make_node("If", ["x"], ["y"], then_branch=branch, else_branch=branch)
    model = make_model(choice, {"x": (bool, [])}, ["y"])
    onnx.save(model, tmp_path / "in.onnx", save_as_external_data=True, size_threshold=0)
    subito.InferenceSession(
        tmp_path / "in.onnx",
        subito.SessionOptions(optimized_model_filepath=str(tmp_path / "out.onnx")),
    )
    session = subito.InferenceSession((tmp_path / "out.onnx").read_bytes())
    assert session.run(None, {"x": np.array(True)})[0].tolist() == [1, -1, 7]


@pytest.mark.parametrize(
    ("name", "message"), [("absent/a.onnx", "cannot write"), ("a.ort", "not in the .ort format")]
)
def test_a_model_that_cannot_be_saved(external, tmp_path, name, message):
    with pytest.raises(subito.errors.Error, match=message):
        subito.InferenceSession(
            external, subito.SessionOptions(optimized_model_filepath=str(tmp_path / name))
        )


def test_a_load_is_cancelled(external):
    options = subito.SessionOptions()
    options.set_load_cancellation_flag(True)
    with pytest.raises(subito.errors.Fail, match="load was cancelled"):
        subito.InferenceSession(external, options)
    options.set_load_cancellation_flag(False)
    assert result(subito.InferenceSession(external, options)).shape == (3, 32)


def test_set_seed(monkeypatch):
    def draw(seed):
        subito.set_seed(seed)
        nodes = [helper.make_node("RandomUniform", [], [name], shape=[4]) for name in "ab"]
        model = make_model(nodes, [], [*"ab"]).SerializeToString()
        return np.array(subito.InferenceSession(model).run(None, {})).tolist()

    monkeypatch.setattr(subito._environment, "seed", None)  # It is put back afterwards.
    assert draw(1) == draw(1) != draw(2)
    assert draw(1)[0] != draw(1)[1]


def test_a_device_or_a_policy_chooses_the_provider(backend, external):
    by_device, by_policy = subito.SessionOptions(), subito.SessionOptions()
    by_device.add_provider_for_devices(
        [it for it in subito.get_ep_devices() if it.ep_name == backend.provider], {}
    )
    policies = subito.OrtExecutionProviderDevicePolicy
    by_policy.set_provider_selection_policy(
        policies.PREFER_GPU if backend.name == "cuda" else policies.PREFER_CPU
    )
    for options in (by_device, by_policy):
        assert subito.InferenceSession(external, options).get_providers()[0] == backend.provider
