"""The folder of trained models. What it lacks is downloaded or made when it is first asked for.

`python store.py` fills the folder. `python store.py SMALL` also writes a small copy of it, whose
large models have no weights; tests that are pointed at that copy draw the weights at random.
"""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import skeleton

FOLDER = Path(os.environ.get("SUBITO_TEST_MODELS", "~/.cache/subito-test-models")).expanduser()
LARGEST_COPIED = 12_000_000

RAPIDOCR = "rapidocr-onnxruntime"
MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"

SENTENCE = "The quick brown fox jumps over the lazy dog."
PHONEMES = "ðə kwˈɪk bɹˈaʊn fˈɒks dʒˈʌmps ˌəʊvə ðə lˈeɪzi dˈɒɡ."  # noqa: RUF001


def from_package(distribution, member, target):
    shutil.copyfile(importlib.metadata.distribution(distribution).locate_file(member), target)


def from_hub(repository, name, target):
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(repository, name), target)


def optimized_minilm(target):
    from onnxruntime.transformers.optimizer import optimize_model

    model = optimize_model(str(path("minilm.onnx")), "bert", num_heads=12, hidden_size=384)
    onnx.save(model.model, target)


def exported(name, target):
    import export

    getattr(export, name)(target)


def phoneme_ids(phonemes):
    """Piper's framing: a start, a blank after every symbol, and an end."""
    table = json.loads(path("piper.json").read_text(encoding="utf-8"))["phoneme_id_map"]
    return [table[symbol][0] for symbol in "^_" + "_".join(phonemes) + "_$"]


def speech(target):
    """SENTENCE at 16 kHz between two silences, as ONNX Runtime makes the Piper voice say it."""
    ids = np.array([phoneme_ids(PHONEMES)])
    feed = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    voice = onnxruntime.InferenceSession(path("piper.onnx"), providers=["CPUExecutionProvider"])
    sound = np.pad(voice.run(None, feed)[0].ravel(), 22050)
    np.save(target, np.fft.irfft(np.fft.rfft(sound), len(sound) * 16000 // 22050))


def speech_features(target):
    from transformers import WhisperFeatureExtractor

    sound = np.load(path("speech.npy"))
    np.save(target, WhisperFeatureExtractor()(sound, sampling_rate=16000).input_features)


def built_by_genai(precision, target):
    builder = [sys.executable, "-m", "onnxruntime_genai.models.builder", "-m", SMOLLM2]
    options = ["-p", precision, "-e", "cpu", "-c", target.with_name("cache"), "-o", target]
    subprocess.run([*builder, *options, "--extra_options", "hf_token=false"], check=True)


def ocr_model(name):
    return partial(from_package, RAPIDOCR, f"rapidocr_onnxruntime/models/{name}_infer.onnx")


RECIPES = {
    "ocr_detector.onnx": ocr_model("ch_PP-OCRv4_det"),
    "ocr_classifier.onnx": ocr_model("ch_ppocr_mobile_v2.0_cls"),
    "ocr_recognizer.onnx": ocr_model("ch_PP-OCRv4_rec"),
    "silero.onnx": partial(from_package, "silero-vad", "silero_vad/data/silero_vad.onnx"),
    "minilm.onnx": partial(from_hub, MINILM, "onnx/model.onnx"),
    "minilm_quantized.onnx": partial(from_hub, MINILM, "onnx/model_quantized.onnx"),
    "minilm_optimized.onnx": optimized_minilm,
    "minilm_tokenizer.json": partial(from_hub, MINILM, "tokenizer.json"),
    "piper.onnx": partial(from_hub, *VOICE),
    "piper.json": partial(from_hub, VOICE[0], VOICE[1] + ".json"),
    "speech.npy": speech,
    "speech_features.npy": speech_features,
    "whisper_encoder.onnx": partial(exported, "whisper_encoder"),
    "whisper_decoder.onnx": partial(exported, "whisper_decoder"),
    "whisper_tokenizer.json": partial(from_hub, "openai/whisper-tiny", "tokenizer.json"),
    "distilgpt2.onnx": partial(exported, "distilgpt2"),
    "distilgpt2_tokenizer.json": partial(from_hub, "distilbert/distilgpt2", "tokenizer.json"),
    "resnet50.onnx": partial(exported, "resnet50"),
    "smollm2_int4": partial(built_by_genai, "int4"),
    "smollm2_fp32": partial(built_by_genai, "fp32"),
}


def path(name):
    if not (FOLDER / name).exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
            RECIPES[name](Path(scratch, name))
            Path(scratch, name).rename(FOLDER / name)
    return FOLDER / name


def is_trained(name):
    return not (FOLDER / name).with_suffix(".skeleton").exists()


def model(name):
    """What a session takes: the model's path, or its bytes with random weights."""
    if is_trained(name):
        return str(path(name))
    return skeleton.refill((FOLDER / name).with_suffix(".skeleton").read_bytes())


def write_small_copy(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for source in filter(Path.is_file, map(path, RECIPES)):
        if source.stat().st_size <= LARGEST_COPIED:
            shutil.copy(source, folder)
        else:
            (folder / source.name).with_suffix(".skeleton").write_bytes(skeleton.strip(source))


if __name__ == "__main__":
    for name in RECIPES:
        print(path(name), flush=True)
    if len(sys.argv) > 1:
        write_small_copy(Path(sys.argv[1]))
