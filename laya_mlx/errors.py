"""Errors whose messages are meant to be shown. None quotes a state."""

from collections.abc import Iterator
from contextlib import contextmanager


class LayaError(Exception):
    """The base of every error that this package raises on purpose."""


class InputError(LayaError, ValueError):
    """A question, state, option or file is not usable as given."""


class StateTypeError(InputError, TypeError):
    """A state is None, or holds something that JSON cannot."""


class TooLongError(InputError):
    """An input is past a stated limit, or does not fit under `overflow="error"`."""


class CheckpointError(LayaError, OSError):
    """A checkpoint is missing, damaged or unsupported."""


class BusyError(LayaError):
    """A bounded queue is full."""


class MissingExtraError(LayaError, ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Turn a failed import in the block into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{error.name} is not installed; in your clone of laya-mlx, run: pip install '.[{extra}]'"
        ) from error
