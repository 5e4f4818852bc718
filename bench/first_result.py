"""A process whose start is timed: `python first_result.py MODEL PRECISION INPUT.npy OUTPUT.npy`.

It prints the system's monotonic clock as it was when the result arrived.
"""

import sys
import time

import numpy as np

import subito

model, precision, input_file, output_file = sys.argv[1:]
providers = [("CUDAExecutionProvider", {"precision": precision})]
session = subito.InferenceSession(model, providers=providers)
(y,) = session.run(None, {"x": np.load(input_file)})
print(time.monotonic())
np.save(output_file, y)
