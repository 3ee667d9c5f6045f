"""Check against recordings of the published checkpoints. This needs no weights and no PyTorch."""

from collections.abc import Iterator
from pathlib import Path

import tokenizers

from laya_mlx import InputError
from laya_mlx.checkpoint.locate import ALIASES
from laya_mlx.checkpoint.temperatures import Temperatures
from laya_mlx.checkpoint.tokenizer import Tokenizer
from laya_mlx.files import read_json
from laya_mlx.types import Limits

from .cases import Case
from .checks import Check, check_text
from .stand_ins import STAND_INS, donor_file


def recordings(folder: Path) -> list[Path]:
    if not (files := sorted(folder.glob("*.json"))):
        raise InputError(f"{folder} holds no recordings (*.json)")
    return files


def check_recording(file: Path) -> Iterator[Check]:
    recording = read_json(file)
    try:
        name, records = ALIASES[recording["model"]], recording["cases"]
        cases = [Case(record["name"], record["state"], record["questions"]) for record in records]
    except (KeyError, TypeError):
        raise InputError(f"{file} is not a recording of a published checkpoint; see docs/parity.md") from None
    # Both English checkpoints use ModernBERT's own tokenizer, and answers do not depend on the tokenizer.
    english, spec = STAND_INS["english"], STAND_INS[name]
    tok = Tokenizer(
        tokenizers.Tokenizer.from_file(str(donor_file("english", "tokenizer.json"))), english.tokenizer
    )
    limits = Limits(
        spec.agent["max_len"], spec.agent["head_max_len"], spec.encoder["max_position_embeddings"]
    )
    rows, answers = check_text(cases, records, tok, limits, Temperatures.of(spec.agent))
    if spec.tokenizer == english.tokenizer:
        yield rows
    yield answers
