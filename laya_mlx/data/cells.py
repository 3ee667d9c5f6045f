"""What one cell of a table holds, and how it is written as text."""

import json
from typing import Any

from ..text import well_formed

_ERRORS = {"#N/A", "#DIV/0!", "#NAME?", "#NULL!", "#NUM!", "#REF!", "#VALUE!", "#SPILL!", "#CALC!", "#ERROR!"}
_NOT_FINITE = {"NaN": None, "Infinity": "inf", "-Infinity": "-inf"}


class Formula(str):
    """A spreadsheet's formula whose value was never computed, as in a workbook that a script wrote."""

    def problem(self) -> str:
        return f"the formula {self[:40]!r} has no stored value; open the file in a spreadsheet and save it"


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def is_error(cell: Any) -> bool:
    """Whether a cell shows a failed formula. A CSV saved from a spreadsheet has these too."""
    return isinstance(cell, str) and cell in _ERRORS


def whole(cell: Any) -> Any:
    """2.0 as 2, since spreadsheets and pandas store whole numbers as floats."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53 else cell


def as_json(value: Any) -> str:
    """Strict JSON, which has no NaN or infinity: the one becomes null, and the other the text "inf"."""
    try:
        return json.dumps(value, ensure_ascii=False, allow_nan=False, default=str)
    except ValueError:
        return as_json(json.loads(json.dumps(value, default=str), parse_constant=_NOT_FINITE.get))


def cell_text(cell: Any) -> str:
    return well_formed(as_json(cell) if isinstance(cell, bool | dict | list) else str(cell))
