"""Resize against the operator's text, in exact fractions."""

import math
from fractions import Fraction

import numpy as np
import pytest
from onnx import helper

import subito
from models import make_model
from one_node import Fixed, Node, assert_same, ints, normal, run
from peer import OnnxRuntime, assert_as_in_ort, variants

HALF = Fraction(1, 2)
ROUNDINGS = {
    "round_prefer_floor": lambda x: math.ceil(x - HALF),
    "round_prefer_ceil": lambda x: math.floor(x + HALF),
    "floor": math.floor,
    "ceil": math.ceil,
}
TRANSFORMS = [
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
]


def original_position(i, size, resized, scale, region, transform):
    half_pixel = (i + HALF) / scale - HALF
    along = Fraction(i, max(resized - 1, 1))
    start, end = map(Fraction, region)
    return {
        "half_pixel": half_pixel,
        "half_pixel_symmetric": size * HALF * (1 - resized / (size * scale)) + half_pixel,
        "pytorch_half_pixel": half_pixel if resized > 1 else 0,
        "align_corners": along * (size - 1),
        "asymmetric": i / scale,
        "tf_half_pixel_for_nn": half_pixel + HALF,
        "tf_crop_and_resize": (start + (along if resized > 1 else HALF) * (end - start))
        * (size - 1),
    }[transform]


def filter_weights(distance, mode, a):
    if mode == "linear":
        return np.maximum(1 - distance, 0)
    near, far = (
        np.polyval([a + 2, -a - 3, 0, 1], distance),
        a * np.polyval([1, -5, 8, -4], distance),
    )
    return np.select([distance <= 1, distance < 2], [near, far])


def sample_weights(position, size, scale, attributes):
    """How much of each input element goes into the sample at `position`."""
    mode = attributes.get("mode", "nearest")
    if mode == "nearest":
        rounding = ROUNDINGS[attributes.get("nearest_mode", "round_prefer_floor")]
        return np.arange(size) == np.clip(rounding(position), 0, size - 1)
    places = np.arange(-3 * size - 3, 4 * size + 3)
    stretch = min(scale, 1) if attributes.get("antialias") else 1
    distance = abs(places - float(position)) * float(stretch)
    weights = filter_weights(distance, mode, attributes.get("cubic_coeff_a", -0.75))
    if attributes.get("exclude_outside"):
        weights *= (places >= 0) & (places < size)
    return np.bincount(np.clip(places, 0, size - 1), weights / weights.sum())


def resize(x, plan, regions, **attributes):
    """`plan` maps an axis to its new size and its scale."""
    transform = attributes.get("coordinate_transformation_mode", "half_pixel")
    y, outside = x.astype(float), np.zeros([1] * x.ndim, bool)
    for (axis, (resized, scale)), region in zip(plan.items(), regions, strict=True):
        size = x.shape[axis]
        if scale == 1 and transform != "tf_crop_and_resize":
            continue
        positions = [
            original_position(i, size, resized, scale, region, transform) for i in range(resized)
        ]
        beyond = [transform == "tf_crop_and_resize" and not 0 <= p <= size - 1 for p in positions]
        matrix = np.zeros((resized, size))
        for i in np.flatnonzero(np.logical_not(beyond)):
            matrix[i] = sample_weights(positions[i], size, scale, attributes)
        y = np.moveaxis(np.moveaxis(y, axis, -1) @ matrix.T, -1, axis)
        outside = outside | np.moveaxis(np.array(beyond, bool, ndmin=x.ndim), -1, axis)
    return np.where(outside, attributes.get("extrapolation_value", 0), y)


def random_attributes(seed, rng):
    attributes = {
        "mode": ["nearest", "linear", "cubic"][seed % 3],
        "coordinate_transformation_mode": TRANSFORMS[seed % 7],
        "axes": [[2, 3], [3], [-1, 2], [1, 2, 3]][rng.integers(4)],
        "nearest_mode": list(ROUNDINGS)[rng.integers(4)],
        "cubic_coeff_a": [-0.75, -0.5][rng.integers(2)],
        "extrapolation_value": 7.0,
    }
    if attributes["mode"] != "nearest":
        attributes["antialias"] = int(rng.random() < 0.4)
        attributes["exclude_outside"] = int(rng.random() < 0.4)
    regions = rng.choice([-0.25, 0, 0.125, 0.5, 0.75, 1, 1.25], (len(attributes["axes"]), 2))
    inputs = [normal(n, *rng.integers(1, 14, 3)) for n in (2, 1, 0, 3)]
    return attributes, regions.tolist(), Fixed(regions.T.ravel(), np.float32), inputs


@pytest.mark.parametrize("seed", range(42))
def test_scales_with_random_attributes(backend, seed):
    rng = np.random.default_rng(seed)
    attributes, regions, roi, inputs = random_attributes(seed, rng)
    choices = ["1/3", "1/2", "3/5", "7/10", "1", "3/2", "2", "11/5", "3"]
    scales = [Fraction(text) for text in rng.choice(choices, len(regions))]
    node = Node(backend, "Resize", inputs[0], roi, Fixed(scales, np.float32), **attributes)
    counts = set()
    for x in inputs:
        axes = zip(attributes["axes"], scales, strict=True)
        plan = {axis: (math.floor(x.shape[axis] * scale), scale) for axis, scale in axes}
        assert_same(node(x), resize(x, plan, regions, **attributes).astype(x.dtype), 2e-5, 2e-5)
        counts.add(variants(node.session))
    assert len(counts) == 1


@pytest.mark.parametrize("seed", range(100, 121))
def test_sizes_with_random_attributes(backend, seed):
    rng = np.random.default_rng(seed)
    attributes, regions, roi, inputs = random_attributes(seed, rng)
    policy = str(rng.choice(["stretch", "stretch", "not_larger", "not_smaller"]))
    attributes["keep_aspect_ratio_policy"] = policy
    axes = attributes["axes"]
    node = Node(backend, "Resize", inputs[0], roi, None, np.ones(len(axes), int), **attributes)
    for x in inputs:
        sizes = rng.integers(1, 16, len(axes))
        scales = [Fraction(int(size), x.shape[a]) for a, size in zip(axes, sizes, strict=True)]
        if policy != "stretch":
            scales = [(min if policy == "not_larger" else max)(scales)] * len(axes)
        plan = {a: (int(x.shape[a] * s + HALF), s) for a, s in zip(axes, scales, strict=True)}
        expected = resize(x, plan, regions, **attributes).astype(x.dtype)
        assert_same(node(x, sizes), expected, 2e-5, 2e-5)


@pytest.mark.parametrize("scale", [0.1, 1 / 3, 0.7, 0.9, 1.3, 2.1, 1 / 41, math.pi, 0.123456])
def test_the_size_is_the_floor_of_a_float32_product(backend, scale):
    node = Node(backend, "Resize", normal(1), None, Fixed([scale], np.float32))
    for size in (7, 10, 41, 90, 99, 123, 1000):
        assert node(normal(size)).shape == (int(np.float32(size) * np.float32(scale)),)


def test_scales_computed_from_sizes(backend):
    nodes = [
        helper.make_node("Shape", ["x"], ["shape"]),
        helper.make_node("Shape", ["like"], ["wanted"]),
        helper.make_node("Cast", ["shape"], ["from"], to=1),
        helper.make_node("Cast", ["wanted"], ["to"], to=1),
        helper.make_node("Div", ["to", "from"], ["scales"]),
        helper.make_node("Upsample", ["x", "scales"], ["y"], mode="linear"),
    ]
    image = np.float32, [None, 3, None, None]
    model = make_model(nodes, {"x": image, "like": image}, ["y"], opset=9)
    ours, theirs = backend.session(model), OnnxRuntime.session(model)
    for batch, height, width in [(1, 4, 5), (2, 7, 3), (1, 1, 9), (3, 12, 12)]:
        feed = {"x": normal(batch, 3, height, width), "like": normal(batch, 3, 12, width + 8)}
        assert_same(ours.run(None, feed), theirs.run(None, feed), 2e-5, 2e-5)


def test_scales_fed_at_run_time(backend):
    x = normal(4, 6)
    node = Node(backend, "Resize", x, None, np.float32([1, 1]), mode="linear")
    for texts in [("2", "1/2"), ("3/5", "7/10"), ("1", "1"), ("3/2", "11/5")]:
        scales = [Fraction(text) for text in texts]
        plan = {axis: (int(x.shape[axis] * scale), scale) for axis, scale in enumerate(scales)}
        expected = resize(x, plan, [(0, 1)] * 2, mode="linear").astype(np.float32)
        assert_same(node(x, np.array(scales, np.float32)), expected, 2e-5, 2e-5)


def test_long_axes_keep_exact_positions(backend):
    x = np.arange(3_000_000, dtype=np.int32)
    options = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    expected = np.arange(2_999_999) * 3_000_000 // 2_999_999
    actual = run(backend, "Resize", x, None, None, ints(2_999_999), **options)
    assert_same(actual, expected.astype(np.int32))


@pytest.mark.parametrize("dtype", [np.int64, np.bool_, np.float16])
def test_nearest_copies_any_type(backend, dtype):
    x = np.array([[0, 2**62 + 1 if dtype == np.int64 else 3]]).astype(dtype)
    assert_same(run(backend, "Resize", x, None, None, ints(2, 4)), x.repeat(2, 0).repeat(2, 1))


def test_bytes_round_and_saturate(backend):
    x = np.array([0, 0, 255, 255, 3, 100], np.uint8)
    expected = resize(x, {0: (18, Fraction(3))}, [(0, 1)], mode="cubic").round().clip(0, 255)
    actual = run(backend, "Resize", x, None, None, ints(18), mode="cubic")
    assert_same(actual, expected.astype(np.uint8))


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_older_opsets(backend, mode):
    x, up, down = normal(2, 3, 5, 8), [1.0, 1.0, 2.0, 1.5], [1, 1, 0.5, 0.75]
    nothing = Fixed([], np.float32)
    assert_as_in_ort(backend, "Upsample", x, opset=7, scales=up, mode=mode)
    assert_as_in_ort(backend, "Upsample", x, Fixed(up, np.float32), opset=9, mode=mode)
    assert_as_in_ort(backend, "Resize", x, Fixed(down, np.float32), opset=10, mode=mode)
    assert_as_in_ort(backend, "Resize", x, nothing, nothing, ints(2, 3, 7, 3), opset=11, mode=mode)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([Fixed([1, 0], np.float32)], "a scale must be"),
        ([Fixed([1, np.nan], np.float32)], "a scale must be"),
        ([Fixed([2], np.float32)], "1 scales for 2 axes"),
        ([None, ints(2, -1)], "cannot be resized from 3 to -1"),
        ([Fixed([1, 1], np.float32), ints(2, 3)], "exactly one of"),
    ],
)
def test_a_bad_resize_is_refused(backend, arguments, message):
    with pytest.raises(subito.errors.Error, match=message):
        run(backend, "Resize", normal(2, 3), None, *arguments)
