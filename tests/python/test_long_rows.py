"""Sorts, running sums, transforms and boxes, at the sizes at which their kernels change."""

import numpy as np
import pytest

from one_node import Fixed, Node, assert_same, ints, normal
from peer import OnnxRuntime, assert_as_in_ort, variants


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.float64])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_of_any_length_keeps_ties_in_order(backend, dtype, largest):
    node = Node(backend, "TopK", np.zeros((2, 9), dtype), np.array([3]), outputs=2, largest=largest)
    for rows, length, k in [
        (3, 33, 33),
        (2, 2049, 5),
        (3, 5000, 5000),
        (2, 70_001, 3000),
        (1, 600_000, 10),
    ]:
        x = np.round(300 * normal(rows, length)).astype(dtype)
        expected = np.argsort(-x if largest else x, 1, kind="stable")[:, :k]
        assert_same(node(x, np.array([k]))[1], expected)


def test_running_sums_of_any_length(backend):
    node = Node(backend, "CumSum", np.zeros((2, 9), np.int64), Fixed(1, np.int64))
    for shape in [(700, 31), (3, 4097), (1, 1_500_001), (300, 5000)]:
        x = (1000 * normal(*shape)).astype(np.int64)
        assert_same(node(x), x.cumsum(1))


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 3e-6), (np.float64, 1e-14)])
@pytest.mark.parametrize("inverse", [0, 1])
def test_one_transform_serves_every_length(backend, dtype, tolerance, inverse):
    node = Node(backend, "DFT", np.zeros((3, 9, 2), dtype), inverse=inverse)
    for length in [2, 7, 64, 400, 1025, 2048, 4096, 16_000, 1 << 17]:
        x = normal(3, length, 2, dtype=dtype)
        z = (np.fft.ifft if inverse else np.fft.fft)(x.astype(float) @ [1, 1j])
        assert abs(node(x) @ [1, 1j] - z).max() < tolerance * abs(z).max()
    assert variants(node.session) <= 1


def test_long_frames_of_a_real_signal(backend):
    x, window = normal(2, 9000, 1), np.hanning(1024).astype(np.float32)
    found = Node(backend, "STFT", x, Fixed(300, np.int64), Fixed(window))()
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 1024, 1)[:, ::300]
    assert abs(found @ [1, 1j] - np.fft.rfft(frames * window.astype(float))).max() < 1e-4


def boxes(*shape):
    rng = np.random.default_rng(shape)
    corner = rng.integers(0, 300, (*shape, 2))
    return np.float32(np.concatenate([corner, corner + rng.integers(-60, 60, (*shape, 2))], -1))


@pytest.mark.parametrize("limit", [7, 1500, 2**63 - 1])
@pytest.mark.parametrize("floor", [None, Fixed([0.3], np.float32)])
def test_suppression_of_many_boxes(backend, limit, floor):
    settings = ints(limit), Fixed([0.45], np.float32), floor
    ours, theirs = (
        Node(it, "NonMaxSuppression", boxes(2, 5), normal(2, 3, 5), *settings, opset=22)
        for it in (backend, OnnxRuntime)
    )
    for images, classes, count in [(2, 3, 40), (1, 2, 1100), (2, 1, 7000), (1, 1, 0)]:
        feed = boxes(images, count), normal(images, classes, count)
        assert_same(ours(*feed), theirs(*feed))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("channels", [3, 8, 128])
def test_regions_in_and_around_the_image(backend, mode, ratio, channels):
    regions = np.sort((boxes(50) - 100).reshape(50, 2, 2), 1).reshape(50, 4) * np.float32(1.013)
    regions[0] = [-3000.3, -2000.7, 4000.1, 900.9]
    inputs = normal(2, channels, 20, 30), regions, np.arange(50) % 2
    shape = {"output_height": 3, "output_width": 5, "spatial_scale": 0.25}
    assert_as_in_ort(
        backend,
        "RoiAlign",
        *inputs,
        mode=mode,
        sampling_ratio=ratio,
        tolerance=1e-4,
        opset=16,
        **shape,
    )


@pytest.mark.parametrize("size", [1e12, 3e38, np.inf, np.nan])
def test_a_region_of_any_size_ends(backend, size):
    regions = np.float32([[-size, -size, size, size]])
    found = Node(backend, "RoiAlign", np.ones((1, 2, 9, 9), np.float32), regions, np.array([0]))()
    assert (abs(found) < 1e-9).all()
