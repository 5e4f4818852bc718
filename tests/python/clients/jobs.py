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


if __name__ == "__main__":
    kept_alive, result = globals()[sys.argv[1]](*sys.argv[2:])
    sessions = [it for it in gc.get_objects() if type(it).__name__ == "InferenceSession"]
    report = {
        "result": result,
        "counted_runs": sum(it.counters()["runs"] for it in sessions if hasattr(it, "counters")),
        "real_module_loaded": "onnxruntime_pybind11_state" in Path("/proc/self/maps").read_text(),
    }
    print(json.dumps(report))
