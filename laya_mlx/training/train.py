"""Fine-tune on labelled examples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..data.labelled import Example
from ..decisions.fallback import Learned
from ..questions import Questions, parse_questions
from .base_model import BaseModel
from .config import TrainConfig
from .loop import finish, fit
from .resume import Workspace, fingerprint


def train(
    start: BaseModel, examples: Sequence[Example], questions: Questions, output: Path, recipe: TrainConfig
) -> dict[str, Any]:
    """Write the tuned checkpoint to `output`, and return a summary. The same call resumes a killed run."""
    parsed = parse_questions(questions)
    Learned("the starting checkpoint", start.cfg.get("questions")).check(parsed)
    labelled = [example for example in examples if example.targets]
    identity = [start.source, start.cfg, start.encoder_cfg, questions, vars(recipe), *map(vars, labelled)]
    workspace = Workspace(output, fingerprint(identity))
    trained, summary = fit(start, labelled, parsed, recipe, workspace)
    finish(trained, output, workspace)
    return summary
