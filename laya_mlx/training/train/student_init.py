"""A student's first weights, wired so that it starts as a bag-of-words classifier.

From random weights, a small model spends thousands of steps finding out that a marker should compare its
option with the text. Here that circuit is there from the first step, and training may change all of it:

1. In layer 0 every token reads the next one, which gives a marker its option, in the first half of its state.
2. Layer 1 adds the question to that half, and the mean of the text to the second half.
3. Layer 1's gated MLP multiplies the two halves into one value, which the scorer reads.
"""

from collections.abc import Sequence

import numpy as np

from ...model.config import EMBEDDINGS

ONE, TEXT, QUESTION, OTHER, SCORE = range(5)  # the first values of a state; meaning takes the others
_RESERVED = 5
_FAST_PAIRS = 4  # the rotary pairs that turn enough in one place to tell a neighbour from the next one
_PAIR_SCORE = 6  # what each adds to the next token's attention score: about 98% of the weight in all
_KIND_SCORE = 8 * 2**0.5  # a key of the wanted kind then outweighs thousands of others


def head_size(width: int) -> int:
    """Each half of a state needs whole heads. Metal fuses heads of 64, and smaller ones once padded."""
    return 32 if width % 128 else 64


def local_theta(width: int) -> float:
    """Makes each rotary pair turn by three quarters of the angle of the one before."""
    return 100.0 ** (head_size(width) / 32)


def initial_weights(meanings: np.ndarray, kinds: Sequence[int], marker: int) -> dict[str, np.ndarray]:
    """`meanings` has a unit vector for each token, half a state wide. `kinds` has TEXT, QUESTION or OTHER."""
    count, half = meanings.shape
    width, size = 2 * half, head_size(2 * half)
    heads, pairs = width // size, size // 2
    first, second = np.arange(_RESERVED, half), np.arange(half + _RESERVED, width)

    # Every embedding has length 1, so that normalising scales all alike: a quarter of its square is in
    # each copy of the meaning, in ONE and in its kind. A marker has no meaning, so its kind takes that too.
    table = 0.5 * np.tile(meanings, 2)
    table[:, :_RESERVED] = table[marker] = 0
    table[:, ONE] = table[np.arange(count), kinds] = 0.5
    table[marker, OTHER] = 0.75**0.5
    unit = 2 / width**0.5  # undoes the size that normalising gives ONE and the kinds

    # Queries and keys read only ONE, so scores depend on position alone. Keys are turned back one place.
    angles = local_theta(width) ** (-np.arange(pairs) / pairs)
    gain = (np.arange(pairs) < _FAST_PAIRS) * (_PAIR_SCORE * size**0.5) ** 0.5 * unit
    near = np.zeros((3, width, width))
    near[0, :, ONE] = np.tile(np.r_[gain, 0 * gain], heads)
    near[1, :, ONE] = np.tile(np.r_[gain * np.cos(angles), -gain * np.sin(angles)], heads)

    # A head's last value hardly turns with position, so scores depend on the key's kind alone.
    far, slowest = np.zeros((3, width, width)), np.arange(1, heads + 1) * size - 1
    far[0, slowest, ONE] = far[1, slowest, np.where(slowest < half, QUESTION, TEXT)] = (
        _KIND_SCORE * size**0.5
    ) ** 0.5 * unit
    near[2] = far[2] = np.eye(width)

    # gelu(a) * b - gelu(-a) * b is exactly a * b, so each product takes two hidden units.
    product, total = np.zeros((2, 2, half, width)), np.zeros((width, 2, half))
    product[0, 0, first, first], product[0, 1, first, first], product[1, :, first, second] = 1, -1, 1
    total[SCORE, 0, first], total[SCORE, 1, first] = 2 * unit, -unit  # unequal, so a question can flip a noul

    def keeping(parts: np.ndarray) -> np.ndarray:
        return np.diag(np.isin(np.arange(width), parts) * 1.0)

    return {
        EMBEDDINGS: table,
        "encoder.layers.0.attn.Wqkv.weight": near.reshape(-1, width),
        "encoder.layers.0.attn.Wo.weight": keeping(first),
        "encoder.layers.1.attn.Wqkv.weight": far.reshape(-1, width),
        "encoder.layers.1.attn.Wo.weight": keeping(first) + 2 * keeping(second),  # a mean is short
        "encoder.layers.1.mlp.Wi.weight": product.reshape(-1, width),
        "encoder.layers.1.mlp.Wo.weight": total.reshape(width, -1),
        # The bias holds SCORE where the GELU is nearly a straight line, and 1.5 starts logits a few apart.
        "scorer.1.weight": np.eye(width),
        "scorer.1.bias": 3.0 * (np.arange(width) == SCORE),
        "scorer.3.weight": 1.5 * (np.arange(width) == SCORE)[None],
    }
