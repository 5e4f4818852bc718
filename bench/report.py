"""Turns the benchmark's JSON lines into Markdown tables, judged against the targets."""

import argparse
import math
import operator
import statistics
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from cases import CASES, PRECISIONS
from costs import BYTES_PER_SECOND
from results import Line, Results, is_accurate

MEBIBYTE = 1 << 20
PEERS = {"ort": "ORT", "torch": "PyTorch"}
RELATIONS = {"at least": operator.ge, "at most": operator.le, "under": operator.lt}

# How many lines a whole run has.
POINTS = len(PRECISIONS) * sum(len(case.points) for case in CASES.values())
PAIRS = len(PRECISIONS) * len(CASES)
STREAMS = sum(bool(case.sizes) for case in CASES.values())
SPEECHES = len(PRECISIONS) * sum(bool(case.short_sizes) for case in CASES.values())

Column = Callable[[Line], str]
Figure = Callable[[Line], float]


def number(value: float) -> str:
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:#.3g}".rstrip(".")


def shown(figure: Figure | str, unit: str = "") -> Column:
    return lambda line: number(line[figure] if isinstance(figure, str) else figure(line)) + unit


def label(line: Line) -> str:
    point = " {}x{}".format(*line["point"]) if "point" in line else ""
    return f"{line['model']}{point} {line['precision']}"


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *rows))


class Report:
    """Each public method adds a table, and the verdicts that follow from it."""

    def __init__(self, results: Results) -> None:
        self._results = results
        self._sections: list[str] = []
        self._verdicts: list[list[str]] = []

    def __str__(self) -> str:
        verdicts = markdown(["Figure", "Target", "Measured", "Verdict"], self._verdicts)
        return "\n\n".join(["## Targets", verdicts, *self._sections])

    def _table(self, title: str, note: str, lines: list[Line], columns: dict[str, Column]) -> None:
        def row(line: Line) -> list[str]:
            error = f"{line['error']:.1e}" + ("" if is_accurate(line) else " **too large**")
            return [label(line), *(column(line) for column in columns.values()), error]

        if lines:
            table = markdown(["Model", *columns, "Error"], map(row, lines))
            self._sections += [f"## {title}", note, table]

    def _judge(
        self,
        name: str,
        target: str,
        lines: list[Line],
        expected: int,
        figure: Figure,
        mean: bool = False,
    ) -> None:
        """Judges the worst line, or the geometric mean. A target reads like "at most 20 s"."""
        if not lines:
            self._verdicts.append([name, target, "", "not measured"])
            return
        relation = next(it for it in RELATIONS if target.startswith(it))
        amount = target.removeprefix(relation)
        unit = amount.lstrip(" .0123456789")
        limit, unit = float(amount.removesuffix(unit)), unit if unit == "x" else f" {unit}"
        worst = (min if relation == "at least" else max)(lines, key=figure)
        value = statistics.geometric_mean(map(figure, lines)) if mean else figure(worst)
        if not all(map(is_accurate, lines)):
            verdict = "**fail**: an error is too large"
        else:
            verdict = "pass" if RELATIONS[relation](value, limit) else "**fail**"
        if len(lines) < expected:
            verdict += f", on {len(lines)} rows of {expected}"
        measured = number(value) + unit + ("" if mean else f" ({label(worst)})")
        self._verdicts.append([name, target, measured, verdict])

    def _other(self, part: str, key: str) -> Column:
        def cell(line: Line) -> str:
            other = self._results.beside(line, part)
            if other is None:
                return ""
            if "error" in other and not is_accurate(other):
                return f"{number(other[key])} (inaccurate)"
            return number(other[key])

        return cell

    def _peers(self, *names: str) -> dict[str, Column]:
        """Each one's best time, and our speed over that."""
        results, columns = self._results, {}
        for name, title in ((it, PEERS[it]) for it in names):
            columns[f"{title}'s best"] = shown(
                lambda it, name=name: min(results.times(it, name).values(), default=math.nan)
            )
            columns[f"Speed over {title}"] = shown(partial(results.speed, peer=name), "x")
        return columns

    def _ort_default(self) -> dict[str, Column]:
        time = shown(lambda it: self._results.times(it, "ort").get("default", math.nan))
        return {"ORT's defaults": time}

    def known_shapes(self) -> None:
        results, lines = self._results, self._results.of("known")
        columns = {"Subito": shown("tuned"), "Untuned": shown("untuned"), **self._ort_default()}
        columns |= self._peers("ort", "torch") | {"Floor": shown("floor")}
        note = "Median milliseconds, with inputs and outputs on the GPU."
        self._table("A known shape", note, lines, columns)
        for peer, target, mean in (
            ("ort", "3x", True),
            ("torch", "2.2x", True),
            ("torch", "1.45x", False),
        ):
            name = f"Known shape, over {PEERS[peer]}: {'mean' if mean else 'least'}"
            timed = [it for it in lines if results.times(it, peer)]
            speed = partial(results.speed, peer=peer)
            self._judge(name, f"at least {target}", timed, POINTS, speed, mean)
        name = "Tuned over untuned time"
        self._judge(name, "at most 1.01x", lines, POINTS, lambda it: it["tuned"] / it["untuned"])

    def tuning(self) -> None:
        results = self._results
        # A model's later points find the first one's kernels in the cache.
        known = [it for it in results.of("known") if it["point"][0] == 1 and it["empty_cache"]]
        lines = [it for it in results.of("background") if it["empty_cache"]]
        columns = {"`tune` s": shown("tune_s"), "Tuned ms": shown("tuned")}
        for title, key in (("Background s", "tune_s"), ("Its tuned ms", "tuned")):
            columns[title] = self._other("background", key)
        for title, key in (("p99 ms", "p99"), ("Worst ms", "worst")):
            columns[title] = self._other("background", key)
        note = (
            "From a cache that has only what loading the model compiled. In the background,\n"
            "requests come back to back, and p99 and the worst are theirs while the tuner works."
        )
        self._table("Tuning", note, known, columns)

        def seconds(line: Line) -> float:
            return line["tune_s"] if line["finished"] else float("inf")

        def slowdown(line: Line) -> float:
            return line["tuned"] / results.beside(line, "known")["tuned"]

        both = [it for it in lines if results.beside(it, "known")]
        self._judge("Tuning by `tune`", "at most 20 s", known, PAIRS, lambda it: it["tune_s"])
        self._judge("Tuning in the background", "at most 60 s", lines, PAIRS, seconds)
        # The same speed, to within what two timings of one session differ by.
        self._judge("Time after that, over `tune`'s", "at most 1.05x", both, PAIRS, slowdown)
        self._judge("p99 while the tuner works", "under 15 ms", lines, PAIRS, lambda it: it["p99"])

    def new_shapes(self) -> None:
        lines, count = self._results.of("new"), len(PRECISIONS) * STREAMS

        def over_tuned(line: Line) -> float:
            return statistics.median(it["new"] / it["tuned"] for it in line["probes"])

        columns = {
            "Subito": shown("new_shape"),
            "Worst": shown("worst"),
            "Over its tuned time": shown(over_tuned, "x"),
            **self._ort_default(),
            **self._peers("ort", "torch"),
            "PyTorch, seen before": self._other("torch_new", "seen_shape"),
        }
        note = "Median milliseconds at batch 1, with inputs and outputs on the GPU."
        self._table("A new shape on every request", note, lines, columns)
        self._judge("New shape, over our tuned time", "at most 2x", lines, count, over_tuned)
        self._judge("New shape, the slowest", "under 15 ms", lines, count, lambda it: it["worst"])

    def starts(self) -> None:
        lines = self._results.of("start")
        columns = {"Empty cache": shown("cold_s"), "Warm cache": shown("warm_s")}
        note = "Seconds from starting a Python process to its first result."
        self._table("Starting", note, lines, columns)
        self._judge("Start, empty cache", "at most 6 s", lines, PAIRS, lambda it: it["cold_s"])
        self._judge("Start, warm cache", "at most 1.5 s", lines, PAIRS, lambda it: it["warm_s"])

    def host_arrays(self) -> None:
        lines = [it for it in self._results.of("known") if "host_arrays" in it]

        def extra(line: Line) -> float:
            return (line["host_arrays"] - line["tuned"]) * 1e3

        def copying(line: Line) -> float:
            return line["host_bytes"] / 10e9 * 1e6

        columns = {
            "Host arrays ms": shown("host_arrays"),
            "On the GPU ms": shown("tuned"),
            "Extra µs": shown(extra),
            "Its bytes at 10 GB/s, µs": shown(copying),
        }
        self._table("Host arrays", "NumPy arrays in and out, at batch 1.", lines, columns)
        name = "Host arrays, beyond the bytes' time"
        self._judge(name, "at most 60 µs", lines, PAIRS, lambda it: extra(it) - copying(it))

    def short_speech(self) -> None:
        lines = self._results.of("speech")

        def speed(line: Line) -> float:
            return line["ort_cpu"] / line["new_shape"]

        columns = {"Subito": shown("new_shape"), "ORT's CPU provider": shown("ort_cpu")}
        note = "Median milliseconds with host arrays, at new lengths near 50 frames or 1 s."
        self._table("Short speech", note, lines, columns | {"Speed": shown(speed, "x")})
        self._judge("Short speech, over ORT's CPU provider", "at least 5x", lines, SPEECHES, speed)

    def memory(self) -> None:
        lines = self._results.of("known")

        def allowed(line: Line) -> float:
            return 1.3 * (line["weight_bytes"] + line["activation_bytes"]) + 64 * MEBIBYTE

        columns = {
            "Held": shown(lambda it: it["device_bytes"] / MEBIBYTE),
            "Weights": shown(lambda it: it["weight_bytes"] / MEBIBYTE),
            "Activations": shown(lambda it: it["activation_bytes"] / MEBIBYTE),
            "Allowed": shown(lambda it: allowed(it) / MEBIBYTE),
        }
        note = (
            "MiB, once tuned. Activations are the most that is live at once in the ONNX graph, at\n"
            "the row's precision. Allowed is 1.3 times weights and activations, plus 64 MiB."
        )
        self._table("GPU memory", note, lines, columns)
        name = "GPU memory, over what is allowed"
        self._judge(name, "at most 1x", lines, POINTS, lambda it: it["device_bytes"] / allowed(it))

    def decoding(self) -> None:
        columns = {
            "Subito": shown("token"),
            "Worst": shown("worst"),
            "Seen before": shown("seen_token"),
            "Eager PyTorch": self._other("torch_decode", "token"),
            "PyTorch, seen before": self._other("torch_decode", "seen_token"),
        }
        note = "Median milliseconds a token, with the key/value cache on the GPU."
        self._table("Greedy decoding", note, self._results.of("decode"), columns)


def decoder_tables(lines: list[Line]) -> str:
    def token(line: Line) -> list[str]:
        ours, ort = line["token_ms"], line["ort"]
        return [
            line["model"].replace("_fp16", " fp16").replace("_int4", " int4"),
            f"{line['batch']} x {line['prompt']:,}",
            *(f"{it['token_ms']:.3f}" for it in (line, line["growing"], ort)),
            f"{ort['token_ms'] / ours:.2f}x",
            f"{line['bytes_per_token'] / ours * 1e3 / BYTES_PER_SECOND:.0%}",
            f"{number(line['prompt_ms'])} ({number(ort['prompt_ms'])})",
            f"{max(it['error'] for it in (line, line['growing'], ort)):.1e}",
        ]

    def load(line: Line) -> list[str]:
        return [
            token(line)[0],
            f"{line['load_s']:.2f} ({line['ort']['load_s']:.2f})",
            f"{line['loaded_mib']:,.0f} ({line['ort']['loaded_mib']:,.0f})",
        ]

    head = ["Model", "Batch x prompt", "A token", "With a growing mask", "ORT", "Speed"]
    head += ["Share of memory's speed", "The prompt (ORT)", "Error"]
    loads = ["Model", "Loading with a warm cache, s (ORT)", "GPU memory once loaded, MiB (ORT)"]
    models = {line["model"]: line for line in lines}.values()
    tables = markdown(head, map(token, lines)), markdown(loads, map(load, models))
    return "\n\n".join(["## Language models", *tables])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG or PNG file to write")
    args = parser.parse_args()
    results = Results(args.files)
    report = Report(results)
    report.known_shapes()
    report.tuning()
    report.new_shapes()
    report.starts()
    report.host_arrays()
    report.short_speech()
    report.memory()
    report.decoding()
    print(report)
    if decoders := results.decoders():
        print(f"\n{decoder_tables(decoders)}")
    if args.plot:
        from plot import plot

        plot(results, args.plot)


if __name__ == "__main__":
    main()
