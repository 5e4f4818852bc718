"""Batch inference with Ray Data. Each worker loads the model once, into a session of its own."""

from pathlib import Path
from typing import Any

import numpy as np
import ray

import subito

MODEL = Path(__file__).parents[1] / "autoencoder.onnx"


class Autoencoder:
    def __init__(self, model: bytes) -> None:
        options = subito.SessionOptions(intra_op_num_threads=1)  # Ray gives a worker one core.
        self.session = subito.InferenceSession(model, options)

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        (y,) = self.session.run(None, {"x": batch["data"]})
        return {"y": y}


def main() -> None:
    ray.init(include_dashboard=False)
    # Ray gives a block to one worker, so there must be several for both to have work.
    clips = ray.data.from_numpy(np.split(np.full((64, 80, 100), 0.5, np.float32), 4))
    results = clips.map_batches(
        Autoencoder,
        fn_constructor_args=[MODEL.read_bytes()],
        batch_size=16,
        compute=ray.data.ActorPoolStrategy(size=2),
        num_gpus=0.5 if ray.cluster_resources().get("GPU") else 0,
    ).take_all()
    print(f"{len(results)} results, starting with {results[0]['y'].flat[0]:.6g}")


if __name__ == "__main__":
    main()
