"""Teach a student the user's questions, from their labels where there are any, else from a teacher."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..agent import Agent
from ..checkpoint.locate import WEIGHTS
from ..data.labelled import Example
from ..errors import InputError
from ..questions import Question, Questions, parse_questions
from ..text import state_text
from ..types import Answer
from .base_model import open_base_model
from .config import STUDENT, TrainConfig
from .dataset import split
from .loop import finish, fit
from .resume import Workspace, fingerprint
from .student import new_student

_CHUNK = 256  # examples that the teacher labels between saves


@dataclass(frozen=True)
class Student:
    width: int = 128
    layers: int = 2
    words: str | None = None  # the model whose embeddings it starts from; by default, the teacher


def distill(
    teacher: Agent | None,
    examples: Sequence[Example],
    questions: Questions,
    output: Path,
    recipe: TrainConfig = STUDENT,
    student: Student = Student(),  # noqa: B008
) -> dict[str, Any]:
    """Write the student to `output`, and return how it does on the validation examples."""
    parsed = parse_questions(questions)
    if not parsed:
        raise InputError("there are no questions to learn")
    for question in parsed:
        if not teacher and not any(question.id in example.targets for example in examples):
            raise InputError(
                f"question {question.id!r} has no labels; add a column for it, or give a teacher"
            )
    split(examples, recipe)  # refuses too few, before the teacher is put to work
    source = teacher and [teacher.checkpoint.folder / WEIGHTS, teacher.temperatures.as_config()]
    identity = [*(source or []), questions, vars(recipe), vars(student), *map(vars, examples)]
    workspace = Workspace(output, fingerprint(identity))

    words = student.words or (teacher and str(teacher.checkpoint.folder))
    texts = [state_text(example.state) for example in examples]
    with tempfile.TemporaryDirectory() as folder:
        size = student.width, student.layers
        start = new_student(
            texts, questions, Path(folder), open_base_model(words) if words else None, size, recipe.seed
        )
        if teacher:
            examples = _labelled_by(teacher, examples, questions, workspace)
        examples = [example for example in examples if example.targets]
        trained, summary = fit(start, examples, parsed, recipe, workspace)
        finish(trained, output, workspace)
    parameters = sum(weight.size for weight in trained.weights.values())
    return (
        summary
        | {"parameters": parameters}
        | _agreement(Agent(output), split(examples, recipe)[1], questions)
    )


def distribution(answer: Answer) -> np.ndarray:
    shares = (
        [1 - answer["noul"], answer["noul"]] if "noul" in answer else list(answer["probabilities"].values())
    )
    return np.array(shares, np.float32) / sum(shares)


def _labelled_by(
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
                        saved[str(number)] = np.stack(
                            [distribution(result["answers"][key]) for result in results]
                        )
                        workspace.save(f"teacher-{start}", saved)
                    for example, target in zip(blank, saved[str(number)], strict=True):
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
            _labels(distribution(result["answers"][question.id]), example.targets[question.id])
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
