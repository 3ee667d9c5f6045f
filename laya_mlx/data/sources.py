from .parquet import PARQUET  # noqa: F401
from .parquet import _batches as parquet_batches  # noqa: F401
