"""The training loop: schedule, validation, early stopping, resuming and the final calibration."""

import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import chain
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from tqdm import tqdm

from ..checkpoint.temperatures import fit_temperatures, softmax
from ..checkpoint.write import write_checkpoint
from ..data.labelled import Example
from ..errors import InputError
from ..questions import QTYPES, Question
from .base_model import BaseModel
from .config import TrainConfig
from .dataset import Dataset, TrainingRow, split
from .resume import Workspace
from .trainer import Arrays, Trainer

_SAVE_SECONDS = 120


@dataclass
class _Progress:
    step: int = 0
    losses: list[float] = field(default_factory=list)  # on the validation rows, at each check
    best: Arrays = field(default_factory=dict)

    @property
    def checks_since_best(self) -> int:
        return len(self.losses) - 1 - int(np.argmin(self.losses)) if self.losses else 0


def fit(
    start: BaseModel,
    examples: Sequence[Example],
    questions: list[Question],
    recipe: TrainConfig,
    workspace: Workspace,
) -> tuple[BaseModel, dict[str, Any]]:
    """The weights that did best on validation, with fitted temperatures, and a summary of the run."""
    taught, held = (
        Dataset(part, questions, start.tok, start.cfg["max_len"], recipe) for part in split(examples, recipe)
    )
    checked = sorted(held.draw(np.random.default_rng(recipe.seed), training=False), key=_longest_first)

    @lru_cache(1)
    def epoch(number: int) -> list[list[TrainingRow]]:
        return _batches(taught, recipe.batch_rows, np.random.default_rng([recipe.seed, 1, number]))

    per_epoch = len(epoch(0))
    if not checked or not per_epoch:
        raise InputError("there are too few labels to both train and validate; label more rows")
    steps = math.ceil(per_epoch * recipe.epochs)
    trainer = Trainer(start.config, start.weights, recipe)
    progress = _resume(trainer, workspace)
    saved, saving = time.monotonic(), 0.0
    with tqdm(total=steps, initial=progress.step, desc="training", unit="step", disable=None) as bar:
        recent = None
        while progress.step < steps and progress.checks_since_best < recipe.patience:
            batches = epoch(progress.step // per_epoch)
            lessons = batches[progress.step % per_epoch % len(batches)]
            step = progress.step = progress.step + 1
            rate = recipe.learning_rate * min(step / (0.05 * steps), 1, (steps + 1 - step) / (0.7 * steps))
            loss = trainer.step(lessons, step, rate)
            if not math.isfinite(loss):
                workspace.remove()
                raise InputError(f"the loss is not finite at step {step}; lower --learning-rate")
            recent = loss if recent is None else 0.97 * recent + 0.03 * loss
            bar.set_postfix_str(f"loss {recent:.3f}", refresh=False)
            bar.update()
            due = step * recipe.checks // steps > (step - 1) * recipe.checks // steps
            if due:
                scores = _check(trainer, checked, progress)
                bar.write(f"step {step}/{steps}: training loss {recent:.4f}, validation {scores}", sys.stderr)
            # A check saves too, unless that would take over a twentieth of the time.
            if (now := time.monotonic()) - saved > (20 * saving if due else _SAVE_SECONDS) and step < steps:
                _save(trainer, progress, workspace)
                saved, saving = time.monotonic(), time.monotonic() - now

    kinds = list(QTYPES)
    temperatures = fit_temperatures(
        (kinds[lesson.row.qtype], logits + lesson.offset, lesson.target)
        for lesson, logits in zip(checked, _logits(trainer, progress.best, checked), strict=True)
    )
    summary = {
        "examples": len(taught.states),
        "validation_examples": len(held.states),
        "steps": progress.step,
        "validation_loss": [round(loss, 4) for loss in progress.losses],
    }
    cfg: dict[str, Any] = start.cfg | temperatures.as_config() | {"training": summary | vars(recipe)}
    if cfg.get("window") is not None:
        cfg["window"] = max(cfg["window"], int(np.percentile(list(map(len, taught.states)), 95)))
    return replace(start, cfg=cfg, weights=trainer.frozen | progress.best), summary


def _longest_first(lesson: TrainingRow) -> int:
    return -len(lesson.row.ids)


def _batches(lessons: Dataset, size: int, rng: np.random.Generator) -> list[list[TrainingRow]]:
    """Rows of one length go together, which leaves attention a single unpadded group."""
    drawn = lessons.draw(rng, training=True)
    ordered = sorted((drawn[index] for index in rng.permutation(len(drawn))), key=_longest_first)
    return [ordered[start : start + size] for start in rng.permutation(range(0, len(ordered), size))]


def _logits(trainer: Trainer, weights: Arrays, lessons: list[TrainingRow]) -> list[np.ndarray]:
    size = trainer.recipe.batch_rows
    with trainer.threads():
        parts = [
            np.array(trainer.logits(weights, lessons[at : at + size])) for at in range(0, len(lessons), size)
        ]
    return [z[: len(lesson.target)] for lesson, z in zip(lessons, chain.from_iterable(parts), strict=True)]


def _check(trainer: Trainer, lessons: list[TrainingRow], progress: _Progress) -> str:
    """Judge the weights at their best temperature, as they would ship: overconfidence alone is no loss."""
    logits = _logits(trainer, trainer.weights, lessons)
    pairs = list(zip(lessons, logits, strict=True))
    loss = min(
        -np.mean(
            [lesson.target @ np.log(softmax(z / temperature + lesson.offset) + 1e-12) for lesson, z in pairs]
        )
        for temperature in (1, 1.3, 1.7, 2.2, 3)
    )
    right = [lesson.target[(z + lesson.offset).argmax()] == lesson.target.max() for lesson, z in pairs]
    progress.losses.append(float(loss))
    if not progress.checks_since_best:
        progress.best = dict(trainer.weights)
    return f"loss {loss:.4f}, accuracy {np.mean(right):.1%}"


def _groups(trainer: Trainer, progress: _Progress) -> dict[str, Arrays]:
    return {
        "weights": trainer.weights,
        "first": trainer.first,
        "second": trainer.second,
        "best": progress.best,
    }


def _save(trainer: Trainer, progress: _Progress, workspace: Workspace) -> None:
    arrays = {
        f"{group}/{name}": np.asarray(mx.contiguous(array))
        for group, members in _groups(trainer, progress).items()
        for name, array in members.items()
    }
    workspace.save(
        "progress", arrays | {"step": np.array([progress.step]), "losses": np.array(progress.losses)}
    )


def _resume(trainer: Trainer, workspace: Workspace) -> _Progress:
    progress = _Progress()
    if arrays := workspace.load("progress"):
        progress.step, progress.losses = int(arrays.pop("step")[0]), arrays.pop("losses").tolist()
        for key, array in arrays.items():
            group, name = key.split("/")
            _groups(trainer, progress)[group][name] = mx.array(array)
    return progress


def finish(trained: BaseModel, output: Path, workspace: Workspace) -> None:
    tensors = {name: np.array(mx.contiguous(w.astype(mx.float16))) for name, w in trained.weights.items()}
    write_checkpoint(output, tensors, trained.cfg, trained.encoder_cfg, trained.tokenizer_folder)
    workspace.remove()
