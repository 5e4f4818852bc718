"""A model with several segments: its load, its first request, and then ever new sizes."""

import json
import statistics
import time
from collections.abc import Sequence
from pathlib import Path

import subito
from cases import Array
from timing import milliseconds

COUNTERS = ("kernels_compiled", "programs_built", "variants_built", "readbacks")


def time_requests(
    path: Path, device: str, feeds: Sequence[dict[str, Array]]
) -> subito.InferenceSession:
    """Prints the times from host arrays, and what the requests counted."""
    start = time.perf_counter()
    session = subito.InferenceSession(path, providers=[f"{device.upper()}ExecutionProvider"])
    figures, loaded = {"load_s": time.perf_counter() - start}, session.counters()
    first, *later = (milliseconds(session.run, None, feed) for feed in feeds)
    figures |= {"first": first, "new_size": statistics.median(later), "worst": max(later)}
    figures |= {name: session.counters()[name] - loaded[name] for name in COUNTERS}
    print(json.dumps(figures), flush=True)
    return session
