"""The README's picture: speed over ONNX Runtime, at known shapes and in decoding."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from results import Results, is_accurate

COLORS = {"fp16": "#0b6fa4", "tf32": "#7fc1e3"}
LONGEST_BAR = 5.5


def draw_bars(axes: Axes, series: list[tuple[str, str, dict[str, float]]]) -> None:
    """Each series has a name, a colour and its value in each row."""
    rows = list(dict.fromkeys(row for _, _, values in series for row in values))
    height = 0.8 / len(series)
    for index, (name, color, values) in enumerate(series):
        places = [rows.index(row) - 0.4 + (index + 0.5) * height for row in values]
        lengths = [min(it, LONGEST_BAR) for it in values.values()]
        bars = axes.barh(places, lengths, height, color=color, label=name)
        labels = [
            f"{it:.2f}x" if it <= LONGEST_BAR else f"{it:.0f}x, cut" for it in values.values()
        ]
        axes.bar_label(bars, labels, padding=2, fontsize=8)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(left=False)
    axes.axvline(1, color="#555555", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.16, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.4, -0.06), ncols=3, frameon=False)


def draw_known(axes: Axes, results: Results) -> None:
    def speeds(precision: str) -> dict[str, float]:
        return {
            f"{line['model']}, batch {line['point'][0]}": results.speed(line, "ort")
            for line in results.of("known")
            if line["precision"] == precision and is_accurate(line)
        }

    draw_bars(axes, [(name, color, speeds(name)) for name, color in COLORS.items()])
    axes.set_title("A known shape", loc="left")


def draw_decoders(axes: Axes, results: Results) -> None:
    def speeds(key: str) -> dict[str, float]:
        return {
            f"{it['model']}, {it['batch']} x {it['prompt']}": it["ort"][key] / it[key]
            for it in results.decoders()
        }

    colors = list(COLORS.values())
    series = [
        ("a token", colors[0], speeds("token_ms")),
        ("the prompt", colors[1], speeds("prompt_ms")),
    ]
    draw_bars(axes, series)
    axes.set_title("Language models, by batch and prompt", loc="left")


def plot(results: Results, target: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(10, 5.2), layout="constrained")
        known, decoders = figure.subplots(1, 2)
        draw_known(known, results)
        draw_decoders(decoders, results)
        figure.suptitle("Speed over the best settings of ONNX Runtime's CUDA provider, on an H100")
        figure.savefig(target, dpi=150, metadata={"Date": None})
