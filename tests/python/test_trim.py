"""Giving working memory back: on demand, after a run, and when a request lacks it."""

import contextlib
import re
import resource
import threading
import time

import numpy as np
import psutil
import pytest

import subito
from programs import ROOT
from subito import errors
from text_models import ints, parse

MIB = 1 << 20

# A row takes 2 MiB of working memory. A request goes on for as long as `count` says.
# That has no declared rank, so nothing is compiled at load.
MODEL = """g (float[rows, 1] x, int64[] count) => (float[] y, float[] spun)
        <float zero = {0}, int64[2] wide = {1, 262144}, int64 axis = {1}, int64[1] axes = {1}> {
    spread = Expand(x, wide)
    sums = CumSum(spread, axis)
    y = ReduceMax(sums, axes)
    spun = Loop(count, , zero) <body = b (int64 i, bool go, float s) => (bool go, float next) {
        next = Neg(s)
    }>
}"""


def request(rows, count=1):
    return {"x": np.ones((rows, 1), np.float32), "count": ints(count)}


def assert_runs(session, rows, options=None):
    y, _ = session.run(None, request(rows), options)
    np.testing.assert_array_equal(y, np.full((rows, 1), 262144))


def held(session):
    counters = session.counters()
    return (counters["host_bytes"] + counters["device_bytes"]) / MIB


@contextlib.contextmanager
def another_thread_inside_run(session):
    options = subito.RunOptions()
    built = session.counters()["programs_built"]

    def spin():
        with contextlib.suppress(errors.Fail):
            session.run(None, request(1, count=1 << 62), options)

    thread = threading.Thread(target=spin)
    thread.start()
    try:
        # It compiles the loop's body when it gets there.
        while thread.is_alive() and session.counters()["programs_built"] == built:
            time.sleep(0.001)
        yield
    finally:
        options.terminate = True
        thread.join()


@contextlib.contextmanager
def room_for(mebibytes):
    """Lets the process map only so much more."""
    before = resource.getrlimit(resource.RLIMIT_AS)
    limit = psutil.Process().memory_info().vms + mebibytes * MIB
    resource.setrlimit(resource.RLIMIT_AS, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_AS, before)


def test_trim_gives_back_all_but_the_weights(backend):
    session = backend.session(parse(MODEL), deterministic=True)
    assert_runs(session, 32)
    assert held(session) >= 64
    resident = psutil.Process().memory_info().rss
    session.trim()
    assert held(session) < 8
    if backend.name == "cpu":
        assert held(session) == 0
        assert resident - psutil.Process().memory_info().rss > 60 * MIB
    assert_runs(session, 32)


def test_trim_leaves_a_run_in_progress_alone(backend):
    session = backend.session(parse(MODEL), deterministic=True)
    with another_thread_inside_run(session):
        assert_runs(session, 32)
        session.trim()
        assert 2 <= held(session) < 32


@pytest.mark.parametrize(("devices", "shrinks"), [("cpu:0;gpu:0", True), ("", False)])
def test_onnx_runtimes_run_option(backend, devices, shrinks):
    session = backend.session(parse(MODEL), deterministic=True)
    options = subito.RunOptions()
    options.add_run_config_entry("memory.enable_memory_arena_shrinkage", devices)
    assert_runs(session, 32, options)
    assert (held(session) < 8) == shrinks
    binding = session.io_binding()
    for name, value in request(32).items():
        binding.bind_cpu_input(name, value)
    binding.bind_output("y")
    session.run_with_iobinding(binding, options)
    assert (held(session) < 8) == shrinks


@pytest.fixture
def cramped(backend):
    """A session in which an idle thread holds the memory that a request of 64 rows needs."""
    session = backend.session(parse(MODEL), threads=1, deterministic=True, gpu_mem_limit=240 * MIB)
    with another_thread_inside_run(session):
        assert_runs(session, 64)
    with room_for(64) if backend.name == "cpu" else contextlib.nullcontext():
        yield session


def test_a_request_takes_the_memory_of_idle_threads(cramped):
    assert_runs(cramped, 64)
    assert 128 <= held(cramped) < 256


def test_but_not_once_it_may_have_written_the_callers_memory(cramped):
    binding = cramped.io_binding()
    for name, value in request(64).items():
        binding.bind_cpu_input(name, value)
    y = subito.OrtValue.ortvalue_from_numpy(np.zeros((64, 1), np.float32))
    binding.bind_ortvalue_output("y", y)
    binding.bind_output("spun")
    with pytest.raises(errors.Fail, match="memory"):
        cramped.run_with_iobinding(binding)
    assert held(cramped) >= 128


def test_a_request_that_cannot_fit_leaves_nothing_held(cramped):
    with pytest.raises(errors.Fail, match="memory"):
        cramped.run(None, request(1000))
    assert held(cramped) < 8
    assert_runs(cramped, 2)


def test_the_counters_are_those_of_the_manual(backend):
    table = (ROOT / "docs" / "api.md").read_text().split("## Counters")[1]
    documented = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\|(.*?)\|", table, re.M)))
    assert sorted(backend.session(parse(MODEL)).counters()) == sorted(documented)
