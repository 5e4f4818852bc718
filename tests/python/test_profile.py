"""ONNX Runtime's profiling switches, and `subito profile`."""

import json
import re
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnxruntime.transformers import profile_result_processor, profiler

import subito
from programs import EXAMPLE, SUBITO, run
from subito import errors
from text_models import floats, ints, parse

X = {"x": floats(1, 80, 40)}
LOOP = """g (float[n] x, int64[] count) => (float[] y) {
    y = Loop(count, , x) <body = b (int64 i, bool go, float[] s) => (bool go, float[] next) {
        next = Tanh(s)
    }>
}"""


@pytest.fixture
def profiled(backend, tmp_path):
    def open_session(model=EXAMPLE):
        options = subito.SessionOptions(enable_profiling=True)
        options.profile_file_prefix = str(tmp_path / "trace")
        source = model if model == EXAMPLE else parse(model).SerializeToString()
        return subito.InferenceSession(source, options, [backend.provider])

    return open_session


def events_of(session):
    return json.loads(Path(session.end_profiling()).read_text())


def read_with_onnx_runtime(trace):
    """The rows of each table that its profiler prints, by the table's title."""
    # This is all that its script does with a trace, but that the script imports PyTorch too.
    arguments = profiler.parse_arguments(["--input", str(trace), "--threshold", "0"])
    text = "\n".join(profile_result_processor.process_results(trace, arguments)) + "\n"
    tables = re.findall(r"^(.*)\n-{64}\n.*\n((?:.*\t.*\n)+)", text, re.M)
    return {
        title.rstrip(":"): [[cell.strip() for cell in row.split("\t")] for row in rows.splitlines()]
        for title, rows in tables
    }


def test_the_trace_has_each_kernel_within_its_run(backend, profiled):
    session = profiled()
    (expected,) = onnxruntime.InferenceSession(EXAMPLE).run(None, X)
    for _ in range(2):
        np.testing.assert_allclose(session.run(None, X)[0], expected, atol=1e-2)
    kernels = [it["name"] + "_kernel_time" for it in session.explain()["kernels"]]
    copies = [[f"Memcpy{it}Host_kernel_time"] * (backend.name == "cuda") for it in ["From", "To"]]
    events = [it for it in events_of(session) if it["cat"] != "Kernel"]
    one_run = ["model_run", *copies[0], *kernels, *copies[1]]
    assert [it["name"] for it in events] == ["session_initialization", *one_run, *one_run]
    for event in events[1:]:
        if event["name"] == "model_run":
            start, end = event["ts"], event["ts"] + event["dur"]
        else:
            assert event["ph"] == "X" and event["args"]["provider"] == backend.provider
            assert start <= event["ts"] < event["ts"] + event["dur"] <= end + 2
    assert session.end_profiling() == ""


def test_onnx_runtimes_profiler_reads_the_trace(backend, tmp_path):
    flags = ["--device", backend.name, "--runs", "3", "--trace", tmp_path / "trace.json"]
    printed = run(SUBITO, "profile", EXAMPLE, *flags).stdout
    tables = read_with_onnx_runtime(tmp_path / "trace.json")
    nodes = {row[-1]: row for row in tables["Nodes in the original order"]}
    assert nodes["layer3"][4:6] == ["3", backend.name.upper()]
    theirs = {row[-1]: row for row in tables["Grouped by provider + operator"]}
    assert theirs["ConvTranspose"][2] == "6"
    kernels = tables["Top expensive kernels with Time% >= 0.00"]
    assert sum(int(row[2]) for row in kernels if row[-1].startswith("ConvTranspose (conv")) == 6

    ours = re.findall(
        rf"^ +([\d.]+) +([\d.]+)% +(\d+) +[\d.]+ +{backend.provider} +(\w+)$", printed, re.M
    )
    assert {row[3]: 3 * int(row[2]) for row in ours} == {
        op: int(it[2]) for op, it in theirs.items()
    }
    assert sum(float(row[1]) for row in ours) == pytest.approx(100, abs=0.5)
    for milliseconds, _, calls, op in ours:
        assert 3000 * float(milliseconds) == pytest.approx(
            int(theirs[op][0]), abs=3 * int(calls) + 2
        )


def test_loops_text_and_compiling(profiled):
    session = profiled(LOOP)
    session.run(None, {"x": floats(3), "count": ints(5)})
    names = Counter(it["name"] for it in events_of(session))
    assert (names["next_kernel_time"], names["compile"]) == (5, 1)

    session = profiled("g (string[n] x) => (string[] y) { y = StringConcat(x, x) }")
    session.run(None, {"x": np.array(["a"], object)})
    (node,) = [it["args"] for it in events_of(session) if it["cat"] == "Node"]
    assert (node["op_name"], node["provider"]) == ("StringConcat", "CPUExecutionProvider")


def test_each_thread_has_its_track(profiled):
    session = profiled()
    threads = [threading.Thread(target=session.run, args=(None, X)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    tracks = [it["tid"] for it in events_of(session) if it["name"] == "layer3_kernel_time"]
    assert sorted(tracks) == sorted(thread.native_id for thread in threads)


def test_a_run_that_fails_is_left_out(profiled):
    session = profiled("g (float[3] x, int64[1] i) => (float[] y) { y = Gather(x, i) }")
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"x": floats(3), "i": ints([7])})
    session.run(None, {"x": floats(3), "i": ints([1])})
    names = Counter(it["name"] for it in events_of(session))
    assert (names["model_run"], names["y_kernel_time"]) == (1, 1)


def test_a_session_left_profiling_stops_growing(cpu, tmp_path, capfd):
    options = subito.SessionOptions(enable_profiling=True, profile_file_prefix=str(tmp_path / "t"))
    session = subito.InferenceSession(parse(LOOP).SerializeToString(), options, [cpu.provider])
    for _ in range(4):
        session.run(None, {"x": floats(1), "count": ints(100_000)})
    assert capfd.readouterr().err.count("the profile is full") == 1
    trace = Path(session.end_profiling())
    with trace.open() as lines:
        assert 249_000 < sum('"Node"' in line for line in lines) <= 250_000
    trace.unlink()


def test_a_file_that_cannot_be_written_is_named(tmp_path):
    for flag in ["--trace", "--html"]:
        path = tmp_path / "no folder" / "file"
        done = run(SUBITO, "profile", EXAMPLE, "--device", "cpu", flag, path, status=1)
        assert f'"{path}"' in done.stderr
