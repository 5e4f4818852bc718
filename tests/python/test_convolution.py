"""Convolutions against NumPy, written from the operators' text."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import subito
from one_node import Fixed, Node, assert_same, ints, normal, run
from peer import assert_as_in_ort, variants

AUTO_PADS = ["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"]


def head_pad(total, auto_pad):
    total = max(total, 0)
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


def axes_of(x, w, attributes):
    """For each spatial axis: its size, stride, dilation, reach and pads."""
    rank = x.ndim - 2
    pads = attributes.get("pads", [0] * 2 * rank)
    for a in range(rank):
        dilation = attributes.get("dilations", [1] * rank)[a]
        stride = attributes.get("strides", [1] * rank)[a]
        reach = (w.shape[2 + a] - 1) * dilation + 1
        yield x.shape[2 + a], stride, dilation, reach, pads[a], pads[rank + a]


def meetings(w, sizes, steps):
    """For each tap: the tap, the strided places that it moves over, and where those land."""
    for tap in np.ndindex(w.shape[2:]):
        sources, targets = [], []
        for t, (count, limit), (stride, dilation, before) in zip(tap, sizes, steps, strict=True):
            landing = np.arange(count) * stride + t * dilation - before
            inside = (landing >= 0) & (landing < limit)
            sources.append(np.flatnonzero(inside))
            targets.append(landing[inside])
        yield (..., *tap), (..., *np.ix_(*sources)), (..., *np.ix_(*targets))


def conv(x, w, bias=0, group=1, auto_pad="NOTSET", **attributes):
    sizes, steps = [], []
    for size, stride, dilation, reach, before, after in axes_of(x, w, attributes):
        count = (size + before + after - reach) // stride + 1
        if auto_pad.startswith("SAME"):
            count = -(-size // stride)
            total = (count - 1) * stride + reach - size
            skipped = max(-total - (1 if auto_pad == "SAME_UPPER" else 2), 0) // 2
            before = head_pad(total, auto_pad) - skipped
        sizes.append((count, size))
        steps.append((stride, dilation, before))
    output = [count for count, _ in sizes]
    grouped = x.astype(float).reshape(len(x), group, w.shape[1], *x.shape[2:])
    filters = w.astype(float).reshape(group, len(w) // group, *w.shape[1:])
    y = np.zeros((len(x), *filters.shape[:2], *output))
    for tap, places, landings in meetings(w, sizes, steps):
        y[places] += np.einsum("ngc...,gmc->ngm...", grouped[landings], filters[tap])
    return (y.reshape(len(x), len(w), *output).swapaxes(1, -1) + bias).swapaxes(1, -1)


def conv_transpose(x, w, bias=0, group=1, auto_pad="NOTSET", **attributes):
    sizes, steps = [], []
    for a, (size, stride, dilation, reach, before, after) in enumerate(axes_of(x, w, attributes)):
        unpadded = stride * (size - 1) + attributes.get("output_padding", [0] * x.ndim)[a] + reach
        count = unpadded - before - after
        if "output_shape" in attributes or auto_pad.startswith("SAME"):
            count = attributes.get("output_shape", [min(size * stride, unpadded)] * x.ndim)[a]
            before = head_pad(unpadded - count, auto_pad)
        sizes.append((size, count))
        steps.append((stride, dilation, before))
    output = [count for _, count in sizes]
    grouped = x.astype(float).reshape(len(x), group, len(w) // group, *x.shape[2:])
    filters = w.astype(float).reshape(group, len(w) // group, *w.shape[1:])
    y = np.zeros((len(x), group, w.shape[1], *output))
    for tap, places, landings in meetings(w, sizes, steps):
        y[landings] += np.einsum("ngc...,gcm->ngm...", grouped[places], filters[tap])
    return (y.reshape(len(x), group * w.shape[1], *output).swapaxes(1, -1) + bias).swapaxes(1, -1)


DEFINITIONS = {"Conv": conv, "ConvTranspose": conv_transpose}


def check(backend, op, weight_shape, input_shapes, dtype=np.float32, fixed=True, **attributes):
    """Feeds the shapes to one session, which must not need a second variant."""
    group = attributes.get("group", 1)
    w = (normal(*weight_shape) / np.sqrt(np.prod(weight_shape[1:]))).astype(dtype)
    bias = normal(len(w) if op == "Conv" else w.shape[1] * group, dtype=dtype)
    inputs = [normal(*shape, dtype=dtype) for shape in input_shapes]
    node = Node(backend, op, inputs[0], Fixed(w) if fixed else w, Fixed(bias), **attributes)
    tolerance = (200 if w.itemsize > 2 else 2) * float(ml_dtypes.finfo(dtype).eps)
    counts = set()
    for x in inputs:
        expected = DEFINITIONS[op](x, w, bias.astype(float), **attributes)
        assert_same(node(x), expected.astype(dtype), tolerance, tolerance)
        counts.add(variants(node.session))
    assert len(counts) == 1


def random_layer(rng, auto_pad):
    """Attributes, the channels of each group on both sides, and the kernel."""
    rank = int(rng.choice([1, 1, 2, 2, 2, 3]))
    kernel = rng.integers(1, [0, 8, 5, 4][rank], rank).tolist()
    attributes = {
        "auto_pad": auto_pad,
        "strides": rng.integers(1, 4, rank).tolist(),
        "dilations": rng.choice([1, 1, 2, 3], rank).tolist(),
    }
    if auto_pad == "NOTSET":
        attributes["pads"] = rng.integers(0, 4, 2 * rank).tolist()
    if rng.random() < 0.5:
        attributes["kernel_shape"] = kernel
    if rng.random() < 0.25:
        attributes["group"], channels = int(rng.choice([3, 8, 20])), [1, int(rng.choice([1, 1, 2]))]
    else:
        attributes["group"] = int(rng.choice([1, 1, 2, 3]))
        channels = rng.choice([1, 3, 5, 8, 16, 24, 33], 2).tolist()
    return attributes, channels, kernel


def random_inputs(rng, channels, smallest):
    spread = [0, 70, 12, 4][len(smallest)]
    for batch in rng.permutation([1, 2, 3]):
        yield (int(batch), channels, *(smallest + rng.integers(0, spread, len(smallest))).tolist())


@pytest.mark.parametrize("seed", range(48))
def test_conv_with_random_attributes(backend, seed):
    rng = np.random.default_rng(seed)
    attributes, (inputs, outputs), kernel = random_layer(rng, ["NOTSET", *AUTO_PADS][seed % 5])
    group = attributes["group"]
    reach = (np.array(kernel) - 1) * attributes["dilations"] + 1
    shapes = list(random_inputs(rng, inputs * group, reach))
    check(backend, "Conv", (outputs * group, inputs, *kernel), shapes, **attributes)


@pytest.mark.parametrize(
    ("auto_pad", "output_padding", "output_shape", "seed"),
    list(itertools.product(AUTO_PADS, [False, True], [False, True], range(4))),
)
def test_conv_transpose_with_random_attributes(
    backend, auto_pad, output_padding, output_shape, seed
):
    rng = np.random.default_rng([AUTO_PADS.index(auto_pad), output_padding, output_shape, seed])
    attributes, (inputs, outputs), kernel = random_layer(rng, auto_pad)
    group, strides = attributes["group"], np.array(attributes["strides"])
    shapes = list(random_inputs(rng, inputs * group, 1 + 6 // strides))
    if output_padding:
        limits = np.maximum(strides, attributes["dilations"])
        attributes["output_padding"] = rng.integers(0, limits).tolist()
    if output_shape:
        attributes["output_shape"] = (shapes[0][2:] * strides + rng.integers(-2, 2)).tolist()
    check(backend, "ConvTranspose", (inputs * group, outputs, *kernel), shapes, **attributes)


@pytest.mark.parametrize(
    ("weight_shape", "attributes"),
    [
        ((5, 1, 2, 2), {"strides": [2, 2]}),
        ((3, 2, 6, 3), {"strides": [2, 3], "pads": [3, 0, 1, 2], "output_padding": [1, 2]}),
        ((7, 1, 32), {"strides": [8], "pads": [13, 4]}),
        ((2, 4, 4), {"strides": [2], "pads": [-3, -1]}),
        ((2, 3, 2, 3, 4), {"strides": [2, 1, 2]}),
    ],
)
@pytest.mark.parametrize("fixed", [True, False])
def test_conv_transpose_to_few_channels(backend, weight_shape, attributes, fixed):
    rank = len(weight_shape) - 2
    shapes = [(2, weight_shape[0], *sizes[:rank]) for sizes in [(5, 9, 2), (1, 1, 1), (8, 3, 4)]]
    check(backend, "ConvTranspose", weight_shape, shapes, fixed=fixed, **attributes)


def test_same_padding_counts_output_padding(backend):
    attributes = {"auto_pad": "SAME_UPPER", "output_padding": [1, 1], "strides": [2, 2]}
    check(backend, "ConvTranspose", (2, 1, 3, 3), [(1, 2, 3, 3)], **attributes)


def test_output_padding_may_reach_the_stride_if_it_is_below_the_dilation(backend):
    attributes = {"dilations": [2, 2], "output_padding": [1, 1], "pads": [3, 3, 3, 3]}
    check(backend, "ConvTranspose", (1, 3, 2, 2), [(1, 1, 8, 8)], **attributes)


def test_uneven_pads_leave_no_state_between_lengths(backend):
    shapes = [(1, 8, length) for length in (10, 10, 11, 1, 10)]
    check(backend, "ConvTranspose", (8, 4, 5), shapes, pads=[2, 0], strides=[3])


@pytest.mark.parametrize("op", DEFINITIONS)
def test_negative_pads(backend, op):
    check(backend, op, (4, 4, 3, 2), [(2, 4, 7, 6)], pads=[-1, 0, 1, -2], strides=[2, 2])


@pytest.mark.parametrize("op", DEFINITIONS)
def test_an_empty_batch_between_runs(backend, op):
    check(backend, op, (3, 3, 3, 3), [(n, 3, 5, 5) for n in (0, 2, 0, 1)], pads=[1, 1, 1, 1])


@pytest.mark.parametrize("op", DEFINITIONS)
def test_an_empty_length_between_runs(backend, op):
    check(backend, op, (3, 3, 4), [(2, 3, n) for n in (5, 0, 1)], auto_pad="SAME_LOWER")


def test_an_input_of_no_length_gives_the_bias(backend):
    check(backend, "Conv", (3, 2, 1), [(2, 2, 4), (2, 2, 0)], pads=[1, 2])


@pytest.mark.parametrize("op", DEFINITIONS)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16, np.float64])
@pytest.mark.parametrize("channels", [5, 16])
def test_other_float_types(backend, op, dtype, channels):
    shapes = [(2, channels, 9, 7)]
    check(backend, op, (channels, channels, 3, 3), shapes, dtype, strides=[2, 1], pads=[1, 0, 2, 1])


@pytest.mark.parametrize("op", DEFINITIONS)
def test_weights_fed_at_run_time(backend, op):
    check(backend, op, (6, 3, 2, 3), [(2, 6, 5, 5), (1, 6, 4, 8)], fixed=False, group=2)


@pytest.mark.parametrize("op", DEFINITIONS)
def test_four_spatial_axes(backend, op):
    attributes = {"group": 2, "strides": [2, 1, 1, 2], "pads": [1, 0, 0, 1, 0, 0, 1, 1]}
    check(backend, op, (4, 2, 2, 1, 3, 2), [(2, 4, 4, 2, 3, 5), (1, 4, 3, 1, 4, 2)], **attributes)


def test_float16_sums_may_pass_its_largest_value(backend):
    x = np.full((1, 64, 4), 200, np.float16)
    w = np.repeat([200, -200], 32).reshape(1, 64, 1).astype(np.float16)
    assert_same(run(backend, "Conv", x, Fixed(w)), np.zeros((1, 1, 4), np.float16))


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_conv_integer_is_exact_past_float32(backend, dtype):
    rng = np.random.default_rng(0)
    top = np.iinfo(dtype).max
    x, w = (rng.integers(top - 9, top, s, dtype) for s in [(1, 200, 5, 4), (4, 100, 3, 3)])
    x_zero, w_zeros = dtype(top - 255), np.arange(top - 255, top - 251, dtype=dtype)
    attributes = {"group": 2, "pads": [1, 0, 0, 1]}
    expected = conv(x - float(x_zero), w - w_zeros.reshape(4, 1, 1, 1).astype(float), **attributes)
    actual = run(backend, "ConvInteger", x, Fixed(w), x_zero, Fixed(w_zeros), **attributes)
    assert_same(actual, expected.astype(np.int32))


@pytest.mark.parametrize("channels", [1, 258, 259])
def test_conv_integer_is_exact_at_the_edge_of_float32(backend, channels):
    x, w = np.zeros((1, channels, 5), np.uint8), np.full((17, channels, 1), -128, np.int8)
    y = run(backend, "ConvInteger", x, Fixed(w), np.uint8(255), Fixed(127, np.int8))
    assert_same(y, np.full((1, 17, 5), 255 * 255 * channels, np.int32))


@pytest.mark.parametrize("group", [1, 2])
def test_a_few_large_weights_in_a_window_do_not_saturate(backend, group):
    rng = np.random.default_rng(0)
    x = rng.integers(200, 256, (2, 72 * group, 9, 30), np.uint8)
    w = rng.integers(-60, 60, (40, 72, 3, 3), np.int8)
    w[0, :2, 0, 0], w[17, 70:, 2, 2], w[39, 30:34, 1, 2] = 127, -128, 110
    attributes = {"group": group, "pads": [1, 1, 1, 1]}
    expected = conv(x.astype(float), w.astype(float), **attributes).astype(np.int32)
    assert_same(run(backend, "ConvInteger", x, Fixed(w), **attributes), expected)


def test_infinite_inputs_keep_their_signs_through_a_wide_window(backend):
    x, w = normal(2, 40, 9, 11), normal(50, 40, 3, 3)
    x[0, 3, 0, 0], x[0, 39, 4, 5], x[0, 7, 5, 7] = np.inf, -np.inf, np.inf
    x[1, 0, 8, 10], x[1, 5, 3, 2], x[1, 6, 3, 3] = np.inf, np.nan, np.inf
    assert_as_in_ort(backend, "Conv", x, Fixed(w), pads=[1, 1, 1, 1], tolerance=1e-4)


def test_qlinear_conv_with_a_scale_for_each_channel(backend):
    rng = np.random.default_rng(0)
    x = rng.integers(0, 256, (2, 3, 6, 5), np.uint8), np.float32(0.02), np.uint8(120)
    w = rng.integers(-60, 60, (4, 3, 3, 3), np.int8), np.float32([3, 4, 5, 6]) / 999, np.int8(0)
    rest = np.float32(0.05), np.uint8(130), rng.integers(-5000, 5000, 4, np.int32)
    assert_as_in_ort(backend, "QLinearConv", *x, *map(Fixed, w + rest), pads=[1, 1, 0, 2])


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_deform_conv_with_whole_offsets_is_a_shifted_conv(backend, rank):
    x, w = normal(2, 4, *[5] * rank), normal(6, 2, *[2] * rank)
    offsets = np.zeros((2, 2 * 2**rank, rank, *[4] * rank), np.float32)
    offsets[:, :, -1] = 1
    offsets = offsets.reshape(2, -1, *[4] * rank)
    expected = conv(x, w, group=2, pads=[*[0] * (rank - 1), -1, *[0] * (rank - 1), 1])
    actual = run(backend, "DeformConv", x, Fixed(w), offsets, group=2, offset_group=2)
    assert_same(actual, expected.astype(np.float32), 1e-5, 1e-5)


def test_deform_conv_with_a_mask(backend):
    inputs = normal(2, 4, 7, 6), Fixed(normal(6, 2, 3, 2)), 2 * normal(2, 24, 3, 6)
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 1, 0, 1]}
    rest = Fixed(normal(6)), normal(2, 12, 3, 6)
    assert_as_in_ort(backend, "DeformConv", *inputs, *rest, group=2, offset_group=2, **attributes)


@pytest.mark.parametrize("dtype", [np.float32, np.int64])
@pytest.mark.parametrize("batch", [0, 2])
def test_col2im_is_a_transposed_conv_with_unit_weights(backend, dtype, batch):
    attributes = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 2, 1]}
    blocks = (10 * normal(batch, 12, 4, 4)).astype(dtype)
    units = np.tile(np.eye(6).reshape(6, 1, 3, 2), (2, 1, 1, 1))
    expected = conv_transpose(blocks, units, group=2, **attributes)
    columns = blocks.reshape(batch, 12, 16)
    actual = run(backend, "Col2Im", columns, ints(6, 5), ints(3, 2), **attributes)
    assert_same(actual, expected.astype(dtype), 1e-5, 1e-5)


@pytest.mark.parametrize(
    ("shape", "attributes", "message"),
    [
        ((1, 5, 8), {}, "the input has 5 channels, but the weights expect 2"),
        ((1, 2, 1), {}, "too small for the kernel"),
        ((1, 2, 8, 8), {}, "the weights must have rank 4"),
        ((1, 2, 8), {"strides": [0]}, "must be positive"),
        ((1, 2, 8), {"pads": [1]}, "pads has length 1"),
        ((1, 2, 8), {"group": 3}, "4 output channels do not split into 3"),
        ((1, 2, 8), {"kernel_shape": [2]}, "kernel_shape is"),
        ((1, 2, 8), {"auto_pad": "SAME"}, "must be one of"),
        ((1, 2, 8), {"dilations": [2**62]}, "dilations of .* the limit"),
    ],
)
def test_a_bad_conv_is_refused(backend, shape, attributes, message):
    with pytest.raises(subito.errors.Error, match=message):
        run(backend, "Conv", normal(*shape), Fixed(normal(4, 2, 3)), **attributes)
