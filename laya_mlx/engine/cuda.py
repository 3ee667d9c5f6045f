"""What an NVIDIA GPU needs beyond the Metal path.

Its libraries make a plan for each new shape, 45 ms for attention and 3 ms for a product, where a whole
pass takes 7. So every size is rounded up to one of a few.
"""

from collections.abc import Sequence

import mlx.core as mx

from ..model.batch import Batch, Sizes
from ..model.ops import GROUP, Matrix, Quantized, band
from ..types import Row
from .gpu import GpuOps
from .model_runner import ModelRunner
from .packing import Policy

POLICY = Policy(tokens=16384, max_padding=8192)  # starting a kernel costs more than padding does
_HIDDEN = -1e4


def _round_up(count: int, bits: int, step: int) -> int:
    """To a multiple of `step` with at most `bits` significant bits."""
    step = max(step, 1 << max(0, count.bit_length() - bits))
    return -(-count // step) * step


class FewSizes(Sizes):
    def items(self, count: int) -> int:
        return _round_up(count, 3, 64)

    def group(self, rows: int, longest: int) -> tuple[int, int]:
        return _round_up(rows, 1, 1), self.items(longest)


class CudaOps(GpuOps):
    def linear(self, x: mx.array, weight: Matrix, add: mx.array | None = None) -> mx.array:
        """8-bit matrices are unpacked for each product, since MLX takes minutes to compile its own kernel."""
        if isinstance(weight, Quantized):
            weight = mx.dequantize(*weight, group_size=GROUP, bits=8, stream=self.device)
        return super().linear(x, weight, add)


class CudaRunner(ModelRunner):
    def batch(self, groups: Sequence[Sequence[Row]]) -> Batch:
        """Masks are made additive here, once. MLX would in every layer, and not fuse one with a window."""
        config, on = self.model.config, self.model.ops.device
        batch = Batch.of(groups, config, FewSizes())
        seen, hidden = mx.array(0, self.dtype), mx.array(_HIDDEN, self.dtype)
        for group in batch.tokens.groups:
            rows, length = group.shape
            real = mx.ones((rows, 1, 1, length), mx.bool_, stream=on) if group.real is None else group.real
            masks = group.masks or {None: real, config.reach: real}
            if not group.masks and any(config.local) and length > config.reach + 1:
                near = mx.array(band(length, length, 0, config.reach))
                masks[config.reach] = mx.logical_and(real, near, stream=on)
            group.real = mx.where(real, seen, hidden, stream=on)
            group.masks = {reach: mx.where(mask, seen, hidden, stream=on) for reach, mask in masks.items()}
        return batch
