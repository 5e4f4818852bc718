"""What is timed: the shapes of each model, and seeded inputs. This needs only NumPy."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt

Array = npt.NDArray[Any]
Point = tuple[int, int]  # (batch, size)

PRECISIONS = ("fp16", "tf32")
TOKEN_IDS = (1000, 30000)

#: The model that decodes greedily, and its lengths in tokens.
DECODER = "gpt2"
PROMPT_LENGTH = 32
DECODED_LENGTH = 64


@dataclass(frozen=True)
class Case:
    shape: Callable[[int, int], tuple[int, ...]]
    points: Sequence[Point]  # The known shapes.
    sizes: range = range(0)  # What the new shapes are drawn from.
    short_sizes: Sequence[int] = ()  # Short speech.
    takes_tokens: bool = False

    def make_input(self, batch: int, size: int) -> Array:
        generator = np.random.default_rng([batch, size])
        if self.takes_tokens:
            return generator.integers(*TOKEN_IDS, self.shape(batch, size))
        return generator.standard_normal(self.shape(batch, size), dtype=np.float32)

    @property
    def new_sizes(self) -> list[int]:
        """A stream of requests at batch 1, none of a size that is used anywhere else."""
        used = {self.points[0][1], *self.short_sizes}
        drawn = random.Random(0).sample(self.sizes, 28) if self.sizes else []
        return [size for size in drawn if size not in used][:24]

    @property
    def probed_sizes(self) -> list[int]:
        """The new sizes that are also tuned and checked: a small, a middling and a large one."""
        return sorted(self.new_sizes)[4::8]


def image(batch: int, size: int) -> tuple[int, ...]:
    return batch, 3, size, size


def sequence(batch: int, size: int) -> tuple[int, ...]:
    return batch, size


def spectrogram(batch: int, size: int) -> tuple[int, ...]:
    return batch, size, 80


CASES = {
    "resnet50": Case(image, [(1, 224), (32, 224)]),
    "mobilenet_v3": Case(image, [(1, 224), (32, 224)]),
    "vit_b16": Case(image, [(1, 224), (32, 224)]),
    "bert_base": Case(sequence, [(1, 128), (32, 128)], range(16, 512), takes_tokens=True),
    "wav2vec2": Case(sequence, [(1, 80000)], range(16000, 160000, 320), range(14720, 17600, 320)),
    "hifigan": Case(spectrogram, [(1, 500)], range(50, 1000), range(46, 55)),
    "unet": Case(image, [(1, 256), (8, 256)], range(128, 640, 8)),
}
MODELS = (*CASES, DECODER)


def prompt(length: int = PROMPT_LENGTH) -> Array:
    return np.random.default_rng(length).integers(*TOKEN_IDS, (1, length))
