"""Share one pass among a CPU's cores, in whichever of three ways suits its rows.

A few tokens go to OpenBLAS's own threads, which spin and so start at once, but can only multiply. More go
to our threads, which take longer to wake and share all the work: whole rows each where there are enough,
and otherwise a part of every product.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ...model.batch import Batch, Sizes
from ...model.ops import Quantized
from ...types import Row
from ..device import has_gpu
from ..model_runner import Logits, ModelRunner
from ..packing import NARROW, balance
from . import thread_pool
from .blas import OpenBlas, redirect_mlx
from .ops import CpuOps
from .products import ONE_RUN

_FEW_TOKENS = 160  # of a wide model. With more, what lies between the products is worth sharing too
_FEWEST_TOKENS = 128  # for a core to take rows of its own, and so read all the weights itself
_FEWEST_VALUES = 40_000  # of a narrow model's states, for a core to be worth waking


def prepare_cpu() -> bool:
    """Whether training can use `CpuGradientOps`, whose Python operators a GPU would take over."""
    return redirect_mlx() and not has_gpu()


@dataclass
class InNumpy(Sizes):
    small_kernels: bool

    def items(self, count: int) -> int:
        """The small kernels take 16 tokens at a time, and are slow at a remainder of more than a few."""
        if self.small_kernels and (count > ONE_RUN or count % 16 > 4):
            return count + -count % 16
        return count

    def array(self, values: np.ndarray) -> np.ndarray:
        return values


@dataclass(eq=False)
class CpuRunner(ModelRunner):
    """`model` keeps MLX's weights and operations. Each pass runs a copy that sees them through NumPy."""

    blas: OpenBlas

    def __post_init__(self) -> None:
        self._weights = {name: _view(weight) for name, weight in self.model.weights.items()}

    def evaluate(self, rows: Sequence[Row]) -> list[tuple[Sequence[Row], Logits]]:
        lengths, width, cores = [len(row.ids) for row in rows], self.model.config.width, self.blas.threads
        if width <= NARROW:
            cores = min(cores, 1 + sum(lengths) * width // _FEWEST_VALUES)
        elif sum(lengths) <= _FEW_TOKENS:
            return [self._pass(rows, CpuOps(self.blas, blas_threads=cores))]
        shards = [[rows[index] for index in shard] for shard in balance(lengths, cores)]
        with self.blas.single():
            if len(shards) == 1 or (width > NARROW and sum(lengths) < _FEWEST_TOKENS * cores):
                return [self._pass(rows, CpuOps(self.blas, cores))]
            return thread_pool.each(lambda shard: self._pass(shard, CpuOps(self.blas)), shards)

    def _pass(self, rows: Sequence[Row], ops: CpuOps) -> tuple[Sequence[Row], Logits]:
        batch = Batch.of([[row] for row in rows], self.model.config, InNumpy(self.blas.small_kernels))
        model = replace(self.model, weights=self._weights, ops=ops)
        tokens: Any = self.embeddings.rows(batch.ids)
        return rows, model(tokens, batch)


def _view(weight: Any) -> Any:
    return Quantized(*map(_view, weight)) if isinstance(weight, Quantized) else np.asarray(weight)
