"""Programs that use third-party packages, which use ONNX Runtime. They know nothing of Subito.

Usage: jobs.py JOB ARGUMENT...; the last line printed is the result as JSON.
"""

import gc
import json
import sys
from pathlib import Path

import numpy as np


def read_image(path):
    from rapidocr_onnxruntime import RapidOCR

    engine = RapidOCR()
    lines, _ = engine(path)
    return engine, [[text, box] for box, text, _ in lines]


def speak(voice_path, sentence):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(voice_path)
    chunks = voice.synthesize(sentence, SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0))
    return voice, np.concatenate([chunk.audio_float_array for chunk in chunks]).tolist()


def find_speech_with_faster_whisper(audio_path):
    from faster_whisper.vad import get_speech_timestamps

    return None, [[it["start"], it["end"]] for it in get_speech_timestamps(np.load(audio_path))]


def find_speech_with_sherpa(audio_path, model_path):
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig()
    config.silero_vad.model = model_path
    detector = sherpa_onnx.VoiceActivityDetector(config, buffer_size_in_seconds=60)
    audio = np.load(audio_path)
    for start in range(0, len(audio), 512):
        detector.accept_waveform(audio[start : start + 512])
    detector.flush()
    spans = []
    while not detector.empty():
        spans.append([detector.front.start, detector.front.start + len(detector.front.samples)])
        detector.pop()
    return detector, spans


def calibrate(model, quantized):
    import onnx
    import onnxruntime
    from onnxruntime.quantization import CalibrationDataReader, quantize_static

    requests = np.random.default_rng(0).standard_normal((3, 1, 80, 40), np.float32)

    class Reader(CalibrationDataReader):
        feeds = iter([{"x": x} for x in requests])

        def get_next(self):
            return next(self.feeds, None)

    quantize_static(model, quantized, Reader())
    tensors = {
        it.name: it for it in onnx.load(quantized).graph.initializer if it.name.endswith("_scale")
    }
    scales = [onnx.numpy_helper.to_array(tensors[name]).item() for name in sorted(tensors)]
    session = onnxruntime.InferenceSession(quantized, providers=["CPUExecutionProvider"])
    return session, [session.run(None, {"x": requests[0]})[0].tolist(), scales]


def _model(graph, **weights):
    import onnx

    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17, "ai.onnx.contrib": 1]>' + graph
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(it, name) for name, it in weights.items()
    )
    return model


def _session(model, library=None):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    if library:
        options.register_custom_ops_library(library)
    return onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )


def quantize_to_four_bits():
    from onnxruntime.quantization.matmul_bnb4_quantizer import MatMulBnb4Quantizer

    x, w = np.random.default_rng(0).standard_normal((2, 64, 64), np.float32)
    model = _model("g (float[64,64] x) => (float[64,64] y) { y = MatMul(x, w) }", w=w)
    quantizer = MatMulBnb4Quantizer(model, MatMulBnb4Quantizer.NF4, 64)
    quantizer.process()
    assert quantizer.model.model.graph.node[0].op_type == "MatMulBnb4"
    session = _session(quantizer.model.model)
    return session, session.run(None, {"x": x})[0].tolist()


def tokenize(sentence):
    import onnx
    from onnxruntime_extensions import get_library_path

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "nobody", "re", "##writes"]
    graph = """g (string[1] text) => (int64[n] ids, float[1,4] vector) {
        ids, kinds, mask = ai.onnx.contrib.BertTokenizer(text)
        rows = Gather(table, ids)
        vector = ReduceMean<axes=[0]>(rows)
    }"""
    model = _model(graph, table=np.random.default_rng(0).random((len(words), 4), np.float32))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("vocab_file", "\n".join(words)))
    session = _session(model, get_library_path())
    return session, [it.tolist() for it in session.run(None, {"text": [sentence]})]


def call_python(word):
    from onnxruntime_extensions import PyOp, get_library_path, onnx_op

    @onnx_op(op_type="Mirror", inputs=[PyOp.dt_string], outputs=[PyOp.dt_string])
    def mirror(words):
        return np.array([it[::-1] for it in words])

    model = _model("g (string[1] x) => (string[1] y) { y = ai.onnx.contrib.Mirror(x) }")
    session = _session(model, get_library_path())
    return session, session.run(None, {"x": [word]})[0].tolist()


def main(jobs):
    _kept_alive, result = jobs[sys.argv[1]](*sys.argv[2:])
    sessions = [it for it in gc.get_objects() if type(it).__name__ == "InferenceSession"]
    report = {
        "result": result,
        "counted_runs": sum(it.counters()["runs"] for it in sessions if hasattr(it, "counters")),
        "real_module_loaded": "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text(),
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(globals())
