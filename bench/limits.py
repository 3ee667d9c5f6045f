"""Two figures that need no checkpoint: the machine's matrix-product rate, and the time to print help."""

import subprocess
import sys
import timeit
from collections.abc import Callable
from statistics import median

import mlx.core as mx
import numpy as np

from laya_mlx.engine.linux_cpu.blas import openblas

from .peers import ROOT


def product_gflops(device: str, dtype: str) -> float:
    """The best rate seen on a large square product. On a CPU, NumPy's BLAS gets a try as well as MLX's."""
    size = 4096 if device == "gpu" else 2048
    values = np.random.default_rng(0).standard_normal((size, size), np.float32)
    others = values.copy()  # NumPy halves the work of a matrix times its own transpose
    with mx.stream(mx.Device(mx.gpu if device == "gpu" else mx.cpu)):
        a = mx.array(values).astype(getattr(mx, dtype))
        products: list[Callable[[], object]] = [lambda: mx.eval(a @ a.T)]
        if device == "cpu":
            openblas()
            products.append(lambda: values @ others.T)
        seconds = min(min(timeit.repeat(product, number=1, repeat=8)) for product in products)
    return 2 * size**3 / seconds / 1e9


def help_ms() -> float:
    command = [sys.executable, "-m", "laya_mlx", "--help"]
    runs = timeit.repeat(lambda: subprocess.check_output(command, cwd=ROOT), number=1, repeat=7)
    return median(runs) * 1000
