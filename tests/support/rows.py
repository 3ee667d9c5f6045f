"""Rows built by hand."""

import numpy as np

from laya_mlx.types import Row


def rows_of(lengths):
    rng = np.random.default_rng(0)
    return [
        Row(
            tuple(rng.integers(4, 400, length).tolist()),
            tuple(range(1, min(length, 2 + length % 5))),
            length % 3,
        )
        for length in lengths
    ]
