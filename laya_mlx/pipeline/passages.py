"""Goes once log/compare.py and training/fit/ import from `reader` and `fitted`."""

from ..types import Output
from .fitted import row_of as row_of
from .reader import sentences as sentences


def familiarity(output: Output) -> float:
    return float(output.action_logits[0])
