"""Read the small files that users type, and write files whole or not at all."""

import hashlib
import json
import os
import shutil
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from .errors import InputError, TooLongError

MAX_BYTES = 16 * 2**20


def read_bytes(path: str | Path) -> bytes:
    try:
        with Path(path).expanduser().open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    if len(data) > MAX_BYTES:
        raise TooLongError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB")
    return data


def decode(data: bytes, name: str | Path) -> str:
    """Text in UTF-8, -16 or -32, with or without a byte-order mark."""
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{name} is not UTF-8 (byte {error.start}); save it as UTF-8") from None


def parse_json(text: str, name: str | Path) -> Any:
    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} is repeated")
        return found

    try:
        return json.loads(text, object_pairs_hook=unique)
    except RecursionError:
        raise TooLongError(f"{name} is nested too deeply") from None
    except ValueError as error:
        raise InputError(f"{name} is not valid JSON: {error}") from None


def read_json(path: str | Path) -> Any:
    return parse_json(decode(read_bytes(path), path), path)


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """A hidden name to write a file or a folder under. It becomes `path` once it is safely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.stem}.draft{path.suffix}")
    _remove(draft)
    try:
        yield draft
        for part in [*draft.rglob("*"), draft]:
            descriptor = os.open(part, os.O_RDONLY)
            try:
                os.fsync(descriptor)
            finally:
                os.close(descriptor)
        draft.replace(path)
    finally:
        _remove(draft)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    path.unlink(missing_ok=True)
