"""OrtValue, IOBinding and DLPack: memory that stays where it is."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import subito
from models import make_model
from subito import OrtValue, errors

X = np.arange(16, dtype=np.float32).reshape(4, 4)
SQUARE = (np.float32, ["n", "n"])
# Each element of the next state needs another element of the last, so order matters in place.
STEP = make_model(
    [
        helper.make_node("Transpose", ["state"], ["turned"]),
        helper.make_node("Add", ["turned", "x"], ["next"]),
        helper.make_node("Neg", ["state"], ["y"]),
    ],
    {"x": SQUARE, "state": SQUARE},
    {"next": SQUARE, "y": SQUARE},
)
# Three kernels, since fewer are launched without a graph.
CHAIN = make_model(
    [
        helper.make_node("MatMul", ["x", "state"], ["once"]),
        helper.make_node("MatMul", ["once", "x"], ["twice"]),
        helper.make_node("MatMul", ["twice", "state"], ["next"]),
    ],
    {"x": SQUARE, "state": SQUARE},
    {"next": SQUARE},
)
# Past the point at which a shape is replayed as a CUDA graph.
ROUNDS = 8


@pytest.fixture(scope="module")
def step(backend):
    return backend.session(STEP)


def test_values(backend):
    value = OrtValue.ortvalue_from_numpy(X.copy(), backend.name)
    assert (value.device_name(), value.shape()) == (backend.name, [4, 4])
    assert (value.data_type(), value.tensor_size_in_bytes()) == ("tensor(float)", 64)
    address = value.data_ptr()
    value.update_inplace(X.T)
    assert value.data_ptr() == address
    np.testing.assert_array_equal(value.numpy(), X.T)
    with pytest.raises(errors.InvalidArgument):
        value.update_inplace(X[:2])


def test_a_host_value_shares_and_keeps_its_array():
    array = X.copy()
    value = OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data == value.numpy().ctypes.data
    del array
    gc.collect()
    np.testing.assert_array_equal(np.asarray(value), X)


def test_bits_read_as_another_type():
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.BFLOAT16)
    np.testing.assert_array_equal(value.numpy().astype(np.float32), X)
    with pytest.raises(errors.InvalidArgument):
        OrtValue.ortvalue_from_numpy_with_onnx_type(bits, TensorProto.FLOAT)


def test_outputs_allocated_on_a_device(backend, step):
    binding = step.io_binding()
    binding.bind_output("y", backend.name)
    binding.bind_output("next")
    kept = []
    for n in (4, 2, 3):
        binding.bind_cpu_input("x", X[:n, :n])
        binding.bind_ortvalue_input("state", OrtValue.ortvalue_from_numpy(X[:n, :n], backend.name))
        step.run_with_iobinding(binding)
        assert [it.device_name() for it in binding.get_outputs()] == [backend.name, "cpu"]
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[1], (X + X.T)[:n, :n])
        kept.append(binding.get_outputs()[0])
    np.testing.assert_equal([it.numpy() for it in kept], [-X[:n, :n] for n in (4, 2, 3)])


def test_a_run_that_fails_leaves_the_last_results(backend, step):
    binding = step.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("state", X)
    binding.bind_output("next", backend.name)
    step.run_with_iobinding(binding)
    binding.clear_binding_inputs()
    with pytest.raises(errors.InvalidArgument):
        step.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], X.T + X)


def test_the_last_result_bound_as_an_input_by_its_address_alone(backend, step):
    x, expected = np.ones((600, 600), np.float32), np.tri(600, dtype=np.float32)
    binding = step.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_cpu_input("state", expected)
    binding.bind_output("next", backend.name)
    for _ in range(ROUNDS):
        step.run_with_iobinding(binding)
        address = binding.get_outputs()[0].data_ptr()
        binding.bind_input("state", backend.name, 0, np.float32, x.shape, address)
        expected = expected.T + x
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], expected)


def run_chain(backend, session, size, seed):
    """Runs CHAIN on new buffers. Returns them, the result last, and what that must hold."""
    a, b = np.random.default_rng(seed).integers(-1, 2, (2, size, size)).astype(np.float32)
    x, state = (OrtValue.ortvalue_from_numpy(it, backend.name) for it in (a, b))
    result = OrtValue.ortvalue_from_shape_and_type(a.shape, np.float32, backend.name)
    binding = session.io_binding()
    binding.bind_input("x", backend.name, 0, np.float32, a.shape, x.data_ptr())
    binding.bind_input(
        name="state",
        device_type=backend.name,
        device_id=0,
        element_type=TensorProto.FLOAT,
        shape=list(a.shape),
        buffer_ptr=state.data_ptr(),
    )
    binding.bind_output("next", backend.name, 0, np.float32, a.shape, result.data_ptr())
    session.run_with_iobinding(binding)
    return (x, state, result), a @ b @ a @ b


def assert_chains(rounds):
    for buffers, expected in rounds:
        np.testing.assert_array_equal(buffers[-1].numpy(), expected)


def test_other_buffers_and_a_grown_arena_between_replays(backend):
    session = backend.session(CHAIN)
    rounds = [run_chain(backend, session, 4, seed) for seed in range(ROUNDS)]
    before = session.counters()
    rounds.append(run_chain(backend, session, 768, 0))
    rounds += [run_chain(backend, session, 4, ROUNDS + seed) for seed in range(ROUNDS)]
    assert_chains(rounds)
    after = session.counters()
    assert after["arena_growths"] > before["arena_growths"]
    if backend.name == "cuda":
        assert before["graphs_built"] == after["graphs_built"] == 1
        assert 0 < before["graph_replays"] == after["graph_replays"] - ROUNDS


def test_another_thread_keeps_synchronising_the_device(backend):
    session = backend.session(CHAIN)
    sizes = range(4, 24)
    begun, done = threading.Event(), threading.Event()

    def synchronise():
        binding = session.io_binding()
        while not done.wait(1e-5):
            binding.synchronize_inputs()
            begun.set()

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(synchronise)
        try:
            assert begun.wait(60)
            rounds = [run_chain(backend, session, n, seed) for n in sizes for seed in range(ROUNDS)]
        finally:
            done.set()
            other.result()
    assert_chains(rounds)
    if backend.name == "cuda":
        assert session.counters()["graphs_built"] == len(sizes)
        assert session.counters()["graph_replays"] >= len(sizes)


@pytest.mark.parametrize("waits", ["0", "1"])
def test_state_bound_in_place(backend, step, waits):
    expected = np.arange(200 * 200, dtype=np.float32).reshape(200, 200)
    x = np.triu(np.ones_like(expected))
    state = OrtValue.ortvalue_from_numpy(expected.copy(), backend.name)
    binding = step.io_binding()
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(x, backend.name))
    binding.bind_ortvalue_input("state", state)
    binding.bind_ortvalue_output("next", state)
    binding.bind_output("y", backend.name)
    options = subito.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", str(1 - int(waits)))
    for _ in range(ROUNDS):
        step.run_with_iobinding(binding, options)
        last, expected = expected, expected.T + x
    binding.synchronize_outputs()
    np.testing.assert_equal(binding.copy_outputs_to_cpu(), [expected, -last])
    np.testing.assert_array_equal(state.numpy(), expected)


def test_bad_bindings(backend, step):
    binding = step.io_binding()
    with pytest.raises(errors.InvalidArgument, match='no input "z"'):
        binding.bind_cpu_input("z", X)
    with pytest.raises(errors.InvalidArgument, match='no output "z"'):
        binding.bind_output("z")
    with pytest.raises(errors.InvalidArgument, match="null"):
        binding.bind_input("x", "cpu", 0, np.float32, [4, 4], 0)
    with pytest.raises(errors.InvalidArgument, match="cpu or cuda"):
        binding.bind_output("y", "tpu")
    with pytest.raises(errors.InvalidArgument, match="no output is bound"):
        step.run_with_iobinding(binding)
    binding.bind_cpu_input("x", X)
    binding.bind_cpu_input("state", X)
    binding.bind_ortvalue_output("y", OrtValue.ortvalue_from_numpy(X[:2], backend.name))
    with pytest.raises(errors.InvalidArgument, match='"y"'):
        step.run_with_iobinding(binding)
    with pytest.raises(errors.InvalidArgument, match="another session"):
        backend.session(STEP).run_with_iobinding(binding)


class Foreign:
    """Another library's tensor, known only through DLPack."""

    def __init__(self, tensor):
        self.__dlpack__ = tensor.__dlpack__
        self.__dlpack_device__ = tensor.__dlpack_device__


def test_dlpack_on_the_host():
    value = OrtValue.from_dlpack(Foreign(X))
    assert value.data_ptr() == X.ctypes.data == np.from_dlpack(value).ctypes.data
    np.testing.assert_array_equal(OrtValue.from_dlpack(Foreign(X.T)).numpy(), X.T)
    narrow = OrtValue.ortvalue_from_numpy(X.astype(ml_dtypes.bfloat16))
    assert OrtValue.from_dlpack(narrow).data_type() == "tensor(bfloat16)"


def test_a_foreign_tensor_keeps_results_on_its_device(backend, step):
    x = Foreign(OrtValue.ortvalue_from_numpy(X, backend.name))
    (result,) = step.run(["next"], {"x": x, "state": X})
    assert result.__dlpack_device__() == x.__dlpack_device__()
    np.testing.assert_array_equal(np.asarray(result), X + X.T)


@pytest.fixture(scope="module")
def torch(cuda):
    return pytest.importorskip("torch")


@pytest.mark.parametrize("shares_stream", [False, True])
def test_torch_tensors_in_stream_order(cuda, torch, shares_stream):
    stream = torch.cuda.Stream()
    options = {"user_compute_stream": stream.cuda_stream} if shares_stream else {}
    session = cuda.session(STEP, **options)
    x = torch.zeros(4, 4, device="cuda")
    torch.cuda.synchronize()
    for i in range(ROUNDS):
        with torch.cuda.stream(stream):
            torch.cuda._sleep(20_000_000)  # A run that did not wait would read the old values.
            x.fill_(i)
            (value,) = session.run(["next"], {"x": x, "state": x})
            result = torch.from_dlpack(value)
            assert result.data_ptr() == value.data_ptr()
            assert result.is_cuda and (result == 2 * i).all()
    with pytest.raises(errors.InvalidArgument, match="contiguous"):
        session.run(None, {"x": x.T, "state": x})


@pytest.mark.parametrize("default_stream", [False, True])
def test_raw_pointers_on_the_callers_stream(cuda, torch, default_stream):
    stream = torch.cuda.default_stream() if default_stream else torch.cuda.Stream()
    session = cuda.session(STEP, user_compute_stream=stream.cuda_stream)
    x, result, total = torch.zeros(3, 4, 4, device="cuda")
    torch.cuda.synchronize()
    binding = session.io_binding()
    for name in ("x", "state"):
        binding.bind_input(name, "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output("next", "cuda", 0, np.float32, result.shape, result.data_ptr())
    options = subito.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    with torch.cuda.stream(stream):
        for i in range(ROUNDS):
            torch.cuda._sleep(5_000_000)
            x.fill_(i)
            session.run_with_iobinding(binding, options)
            total += result
        assert (total == 2 * sum(range(ROUNDS))).all()
