"""The token sequences that the language models train on."""

from __future__ import annotations

import random
from typing import TypedDict

VOCABULARY, LENGTH, ROWS_PER_DEVICE, MASKED_PER_ROW = 64, 16, 2, 3
# The ids below the mask are padding and the ends of a sequence, which the models treat specially.
MASK = 3


class Corpus(TypedDict):
    tokens: list[list[int]]
    #: 1 where a masked language model has to guess the token.
    masked: list[list[int]]
    #: The tokens, with MASK in those places.
    inputs: list[list[int]]
    vocabulary: int
    steps: int


def make(devices: int) -> Corpus:
    """Every row differs, so a loss that misses one device's share is visibly wrong."""
    generator = random.Random(0)
    corpus = Corpus(tokens=[], masked=[], inputs=[], vocabulary=VOCABULARY, steps=4)
    for _ in range(devices * ROWS_PER_DEVICE):
        tokens = generator.choices(range(MASK + 1, VOCABULARY), k=LENGTH)
        hidden = generator.sample(range(LENGTH), MASKED_PER_ROW)
        corpus["tokens"].append(tokens)
        corpus["masked"].append([int(place in hidden) for place in range(LENGTH)])
        corpus["inputs"].append([MASK if place in hidden else token for place, token in enumerate(tokens)])
    return corpus
