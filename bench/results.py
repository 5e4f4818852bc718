"""The JSON lines of a run, as the report reads them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from cases import MODELS

Line = dict[str, Any]

#: A time counts only beside an error within these.
ERROR_LIMITS = {"fp16": 5e-3, "tf32": 2e-3}


def is_accurate(line: Line) -> bool:
    return line["error"] <= ERROR_LIMITS[line["precision"]]


def key(part: str, line: Line) -> tuple[str, int, tuple[int, ...], str]:
    return part, MODELS.index(line["model"]), tuple(line.get("point", ())), line["precision"]


def recorded_peer() -> Iterable[Line]:
    """PyTorch's figures from an earlier run on an H100."""
    tables = json.loads(Path(__file__).with_name("h100_peer.json").read_text())
    for name, best in tables["warm_ms"].items():
        model, point, precision = name.split()
        line = {"part": "torch_known", "model": model, "precision": precision}
        yield line | {"point": [int(it) for it in point.split("x")], "compiled_graph": best}
    for name, new in tables["new_shape_ms"].items():
        model, precision = name.split()
        line = {"part": "torch_new", "model": model, "precision": precision}
        yield line | {"new_shape": new, "seen_shape": tables["seen_shape_ms"][name]}


class Results:
    """A later line replaces an earlier one for the same measurement."""

    def __init__(self, files: Iterable[Path]) -> None:
        texts = [text for file in files for text in file.read_text().splitlines()]
        lines = [json.loads(text) for text in texts if text.startswith('{"part"')]
        recorded = [line | {"recorded": True} for line in recorded_peer()]
        self._lines = {key(line["part"], line): line for line in (*recorded, *lines)}

    def of(self, part: str) -> list[Line]:
        return [line for it, line in sorted(self._lines.items()) if it[0] == part]

    def beside(self, line: Line, part: str) -> Line | None:
        """That part's line for the same model, shape and precision."""
        return self._lines.get(key(part, line))

    def peer_time(self, known: Line) -> float:
        """The better of eager and compiled PyTorch."""
        peer = self._lines[key("torch_known", known)]
        return min(peer[mode] for mode in ("eager", "compiled_graph") if mode in peer)
