"""Programs that use the GPU or fork beside Subito. `python host_programs.py NAME` runs one."""

import os
import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np

import subito
from programs import EXAMPLE
from text_models import floats, parse

CUDA = "CUDAExecutionProvider"
NEGATION = parse("g (float[n] x) => (float[n] y) { y = Neg(x) }")


def layers(width=256, count=4):
    body = " ".join(f"p{i} = MatMul(h{i}, w)  h{i + 1} = Tanh(p{i})" for i in range(count))
    graph = f"g (float[n, {width}] h0) => (float[n, {width}] h{count}) {{ {body} }}"
    return parse(graph, w=floats(width, width) / np.float32(width**0.5))


def open_session(model, provider=CUDA, **options):
    source = model if isinstance(model, Path) else model.SerializeToString()
    return subito.InferenceSession(source, providers=[(provider, options)])


def no_wait():
    options = subito.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return options


def bind(session, x, y):
    binding = session.io_binding()
    binding.bind_input(session.get_inputs()[0].name, "cuda", 0, np.float32, x.shape, x.data_ptr())
    binding.bind_output(session.get_outputs()[0].name, "cuda", 0, np.float32, y.shape, y.data_ptr())
    return binding


def in_child(action):
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            action()
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def captures_beside_a_whole_life():
    """Another thread loads, runs, tunes, trims and closes sessions meanwhile."""
    import torch

    def live():
        for kernels in ("fastest", "cudnn", "cublaslt"):
            session = open_session(EXAMPLE if kernels == "cudnn" else layers(), kernels=kernels)
            feed = {"x": floats(1, 80, 64)} if kernels == "cudnn" else {"h0": floats(300, 256)}
            while session.counters()["shapes_tuned"] == 0:
                session.run(None, feed)
                assert session.counters()["tuning_failures"] == 0
            session.run(None, feed)
            subito.OrtValue.ortvalue_from_numpy(floats(9), "cuda").numpy()
            session.trim()
        lived.append(True)

    lived, stream, x = [], torch.cuda.Stream(), torch.zeros(8, device="cuda").add_(0)
    (thread := threading.Thread(target=live)).start()
    while thread.is_alive():
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(stream):
            graph.capture_begin(capture_error_mode="global")
            x.add_(1)
            time.sleep(0.02)
            graph.capture_end()
        torch.cuda.synchronize()
    assert lived


def captures_the_sessions_stream_while_it_tunes():
    import torch

    stream, x = torch.cuda.Stream(), torch.zeros(8, device="cuda").add_(0)
    session = open_session(layers(), user_compute_stream=stream.cuda_stream)
    for _ in range(17):
        session.run(None, {"h0": floats(300, 256)})
    while session.counters()["shapes_tuned"] + session.counters()["tuning_failures"] == 0:
        with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=stream):
            x.add_(1)
            time.sleep(0.02)
    assert session.counters()["tuning_failures"] == 0


def destroys_a_sessions_stream():
    from cupy.cuda import runtime

    stream = runtime.streamCreateWithFlags(1)
    idle = open_session(NEGATION, user_compute_stream=stream)
    idle.run(None, {"x": floats(4)})
    runtime.streamDestroy(stream)
    open_session(layers()).tune({"h0": (300, 256)})
    del idle


def captures_a_run():
    """The graph stays good after the session's arena has moved and been trimmed."""
    import torch

    stream, x = torch.cuda.Stream(), torch.randn(64, 256, device="cuda")
    session = open_session(layers(), user_compute_stream=stream.cuda_stream, deterministic=1)
    binding = bind(session, x, y := torch.zeros_like(x))
    torch.cuda.synchronize()
    for _ in range(4):
        session.run_with_iobinding(binding)
    expected, graph = y.clone(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        session.run_with_iobinding(binding)
        try:
            session.run(None, {"h0": floats(64, 256)})
        except subito.errors.InvalidArgument as error:
            refusal = str(error)
    assert "captured" in refusal
    session.run(None, {"h0": floats(9000, 256)})
    session.trim()
    y.zero_()
    graph.replay()
    assert torch.equal(y, expected)


def reads_after_a_run_that_did_not_wait():
    import torch

    session = open_session(layers(2048, 24), use_tf32=0, deterministic=1, kernels="own")
    for read in (lambda y: torch.from_dlpack(y).clone().cpu().numpy(), subito.OrtValue.numpy):
        x, y = (subito.OrtValue.ortvalue_from_numpy(floats(4096, 2048), "cuda") for _ in "xy")
        binding = session.io_binding()
        binding.bind_ortvalue_input("h0", x)
        binding.bind_ortvalue_output("h24", y)
        session.run_with_iobinding(binding, no_wait())
        early = read(y)
        torch.cuda.synchronize()
        np.testing.assert_array_equal(early, y.numpy())


def imports_torch_after_tuning():
    open_session(EXAMPLE, use_tf32=0).tune({"x": (1, 80, 2000)})
    import torch

    assert torch.backends.cudnn.version() > 0
    x = torch.ones(1, 8, 8, 8, device="cuda")
    assert torch.conv2d(x, x).item() == (x.view(8, 64) @ x.view(64, 8)).sum().item() / 8 == 512


def forks_after_listing_providers():
    assert CUDA in subito.get_available_providers() and subito.get_device() == "GPU"
    in_child(lambda: open_session(NEGATION).run(None, {"x": floats(4)}))


def counts_its_addresses():
    sessions, gibibytes = [], []
    for _ in range(5):
        sessions.append(open_session(NEGATION))
        sessions[-1].run(None, {"x": floats(4)})
        pages = int(Path("/proc/self/statm").read_text().split()[0])
        gibibytes.append(pages * os.sysconf("SC_PAGE_SIZE") / 2**30)
    assert gibibytes[-1] - gibibytes[0] < 1


def forks_while_another_thread_compiles():
    graph = """g (float[1, 256, h, w] x, int64[1] axis) => (float[] y) {
        c = Conv<pads = [3, 3, 3, 3]>(x, k)  y = ReduceSum(c, axis) }"""
    session = open_session(parse(graph, k=floats(256, 256, 7, 7)), "CPUExecutionProvider")

    def request(axis):
        session.run(None, {"x": floats(1, 256, 2, 2), "axis": np.array([axis])})

    for axis in range(4):
        (thread := threading.Thread(target=request, args=[axis])).start()
        time.sleep(0.002)
        in_child(lambda axis=axis: request(-1 - axis))
        thread.join()


globals()[sys.argv[1]]()
