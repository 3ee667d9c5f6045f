"""Find where a table's rows begin: below any title and the header, or at the top if there is no header."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ..errors import InputError
from ..frames import STATE_NAMES, fold, some
from .text_file import Row

SAMPLE_ROWS = 1000
_TITLE_ROWS = 50  # how far down the header may be
_TITLE_ROWS_OF_ONE_COLUMN = 5  # where only its place tells a title from a text

Grid = Sequence[Row]


class Header(NamedTuple):
    reading: str  # the separator or the sheet
    number: int  # of its row, or 0 if there is none
    names: list[str]


def is_blank(cell: Any) -> bool:
    return cell is None or (isinstance(cell, str) and not cell.strip())


def width(cells: Sequence[Any]) -> int:
    """How many cells there are, up to the last that holds something."""
    count = len(cells)
    while count and is_blank(cells[count - 1]):
        count -= 1
    return count


def is_position(name: Any) -> bool:
    return str(name).isascii() and str(name).isdecimal() and len(str(name)) < 4


def named_headers(grids: Mapping[str, Grid], columns: Sequence[str]) -> list[Header]:
    """Each way of reading a file in which a header names the state's column, the widest first."""
    for name in [name for name in columns if not is_position(name)][:1] if columns else STATE_NAMES:
        found = [
            _header(reading, number, grid)
            for reading, grid in grids.items()
            if (number := _row_that_names(fold(name), grid))
        ]
        if found:
            return sorted(found, key=lambda header: -len(header.names))
    return []


def _row_that_names(name: str, grid: Grid) -> int:
    """A header is wider than the title above it, or set apart by a blank row, and the rows below fit it."""
    above: list[int] = []
    for number, (cells, _) in enumerate(grid[:_TITLE_ROWS], 1):
        used = width(cells := cells or [])
        if name in map(fold, cells):
            titles, below = sum(map(bool, above)), usual_length(grid[number:])[1]
            if not titles:
                return number
            if used == 1 and titles <= _TITLE_ROWS_OF_ONE_COLUMN and (below <= 1 or max(above) <= 1):
                return number
            apart = not above[-1] and any(width(row.cells or []) for row in grid[number : number + 1])
            if used > 1 and below != 1 and (used > max(above) or apart):
                return number
        above.append(_title_width(cells))
    return 0


def _title_width(cells: list[Any]) -> int:
    """Up to the first gap, since headings over groups of columns are titles too."""
    start = next((place for place, cell in enumerate(cells) if not is_blank(cell)), None)
    if start is None:
        return 0
    return next((place for place in range(start, len(cells)) if is_blank(cells[place])), len(cells))


def usual_length(grid: Grid) -> tuple[float, int]:
    """The share of rows that have the commonest number of cells, and that number."""
    lengths = Counter(len(cells) for cells, _ in grid if cells and width(cells))
    length, count = lengths.most_common(1)[0] if lengths else (0, 0)
    return count / max(lengths.total(), 1), length


def unnamed_header(reading: str, grid: Grid, header: bool | None, where: object) -> Header:
    """The first full row is the header, if there is one. `header=None` looks for proof either way."""
    rows = {number: cells for number, (cells, _) in enumerate(grid, 1) if cells and width(cells)}
    if not rows:
        raise InputError(f"{where} has no rows")
    usual = Counter(map(width, rows.values())).most_common(1)[0][0]
    number, first = next((number, cells) for number, cells in rows.items() if width(cells) >= usual)
    if header is None:
        header = _is_header(first, [cells for later, cells in rows.items() if later > number], where)
    if header:
        return _header(reading, number, grid)
    return Header(reading, 0, [""] * max(usual, usual_length(grid)[1]))


def _is_header(first: list[Any], below: list[list[Any]], where: object) -> bool:
    names = [fold(cell) for cell in first if not is_blank(cell)]
    if names == [str(place) for place in range(len(names))] or set(names) & set(STATE_NAMES):
        return True  # pandas writes 0, 1, ... over columns with no names
    repeated = any(
        not is_blank(cell) and cell == top for row in below for cell, top in zip(row, first, strict=False)
    )
    if repeated or any(name.lstrip("-").replace(".", "").isdecimal() for name in names):
        return False
    if where is None:
        return True
    raise InputError(
        f"{where} starts with {some(first)}, which may be a header; give --header or --no-header"
    )


def _header(reading: str, number: int, grid: Grid) -> Header:
    cells = grid[number - 1].cells or []
    return Header(reading, number, ["" if is_blank(c) else str(c).strip() for c in cells[: width(cells)]])
