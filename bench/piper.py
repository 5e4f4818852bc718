"""Times a Piper voice on sentences of ever new lengths, checked against ONNX Runtime.

`python piper.py FILE cpu|cuda`. Noise is off, so that the two can be compared.
"""

import json
import sys
from pathlib import Path

import numpy as np

from cases import Array
from first_requests import time_requests
from reference import open_on_cpu, relative_error

#: With the blanks between phonemes. "The quick brown fox jumps over the lazy dog" has 105.
LENGTHS = range(41, 161, 5)


def sentence(length: int) -> dict[str, Array]:
    ids = np.random.default_rng(length).integers(14, 60, (1, length))
    ids[:, 1::2] = 0
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([length]), "scales": scales}


if __name__ == "__main__":
    path, feeds = Path(sys.argv[1]), [sentence(length) for length in LENGTHS]
    session = time_requests(path, sys.argv[2], feeds)
    ours, theirs = (it.run(None, feeds[0])[0] for it in (session, open_on_cpu(path)))
    print(json.dumps({"samples": ours.size, "error": relative_error(ours, theirs)}))
