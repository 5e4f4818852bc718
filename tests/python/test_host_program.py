"""Subito does no harm to the program that it lives in."""

import importlib.util
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import subito
from programs import run
from text_models import floats, parse

PROGRAMS = Path(__file__).with_name("host_programs.py")


@pytest.mark.parametrize(
    ("program", "package"),
    [
        ("captures_beside_a_whole_life", "torch"),
        ("captures_the_sessions_stream_while_it_tunes", "torch"),
        ("captures_a_run", "torch"),
        ("reads_after_a_run_that_did_not_wait", "torch"),
        ("imports_torch_after_tuning", "torch"),
        ("destroys_a_sessions_stream", "cupy"),
        ("forks_after_listing_providers", "numpy"),
        ("counts_its_addresses", "numpy"),
    ],
)
def test_a_program_on_the_gpu(cuda, tmp_path, program, package):
    if not importlib.util.find_spec(package):
        pytest.skip(f"it needs {package}")
    run(sys.executable, PROGRAMS, program, SUBITO_CACHE_DIR=tmp_path)


def test_a_fork_while_another_thread_compiles():
    run(sys.executable, PROGRAMS, "forks_while_another_thread_compiles")


def test_listing_providers_does_not_start_the_driver(mock_gpu):
    program = "import subito; print(subito.get_device(), bool(subito.why_cuda_is_unusable()))"
    if not Path("/dev/nvidiactl").exists():
        failing = run(sys.executable, "-c", program, **mock_gpu, MOCK_INIT_ERROR=100)
        assert failing.stdout.split() == ["GPU", "True"]
    hidden = run(sys.executable, "-c", program, **mock_gpu | {"CUDA_VISIBLE_DEVICES": ""})
    assert hidden.stdout.split()[0] == "CPU"


def test_when_a_bound_host_input_is_read(backend):
    """As in ONNX Runtime: at the binding on the GPU, and at the run on the CPU."""
    session = backend.session(parse("g (float[n] x) => (float[n] y) { y = Neg(x) }"))
    binding = session.io_binding()
    binding.bind_output("y")
    for bound in (1, 2):
        binding.bind_cpu_input("x", x := np.full(4, bound, np.float32))
        x[:] = 7
        session.run_with_iobinding(binding)
        assert binding.copy_outputs_to_cpu()[0][0] == (-bound if backend.name == "cuda" else -7)


def test_terminate_ends_a_run_of_one_segment(cpu):
    """Left alone, it would take minutes."""
    body = " ".join(f"h{i + 1} = MatMul(h{i}, h0)" for i in range(400))
    session = cpu.session(parse(f"g (float[n, n] h0) => (float[n, n] h400) {{ {body} }}"))
    options, result = subito.RunOptions(), np.full((4096, 4096), 7, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("h0", floats(4096, 4096) / 64)
    binding.bind_ortvalue_output("h400", subito.OrtValue.ortvalue_from_numpy(result))
    threading.Timer(0.1, setattr, [options, "terminate", True]).start()
    with pytest.raises(subito.errors.Fail, match="cancelled"):
        session.run_with_iobinding(binding, options)
    assert (result == 7).all()
