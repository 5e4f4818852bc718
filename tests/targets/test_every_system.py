"""The command and the drop-in library, on any target."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from onnx_cases import load_cases
from onnx_exceptions import EXCEPTIONS, RANDOM_VALUED
from targets import EXAMPLE, ROOT, example_answer


def to_proto(value, kind):
    if kind.HasField("optional_type"):
        return numpy_helper.from_optional(value)
    if kind.HasField("sequence_type"):
        return numpy_helper.from_list(value)
    return numpy_helper.from_array(value)


def save_case(case, folder):
    folder.mkdir(parents=True)
    (folder / "model.onnx").write_bytes(case.model)
    graph = onnx.load_from_string(case.model).graph
    types = {value.name: value.type for value in graph.input}
    for index, (feed, expected) in enumerate(case.data_sets):
        data = folder / f"test_data_set_{index}"
        data.mkdir()
        for at, (name, value) in enumerate(feed.items()):
            onnx.save_tensor(to_proto(value, types[name]), data / f"input_{at}.pb")
        for at, (declared, value) in enumerate(zip(graph.output, expected, strict=True)):
            onnx.save_tensor(to_proto(value, declared.type), data / f"output_{at}.pb")


def gives_bfloat16(case):
    outputs = onnx.load_from_string(case.model).graph.output
    return any(it.type.tensor_type.elem_type == onnx.TensorProto.BFLOAT16 for it in outputs)


def test_onnx_node_cases(target, folder, request):
    """Every case that passes on Linux, but for those whose numbers are random."""
    excepted = re.compile("|".join([*EXCEPTIONS, RANDOM_VALUED]))
    cases = [it for it in load_cases() if it.name.startswith("node/")]
    cases = [it for it in cases if not excepted.fullmatch(it.name)]
    cases = cases[:: 10 if request.config.getoption("quick") else 1]
    # With no tolerance of its own, the command has ONNX's, whose runner allows bfloat16 more.
    for tolerance, has_bfloat16 in [(0, False), (2**-6, True)]:
        group = [it for it in cases if gives_bfloat16(it) == has_bfloat16]
        for case in group:
            save_case(case, folder / str(tolerance) / case.name.removeprefix("node/"))
        options = "--device=cpu", f"--tolerance={tolerance}"
        printed = target.subito("check", *options, folder / str(tolerance))
        assert f"{len(group)} passed, 0 failed" in printed


@pytest.fixture
def model(folder):
    """The example, with its weights in a second file."""
    path = folder / "réseau 一.onnx"
    onnx.save(onnx.load(EXAMPLE), path, save_as_external_data=True, location="poids é 二.bin")
    return path


def test_run_reads_and_writes_any_path(target, model, folder):
    np.save(folder / "entrée.npy", np.full((1, 80, 100), 0.5, np.float32))
    given = f"x={target.path(folder / 'entrée.npy')}"
    printed = target.subito("run", model, "--input", given, "--output", folder / "sortie 三")
    assert "sortie 三" in printed
    assert np.load(folder / "sortie 三" / "y.npy").flat[0] == example_answer()


def test_weights_behind_a_link_out_of_the_folder_are_refused(target, model, folder, tmp_path):
    weights = next(folder.glob("*.bin"))
    weights.symlink_to(weights.rename(tmp_path / "elsewhere.bin"))
    assert "leads out of the model's folder" in target.subito("run", model, status=1)


def test_the_other_commands(target, model, folder):
    shape = "--shape=x=1x80x16"
    assert "median" in target.subito("bench", model, shape, "--runs=2")
    assert "1 passed" in target.subito("check", model, shape)
    assert json.loads(target.subito("explain", model, shape, "--json"))["kernels"]
    target.subito("profile", model, shape, "--runs=1", "--trace", folder / "tracé.json")
    assert json.loads((folder / "tracé.json").read_text())
    assert "Models run on the CPU." in target.subito("doctor", "--device=cpu")


def test_the_library_works_copied_alone_beside_a_program(target, model, folder):
    library = shutil.copy(target.library, folder)
    client = target.program(folder / "client")
    beside = [] if target.name == "windows" else ["-Wl,-rpath,$ORIGIN"]
    source = Path(__file__).with_name("client.c")
    target.compile(source, f"-I{ROOT / 'src'}", library, *beside, "-o", client)
    assert float(target.run(client, model, folder / "profil 四", timeout=300)) == example_answer()
    assert json.loads(next(folder.glob("profil 四_20*.json")).read_text())
