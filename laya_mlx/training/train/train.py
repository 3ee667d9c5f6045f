"""Fine-tune on labelled examples."""

from pathlib import Path
from typing import Any

from ...data.labelled import Example
from ...decisions.fallback import Learned
from ...engine import choose
from ...errors import InputError
from ...model.config import OPTION_LAYOUTS
from ...options import check_count
from ...pipeline.prose import prose
from ...questions import Questions, parse_questions, read_questions
from ..base_model import open_base_model
from ..resume import Workspace, fingerprint, holds_output
from .config import TrainConfig
from .dataset import read_training_table
from .loop import finish, run_training


@holds_output
def train(
    table: Any,
    questions: Questions | str | Path,
    output: str | Path,
    *,
    model: str | Path = "english",
    keep_layers: int | None = None,
    max_len: int | None = None,
    option_layout: str | None = None,
    device: str | None = None,
    **keywords: Any,
) -> dict[str, Any]:
    """Tune `model` on a labelled table, write it to `output`, and return a summary of the run.

    `keywords` are the fields of `TrainConfig`, and those with which `read_examples` reads the table.
    The same call resumes a killed run.
    """
    device, _ = choose(device, None)
    settings, reading = TrainConfig().updated(keywords)
    questions, output = read_questions(questions), Path(output).expanduser()
    parsed = parse_questions(questions)
    examples = [one for one in read_training_table(table, parsed, True, **reading) if one.targets]
    if option_layout not in (None, *OPTION_LAYOUTS):
        raise InputError(f"option_layout must be 'sequential' or 'parallel', not {option_layout!r}")
    if max_len is not None:
        check_count(max_len, "max_len", 16)

    base = open_base_model(str(model), settings.seed)
    if base.config.fitted:
        raise InputError(
            f"{model} is a fitted model, which `train` cannot tune; run `fit` again with more rows"
        )
    Learned("the starting checkpoint", base.cfg.get("questions")).check(parsed)
    if base.cfg.get("prose"):  # a student that reads only the strings of a dict or a list
        examples = [Example(prose(one.state), one.targets) for one in examples]
    if keep_layers is not None:
        base = base.shortened(keep_layers)
    base.cfg |= {
        key: value for key, value in (("max_len", max_len), ("option_layout", option_layout)) if value
    }
    identity = [base.source, base.cfg, base.encoder_cfg, questions, vars(settings), *map(vars, examples)]
    workspace = Workspace(output, fingerprint(identity))
    trained, summary = run_training(base, examples, parsed, settings, workspace, device)
    finish(trained, output, workspace)
    return summary
