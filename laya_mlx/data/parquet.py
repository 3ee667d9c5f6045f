"""Read and write Parquet, a few thousand rows at a time."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

from ..frames import plain
from ..text import well_formed
from .cells import cell_text
from .records import Row, Source, reading, to_records

PARQUET = (".parquet", ".pq")
_GROUP_ROWS = 16_384  # in one row group

Rows = Callable[[], Iterator[Sequence[Any]]]  # read twice: for the columns' types, and then to write


def open_parquet(path: Path) -> Source:
    with reading(path):
        from pyarrow.parquet import read_schema

        schema = read_schema(path)
        about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = about.get("info", {}).get("features", {})
        classes = {column: names for column, one in features.items() if (names := _class_names(one))}

    def rows() -> Iterator[Row]:
        with reading(path):
            for batch in _batches(path, 1024):
                yield from (Row(list(cells)) for cells in zip(*map(_cells, batch.columns), strict=True))

    return Source(schema.names, lambda: to_records(rows(), schema.names), class_names=classes)


def _class_names(feature: Any) -> list[str]:
    """Hugging Face `datasets` stores a class, or a list of them, as numbers that its metadata names."""
    if isinstance(feature, list):
        return _class_names(feature[0])
    if feature.get("_type") == "ClassLabel":
        return list(feature.get("names") or [])
    return _class_names(feature["feature"]) if "_type" in feature and "feature" in feature else []


def _batches(path: Path, rows: int) -> Iterator[Any]:
    """Small batches through a small buffer, so that memory stays level whatever the row groups' size."""
    from pyarrow.parquet import ParquetFile

    with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        yield from file.iter_batches(rows, use_threads=False)


def _cells(column: Any) -> Iterator[Any]:
    """Python's times stop at microseconds, so a time that has nanoseconds is read as text."""
    import pyarrow as pa

    if (coarser := _without_nanoseconds(column.type, as_text=False)) != column.type:
        try:
            column = column.cast(coarser)
        except pa.ArrowInvalid:
            column = column.cast(_without_nanoseconds(column.type, as_text=True))
    return map(plain, column.to_pylist())


def _without_nanoseconds(kind: Any, as_text: bool) -> Any:
    import pyarrow as pa

    if "[ns" not in str(kind):
        return kind
    if pa.types.is_struct(kind):
        return pa.struct(field.with_type(_without_nanoseconds(field.type, as_text)) for field in kind)
    if pa.types.is_map(kind):
        return pa.map_(*(_without_nanoseconds(part, as_text) for part in (kind.key_type, kind.item_type)))
    if pa.types.is_nested(kind):
        return pa.large_list(_without_nanoseconds(kind.value_type, as_text))
    if as_text:
        return pa.string()
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz)
    return pa.duration("us") if pa.types.is_duration(kind) else pa.time64("us")


def write_parquet(names: Sequence[str], rows: Rows, output: Path, extending: Path | None = None) -> None:
    """With `extending`, the rows are added to those of that Parquet file, whose columns keep their types."""
    import pyarrow as pa
    from pyarrow.parquet import ParquetWriter, read_schema

    schema = own = _schema(names, rows())
    batches = (_batch(group, own) for group in _groups(rows()))
    if extending:
        before, added = read_schema(extending), chain(rows(), repeat([None] * len(names)))
        schema = pa.schema([*before, *own], before.metadata)
        batches = (
            pa.record_batch(one.columns + _batch(list(islice(added, len(one))), own).columns, schema=schema)
            for one in _batches(extending, _GROUP_ROWS)
        )
    with output.open("wb") as file, ParquetWriter(file, schema) as parquet:
        for batch in batches:
            parquet.write_batch(batch)


def _groups(rows: Iterator[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    return iter(lambda: list(islice(rows, _GROUP_ROWS)), [])


def _schema(names: Sequence[str], rows: Iterator[Sequence[Any]]) -> Any:
    """Arrow infers each column's type. A column of mixed types, lists or objects is text."""
    import pyarrow as pa

    types, largest = [pa.null()] * len(names), [0] * len(names)
    for group in _groups(rows):
        for place, cells in enumerate(zip(*group, strict=True)):
            types[place] = _widened(types[place], _without_blanks(cells))
            largest[place] = max([largest[place], *(abs(cell) for cell in cells if type(cell) is int)])
            if types[place] == pa.float64() and largest[place] > 2**53:  # a float would round it
                types[place] = pa.string()
    types = [pa.string() if kind == pa.null() else kind for kind in types]
    return pa.schema(zip(map(well_formed, names), types, strict=True))


def _widened(kind: Any, cells: list[Any]) -> Any:
    import pyarrow as pa

    held = set(map(type, cells)) - {type(None)}
    if held & {str, dict, list} or (len(held) > 1 and held != {int, float}):  # Arrow would make True a 1.0
        return pa.string()
    try:
        both = [pa.schema({"column": one}) for one in (kind, pa.array(cells).type)]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    except (pa.ArrowException, OverflowError):
        return pa.string()


def _without_blanks(cells: Iterable[Any]) -> list[Any]:
    return [None if isinstance(cell, str) and not cell else cell for cell in cells]


def _batch(rows: list[Sequence[Any]], schema: Any) -> Any:
    import pyarrow as pa

    columns = [
        [None if cell is None else cell_text(cell) for cell in cells]
        if kind == pa.string()
        else _without_blanks(cells)
        for kind, cells in zip(schema.types, zip(*rows, strict=True), strict=True)
    ]
    return pa.record_batch(columns, schema=schema)
