"""Teach a student the user's questions, from their labels where there are any, else from a teacher."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from tqdm import tqdm

from ...agent import Agent
from ...checkpoint.locate import WEIGHTS
from ...data.labelled import Example
from ...engine import choose
from ...errors import InputError
from ...pipeline.answers import answer_probabilities
from ...pipeline.prose import prose
from ...questions import Question, Questions, parse_questions, read_questions
from ...text import state_text
from ...types import Answer
from ..base_model import open_base_model
from ..resume import Workspace, fingerprint, holds_output
from .config import STUDENT
from .dataset import read_training_table, split
from .loop import finish, run_training
from .scope import new_lexicon
from .student import new_student

_CHUNK = 256  # examples that the teacher labels between saves


@holds_output
def distill(
    table: Any,
    questions: Questions | str | Path,
    output: str | Path,
    *,
    teacher: Agent | str | Path | None = None,
    words: str | Path | None = None,
    width: int = 128,
    layers: int = 2,
    device: str | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Write a student to `output`, and return how it does on the validation examples.

    `teacher` answers wherever the table has no label. The student's embeddings start from those of `words`,
    or of the teacher. `keywords` are the fields of `TrainConfig`, and those that `read_examples` takes.
    """
    training_device, _ = choose(device, None)
    settings, reading = STUDENT.updated(keywords)
    questions, output = read_questions(questions), Path(output).expanduser()
    parsed = parse_questions(questions)
    if not parsed:
        raise InputError("there are no questions to learn")
    examples = read_training_table(table, parsed, False, **reading)
    for question in parsed:
        if not teacher and not any(question.id in example.targets for example in examples):
            raise InputError(
                f"question {question.id!r} has no labels; add a column for it, or give a teacher"
            )
    split(examples, settings)  # refuses too few, before the teacher is put to work
    if isinstance(teacher, str | Path):
        teacher = Agent(teacher, device)
    source = teacher and [teacher.checkpoint.folder / WEIGHTS, teacher.temperatures.as_config()]
    identity = [*(source or []), questions, vars(settings), width, layers, str(words), *map(vars, examples)]
    workspace = Workspace(output, fingerprint(identity))

    words = words or (teacher.checkpoint.folder if teacher else None)
    # Keys and braces are worth learning only where states have several fields.
    as_prose = 2 * sum(_is_one_text(example.state) for example in examples) > len(examples)
    texts = [(prose if as_prose else state_text)(example.state) for example in examples]
    with tempfile.TemporaryDirectory() as folder:
        base = new_student(
            texts,
            questions,
            Path(folder),
            open_base_model(str(words)) if words else None,
            (width, layers),
            settings.seed,
        )
        if teacher:
            examples = labelled_by(teacher, examples, questions, workspace)
        examples = [
            Example(text, one.targets) for text, one in zip(texts, examples, strict=True) if one.targets
        ]
        lexicon = new_lexicon([one.state for one in examples], as_prose)
        base.cfg |= {"prose": as_prose, "lexicon": lexicon.as_config()}
        trained, summary = run_training(base, examples, parsed, settings, workspace, training_device)
        finish(trained, output, workspace)
    parameters = sum(weight.size for weight in trained.weights.values())
    return (
        summary
        | {"parameters": parameters}
        | _agreement(Agent(output, device), split(examples, settings)[1], questions)
    )


def _is_one_text(state: Any) -> bool:
    while isinstance(state, dict | list | tuple) and len(state) == 1:
        [state] = state.values() if isinstance(state, dict) else state
    return isinstance(state, str)


def _distribution(answer: Answer) -> np.ndarray:
    shares = np.array(list(answer_probabilities(answer).values()), np.float32)
    return shares / shares.sum()


def labelled_by(
    teacher: Agent, examples: Sequence[Example], questions: Questions, workspace: Workspace
) -> list[Example]:
    filled = [Example(example.state, dict(example.targets)) for example in examples]
    with tqdm(total=len(filled), desc="teacher", unit="text", disable=None) as bar:
        for start in range(0, len(filled), _CHUNK):
            chunk = filled[start : start + _CHUNK]
            saved = workspace.load(f"teacher-{start}")
            for number, (key, question) in enumerate(questions.items()):
                if blank := [example for example in chunk if key not in example.targets]:
                    if str(number) not in saved:
                        results = teacher.predict_batch([example.state for example in blank], {key: question})
                        answers = [_distribution(result["answers"][key]) for result in results]
                        saved[str(number)] = mx.array(np.stack(answers))
                        workspace.save(f"teacher-{start}", saved)
                    for example, target in zip(blank, np.array(saved[str(number)]), strict=True):
                        example.targets[key] = target
            bar.update(len(chunk))
    return filled


def _labels(answer: np.ndarray, target: np.ndarray) -> tuple[int, int]:
    """The label said and the label wanted. Any of those that tie in a soft label is right."""
    said = int(answer.argmax())
    return said, said if target[said] == target.max() else int(target.argmax())


def _agreement(student: Agent, held: list[Example], questions: Questions) -> dict[str, Any]:
    """With the teacher, or the labels. Most nouls are "no", so their F1 on "yes" is given too."""
    results = student.predict_batch([example.state for example in held], questions)

    def measure(asked: list[Question]) -> dict[str, Any]:
        pairs = [
            _labels(_distribution(result["answers"][question.id]), example.targets[question.id])
            for question in asked
            for example, result in zip(held, results, strict=True)
            if question.id in example.targets
        ]
        said, wanted = np.array(pairs).reshape(-1, 2).T
        found = {
            "answers": len(pairs),
            "agreement": round(float((said == wanted).mean()), 4) if pairs else None,
        }
        if all(question.type == "noul" for question in asked) and (yeses := said.sum() + wanted.sum()):
            found["f1_on_yes"] = round(float(2 * (said * wanted).sum() / yeses), 4)
        return found

    parsed = parse_questions(questions)
    return {
        "held_out": measure(parsed),
        "questions": {question.id: measure([question]) for question in parsed},
    }
