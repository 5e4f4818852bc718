"""TfIdfVectorizer."""

from collections import Counter

import numpy as np
import pytest

from one_node import Node, assert_same, run
from subito import errors


def random_settings(rng, vocabulary):
    """The n-grams of a pool, and the attributes other than the pool's."""
    grams, starts = [], []
    for length in range(1, rng.integers(2, 5)):
        starts.append(sum(map(len, grams)))
        drawn = rng.choice(vocabulary, (rng.choice([0, 3, 40]) + (length == 1), length))
        grams += dict.fromkeys(map(tuple, drawn.tolist()))
    shortest = int(rng.integers(1, 3))
    return grams, {
        "mode": str(rng.choice(["TF", "IDF", "TFIDF"])),
        "min_gram_length": shortest,
        "max_gram_length": shortest + int(rng.integers(0, 4)),
        "max_skip_count": int(rng.choice([0, 1, 3, 2**62])),
        "ngram_counts": starts,
        "ngram_indexes": rng.permutation(len(grams) + 2)[: len(grams)].tolist(),
        "weights": (rng.integers(1, 9, len(grams)) / 4).tolist(),
    }


def vectorize(row, grams, settings):
    counts = Counter(
        tuple(row[first::stride][:length])
        for length in range(settings["min_gram_length"], settings["max_gram_length"] + 1)
        for stride in range(1, 2 + (min(settings["max_skip_count"], len(row)) if length > 1 else 0))
        for first in range(len(row) - (length - 1) * stride)
    )
    result = np.zeros(max(settings["ngram_indexes"]) + 1, np.float32)
    for gram, column, weight in zip(
        grams, settings["ngram_indexes"], settings["weights"], strict=True
    ):
        count = counts[gram]
        scores = {"TF": count, "IDF": min(count, 1) * weight, "TFIDF": count * weight}
        result[column] = scores[settings["mode"]]
    return result


VOCABULARIES = [
    np.int32([-1, 0, 1, 2, 5, 7, 90]),
    np.int64([-(2**63), -1, 0, 2**53, 2**53 + 1, 2**63 - 1]),
    np.array(["", "a", "ab", "b", "é"], object),
]


@pytest.mark.parametrize("seed", range(15))
def test_random_pools(backend, seed):
    rng = np.random.default_rng(seed)
    vocabulary = VOCABULARIES[seed % 3]
    is_text = vocabulary.dtype == object
    grams, settings = random_settings(rng, vocabulary[: len(vocabulary) - seed % 2])
    pool = {"pool_strings" if is_text else "pool_int64s": [it for gram in grams for it in gram]}
    node = Node(backend, "TfIdfVectorizer", vocabulary[None], **settings, **pool)
    for shape in [(3, 40), (1, 1), (2, 0), (0, 4), (2, 5)]:
        x = rng.choice(vocabulary, shape)
        expected = [vectorize(row, grams, settings) for row in x.tolist()]
        width = max(settings["ngram_indexes"]) + 1
        assert_same(node(x), np.float32(expected).reshape(len(x), width))
    assert (node.session.counters()["host_nodes"] > 0) == (is_text and backend.name == "cuda")


VALID = {
    "mode": "TF",
    "min_gram_length": 1,
    "max_gram_length": 2,
    "max_skip_count": 0,
    "ngram_counts": [0, 1],
    "ngram_indexes": [0, 1],
    "pool_int64s": [1, 1, 2],
}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mode": "tf"}, "not a known mode"),
        ({"min_gram_length": 3}, "out of range"),
        ({"ngram_counts": [0, 2]}, "does not divide the pool"),
        ({"ngram_counts": [0, 9]}, "does not divide the pool"),
        ({"ngram_indexes": [0]}, "the pool has 2 n-grams"),
        ({"ngram_indexes": [0, -1]}, "must hold positions"),
        ({"weights": [1.0]}, "1 weights"),
        ({"pool_strings": ["a", "a", "b"]}, "the pool holds strings"),
    ],
)
def test_bad_attributes(cpu, change, message):
    with pytest.raises(errors.InvalidGraph, match=message):
        run(cpu, "TfIdfVectorizer", np.int64([1, 2]), **VALID | change)
