"""Share one pass among a CPU's cores, each on a single-threaded BLAS.

Each core takes whole rows where there are enough; otherwise they share every product. Unlike the BLAS's own
threads, these sleep while they wait, so a busy machine slows them only in proportion.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...model.batch import Batch, Sizes
from ...types import Ids, Row
from ..device import has_gpu
from ..model_runner import Logits, ModelRunner
from ..packing import NARROW, balance
from . import thread_pool
from .blas import OpenBlas, openblas
from .ops import FEW_TOKENS, RUN, TILE_OUTPUTS, TILED_TOKENS, CpuOps

_KEPT_BLOCK = 31 * 2**20  # bytes; glibc's limit is 32 MiB
_FEWEST_VALUES = 40_000  # of a narrow model's states, for a core to be worth waking
_FEWEST_TOKENS = 200  # of a wide model's, or each core would spend its time reading all the weights


def prepare_cpu() -> OpenBlas | None:
    """The BLAS, where this path applies. It is written with Python's operators, which would go to a GPU."""
    if blas := openblas():
        # Once glibc has freed a block this large, it keeps smaller ones for reuse. Until then it gives each
        # of NumPy's temporaries back to the kernel, which zeroes its pages again for the next.
        np.empty(_KEPT_BLOCK, np.uint8)
    return None if has_gpu() else blas


@dataclass
class WholeTiles(Sizes):
    width: int

    def items(self, count: int) -> int:
        """The no-copy kernels take 16 tokens at a time, and are slow at a remainder of more than a few."""
        if count > FEW_TOKENS:
            return count + -count % RUN * (count <= TILED_TOKENS and self.width % TILE_OUTPUTS[0] == 0)
        return count + -count % 16 if count % 16 > 4 else count


@dataclass(eq=False)
class CpuRunner(ModelRunner):
    blas: OpenBlas

    def evaluate(self, rows: Sequence[Row]) -> list[tuple[Sequence[Row], Logits]]:
        lengths, width = [len(row.ids) for row in rows], self.model.config.width
        enough = _FEWEST_TOKENS if width > NARROW else _FEWEST_VALUES // width
        cores = self.blas.threads if width > NARROW else min(self.blas.threads, 1 + sum(lengths) // enough)
        shards = [[rows[index] for index in shard] for shard in balance(lengths, cores)]
        with self.blas.single(), thread_pool.pinned(cores):
            if len(shards) == 1 or (width > NARROW and sum(lengths) < enough * cores):
                return self._on(cores, rows)
            return [done for [done] in thread_pool.each(partial(self._on, 1), shards)]

    def _on(self, cores: int, rows: Sequence[Row]) -> list[tuple[Sequence[Row], Logits]]:
        model = replace(self.model, ops=CpuOps(cores, self._tiles))
        return ModelRunner.evaluate(replace(self, model=model), rows)

    def summed_states(self, rows: Sequence[Ids]) -> np.ndarray:
        with self.blas.single(), thread_pool.pinned(self.blas.threads):
            return super().summed_states(rows)

    def batch(self, groups: Sequence[Sequence[Row]]) -> Batch:
        return Batch.of(
            groups, self.model.config, WholeTiles(self.model.config.width) if self._tiles else Sizes()
        )

    @property
    def _tiles(self) -> bool:
        return self.blas.small_kernels and self.model.config.width > NARROW
