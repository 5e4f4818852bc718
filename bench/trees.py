"""Times tree ensembles beside ONNX Runtime on the CPU: python bench/trees.py [THREADS]"""

import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxmltools
import onnxruntime
import skl2onnx
from lightgbm import LGBMClassifier
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.datasets import make_classification
from sklearn.ensemble import RandomForestClassifier
from xgboost import XGBRegressor

import subito

FEATURES = 20


def models(x: Any, y: Any) -> Iterator[tuple[str, Any]]:
    types = [("X", FloatTensorType([None, FEATURES]))]
    forest = RandomForestClassifier(100, random_state=0).fit(x, y)
    yield "random forest", skl2onnx.to_onnx(forest, x[:1], options={"zipmap": False})
    light = LGBMClassifier(n_estimators=50, n_jobs=1, verbose=-1).fit(x, y)
    yield "LightGBM", onnxmltools.convert_lightgbm(light, initial_types=types)
    boosted = XGBRegressor(n_estimators=100, n_jobs=1).fit(x, y)
    yield "XGBoost", onnxmltools.convert_xgboost(boosted, initial_types=types)


def open_session(runtime: Any, model: Any, threads: int) -> Any:
    options = runtime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return runtime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])


def median_microseconds(session: Any, requests: Any) -> float:
    """Each request has other rows, so that the branch predictor cannot learn them."""
    times = []
    for rows in requests:
        start = time.perf_counter()
        session.run(None, {"X": rows})
        times.append(time.perf_counter() - start)
    return 1e6 * float(np.median(times))


def main() -> None:
    threads = int(sys.argv[1]) if sys.argv[1:] else 1
    x, y = make_classification(20_000, FEATURES, n_informative=12, n_classes=3, random_state=0)
    x = x.astype(np.float32)
    for name, model in models(x[:2000], y[:2000]):
        sessions = [open_session(runtime, model, threads) for runtime in (subito, onnxruntime)]
        for rows in (1, 32, 1000):
            requests = x.reshape(-1, rows, FEATURES)[:500]
            ours, theirs = (median_microseconds(session, requests) for session in sessions)
            print(f"{name}, {rows} rows: {ours:.1f} us, ONNX Runtime {theirs:.1f} us")


if __name__ == "__main__":
    main()
