"""The JSON lines of a run, as the report reads them."""

import json
import math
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


class Results:
    """A later line replaces an earlier one for the same measurement."""

    def __init__(self, files: Iterable[Path]) -> None:
        texts = [text for file in files for text in file.read_text().splitlines()]
        lines = [json.loads(text) for text in texts if text.startswith('{"part"')]
        self._lines = {key(line["part"], line): line for line in lines}
        tokens = [json.loads(text) for text in texts if text.startswith('{"model"')]
        fields = ("model", "batch", "prompt", "runtime", "fixed_mask")
        self._tokens = {tuple(line[field] for field in fields): line for line in tokens}

    def of(self, part: str) -> list[Line]:
        return [line for it, line in sorted(self._lines.items()) if it[0] == part]

    def beside(self, line: Line, part: str) -> Line | None:
        """That part's line for the same model, shape and precision."""
        return self._lines.get(key(part, line))

    def times(self, line: Line, peer: str) -> dict[str, float]:
        """By setting, those of "ort" or "torch" for the same measurement."""
        other = self.beside(line, f"{peer}_{line['part']}")
        return other["times"] if other else {}

    def speed(self, line: Line, peer: str) -> float:
        """Over the peer's best setting. NaN if it has none."""
        ours = line["tuned" if line["part"] == "known" else "new_shape"]
        return min(self.times(line, peer).values(), default=math.nan) / ours

    def decoders(self) -> list[Line]:
        """Ours with a fixed mask, with the lines for a `growing` one and for `ort`."""
        return [
            line | {"growing": self._tokens[(*at, "subito", False)], "ort": peer}
            for (*at, runtime, is_fixed), line in self._tokens.items()
            if runtime == "subito" and is_fixed
            if (peer := self._tokens.get((*at, "onnxruntime", True)))
        ]
