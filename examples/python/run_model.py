"""Runs autoencoder.onnx on inputs of several lengths."""

from pathlib import Path

import numpy as np

import subito

session = subito.InferenceSession(Path(__file__).parents[1] / "autoencoder.onnx")
print("running on", session.get_providers()[0])
for frames in (100, 252):
    (y,) = session.run(None, {"x": np.full((1, 80, frames), 0.5, np.float32)})
    print(f"{y.shape[2]} frames, starting with {y.flat[0]:.6g}")
