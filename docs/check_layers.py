"""Fails on an include that the table of layers in architecture.md forbids."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

PAGE = Path(__file__).with_name("architecture.md")
ROOT = PAGE.resolve().parents[1]
#: A low layer takes only the plain types of the public API.
TOP_HEADERS = {"subito/check.h", "subito/device.h", "subito/session.h", "subito/subito.h"}
#: These need nothing else of `base`, and any layer may include them.
STANDALONE = {
    f"base/{it}.h" for it in ("os/environment", "os/paths", "os/process", "os/system", "utf8")
}
PUBLIC = "include/subito"


def read_layers() -> dict[str, set[str]]:
    """What each folder may include. A row names only earlier rows, so there is no cycle."""
    layers: dict[str, set[str]] = {}
    for folder, below in re.findall(r"^\| `([\w/]+)` \|.*\|(.*)\|$", PAGE.read_text(), re.M):
        layers[folder] = {folder}.union(*(layers[it] for it in re.findall("`(.*?)`", below)))
    return layers


def layer_of(folder: Path, layers: dict[str, set[str]]) -> str:
    """A folder that has no row is part of its parent's layer."""
    return next((it.as_posix() for it in (folder, *folder.parents) if it.as_posix() in layers), "")


def violations(layers: dict[str, set[str]]) -> Iterator[str]:
    files = (it for top in ("src", "cli", "python/src") for it in sorted((ROOT / top).rglob("*")))
    for file in (it for it in files if it.suffix in (".cpp", ".cuh", ".h")):
        folder = file.parent.relative_to(ROOT / "src" if ROOT / "src" in file.parents else ROOT)
        if not (own := layer_of(folder, layers)):
            yield f"{file}: its folder is not in the table of layers"
            continue
        for name in re.findall(r'^#include "(.*/.*)"', file.read_text(), re.M):
            if name in STANDALONE or (name.startswith("subito/") and name not in TOP_HEADERS):
                continue
            layer = PUBLIC if name in TOP_HEADERS else layer_of(Path(name).parent, layers)
            if layer not in layers[own]:
                yield f"{file}: {own} may not include {name}"


if __name__ == "__main__":
    sys.exit("\n".join(violations(read_layers())) or None)
