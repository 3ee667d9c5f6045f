"""A run's progress, kept beside its output so that the same command resumes after a kill."""

import functools
import hashlib
import inspect
import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

import mlx.core as mx
import numpy as np

from ..checkpoint.write import check_free, new_folder
from ..errors import CheckpointError, InputError
from ..files import atomic_write, hash_file, read_json, write_json

VERSION = 1
P = ParamSpec("P")
T = TypeVar("T")


def holds_output(function: Callable[P, T]) -> Callable[P, T]:
    """Check and lock a function's `output` folder, and with it the workspace, for as long as it runs."""

    @functools.wraps(function)
    def holding(*given: P.args, **keywords: P.kwargs) -> T:
        output = inspect.signature(function).bind(*given, **keywords).arguments["output"]
        with new_folder(Path(output).expanduser()):
            return function(*given, **keywords)

    return holding


def fingerprint(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        text = hash_file(part) if isinstance(part, Path) else json.dumps(part, default=np.ndarray.tolist)
        digest.update(text.encode())
    return digest.hexdigest()


class Workspace:
    def __init__(self, output: Path, identity: str) -> None:
        self.folder = output.with_name(output.name + ".partial")
        self.stamp = {"version": VERSION, "run": identity}
        if self.folder.exists() and (self.folder / "run.json").exists():
            if read_json(self.folder / "run.json") != self.stamp:
                raise InputError(
                    f"{self.folder} holds an unfinished run with other data, questions or settings; "
                    "repeat that command to finish it, or delete that folder"
                )
        else:
            check_free(self.folder)

    def save(self, name: str, arrays: Mapping[str, mx.array]) -> None:
        try:
            if not (self.folder / "run.json").exists():
                with atomic_write(self.folder) as draft:
                    draft.mkdir()
                    write_json(draft / "run.json", self.stamp)
            with atomic_write(self.folder / f"{name}.safetensors") as draft:
                mx.save_safetensors(str(draft), dict(arrays))  # writes each from where it lies
        except (OSError, RuntimeError) as error:
            raise CheckpointError(
                f"could not write to {self.folder}: {error}; the same command resumes"
            ) from error

    def load(self, name: str) -> dict[str, mx.array]:
        path = self.folder / f"{name}.safetensors"
        arrays: Any = mx.load(str(path)) if path.exists() else {}
        mx.eval(arrays)  # before the file is replaced
        return arrays

    def remove(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
