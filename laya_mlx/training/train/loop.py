"""The training loop: schedule, validation, early stopping, resuming and the final calibration."""

import math
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from tqdm import tqdm

from ...checkpoint.temperatures import Temperatures, fit_temperatures, softmax
from ...checkpoint.write import write_checkpoint
from ...data.labelled import Example
from ...errors import InputError, NotLearnedError
from ...questions import QTYPES, Question
from ..base_model import BaseModel
from ..resume import Workspace
from .baselines import compare
from .config import TrainConfig
from .dataset import Dataset, TrainingRow, split
from .trainer import Arrays, Trainer

_SAVE_SECONDS = 120


@dataclass
class _Progress:
    step: int = 0
    losses: list[float] = field(default_factory=list)  # on the validation rows, at each check
    best: Arrays = field(default_factory=dict)  # in float16, as they will be stored

    @property
    def checks_since_best(self) -> int:
        return len(self.losses) - 1 - int(np.argmin(self.losses)) if self.losses else 0


def run_training(
    base: BaseModel,
    examples: Sequence[Example],
    questions: list[Question],
    settings: TrainConfig,
    workspace: Workspace,
    device: str,
) -> tuple[BaseModel, dict[str, Any]]:
    """The weights that did best on validation, with fitted temperatures, and a summary of the run."""
    taught, held_out = split(examples, settings)
    train_set, held, unthinned = (
        Dataset(part, questions, base.tok, base.cfg["max_len"], replace(settings, negatives=negatives))
        for part, negatives in (
            (taught, settings.negatives),
            (held_out, settings.negatives),
            (held_out, None),
        )
    )
    # Checks use the thinned rows, for speed. Temperatures and the verdict use all, as in real use.
    final = sorted(unthinned.draw(np.random.default_rng(settings.seed), training=False), key=_longest_first)
    validation = sorted(held.draw(np.random.default_rng(settings.seed), training=False), key=_longest_first)

    @lru_cache(1)
    def epoch(number: int) -> list[list[TrainingRow]]:
        return _batches(train_set, settings.batch_rows, np.random.default_rng([settings.seed, 1, number]))

    per_epoch = len(epoch(0))
    if not validation or not per_epoch:
        raise InputError("there are too few labels to both train and validate; label more rows")
    steps = math.ceil(per_epoch * settings.epochs)
    trainer = Trainer(base.config, base.weights, settings, device)
    mx.eval(trainer.frozen)  # or a tensor that no step uses would be read from its file hours later
    _, start = _calibrated(trainer, final)
    progress = _resume(trainer, workspace)
    saved, saving = time.monotonic(), 0.0
    with tqdm(total=steps, initial=progress.step, desc="training", unit="step", disable=None) as bar:
        recent = None
        while progress.step < steps and progress.checks_since_best < settings.patience:
            batches = epoch(progress.step // per_epoch)
            rows = batches[progress.step % per_epoch % len(batches)]
            step = progress.step = progress.step + 1
            rate = settings.learning_rate * min(step / (0.05 * steps), 1, (steps + 1 - step) / (0.7 * steps))
            loss = trainer.step(rows, step, rate)
            if not math.isfinite(loss):
                workspace.remove()
                raise InputError(f"the loss is not finite at step {step}; lower --learning-rate")
            recent = loss if recent is None else 0.97 * recent + 0.03 * loss
            bar.set_postfix_str(f"loss {recent:.3f}", refresh=False)
            bar.update()
            due = step * settings.checks // steps > (step - 1) * settings.checks // steps
            if due:
                scores = _check(trainer, validation, progress)
                bar.write(f"step {step}/{steps}: training loss {recent:.4f}, validation {scores}", sys.stderr)
            # A check saves too, unless that would take over a twentieth of the time.
            if (now := time.monotonic()) - saved > (20 * saving if due else _SAVE_SECONDS) and step < steps:
                _save(trainer, progress, workspace)
                saved, saving = time.monotonic(), time.monotonic() - now

    trainer.optimizer.state.clear()
    trainer.weights = {name: weight.astype(mx.float32) for name, weight in progress.best.items()}
    temperatures, probabilities = _calibrated(trainer, final)
    summary = {
        "examples": len(train_set.states),
        "validation_examples": len(held.states),
        "steps": progress.step,
        "validation_loss": [round(loss, 4) for loss in progress.losses],
        **compare(final, probabilities, start),
    }
    cfg: dict[str, Any] = base.cfg | temperatures.as_config() | {"training": summary | vars(settings)}
    if cfg.get("window") is not None:
        cfg["window"] = max(cfg["window"], int(np.percentile(list(map(len, train_set.states)), 95)))
    return replace(base, cfg=cfg, weights=trainer.frozen | progress.best), summary


def _calibrated(trainer: Trainer, rows: list[TrainingRow]) -> tuple[Temperatures, list[np.ndarray]]:
    """The temperatures that suit the present weights on `rows`, and each row's probabilities under them."""
    kinds = list(QTYPES)
    records = [
        (kinds[row.row.qtype], z, row.target) for row, z in zip(rows, trainer.logits(rows), strict=True)
    ]
    temperatures = fit_temperatures(records)
    return temperatures, [softmax(z / temperatures(kind, len(z))) for kind, z, _ in records]


def _longest_first(row: TrainingRow) -> int:
    return -len(row.row.ids)


def _batches(dataset: Dataset, size: int, rng: np.random.Generator) -> list[list[TrainingRow]]:
    """Rows of one length go together, which leaves attention a single unpadded group."""
    drawn = dataset.draw(rng, training=True)
    ordered = sorted((drawn[index] for index in rng.permutation(len(drawn))), key=_longest_first)
    return [ordered[start : start + size] for start in rng.permutation(range(0, len(ordered), size))]


def _check(trainer: Trainer, rows: list[TrainingRow], progress: _Progress) -> str:
    """Judge the weights at their best temperature, as they would ship: overconfidence alone is no loss."""
    logits = trainer.logits(rows)
    pairs = list(zip(rows, logits, strict=True))
    loss = min(
        -np.mean([row.target @ np.log(softmax(z / temperature + row.offset) + 1e-12) for row, z in pairs])
        for temperature in (1, 1.3, 1.7, 2.2, 3)
    )
    right = [row.target[(z + row.offset).argmax()] == row.target.max() for row, z in pairs]
    progress.losses.append(float(loss))
    if not progress.checks_since_best:
        progress.best = {name: weight.astype(mx.float16) for name, weight in trainer.weights.items()}
        mx.eval(progress.best)
    return f"loss {loss:.4f}, accuracy {np.mean(right):.1%}"


def _save(trainer: Trainer, progress: _Progress, workspace: Workspace) -> None:
    arrays = {"step": mx.array([progress.step]), "losses": mx.array(progress.losses)}
    for name, weight in trainer.weights.items():
        parts = {"weight": weight, **trainer.optimizer.state[name]}
        parts |= {"best": progress.best[name]} if progress.best else {}
        arrays |= {f"{part}/{name}": array for part, array in parts.items()}
    workspace.save("progress", arrays)


def _resume(trainer: Trainer, workspace: Workspace) -> _Progress:
    progress = _Progress()
    if arrays := workspace.load("progress"):
        progress.step, progress.losses = int(arrays["step"][0]), np.array(arrays["losses"]).tolist()
        for name in trainer.weights:
            trainer.weights[name] = arrays[f"weight/{name}"]
            trainer.optimizer.state[name] = {part: arrays[f"{part}/{name}"] for part in "mv"}
            if progress.losses:
                progress.best[name] = arrays[f"best/{name}"]
    return progress


def finish(trained: BaseModel, output: Path, workspace: Workspace) -> None:
    """Write `output`. A model that did not learn is written under another name, and is an error."""
    run, folder = trained.cfg["training"], output
    if rejected := not (run["learned"] or run["keep_weak"]):
        names = (output.with_name(f"{output.name}.rejected{f'-{n}' * (n > 1)}") for n in count(1))
        folder = next(name for name in names if not name.exists())
    tensors = {name: np.asarray(mx.contiguous(w.astype(mx.float16))) for name, w in trained.weights.items()}
    write_checkpoint(folder, tensors, trained.cfg, trained.encoder_cfg, trained.tokenizer_folder)
    workspace.remove()
    if rejected:
        model, commonest, start = (f"{share:.1%}" for share in run["accuracy"].values())
        raise NotLearnedError(
            f"nothing shows that the model learned: its accuracy on {run['validation_answers']:,} held-out "
            f"answers is {model}, the commonest label's is {commonest} and the starting model's {start}, and "
            f"its probabilities are no clear gain either. So {output} was not written; the weights are in "
            f"{folder}. Try more rows, more --epochs or a higher --learning-rate"
        )
