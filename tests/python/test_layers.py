"""Norms, attention, transforms and region operators, where ONNX's own cases leave gaps."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import subito
from one_node import Fixed, Node, assert_same, ints, normal, run
from peer import assert_as_in_ort, variants


class Reference:
    @staticmethod
    def session(model, level):
        return ReferenceEvaluator(model)


def standardized(x, axes, center=True):
    x = x.astype(float)
    deviation = x - x.mean(axes, keepdims=True) * center
    return deviation / np.sqrt((deviation**2).mean(axes, keepdims=True) + 1e-5)


def grouped_norm(x):
    return standardized(x.reshape(len(x), 2, 2, *x.shape[2:]), (2, 3)).reshape(x.shape)


def local_response(x):
    squares = np.pad(x.astype(float) ** 2, [(0, 0), (1, 2), (0, 0)])
    return x / (1 + 1e-4 / 4 * sum(squares[:, i : i + 4] for i in range(4))) ** 0.75


# For inputs of [N, 4, 64]: the vectors that follow as inputs, the attributes, and the definition.
NORMS = {
    "LayerNormalization": ([[1] * 64], {}, lambda x: standardized(x, 2)),
    "RMSNormalization": ([[1] * 64], {}, lambda x: standardized(x, 2, center=False)),
    "InstanceNormalization": ([[2] * 4, [1] * 4], {}, lambda x: 2 * standardized(x, 2) + 1),
    "GroupNormalization": ([[1] * 4, [0] * 4], {"num_groups": 2}, grouped_norm),
    "BatchNormalization": (
        [[1] * 4, [0] * 4, [-60000] * 4, [40000] * 4],
        {},
        lambda x: (x.astype(float) + 60000) / 200,
    ),
    "MeanVarianceNormalization": ([], {"axes": [-1, 1]}, lambda x: standardized(x, (1, 2))),
    "LpNormalization": ([], {}, lambda x: standardized(x, 2, center=False) / 8),
    "LRN": ([], {"size": 4}, local_response),
}


@pytest.mark.parametrize("op", NORMS)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_norms_of_large_values_and_empty_batches(backend, op, dtype):
    vectors, attributes, definition = NORMS[op]
    inputs = [(6000 + 4000 * normal(n, 4, 64)).astype(dtype) for n in (1, 0, 3)]
    node = Node(backend, op, inputs[0], *[Fixed(v, dtype) for v in vectors], **attributes)
    tolerance = 2e-3 if dtype == np.float16 else 1e-5
    for x in inputs:
        assert_same(node(x), definition(x).astype(dtype), tolerance, tolerance)


def test_lrn_may_be_far_wider_than_the_channels(backend):
    x = normal(2, 3, 4)
    actual = run(backend, "LRN", x, size=2**40, alpha=2.0**40, beta=1.0)
    assert_same(actual, x / (1 + (x**2).sum(1, keepdims=True)), 1e-5)


def test_group_normalization_had_a_scale_for_each_group(backend):
    x, scale = normal(2, 4, 5), np.float32([2, 3])
    actual = run(backend, "GroupNormalization", x, scale, 0 * scale, num_groups=2, opset=18)
    assert_same(actual, np.float32(grouped_norm(x) * scale.repeat(2)[:, None]), 1e-5, 1e-5)


def test_batch_normalization_had_statistics_for_each_element(backend):
    parameters = map(Fixed, abs(normal(4, 3, 5)))
    assert_as_in_ort(
        backend, "BatchNormalization", normal(2, 3, 5), *parameters, opset=7, spatial=0
    )


def test_attention_decodes_in_one_variant(backend):
    past, options = normal(2, 2, 2, 0, 8), {"is_causal": 1, "outputs": 3, "opset": 25}
    node, counts = None, set()
    for steps in (1, 4, 1, 0, 2):
        fresh = normal(2, 4, steps, 8), *normal(2, 2, 2, steps, 8)
        mask = normal(2, 1, steps, past[0].shape[2] + steps) > -0.5
        node = node or Node(backend, "Attention", *fresh, mask, *past, **options)
        actual = node(*fresh, mask, *past)
        if steps:
            expected = run(Reference, "Attention", *fresh, mask, *past, **options)
        else:
            expected = [fresh[0], *past]
        assert_same(actual, expected, 2e-5, 2e-5)
        past = expected[1:]
        counts.add(variants(node.session))
    assert len(counts) == 1


@pytest.mark.parametrize("softcap", [0.0, 30.0])
def test_float16_attention_scores_may_pass_its_largest_value(backend, softcap):
    q = np.full((1, 1, 2, 16), 200, np.float16)
    v = normal(1, 1, 2, 16, dtype=np.float16)
    expected = v.astype(float).mean(2, keepdims=True).repeat(2, 2).astype(np.float16)
    assert_same(run(backend, "Attention", q, q, v, softcap=softcap), expected, 2e-3, 2e-3)


@pytest.mark.parametrize(
    ("rule", "decay_width"),
    [("linear", 0), ("delta", 0), ("gated", 2), ("gated_delta", 2), ("gated_delta", 8)],
)
def test_linear_attention_over_many_chunks(backend, rule, decay_width):
    options = {"update_rule": rule, "q_num_heads": 4, "kv_num_heads": 2, "outputs": 2}
    node, counts = None, set()
    for batch, steps in [(2, 70), (1, 1), (2, 0), (1, 64), (1, 330)]:
        # Keys that nearly repeat are the hard case for solving a chunk at once.
        keys = 3 + normal(batch, steps, 2, 4)
        keys = (keys / np.linalg.norm(keys, axis=-1, keepdims=True)).reshape(batch, steps, 8)
        inputs = [
            normal(batch, steps, 16),
            keys,
            normal(batch, steps, 6),
            normal(batch, 2, 4, 3),
            -(normal(batch, steps, decay_width) ** 2) / 20 if decay_width else None,
            1 / (1 + normal(batch, steps, 2) ** 2) if "delta" in rule else None,
        ]
        node = node or Node(backend, "LinearAttention", *inputs, **options)
        expected = run(Reference, "LinearAttention", *inputs, **options)
        assert_same(node(*[v for v in inputs if v is not None]), expected, 1e-4, 1e-4)
        counts.add(variants(node.session))
    assert len(counts) == 1


def complex_parts(z):
    return np.stack([z.real, z.imag], -1).astype(np.float32)


@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("onesided", [0, 1])
def test_dft_of_short_long_and_prime_lengths(backend, inverse, onesided):
    parts = 1 if onesided and not inverse else 2
    transform = [[np.fft.fft, np.fft.rfft], [np.fft.ifft, np.fft.irfft]][inverse][onesided]
    options = {"inverse": inverse, "onesided": onesided}
    node = Node(backend, "DFT", normal(2, 9, 3, parts), np.int64(9), Fixed(1), **options)
    for samples, length in [(9, 9), (9, 14), (30, 7), (1, 1), (4096, 4096), (3000, 5003)]:
        x = normal(2, samples, 3, parts)
        expected = complex_parts(transform(x.astype(float) @ [1, 1j][:parts], length, 1))
        expected = expected[..., :1] if inverse and onesided else expected
        assert_same(node(x, np.int64(length)), expected, atol=3e-6 * abs(expected).max())


def test_stft_of_changing_lengths(backend):
    window = np.hanning(400).astype(np.float32)
    node = Node(backend, "STFT", normal(1, 400, 1), Fixed(160), Fixed(window))
    counts = set()
    for batch, samples in [(1, 400), (2, 1601), (0, 800), (1, 399)]:
        x = normal(batch, samples, 1)
        frames = np.arange(0, samples - 399, 160)[:, None] + np.arange(400)
        assert_same(node(x), complex_parts(np.fft.rfft(x[:, frames, 0] * window)), atol=5e-5)
        counts.add(variants(node.session))
    assert len(counts) == 1


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_grid_sample_far_outside(backend, mode, padding_mode):
    inputs = normal(2, 3, 4, 6), 2 * normal(2, 5, 7, 2)
    options = {"mode": mode, "padding_mode": padding_mode}
    for align_corners in (0, 1):
        assert_as_in_ort(backend, "GridSample", *inputs, align_corners=align_corners, **options)


def test_grid_sample_at_infinity_is_zero(backend):
    grid = np.float32([np.inf, -np.inf, 1e30]).reshape(1, 3, 1)
    assert_same(run(backend, "GridSample", normal(1, 2, 4), grid), np.zeros((1, 2, 3), np.float32))


REGIONS = np.float32([[1, 2, 20, 11], [-6, -3, 7, 30], [9, 9, 9.5, 9], [30, 1, 44, 5]])


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align_across_the_edges(backend, mode, sampling_ratio, opset):
    inputs = normal(2, 3, 9, 12), REGIONS, np.array([1, 0, 0, 1])
    options = {"output_height": 2, "output_width": 3, "spatial_scale": 0.5, "opset": opset}
    assert_as_in_ort(
        backend, "RoiAlign", *inputs, mode=mode, sampling_ratio=sampling_ratio, **options
    )


def test_max_roi_pool_across_the_edges(backend):
    inputs = normal(2, 3, 9, 12), np.insert(REGIONS, 0, [1, 0, 0, 1], 1)
    assert_as_in_ort(
        backend, "MaxRoiPool", *inputs, opset=21, pooled_shape=[2, 3], spatial_scale=0.5
    )


def test_region_pools_without_regions(backend):
    x, nothing = normal(1, 3, 4, 4), normal(0, 3, 1, 1)
    assert_same(run(backend, "RoiAlign", x, normal(0, 4), np.zeros(0, int)), nothing)
    assert_same(run(backend, "MaxRoiPool", x, normal(0, 5), pooled_shape=[1, 1]), nothing)


def test_roi_align_refuses_an_image_outside_the_batch(backend):
    with pytest.raises(subito.errors.Error, match="the node"):
        run(backend, "RoiAlign", normal(2, 3, 4, 4), REGIONS[:1], np.array([2]))


@pytest.mark.parametrize("center_point_box", [0, 1])
@pytest.mark.parametrize(("count", "limit", "least_score"), [(150, 40, -1), (30, 3, 9), (0, 3, 0)])
def test_non_max_suppression(backend, center_point_box, count, limit, least_score):
    boxes, scores = abs(normal(2, count, 4)), normal(2, 3, count).round(1)
    settings = ints(limit), np.float32([0.3]), np.float32([least_score])
    options = {"center_point_box": center_point_box}
    assert_as_in_ort(backend, "NonMaxSuppression", boxes, scores, *settings, **options)


def test_float16_losses_sum_in_float32(backend):
    x, labels = np.full((5000, 2), -100, np.float16), np.arange(5000) % 3
    actual = run(backend, "NegativeLogLikelihoodLoss", x, labels, ignore_index=2)
    assert_same(actual, np.float16(100))


@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "shape"),
    [
        ("GridSample", [normal(0, 2, 3, 3), normal(0, 4, 5, 2)], {}, (0, 2, 4, 5)),
        ("AffineGrid", [normal(0, 2, 3), ints(0, 1, 4, 5)], {}, (0, 4, 5, 2)),
        ("DeformConv", [normal(0, 1, 3), normal(2, 1, 2), normal(0, 2, 2)], {}, (0, 2, 2)),
        ("RotaryEmbedding", [normal(1, 2, 0, 4), *normal(2, 1, 0, 2)], {}, (1, 2, 0, 4)),
        ("TensorScatter", [normal(0, 5, 2), normal(0, 1, 2)], {}, (0, 5, 2)),
        ("CausalConvWithState", [normal(2, 3, 0), normal(3, 1, 4)], {}, (2, 3, 0)),
        ("DFT", [normal(0, 6, 1)], {}, (0, 6, 2)),
        ("HannWindow", [np.int64(0)], {}, (0,)),
        ("SoftmaxCrossEntropyLoss", [normal(0, 3), np.zeros(0, int)], {"reduction": "none"}, (0,)),
    ],
)
def test_empty_tensors(backend, op, inputs, attributes, shape):
    assert_same(run(backend, op, *inputs, **attributes), normal(*shape))
