"""Lets several processes prepare side by side, and keeps the machine to one while it times."""

import fcntl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def gpu_lock(*, alone: bool) -> Iterator[None]:
    with open(Path(tempfile.gettempdir()) / "subito_bench.lock", "w") as file:
        fcntl.flock(file, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield
