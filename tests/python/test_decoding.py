"""KV caches that are updated in place, and attention for one token at a time."""

import numpy as np
import pytest

from peer import OnnxRuntime
from subito import OrtValue, errors
from text_models import floats, parse

TYPES = {np.float32: "float", np.float16: "float16"}


def attend(q, k, v, window=None):
    """[heads, queries, size] over [key heads, keys, size], where the queries are the last keys."""
    k, v = (np.repeat(np.float64(x), len(q) // len(x), 0) for x in (k, v))
    behind = np.arange(k.shape[1] - q.shape[1], k.shape[1])[:, None] - np.arange(k.shape[1])
    scores = np.float64(q) @ k.swapaxes(1, 2) / q.shape[2] ** 0.5
    scores[:, (behind < 0) | (behind >= (window or np.inf))] = -np.inf
    shares = np.exp(scores - scores.max(2, keepdims=True))
    return (shares / shares.sum(2, keepdims=True)) @ v


def by_head(x, size):
    return x.reshape(*x.shape[:-1], -1, size).swapaxes(-2, -3)


def assert_near(actual, expected, dtype):
    tolerance = 2e-3 if dtype == np.float16 else 2e-5
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


class SharedCache:
    """A session whose inputs `pk` and `pv` are also its outputs `nk` and `nv`."""

    def __init__(self, backend, model, keys, values, **options):
        self.session = backend.session(model, **options)
        self.binding = self.session.io_binding()
        self.caches = [OrtValue.ortvalue_from_numpy(x, backend.name, 0) for x in (keys, values)]

    def step(self, **feeds):
        self.binding.clear_binding_outputs()
        self.binding.bind_output("y")
        for half, cache in zip("kv", self.caches, strict=True):
            self.binding.bind_ortvalue_input("p" + half, cache)
            self.binding.bind_ortvalue_output("n" + half, cache)
        for name, array in feeds.items():
            self.binding.bind_cpu_input(name, array)
        self.session.run_with_iobinding(self.binding)
        return self.binding.get_outputs()[0].numpy()


def grouped(dtype, heads, key_heads, size, attributes="", inputs="", **weights):
    real = TYPES[dtype]
    cache = f"{real}[b, {key_heads}, capacity, {size}]"
    graph = f"""g ({real}[b, s, {heads * size}] q, {real}[b, s, {key_heads * size}] k,
        {real}[b, s, {key_heads * size}] v, {cache} pk, {cache} pv, int32[b] last, int32 total)
        => ({real}[b, s, {heads * size}] y, {cache} nk, {cache} nv) {{
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads={heads}, kv_num_heads={key_heads}
            {attributes}>(q, k, v, pk, pv, last, total {inputs})
    }}"""
    return parse(graph, **weights)


def tokens(dtype, batch, count, heads, key_heads, size, seed=0):
    widths = {"q": heads, "k": key_heads, "v": key_heads}
    return {
        name: floats(batch, count, width * size, seed=3 * seed + i).astype(dtype)
        for i, (name, width) in enumerate(widths.items())
    }


@pytest.mark.parametrize(
    ("dtype", "heads", "key_heads", "size", "filled"),
    [
        (np.float16, 14, 2, 64, [0]),
        (np.float16, 8, 2, 128, [252, 3, 1500]),
        (np.float16, 20, 1, 80, [2900]),
        (np.float16, 2, 2, 256, [700, 255]),
        (np.float32, 9, 3, 64, [600, 0]),
    ],
)
def test_a_cache_in_place_holds_only_its_tokens(backend, dtype, heads, key_heads, size, filled):
    """What lies past a row's length is NaN, which must neither be read nor changed."""
    held = floats(2, len(filled), key_heads, 3100, size).astype(dtype)
    for row, length in enumerate(filled):
        held[:, row, :, length:] = np.nan
    cache = SharedCache(backend, grouped(dtype, heads, key_heads, size), *held.copy())
    lengths = np.int32(filled)
    for seed, count in enumerate([150, 1, 1, 1, 1, 5, 1]):
        new, lengths = (
            tokens(dtype, len(filled), count, heads, key_heads, size, seed),
            lengths + count,
        )
        y = cache.step(**new, last=lengths - 1, total=np.array(lengths.max()))
        for row, length in enumerate(lengths):
            held[:, row, :, length - count : length] = [by_head(new[n][row], size) for n in "kv"]
            expected = attend(by_head(new["q"][row], size), *held[:, row, :, :length])
            assert_near(by_head(y[row], size), expected, dtype)
    np.testing.assert_array_equal([x.numpy() for x in cache.caches], held)


@pytest.mark.parametrize("attributes", ["", ", rotary_interleaved=1", ", softcap=2.0"])
def test_rotated_keys_in_place_as_in_ort(backend, attributes):
    angles = floats(40, 8)
    tables = {"cos": np.cos(angles), "sin": np.sin(angles)}
    model = grouped(np.float32, 4, 2, 16, ", do_rotary=1" + attributes, ", cos, sin", **tables)
    past = list(np.zeros((2, 1, 2, 40, 16), np.float32))
    cache, peer, total = SharedCache(backend, model, *np.copy(past)), OnnxRuntime.session(model), 0
    for count in (7, 1, 1, 4):
        total += count
        feeds = tokens(np.float32, 1, count, 4, 2, 16, total)
        feeds |= {"last": np.int32([total - 1]), "total": np.array(total, np.int32)}
        y, *past = peer.run(None, feeds | {"pk": past[0], "pv": past[1]})
        assert_near(cache.step(**feeds), y, np.float32)
    assert_near([x.numpy() for x in cache.caches], past, np.float32)


def test_a_position_past_the_cache_changes_nothing(backend):
    held = floats(2, 1, 2, 8, 16)
    cache = SharedCache(backend, grouped(np.float32, 4, 2, 16), *held.copy())
    new = tokens(np.float32, 1, 1, 4, 2, 16)
    for last in (8, 1 << 30, -5):
        with pytest.raises(errors.InvalidArgument, match="outside the KV cache"):
            cache.step(**new, last=np.int32([last]), total=np.array(8, np.int32))
        np.testing.assert_array_equal([x.numpy() for x in cache.caches], held)
    y = cache.step(**new, last=np.int32([0]), total=np.array(8, np.int32))
    assert_near(by_head(y[0], 16)[::2], by_head(new["v"][0], 16), np.float32)


def test_a_cache_as_long_as_its_window(backend):
    model = grouped(np.float32, 4, 2, 16, ", sliding_window_cache=1, local_window_size=6")
    cache = SharedCache(backend, model, *np.zeros((2, 1, 2, 8, 16), np.float32))
    history = np.zeros((2, 2, 0, 16))
    for seed, count in enumerate([5, 1, 1, 1, 1, 11, 1, 3]):
        new = tokens(np.float32, 1, count, 4, 2, 16, seed)
        history = np.concatenate([history, [by_head(new[n][0], 16) for n in "kv"]], 2)
        total = np.array(history.shape[2], np.int32)
        y = cache.step(**new, last=np.int32([total - 1]), total=total)
        assert_near(by_head(y[0], 16), attend(by_head(new["q"][0], 16), *history, 6), np.float32)
        assert_near(cache.caches[1].numpy()[0, :, :total], history[1, :, -8:], np.float32)


def test_beams_that_share_a_cache(backend):
    graph = """g (float[4, 1, 32] q, float[4, 1, 32] k, float[4, 1, 32] v, float[4, 2, 9, 16] pk,
        float[4, 2, 9, 16] pv, int32[1] filled, int32[2, 2, 9] sources)
        => (float[4, 1, 32] y, float[4, 2, 9, 16] nk, float[4, 2, 9, 16] nv) {
        y, nk, nv = com.microsoft.MultiHeadAttention<num_heads=2>(
            q, k, v, , , , pk, pv, filled, sources)
    }"""
    held = floats(2, 4, 2, 9, 16)
    cache = SharedCache(backend, parse(graph), *held.copy())
    sources = np.random.default_rng(0).integers(0, 2, (2, 2, 9), np.int32)
    for filled in (4, 5, 6):
        new = tokens(np.float32, 4, 1, 2, 2, 16, filled)
        y = cache.step(**new, filled=np.int32([filled]), sources=sources)
        held[:, :, :, filled : filled + 1] = [by_head(new[n], 16) for n in "kv"]
        for row in range(4):
            rows = [*(row // 2 * 2 + sources[row // 2, row % 2, :filled]), row]
            seen = np.stack([held[:, source, :, at] for at, source in enumerate(rows)], 2)
            assert_near(by_head(y[row], 16), attend(by_head(new["q"][row], 16), *seen), np.float32)
    np.testing.assert_array_equal([x.numpy() for x in cache.caches], held)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_the_standards_cache_in_place(backend, dtype):
    real = TYPES[dtype]
    graph = f"""g ({real}[2, 4, s, 32] q, {real}[2, 2, s, 32] k, {real}[2, 2, s, 32] v,
        {real}[2, 2, 600, 32] pk, {real}[2, 2, 600, 32] pv, int64[2] starts, int64[2] ends)
        => ({real}[] y, {real}[2, 2, 600, 32] nk, {real}[2, 2, 600, 32] nv) {{
        nk = TensorScatter(pk, k, starts)
        nv = TensorScatter(pv, v, starts)
        y = Attention<is_causal=1>(q, nk, nv, , , , ends)
    }}"""
    held, starts = floats(2, 2, 2, 600, 32).astype(dtype), np.array([500, 2])
    cache = SharedCache(backend, parse(graph, opset=24), *held.copy())
    for count in (20, 1, 1):
        new = {
            n: by_head(x, 32).copy() for n, x in tokens(dtype, 2, count, 4, 2, 32, count).items()
        }
        y = cache.step(**new, starts=starts, ends=starts + count)
        for row, start in enumerate(starts):
            held[:, row, :, start : start + count] = new["k"][row], new["v"][row]
            assert_near(y[row], attend(new["q"][row], *held[:, row, :, : start + count]), dtype)
        starts = starts + count
    np.testing.assert_array_equal([x.numpy() for x in cache.caches], held)


@pytest.mark.parametrize(
    "reader", ["y = Identity(pk)", "i = NonZero(k) j = Shape<start=1>(i) y = Tile(pk, j)"]
)
def test_a_cache_that_is_read_elsewhere_keeps_its_old_tokens_until_then(backend, reader):
    graph = f"""g (float[4] pk, float[4] pv, float[1] k, int64[1] at)
        => (float[?] y, float[4] nk, float[4] nv) {{
        nk = ScatterElements(pk, at, k)
        nv = ScatterElements(pv, at, k)
        {reader}
    }}"""
    cache = SharedCache(backend, parse(graph), *np.ones((2, 4), np.float32))
    assert cache.step(k=np.float32([7]), at=np.array([2])).tolist() == [1, 1, 1, 1]
    assert [x.numpy().tolist() for x in cache.caches] == [[1, 1, 7, 1]] * 2


def test_a_long_context_gives_the_same_bits_every_time(backend):
    held = floats(2, 1, 2, 2100, 64).astype(np.float16)
    cache = SharedCache(backend, grouped(np.float16, 14, 2, 64), *held)
    feeds = tokens(np.float16, 1, 1, 14, 2, 64)
    feeds |= {"last": np.int32([2049]), "total": np.array(2050, np.int32)}
    assert len({cache.step(**feeds).tobytes() for _ in range(200)}) == 1


def test_a_growing_cache_replays_one_graph(cuda):
    graph = """g (float16[1, 4, 1, 64] x, float16[1, 4, n, 64] pk, float16[1, 4, n, 64] pv)
        => (float16[] y, float16[] nk, float16[] nv) {
        q = MatMul(x, w)
        a, nk, nv = Attention(q, q, x, , pk, pv)
        y = MatMul(a, w)
    }"""
    w = (floats(64, 64) / 8).astype(np.float16)
    session = cuda.session(parse(graph, opset=23, w=w))
    past = list(floats(2, 1, 4, 200, 64).astype(np.float16))
    for seed in range(120):
        x = floats(1, 4, 1, 64, seed=seed).astype(np.float16)
        y, *past = session.run(None, {"x": x, "pk": past[0], "pv": past[1]})
        assert_near(y[0], attend(past[0][0, :, -1:], past[0][0], past[1][0]) @ w, np.float16)
        np.testing.assert_array_equal(past[1][:, :, -1:], x)
    counters = session.counters()
    assert counters["graphs_built"] <= 2
    assert counters["graph_replays"] >= 116


def test_a_graph_with_many_growing_caches_is_updated_whole(cuda):
    layers = range(20)
    steps = "".join(
        f"c{i} = Concat<axis = 0>(p{i}, x{i})  x{i + 1} = ReduceMax(c{i}, first)\n" for i in layers
    )
    past, present = (", ".join(f"float[{it}{i}_rows, 8] {it}{i}" for i in layers) for it in "pc")
    graph = f"g (float[1, 8] x0, {past}) => ({present}) <int64[1] first = {{0}}> {{ {steps} }}"
    session = cuda.session(parse(graph))
    caches = [floats(3, 8, seed=i) for i in layers]
    for seed in range(30):
        x = floats(1, 8, seed=100 + seed) * (1 + seed)
        found = session.run(None, {"x0": x} | {f"p{i}": caches[i] for i in layers})
        for i in layers:
            caches[i] = np.concatenate([caches[i], x])
            x = caches[i].max(0, keepdims=True)
            np.testing.assert_array_equal(found[i], caches[i])


def test_a_tuned_step_serves_every_length(cuda):
    graph = """g (float16[1, s, 256] x, float16[1, 2, c, 64] pk, float16[1, 2, c, 64] pv,
        int32[1] last, int32 total) => (float16[] y, float16[] nk, float16[] nv) {
        qkv = MatMul(x, w)
        y, nk, nv = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
            qkv, , , pk, pv, last, total)
    }"""
    w = (floats(256, 512) / 16).astype(np.float16)
    held = floats(2, 1, 2, 300, 64).astype(np.float16)
    cache = SharedCache(cuda, parse(graph, w=w), *held.copy())
    for length in range(254, 260):
        x = floats(1, 1, 256, seed=length).astype(np.float16)
        feeds = {"x": x, "last": np.int32([length - 1]), "total": np.array(length, np.int32)}
        cache.session.tune(feeds | {"pk": held[0], "pv": held[1]})
        q, *held[:, 0, :, length - 1 : length] = np.split(by_head(np.float64(x[0]) @ w, 64), [4, 6])
        expected = attend(q, *held[:, 0, :, :length])
        assert_near(by_head(cache.step(**feeds)[0], 64), expected, np.float16)
    counters = cache.session.counters()
    assert (counters["shapes_tuned"], counters["candidates_rejected"]) == (1, 0)
