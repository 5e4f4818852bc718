"""An R-CNN with seeded random weights: its load, its first request, and then ever new sizes.

Give FILE mask|faster to export one, and FILE cpu|cuda to time it from host arrays, checked against
ONNX Runtime.
"""

import json
import statistics
import sys
from pathlib import Path

import numpy as np

OBJECTS = 20


def export(path: Path, kind: str) -> None:
    import torch
    import torchvision

    class Detector(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = torchvision.models.get_model(
                f"{kind}rcnn_resnet50_fpn",
                weights_backbone=None,
                box_score_thresh=0.0,
                box_detections_per_img=OBJECTS,
            )

        def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, ...]:
            (found,) = self.model([x])
            return tuple(found[it] for it in ("scores", "boxes", "masks") if it in found)

    torch.manual_seed(0)
    detector = Detector().eval().requires_grad_(False)
    # Untrained norms would let the activations grow from layer to layer.
    for norm in (it for it in detector.modules() if isinstance(it, torch.nn.BatchNorm2d)):
        norm.weight *= 0.6
    axes = {"x": {1: "height", 2: "width"}}
    example = (torch.rand(3, 480, 640),)
    torch.onnx.export(
        detector,
        example,
        path,
        input_names=["x"],
        dynamic_axes=axes,
        opset_version=17,
        dynamo=False,
    )


def measure(path: Path, device: str, requests: str = "12") -> None:
    from first_requests import time_requests
    from reference import open_on_cpu
    from timing import milliseconds

    rng = np.random.default_rng(0)
    feeds = [
        {"x": rng.random((3, 400 + 14 * i, 640 - 10 * i), np.float32)} for i in range(int(requests))
    ]
    session = time_requests(path, device, feeds)
    scores = session.run(None, feeds[0])[0]
    peer = open_on_cpu(path)
    figures = {"score_error": float(abs(scores - peer.run(None, feeds[0])[0]).max())}
    if device == "cpu":
        figures["ort_new_size"] = statistics.median(
            milliseconds(peer.run, None, feed) for feed in feeds[1:]
        )
    print(json.dumps(figures))


if __name__ == "__main__":
    (measure if sys.argv[2] in ("cpu", "cuda") else export)(Path(sys.argv[1]), *sys.argv[2:])
