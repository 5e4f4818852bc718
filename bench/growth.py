"""How the time and memory of a load grow with the graph. Prints a Markdown table.

Each measurement is a fresh process that loads a model on one CPU thread and runs it once, since the
first request compiles the later segments. Time is CPU time. A shared machine's speed drifts, so a
round times the large graph between ten loads of the small one, which together last as long. The
table shows the round with the median ratio, and the range of all.

--instructions counts the work instead, with Valgrind, so the figure depends on neither the
processor's caches nor the machine's load.
"""

import argparse
import multiprocessing
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import subito

WIDTH = 8
COMMAND = Path(subito.__file__).resolve().parents[2] / "bin" / "subito"


@dataclass
class Builder:
    graph: onnx.GraphProto = field(default_factory=onnx.GraphProto)

    def __len__(self) -> int:
        return len(self.graph.node)

    def input(self) -> str:
        name = f"x{len(self.graph.input)}"
        # No two inputs name their rows alike, so the load must find which are equal.
        shape: list[str | int] = [f"rows of {name}", WIDTH]
        self.graph.input.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))
        return name

    def output(self, name: str) -> None:
        self.graph.output.add(name=name)

    def weight(self, *shape: int) -> str:
        name = f"w{len(self.graph.initializer)}"
        values = np.random.default_rng(len(self)).normal(0, 0.01, shape).astype(np.float32)
        self.graph.initializer.append(numpy_helper.from_array(values, name))
        return name

    def node(self, op: str, *inputs: str, **attributes: int | list[int]) -> str:
        name = f"v{len(self)}"
        self.graph.node.append(helper.make_node(op, inputs, [name], f"{op}_{name}", **attributes))
        return name


def chain(g: Builder, nodes: int) -> None:
    x = g.input()
    while len(g) < nodes:
        x = g.node("Sin", g.node("Add", x, g.node("Tanh", x)))
    g.output(x)


def fan(g: Builder, nodes: int) -> None:
    """Every branch is computed before any is finished, so all are in memory at once."""
    x = g.input()
    branches = [g.node("Softmax", g.node("Mul", x, g.weight(WIDTH))) for _ in range(nodes // 3)]
    total = g.node("Sum", *branches)
    g.output(g.node("Concat", *[g.node("Div", branch, total) for branch in branches], axis=1))


def residual(g: Builder, nodes: int) -> None:
    x = g.input()
    while len(g) < nodes:
        normal = g.node("LayerNormalization", x, g.weight(WIDTH))
        hidden = g.node("Add", g.node("MatMul", normal, g.weight(WIDTH, WIDTH)), g.weight(WIDTH))
        x = g.node("Add", x, g.node("Relu", hidden))
    g.output(x)


def ports(g: Builder, nodes: int) -> None:
    while len(g) < nodes:
        g.output(g.node("Relu", g.node("Add", g.input(), g.input())))


def segments(g: Builder, nodes: int) -> None:
    """The size that Compress gives ends a segment."""
    x = g.input()
    while len(g) < nodes:
        for _ in range(7):
            x = g.node("Cos", x)
        mask = g.node("Cast", g.node("ReduceMax", x, axes=[1], keepdims=0), to=TensorProto.BOOL)
        x = g.node("Compress", x, mask, axis=0)
    g.output(x)


KINDS: dict[str, Callable[[Builder, int], None]] = {
    kind.__name__: kind for kind in [chain, fan, residual, ports, segments]
}


def write_model(kind: str, nodes: int, path: Path) -> None:
    g = Builder()
    KINDS[kind](g, nodes)
    onnx.save(helper.make_model(g.graph, opset_imports=[helper.make_opsetid("", 17)]), path)


def resident_megabytes(key: str) -> float:
    return int(re.findall(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def measure(path: Path) -> tuple[float, float]:
    """CPU seconds, and the growth of the peak of resident memory."""
    options = subito.SessionOptions()
    options.intra_op_num_threads = 1
    x = np.ones((1, WIDTH), np.float32)
    memory, start = resident_megabytes("VmRSS"), time.process_time()
    session = subito.InferenceSession(path, options, ["CPUExecutionProvider"])
    session.run(None, {given.name: x for given in session.get_inputs()})
    return time.process_time() - start, resident_megabytes("VmHWM") - memory


def count_instructions(path: Path) -> int:
    """Of the whole of `subito run`."""
    counts = path.with_suffix(".counts")
    valgrind = [
        "valgrind",
        "--tool=cachegrind",
        "--cache-sim=no",
        f"--cachegrind-out-file={counts}",
    ]
    command = [*valgrind, str(COMMAND), "run", str(path), "--device=cpu", "--threads=1"]
    subprocess.run(command, check=True, capture_output=True)
    return int(re.findall(r"^summary: (\d+)", counts.read_text(), re.M)[0])


def compare_instructions(small: Path, large: Path) -> list[str]:
    counts = [count_instructions(path) / 1e9 for path in (small, large)]
    return [*(f"{count:.2f} billion" for count in counts), f"{counts[1] / counts[0]:.1f} times"]


def compare_loads(small: Path, large: Path, rounds: int) -> list[str]:
    results = []
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as processes:
        for _ in range(rounds):
            loads = processes.map(measure, [*[small] * 5, large, *[small] * 5], 1)
            of_large = np.array(loads.pop(5))
            of_small = np.mean(loads, axis=0)
            results.append((*(of_large / of_small), of_small, of_large))
    results.sort(key=lambda result: result[0])
    slower, larger, *sizes = results[rounds // 2]
    return [
        *(f"{seconds:.2f} s, {megabytes:.0f} MB" for seconds, megabytes in sizes),
        f"{slower:.1f} times ({results[0][0]:.1f} to {results[-1][0]:.1f})",
        f"{larger:.1f} times",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--nodes", type=int, default=10_000, help="of the smaller graph")
    parser.add_argument("--repeats", type=int, default=5, help="how many rounds")
    parser.add_argument("--instructions", action="store_true", help="count them, and time nothing")
    arguments = parser.parse_args()
    sizes = [arguments.nodes, 10 * arguments.nodes]
    ratios = ["Instructions"] if arguments.instructions else ["Time", "Memory"]
    headings = ["Graph", *(f"{nodes:,} nodes" for nodes in sizes), *ratios]
    print("|", " | ".join(headings), "|\n" + "|---" * len(headings) + "|")
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.onnx"), Path(folder, "large.onnx")
        for kind in arguments.kinds:
            write_model(kind, sizes[0], small)
            write_model(kind, sizes[1], large)
            if arguments.instructions:
                cells = compare_instructions(small, large)
            else:
                cells = compare_loads(small, large, arguments.repeats)
            print("|", " | ".join([kind, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
