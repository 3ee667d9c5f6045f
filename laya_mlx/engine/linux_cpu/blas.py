"""Give MLX a fast matrix product on Linux, where its wheel carries only the reference BLAS.

Current OpenBLAS wheels prefix their symbols, so loading one cannot override `cblas_sgemm`. Instead, the slot
through which libmlx calls that function is pointed at OpenBLAS. This works whether or not MLX was imported
first, and leaves every other library in the process alone.
"""

import ctypes
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import mlx.core as mx
import numpy as np


class OpenBlas:
    def __init__(self) -> None:
        spec = find_spec("scipy_openblas32")
        if not spec or not spec.origin:
            raise OSError("scipy-openblas32 is not installed")
        self.library = ctypes.CDLL(str(Path(spec.origin).parent / "lib/libscipy_openblas.so"))
        self.threads: int = self.library.scipy_openblas_get_num_threads()  # honours OPENBLAS_NUM_THREADS
        self.library.scipy_openblas_get_config.restype = ctypes.c_char_p
        words = self.library.scipy_openblas_get_config().decode().split()
        self.name = f"OpenBLAS {words[1]}, {words[-2]} kernels, {self.threads} threads"
        # These multiply small matrices without first copying them.
        self.small_kernels = words[-2] in ("SkylakeX", "Cooperlake", "SapphireRapids")

    @contextmanager
    def single(self) -> Iterator[None]:
        """Each product stays on the thread that asks for it."""
        self.library.scipy_openblas_set_num_threads(1)
        try:
            yield
        finally:
            self.library.scipy_openblas_set_num_threads(self.threads)


def _address(function: object) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0  # type: ignore[arg-type]


def _redirect(new: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Swap the address in libmlx's writable memory. Returns that memory, the places and the old address."""
    maps = [line.split(maxsplit=5) for line in Path("/proc/self/maps").read_text().splitlines()]
    for span, access, *_, file in maps:
        if file.endswith("/libmlx.so") and "w" in access:
            start, end = (int(edge, 16) for edge in span.split("-"))
            words = np.ctypeslib.as_array((ctypes.c_size_t * ((end - start) // 8)).from_address(start))
            for scope in (None, file):  # a BLAS that the program loaded globally is bound first
                old = _address(getattr(ctypes.CDLL(scope), "cblas_sgemm", None))
                if old and (places := np.flatnonzero(words == old)).size:
                    words[places] = new
                    return words, places, old
    raise OSError("this build of MLX does not call cblas_sgemm in the expected way")


@cache
def openblas() -> OpenBlas | None:
    """Attach OpenBLAS, once. None on a Mac, where MLX uses Accelerate."""
    if sys.platform != "linux":
        return None
    try:
        blas = OpenBlas()
        words, places, old = _redirect(_address(blas.library.scipy_cblas_sgemm))
        a = (np.arange(160 * 96).reshape(160, 96) % 7).astype(np.float32)
        product = mx.matmul(mx.array(a), mx.array(a).T, stream=mx.cpu)
        if not np.array_equal(product, np.einsum("ik,jk->ij", a, a)):
            words[places] = old
            raise OSError("OpenBLAS got a test product wrong; set OPENBLAS_CORETYPE for this processor")
    except (OSError, AttributeError) as error:
        warnings.warn(f"matrix products will be some 40 times slower: {error}", RuntimeWarning, stacklevel=2)
        return None
    return blas


def describe() -> str:
    blas = openblas()
    return blas.name if blas else "Accelerate" if sys.platform == "darwin" else "reference BLAS (slow)"
