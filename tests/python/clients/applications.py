"""Whole applications, with ONNX Runtime's tools in them. They know nothing of Subito.

Usage: applications.py JOB ARGUMENT...; the last line printed is the result as JSON.
"""

from jobs import main

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCES = ["Nobody rewrites an application to try a runtime.", "A short one."]


def _embed(folder, file_name):
    import onnx
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    model = ORTModelForFeatureExtraction.from_pretrained(folder, file_name=file_name)
    tokens = AutoTokenizer.from_pretrained(ENCODER)(SENTENCES, padding=True, return_tensors="np")
    operators = sorted({node.op_type for node in onnx.load(f"{folder}/{file_name}").graph.node})
    return model, [operators, model(**tokens).last_hidden_state[:, 0].tolist()]


def export_encoder(folder):
    from optimum.onnxruntime import ORTModelForFeatureExtraction

    ORTModelForFeatureExtraction.from_pretrained(ENCODER, export=True).save_pretrained(folder)
    return None, None


def quantize(exported):
    from optimum.onnxruntime import AutoQuantizationConfig, ORTQuantizer

    config = AutoQuantizationConfig.avx2(is_static=False, reduce_range=True)
    ORTQuantizer.from_pretrained(exported).quantize(config, save_dir="out")
    return _embed("out", "model_quantized.onnx")


def optimize(exported):
    from optimum.onnxruntime import AutoOptimizationConfig, ORTOptimizer

    ORTOptimizer.from_pretrained(exported).optimize(AutoOptimizationConfig.O2(), save_dir="out")
    return _embed("out", "model_optimized.onnx")


def generate():
    from optimum.onnxruntime import ORTModelForCausalLM
    from transformers import AutoTokenizer

    name = "distilbert/distilgpt2"
    model = ORTModelForCausalLM.from_pretrained(name, export=True)
    tokens = AutoTokenizer.from_pretrained(name)(SENTENCES[0], return_tensors="pt")
    return model, model.generate(**tokens, max_new_tokens=12, do_sample=False).tolist()


def embed_with_fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from huggingface_hub import snapshot_download

    name = "Xenova/all-MiniLM-L6-v2"
    folder = snapshot_download(name, allow_patterns=["*.json", "onnx/model.onnx"])
    TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    model = TextEmbedding(name, specific_model_path=folder)
    return model, [vector.tolist() for vector in model.embed(SENTENCES)]


def export_a_detector_in_half_precision():
    import numpy as np
    import onnx
    import onnxruntime
    import torch
    from ultralytics import YOLO

    torch.manual_seed(0)
    path = YOLO("yolo11n.yaml").export(format="onnx", half=True, imgsz=64, device="cpu")
    types = sorted({tensor.data_type for tensor in onnx.load(path).graph.initializer})
    session = onnxruntime.InferenceSession(path)
    image = np.random.default_rng(0).random((1, 3, 64, 64), np.float32)
    return session, [types, session.run(None, {"images": image})[0].tolist()]


if __name__ == "__main__":
    main(globals())
