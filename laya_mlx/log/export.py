"""Rows from the log, and the file that they go to."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from ..data.write import output_format, write_table
from ..errors import InputError
from ..files import atomic_write, check_absent, reserved
from ..pipeline.answers import answer_value
from .store import Decision, with_states


def examples(decisions: Iterable[Decision], labelled: bool) -> Iterator[dict[str, Any]]:
    """Each state, and if `labelled`, the answers that the model stood by."""
    for one in with_states(decisions):
        labels = {
            key: answer_value(found)
            for key, found in one.answers.items()
            if labelled and not (found.get("low_confidence") or found.get("out_of_scope"))
        }
        if "state" in labels:
            raise InputError("a question is named 'state', as is the text's column; export --as states")
        yield {"state": one.state, **labels}


def write_rows(rows: Iterable[dict[str, Any]], output: Path, overwrite: bool) -> None:
    """In the format that the name says. A name with no ending gets JSON Lines."""
    format = output_format(output) if output.suffix else ".jsonl"
    with reserved(output):
        if not overwrite:
            check_absent(output)
        if (first := next(rows := iter(rows), None)) is None:
            raise InputError("there are no decisions to export")
        with atomic_write(output) as draft:
            write_table(chain([first], rows), draft, format)
            if not overwrite:  # another program may have made it meanwhile
                check_absent(output)
