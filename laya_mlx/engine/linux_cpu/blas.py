"""OpenBLAS, for fast matrix products on Linux, where MLX's wheel carries only the reference BLAS.

Prediction calls it directly. Training goes through MLX, so for that the slot through which libmlx calls
`cblas_sgemm` is pointed at OpenBLAS, whose wheel prefixes its symbols and so cannot override it by loading.
"""

import ctypes
import math
import os
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np

_MOST_THREADS = 16
_SLOWEST = 2e9  # multiplications a second. Threads that are slower than this were kept waiting for a core
_AVX512 = {"avx512f", "avx512cd", "avx512bw", "avx512dq", "avx512vl"}


class OpenBlas:
    def __init__(self) -> None:
        spec = find_spec("scipy_openblas32")
        if not spec or not spec.origin:
            raise OSError("scipy-openblas32 is not installed")
        # OpenBLAS goes by a table of processors, and may give one that it does not know slow kernels.
        if choose := "OPENBLAS_CORETYPE" not in os.environ and _AVX512.issubset(_words("/proc/cpuinfo")):
            os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
        try:
            self.library = ctypes.CDLL(str(Path(spec.origin).parent / "lib/libscipy_openblas.so"))
        finally:
            if choose:
                del os.environ["OPENBLAS_CORETYPE"]
        allowed = self.library.scipy_openblas_get_num_threads()  # by affinity, or OPENBLAS_NUM_THREADS
        self.threads: int = min(allowed, cpu_quota() or allowed, _MOST_THREADS)
        self.library.scipy_openblas_set_num_threads(self.threads)
        self.library.scipy_openblas_get_config.restype = ctypes.c_char_p
        words = self.library.scipy_openblas_get_config().decode().split()
        self.name = f"OpenBLAS {words[1]}, {words[-2]} kernels, {self.threads} threads"
        # These multiply small matrices without first copying them.
        self.small_kernels = words[-2] in ("SkylakeX", "Cooperlake", "SapphireRapids")
        self._batch = self.library.scipy_cblas_sgemm_batch
        self._alone_until = 0.0
        a, b, product = self.test_product()
        if not np.allclose(product, np.einsum("ij,jk->ik", a, b), atol=1e-3):
            raise OSError("OpenBLAS got a test product wrong; set OPENBLAS_CORETYPE for this processor")

    def test_product(self) -> np.ndarray:
        """Two fixed matrices, and their product."""
        matrices = np.random.default_rng(0).standard_normal((3, 160, 160), np.float32)
        at = [argument for x in matrices for argument in (ctypes.c_void_p(x.ctypes.data), 160)]
        one, zero = ctypes.c_float(1), ctypes.c_float(0)
        self.library.scipy_cblas_sgemm(101, 111, 111, 160, 160, 160, one, *at[:4], zero, *at[4:])  # row-major
        return matrices

    def multiply(self, products: Any, *arrays: np.ndarray) -> None:
        """Run a plan of `Products`, within `single`."""
        products.run(self._batch, *arrays)

    def multiply_together(self, products: Any, *arrays: np.ndarray) -> None:
        """Share `products` among OpenBLAS's threads, unless other programs have lately held them up.

        They wait for each other many times a call, and on a busy machine each wait can take milliseconds.
        After a delay they are left out for many times as long, which bounds the share of time that is lost.
        """
        started = time.perf_counter()
        if started < self._alone_until:
            with self.single():
                return self.multiply(products, *arrays)
        self.multiply(products, *arrays)
        delay = time.perf_counter() - started - products.multiplications / _SLOWEST - 5e-4
        self._alone_until = started + 20 * delay
        return None

    @contextmanager
    def single(self) -> Iterator[None]:
        """Each product stays on the thread that asks for it."""
        self.library.scipy_openblas_set_num_threads(1)
        try:
            yield
        finally:
            self.library.scipy_openblas_set_num_threads(self.threads)


def _words(file: str) -> list[str]:
    with suppress(OSError):
        return Path(file).read_text().split()
    return []


def cpu_quota(root: str = "/sys/fs/cgroup") -> int | None:
    """The cores' worth of time that this container may use, if that is limited."""
    old = _words(f"{root}/cpu/cpu.cfs_quota_us") + _words(f"{root}/cpu/cpu.cfs_period_us")
    quota, period = _words(f"{root}/cpu.max") or old or ("max", "1")
    return math.ceil(int(quota) / int(period)) if quota.isdecimal() else None


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _slots() -> tuple[np.ndarray, np.ndarray, int]:
    """libmlx's writable memory, the places there that hold the address of `cblas_sgemm`, and that address."""
    maps = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    for span, access, *_, file in maps:
        if file.endswith("/libmlx.so") and "w" in access:
            start, end = (int(edge, 16) for edge in span.split("-"))
            words = np.ctypeslib.as_array((ctypes.c_size_t * ((end - start) // 8)).from_address(start))
            for scope in (None, file):  # a BLAS that the program loaded globally is bound first
                old = _address(getattr(ctypes.CDLL(scope), "cblas_sgemm", None))
                if old and (places := np.flatnonzero(words == old)).size:
                    return words, places, old
    raise OSError("this build of MLX does not call cblas_sgemm in the expected way")


def _redirect(blas: OpenBlas) -> None:
    """Two BLASes add in different orders, so the last bits of a product prove which one MLX called."""
    (a, b, direct), (words, places, old) = blas.test_product(), _slots()
    words[places] = _address(blas.library.scipy_cblas_sgemm)
    if not np.array_equal(mx.matmul(mx.array(a), mx.array(b), stream=mx.cpu), direct):
        words[places] = old
        raise OSError("this build of MLX does not call cblas_sgemm in the expected way")


@cache
def openblas() -> OpenBlas | None:
    """Load OpenBLAS, once. None on a Mac, where MLX uses Accelerate."""
    if sys.platform != "linux":
        return None
    try:
        return OpenBlas()
    except (OSError, AttributeError) as error:
        warnings.warn(f"matrix products will be some 40 times slower: {error}", RuntimeWarning, stacklevel=2)
        return None


@cache
def redirect_mlx() -> bool:
    """Have MLX's own products on the CPU use OpenBLAS, in the whole process. Returns whether they do."""
    if os.environ.get("LAYA_BLAS_REDIRECT") == "0" or not (blas := openblas()):
        return False
    try:
        _redirect(blas)
    except OSError as error:
        warnings.warn(f"MLX's products will be some 40 times slower: {error}", RuntimeWarning, stacklevel=2)
        return False
    return True


def describe() -> str:
    blas = openblas()
    return blas.name if blas else "Accelerate" if sys.platform == "darwin" else "reference BLAS (slow)"
