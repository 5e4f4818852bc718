"""Linux on Arm, under qemu."""

import os
import re

import numpy as np
import onnx
import pytest

import stand_in_driver


@pytest.mark.parametrize("core", ["cortex-a72", "cortex-a76"])
def test_products_of_bytes_with_and_without_the_dot_instruction(target, core, tmp_path):
    random = np.random.default_rng(0)
    a = random.integers(0, 256, (19, 1031), np.uint8)
    b = random.integers(-128, 128, (1031, 21), np.int8)
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (uint8[19, 1031] a) => (int32[19, 21] y) { y = MatMulInteger(a, b) }""")
    model.graph.initializer.append(onnx.numpy_helper.from_array(b, "b"))
    onnx.save(model, tmp_path / "model.onnx")
    np.save(tmp_path / "a.npy", a)
    log = {"QEMU_CPU": core, "QEMU_LOG": "in_asm", "QEMU_LOG_FILENAME": tmp_path / "log"}
    target.subito("run", "model.onnx", "--input=a=a.npy", "--output=.", cwd=tmp_path, **log)
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), a.astype(np.int32) @ b)
    words = re.findall(r"^0x\w+:  (\w{8}) ", (tmp_path / "log").read_text(), re.MULTILINE)
    ran_sdot = any(int(word, 16) & 0xFFE0FC00 == 0x4E809400 for word in words)
    assert ran_sdot == (core == "cortex-a76")


def test_a_cuda_session_compiles_for_a_jetson(target, tmp_path):
    stand_in_driver.build(target, tmp_path / "libcuda.so.1")
    variables = {
        "QEMU_SET_ENV": f"{os.environ['QEMU_SET_ENV']}:{tmp_path}",
        "SUBITO_CACHE_DIR": tmp_path / "cache",
    }
    stand_in_driver.assert_compiles(target, tmp_path, 87, **variables)
    report = target.subito("doctor", status=1, STAND_IN_ARCH=87, **variables)
    assert "1024 MiB shared with the host, compute capability 8.7" in report
