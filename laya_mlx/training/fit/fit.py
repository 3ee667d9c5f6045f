"""Make a model for the user's own questions from a few examples: a frozen embedder, and a head for each."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...agent import Agent
from ...data.infer import infer_questions, open_examples
from ...data.labelled import Example, read_examples
from ...engine import choose
from ...errors import InputError, NotLearnedError
from ...evaluation.thresholds import rows_needed
from ...frames import some
from ...pipeline.prose import is_all_text, prose
from ...questions import Question, Questions, parse_questions, read_questions
from ...text import state_text
from ..agreement.traffic import fit_traffic
from ..resume import Workspace, fingerprint, holds_output
from ..train.distill import labelled_by
from . import review
from .embedder import DEFAULT_EMBEDDER, Embedder
from .heads import fit_heads
from .save import write_fitted

Labels = str | int | Sequence[str | int] | Mapping[Any, str | int] | None
_ROWS_TO_JUDGE = 50  # with fewer, cross-validation cannot show that nothing was learned


class Labelled(NamedTuple):
    questions: dict[Any, Any]
    examples: list[Example]
    numbers: list[int]  # of their rows, as a spreadsheet counts


@holds_output
def fit(
    table: Any,
    output: str | Path,
    *,
    questions: Questions | str | Path | None = None,
    labels: Labels = None,
    model: str | Path = DEFAULT_EMBEDDER,
    teacher: Agent | str | Path | None = None,
    precision: float | None = None,
    agreement: float | None = None,
    device: str | None = None,
    progress: bool = False,
    **reading: Any,
) -> dict[str, Any]:
    """Write a fitted model to `output`, and return how it does on each row when fitted without that row.

    Without `questions`, they are inferred from the columns in `labels`, or from the second of two columns.
    With them, `labels` maps a question's id to its column. `teacher` answers wherever the table has no label.
    `precision` saves thresholds, under which the model abstains. `reading` is what `read_examples` takes.

    With `agreement`, `table` is a decision log, and the thresholds say what to pass on to the logged model.
    """
    choose(device, None)
    if agreement is not None:
        if labels or teacher or precision or any(value not in (None, ()) for value in reading.values()):
            raise InputError("a decision log takes no labels, teacher, precision or table's flags")
        fit_examples = partial(fit, model=model, device=device, progress=progress)
        return fit_traffic(table, Path(output).expanduser(), agreement, questions, device, fit_examples)
    if precision is not None and not 0 < precision < 1:
        raise InputError(f"precision must be above 0 and below 1, such as 0.95, not {precision!r}")
    output = Path(output).expanduser()
    asked, examples, numbers = _read(table, questions, labels, not teacher, **reading)
    parsed, workspace = parse_questions(asked), None
    blanks = {key: sum(key not in example.targets for example in examples) for key in asked}
    embedder = None
    if teacher:
        teacher = Agent(teacher, device) if isinstance(teacher, str | Path) else teacher
        # A student refuses what it did not learn, and a wrong embedder shows, before any labelling.
        teacher.run([], {key: asked[key] for key in asked if blanks[key]})
        embedder = Embedder(model, device)
        source = [str(teacher.checkpoint.folder), teacher.cfg, teacher.temperatures.as_config()]
        workspace = Workspace(output, fingerprint([*source, asked, *map(vars, examples)]))
        examples = labelled_by(teacher, examples, asked, workspace)

    as_prose = all(is_all_text(example.state) for example in examples)
    texts, rows, targets = _distinct(examples, parsed, as_prose)
    _check_enough(targets, precision)
    embedder = embedder or Embedder(model, device)
    vectors = embedder(texts, progress)
    heads = fit_heads(vectors, parsed, targets, embedder.names(parsed))

    found = {}
    for question in parsed:
        key, head = question.id, heads.by_id[question.id]
        found[key] = review.figures(question, head, targets[key][head.rows], precision)
        given = [example.targets.get(key) for example in examples]
        found[key]["suspects"] = review.suspects(
            question, head, texts, list(zip(numbers, rows, given, strict=True))
        )
        found[key]["from_teacher" if teacher else "blank"] = blanks[key]
    if len(texts) >= _ROWS_TO_JUDGE and not any(one["learned"] for one in found.values()):
        raise NotLearnedError(
            f"the texts say nothing about the labels of {some(asked)}: on rows that it had not seen, "
            "the model did no better than guessing, so it was not saved. Check that each row has its label"
        )
    more: dict[str, Any] = {"prose": as_prose}
    if precision:
        more["thresholds"] = {str(key): review.saved_thresholds(one) for key, one in found.items()}
    write_fitted(output, embedder, heads, asked, texts, vectors, more)
    if workspace:
        workspace.remove()
    return {
        "output": str(output),
        "rows": len(examples),
        "texts": len(texts),
        "precision": precision,
        "questions": found,
    }


def _read(
    source: Any,
    questions: Questions | str | Path | None,
    labels: Labels,
    labels_required: bool,
    first_level: int | None = None,
    **keywords: Any,
) -> Labelled:
    asked = None if questions is None else read_questions(questions)
    if asked and isinstance(source, list | tuple) and all(isinstance(one, Example) for one in source):
        return Labelled(asked, list(source), list(range(1, len(source) + 1)))
    table = open_examples(source, **keywords)
    asked, columns = questions_and_columns(table, asked, labels)
    examples = read_examples(
        table, parse_questions(asked), None, labels_required, columns, first_level=first_level
    )
    return Labelled(asked, examples, [record.number for record in table])


def questions_and_columns(
    table: Any, asked: dict[Any, Any] | None, labels: Labels
) -> tuple[dict[Any, Any], Mapping[Any, str | int]]:
    """The questions to fit, and the column of each one whose labels are not under its id."""
    labels = [labels] if isinstance(labels, str | int) else labels or []
    if asked is None and not (asked := {} if labels else table.questions):
        return infer_questions(table, labels)
    if not asked:
        raise InputError("there are no questions to learn")
    if isinstance(labels, Mapping):
        return asked, labels
    if labels and (len(asked) > 1 or len(labels) > 1):
        raise InputError("with questions, say whose labels a column holds: --labels QUESTION=COLUMN")
    return asked, dict(zip(asked, labels, strict=False))


def _distinct(
    examples: Sequence[Example], questions: Sequence[Question], as_prose: bool
) -> tuple[list[str], list[int], dict[Any, np.ndarray]]:
    """The labelled texts, each example's place among them, and each text's mean label.

    Copies become one text, since each would otherwise vouch for the other in cross-validation.
    """
    places: dict[str, int] = {}
    texts: list[str] = []
    rows = []
    for example in examples:
        text = (prose if as_prose else state_text)(example.state)
        if example.targets and places.setdefault(key := " ".join(text.lower().split()), len(texts)) == len(
            texts
        ):
            texts.append(text)
        rows.append(places[key] if example.targets else -1)
    targets = {one.id: np.zeros((len(texts), len(one.labels)), np.float32) for one in questions}
    for row, example in zip(rows, examples, strict=True):
        for key in targets.keys() & example.targets.keys():
            targets[key][row] += example.targets[key]
    return (
        texts,
        rows,
        {key: own / np.maximum(own.sum(1, keepdims=True), 1e-9) for key, own in targets.items()},
    )


def _check_enough(targets: Mapping[Any, np.ndarray], precision: float | None) -> None:
    for key, own in targets.items():
        if (count := int(own.any(1).sum())) < 2:
            raise InputError(
                f"question {key!r} has {count} labelled texts; give some for each label, or a teacher"
            )
        if precision and count < rows_needed(precision):
            raise InputError(
                f"assuring a precision of {precision:g} takes at least {rows_needed(precision):,} "
                f"labelled texts, and question {key!r} has {count:,}; add more, or leave the precision out"
            )
    if all(own.any(0).sum() < 2 for own in targets.values()):
        raise InputError(f"every text has the same label for {some(targets)}, so there is nothing to learn")
