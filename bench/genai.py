"""Decodes greedily through onnxruntime-genai, and prints the text, the times and the peak memory.

Run it plainly for ONNX Runtime, and under `subito exec --` for Subito. It reads Linux's /proc.
"""

import argparse
import itertools
import json
import re
import statistics
import time
from pathlib import Path

import onnxruntime_genai as genai

PROMPT = (
    "<|im_start|>user\nWhat is the capital of France? Tell me its history.<|im_end|>\n"
    "<|im_start|>assistant\n"
)


def main(folder: str, count: int, threads: int) -> None:
    started, config = time.perf_counter(), genai.Config(folder)
    if threads:
        options = {"session_options": {"intra_op_num_threads": threads}}
        config.overlay(json.dumps({"model": {"decoder": options}}))
    model = genai.Model(config)
    loaded, tokenizer, search = (
        time.perf_counter(),
        genai.Tokenizer(model),
        genai.GeneratorParams(model),
    )
    prompt = tokenizer.encode(PROMPT)
    search.set_search_options(max_length=4096, min_length=len(prompt) + count, do_sample=False)
    generator, tokens, times = genai.Generator(model, search), [], [time.perf_counter()]
    generator.append_tokens(prompt)
    for _ in range(count):
        generator.generate_next_token()
        tokens.append(int(generator.get_next_tokens()[0]))
        times.append(time.perf_counter())
    libraries = re.findall(r"/.*/libonnxruntime\.so", Path("/proc/self/maps").read_text())
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    result = {
        "library": " ".join(sorted(set(libraries))),
        "load_s": loaded - started,
        "prompt_ms": 1e3 * (times[1] - times[0]),
        "token_ms": 1e3 * statistics.median(b - a for a, b in itertools.pairwise(times[1:])),
        "peak_mib": int(peak[0]) / 1024 if peak else None,
        "text": tokenizer.decode(tokens),
        "tokens": tokens,
    }
    print(json.dumps(result))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", help="what genai's builder wrote")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--threads", type=int, default=0)
    args = parser.parse_args()
    main(args.folder, args.tokens, args.threads)
