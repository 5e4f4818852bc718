"""Host tensors on their way to and from the GPU, through the staging ring or pinned."""

import numpy as np
import pytest
from onnx import helper

from models import make_model
from subito import OrtValue

#: One small piece, several, a shared copy, and more than two laps of the ring.
COUNTS = [1000, 300_001, 700_003, 5_000_011]
VECTOR = (np.int32, [None])
MODEL = make_model(
    [helper.make_node("Neg", ["a"], ["x"]), helper.make_node("Abs", ["b"], ["y"])],
    {"a": VECTOR, "b": VECTOR},
    {"x": VECTOR, "y": VECTOR},
)


def counting(count):
    return np.arange(count, dtype=np.int32)


def test_every_size_follows_every_other(backend):
    session = backend.session(MODEL)
    for first in COUNTS:
        for second in COUNTS:
            x, y = session.run(None, {"a": counting(first), "b": -counting(second)})
            np.testing.assert_array_equal(x, -counting(first))
            np.testing.assert_array_equal(y, counting(second))


def test_a_result_is_not_overwritten_by_the_next(backend):
    session, given = backend.session(MODEL), counting(COUNTS[2])
    results = [session.run(None, {"a": given + shift, "b": given})[0] for shift in range(8)]
    np.testing.assert_array_equal(results, [-given - shift for shift in range(8)])


@pytest.mark.parametrize("count", [*COUNTS, (2 << 20) // 4 + 1])
def test_nothing_is_written_past_a_result(backend, count):
    session, room = backend.session(MODEL), np.full(count + (1 << 19), 7, np.int32)
    binding = session.io_binding()
    binding.bind_cpu_input("a", counting(count))
    binding.bind_cpu_input("b", counting(1))
    binding.bind_output("x", "cpu", 0, np.int32, [count], room.ctypes.data)
    for _ in range(10):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(room[:count], -counting(count))
    np.testing.assert_array_equal(room[count:], 7)


@pytest.mark.parametrize("count", COUNTS)
def test_pinned_memory_in_and_out(backend, count):
    a = OrtValue.ortvalue_from_numpy(counting(count), "cuda_pinned")
    y = OrtValue.ortvalue_from_shape_and_type([count], np.int32, "cuda_pinned")
    session = backend.session(MODEL)
    binding = session.io_binding()
    binding.bind_ortvalue_input("a", a)
    binding.bind_cpu_input("b", -2 * counting(count))
    binding.bind_ortvalue_output("x", a)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal([a.numpy(), y.numpy()], [-counting(count), 2 * counting(count)])


@pytest.mark.parametrize("count", COUNTS)
def test_a_copy_outside_a_session(cuda, count):
    value = OrtValue.ortvalue_from_numpy(counting(count), "cuda")
    np.testing.assert_array_equal(value.numpy(), counting(count))
