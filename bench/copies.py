"""Times copies between the host and the GPU, in GB/s of a whole call, and checks what arrives."""

import itertools
from collections.abc import Callable

import numpy as np
import onnx.parser

import subito
from subito import OrtValue
from timing import warm

MEGABYTES = (4, 19, 64)
#: Arrays take turns, so that none is in a core's cache.
ARRAYS = 6


def open_session(graph: str) -> subito.InferenceSession:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {graph}')
    return subito.InferenceSession(model.SerializeToString(), providers=["CUDAExecutionProvider"])


def speeds(count: int) -> dict[str, float]:
    arrays = [np.arange(count, dtype=np.int32) + shift for shift in range(ARRAYS)]
    pinned = [OrtValue.ortvalue_from_numpy(it, "cuda_pinned") for it in arrays]
    last = open_session("(int32[n] x) => (int32 y) <int64 at = {-1}> { y = Gather(x, at) }")
    counting = open_session(
        "(int32 n) => (int32[m] y) <int32 zero = {0}, int32 one = {1}> { y = Range(zero, n, one) }"
    )
    size = {"n": np.array(count, np.int32)}
    resident, binding = OrtValue.ortvalue_from_numpy(arrays[0], "cuda"), counting.io_binding()
    binding.bind_cpu_input("n", size["n"])
    binding.bind_ortvalue_output("y", pinned[1])

    def in_turns(call: Callable[[object], object], values: list) -> Callable[[], object]:
        turns = itertools.cycle(values)
        return lambda: call(next(turns))

    calls = {
        "An input": in_turns(lambda it: last.run(None, {"x": it}), arrays),
        "An output": lambda: counting.run(None, size),
        "`update_inplace`": in_turns(resident.update_inplace, arrays),
        "A pinned input": in_turns(lambda it: last.run(None, {"x": it}), pinned),
        "A pinned output": lambda: counting.run_with_iobinding(binding),
    }
    found = {name: 4 * count / warm(call, 30) / 1e6 for name, call in calls.items()}
    assert last.run(None, {"x": arrays[2]})[0] == last.run(None, {"x": pinned[2]})[0] == count + 1
    for result in (counting.run(None, size)[0], pinned[1].numpy(), resident.numpy() - ARRAYS + 1):
        np.testing.assert_array_equal(result, arrays[0])
    return found


if __name__ == "__main__":
    for megabytes in MEGABYTES:
        found = speeds(megabytes * 250_000)
        if megabytes == MEGABYTES[0]:
            print("| MB |", " | ".join(found), "|\n" + "|---" * (len(found) + 1) + "|")
        print(f"| {megabytes} |", " | ".join(f"{it:.1f}" for it in found.values()), "|")
