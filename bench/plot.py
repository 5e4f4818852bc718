"""The README's picture: speed over PyTorch at known shapes, and times at new ones."""

from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from results import Line, Results, is_accurate

COLORS = {"fp16": "#0b6fa4", "tf32": "#7fc1e3"}
GREYS = {"new_shape": "#555555", "seen_shape": "#b5b5b5"}


def draw_bars(axes: Axes, series: list[tuple[str, str, dict[str, float]]], text: str) -> None:
    """Each series has a name, a colour and its value in each row."""
    rows = list(dict.fromkeys(row for _, _, values in series for row in values))
    height = 0.8 / len(series)
    for index, (name, color, values) in enumerate(series):
        places = [rows.index(row) - 0.4 + (index + 0.5) * height for row in values]
        bars = axes.barh(places, list(values.values()), height, color=color, label=name)
        axes.bar_label(bars, fmt=text, padding=2, fontsize=8)
    axes.set_yticks(range(len(rows)), rows)
    axes.tick_params(left=False)
    axes.invert_yaxis()
    axes.margins(x=0.12, y=0.02)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="upper center", bbox_to_anchor=(0.4, -0.06), ncols=3, frameon=False)


def draw_known(axes: Axes, results: Results) -> None:
    def speeds(precision: str) -> dict[str, float]:
        return {
            f"{line['model']}, batch {line['point'][0]}": results.peer_time(line) / line["tuned"]
            for line in results.of("known")
            if line["precision"] == precision and is_accurate(line)
        }

    draw_bars(axes, [(name, color, speeds(name)) for name, color in COLORS.items()], "%.2fx")
    axes.axvline(1, color="#555555", linewidth=1, zorder=0)
    axes.set_title("A known shape\nspeed over PyTorch's best (more is better)", loc="left")


def draw_new(axes: Axes, results: Results) -> None:
    lines: list[Line] = [
        line for line in results.of("new") if line["precision"] == "fp16" and is_accurate(line)
    ]
    series = [("Subito", COLORS["fp16"], {line["model"]: line["new_shape"] for line in lines})]
    for name, key in (("PyTorch", "new_shape"), ("PyTorch, seen before", "seen_shape")):
        times = {line["model"]: results.beside(line, "torch_new")[key] for line in lines}
        series.append((name, GREYS[key], times))
    draw_bars(axes, series, "%.1f")
    axes.set_title("A new shape on every request\nms in fp16 (less is better)", loc="left")


def plot(results: Results, target: Path) -> None:
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9}):
        figure = Figure(figsize=(10, 5.2), layout="constrained")
        known, new = figure.subplots(1, 2, width_ratios=(5, 4))
        draw_known(known, results)
        draw_new(new, results)
        figure.savefig(target, dpi=150, metadata={"Date": None})
