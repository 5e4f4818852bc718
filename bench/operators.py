"""Times every operator beside ONNX Runtime, with open axes, and checks each answer against its.

It goes through the library's own list of operators, and fails if one has neither a case nor a
reason. On the GPU, inputs and outputs stay there, and the peer is its CUDA provider where that has
the operator.
"""

import argparse
import statistics
from collections.abc import Callable
from types import ModuleType

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

import subito
from cases import Array
from operator_cases import CASES, NOT_TIMED, Case, Stored
from subito import _core
from timing import milliseconds

#: The newest in which ONNX Runtime has a kernel is used.
OPSETS = (26, 24, 23, 22, 21, 19, 18, 17, 13, 9)
#: Arrays that are small and hold integers give sizes, and ONNX Runtime wants those on the host.
LARGEST_SETTING = 8
RANDOM_OPERATORS = ("Random", "Bernoulli", "Multinomial")

Request = Callable[[], Callable[[], list[Array]]]


def write_model(domain: str, name: str, case: Case, opset: int) -> tuple[bytes, dict[str, Array]]:
    names = ["" if value is None else f"x{index}" for index, value in enumerate(case.inputs)]
    named = dict(zip(names, case.inputs, strict=True))
    feed = {key: value for key, value in named.items() if isinstance(value, np.ndarray)}
    stored = [
        numpy_helper.from_array(it.array, key)
        for key, it in named.items()
        if isinstance(it, Stored)
    ]
    inputs = [
        helper.make_tensor_value_info(
            key, helper.np_dtype_to_tensor_dtype(x.dtype), [None, *x.shape[1:]][: x.ndim]
        )
        for key, x in feed.items()
    ]
    outputs = [helper.make_empty_tensor_value_info(f"y{index}") for index in range(case.outputs)]
    node = helper.make_node(
        name, names, [it.name for it in outputs], domain=domain, **case.attributes
    )
    opsets = [helper.make_opsetid(*it) for it in ({domain: 1} | {"": opset}).items()]
    model = helper.make_model(
        helper.make_graph([node], name, inputs, outputs, stored),
        opset_imports=opsets,
        ir_version=10,
    )
    return model.SerializeToString(), feed


def prepare(
    runtime: ModuleType, model: bytes, feed: dict[str, Array], device: str, threads: int
) -> Request:
    """A request returns the function that fetches its results."""
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if device == "cuda" and runtime is onnxruntime:
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    session = runtime.InferenceSession(model, options, [f"{device.upper()}ExecutionProvider"])
    if device == "cpu":
        return lambda: session.run(None, feed).copy
    binding = session.io_binding()
    for key, x in feed.items():
        place = "cpu" if x.size <= LARGEST_SETTING and x.dtype.kind == "i" else device
        binding.bind_ortvalue_input(key, runtime.OrtValue.ortvalue_from_numpy(x, place, 0))

    def request() -> Callable[[], list[Array]]:
        for output in session.get_outputs():
            binding.bind_output(output.name, device)
        session.run_with_iobinding(binding)
        return binding.copy_outputs_to_cpu  # type: ignore[no-any-return]

    return request


def sample(request: Request) -> tuple[float, list[Array]]:
    """Microseconds, and the results."""
    results = request()()
    runs = 3 if milliseconds(request) > 20 else 12
    return 1e3 * statistics.median(milliseconds(request) for _ in range(runs)), results


def agrees(ours: Array, theirs: Array) -> bool:
    if ours.shape != theirs.shape:
        return False
    gap = abs(ours.astype(float) - theirs).max(initial=0)
    if ours.dtype.kind == "f":
        return bool(gap <= 3e-3 * abs(theirs).max(initial=0))
    return bool(gap <= (ours.dtype == np.uint8))


def compare(domain: str, name: str, device: str, threads: int) -> tuple[float, float, bool] | None:
    """Our time, the peer's, and whether the answers agree. Nothing if the peer lacks it."""
    case = CASES[domain, name]()
    for opset in OPSETS:
        model, feed = write_model(domain, name, case, opset)
        try:
            theirs, expected = sample(prepare(onnxruntime, model, feed, device, threads))
        except Exception:
            continue
        ours, found = sample(prepare(subito, model, feed, device, threads))
        # Cores are shared with the rest of the machine, so each gets two tries.
        if device == "cpu":
            theirs = min(theirs, sample(prepare(onnxruntime, model, feed, device, threads))[0])
            ours = min(ours, sample(prepare(subito, model, feed, device, threads))[0])
        return ours, theirs, name.startswith(RANDOM_OPERATORS) or all(map(agrees, found, expected))
    return None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cpu", "cuda"])
    parser.add_argument("names", nargs="*")
    parser.add_argument("--threads", type=int, default=2)
    args = parser.parse_args()
    excused = {name for names in NOT_TIMED.values() for name in names.split()}
    listed = [
        (domain, name)
        for domain, name, on_host in _core.operators()
        if not on_host and name not in excused
    ]
    if missing := set(listed) - set(CASES):
        parser.exit(1, f"No case for {sorted(missing)}\n")
    ratios, lacking = [], []
    print("| Operator | Subito, µs | ORT, µs | Time over ORT's | |\n|---|---|---|---|---|")
    for domain, name in (it for it in listed if not args.names or it[1] in args.names):
        label = f"{domain} {name}".strip()
        if (found := compare(domain, name, args.device, args.threads)) is None:
            lacking.append(label)
            continue
        ours, theirs, is_right = found
        allowed = 1.5 * theirs + 10 if args.device == "cpu" else theirs
        verdict = "" if is_right and ours <= allowed else "slow" if is_right else "differs"
        ratios.append(ours / theirs)
        print(f"| {label} | {ours:.0f} | {theirs:.0f} | {ratios[-1]:.2f} | {verdict} |", flush=True)
    print(f"\nGeometric mean of {len(ratios)}: {statistics.geometric_mean(ratios):.2f}")
    print("ONNX Runtime did not run:", ", ".join(lacking))


if __name__ == "__main__":
    main()
