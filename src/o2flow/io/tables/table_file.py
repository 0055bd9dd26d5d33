"""A table in CSV or Parquet, with its format's version in a column: any reader of tables can then open it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from o2flow.errors import FormatError, UserError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.sidecars import check_by_sidecar
from o2flow.io.tables.csv_table import read_csv, write_csv
from o2flow.io.tables.parquet_table import PARQUET_MAGIC, import_pyarrow, read_parquet, write_parquet
from o2flow.io.tables.table import Column, Columns, Table

TABLE_SUFFIXES = (".csv", ".parquet")
_VERSION = Column("format_version")


def read_table(path: Path, wanted: Sequence[Column], version: int) -> Table:
    """A table without a version is taken to be another program's."""
    with reading(path), open_regular_file(path) as stream:
        check_by_sidecar(path)
        is_parquet = stream.read(len(PARQUET_MAGIC)) == PARQUET_MAGIC
        stream.seek(0)
        try:
            table = (read_parquet if is_parquet else read_csv)(stream, [*wanted, _VERSION])
        except MemoryError:
            raise FormatError("it does not fit in memory: split it") from None
        columns = dict(table.columns)
        stored = columns.pop(_VERSION.name, np.empty(0))
        if (other := np.flatnonzero(stored != version)).size:
            raise FormatError(
                f"{table.place(other[0])} has {_VERSION.name} {stored[other[0]]:g}, "
                f"and this o2flow reads version {version}"
            )
        return replace(table, columns=columns)


def with_version(columns: Columns, version: int) -> Columns:
    return {**columns, _VERSION.name: np.full(max(map(len, columns.values())), version, np.int8)}


def table_writer(path: Path) -> Callable[[Path, Columns], None]:
    """What writes the kind of table that this name asks for. Ask before the work, since it may refuse."""
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise UserError(f"cannot write {path}: the name of a table ends in {' or '.join(TABLE_SUFFIXES)}")
    if path.suffix.lower() == ".csv":
        return lambda target, columns: write_csv(target, [columns])
    import_pyarrow()
    return write_parquet
