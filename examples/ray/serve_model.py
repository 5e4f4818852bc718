"""A Ray Serve deployment with a session in each replica, and one request to it over HTTP."""

import json
import urllib.request
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import serve

import subito

MODEL = Path(__file__).parents[1] / "autoencoder.onnx"
PORT = 8000


class Autoencoder:
    def __init__(self, model: bytes) -> None:
        self.session = subito.InferenceSession(model, subito.SessionOptions(intra_op_num_threads=1))

    async def __call__(self, request: Any) -> dict[str, Any]:
        (y,) = self.session.run(None, await request.json())
        return {"y": y.tolist(), "provider": self.session.get_providers()[0]}


def main() -> None:
    ray.init(include_dashboard=False)
    gpu_share = 0.5 if ray.cluster_resources().get("GPU") else 0
    deployment = serve.deployment(num_replicas=2, ray_actor_options={"num_gpus": gpu_share})
    serve.start(http_options={"host": "127.0.0.1", "port": PORT})
    serve.run(deployment(Autoencoder).bind(MODEL.read_bytes()))

    body = json.dumps({"x": np.full((1, 80, 100), 0.5).tolist()}).encode()
    with urllib.request.urlopen(f"http://127.0.0.1:{PORT}/", body) as response:
        answer = json.load(response)
    print(f"served by {answer['provider']}, starting with {answer['y'][0][0][0]:.6g}")
    serve.shutdown()


if __name__ == "__main__":
    main()
