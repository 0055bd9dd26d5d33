"""Tables of numbers as Parquet, through the optional pyarrow."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from o2flow.errors import FormatError, UserError
from o2flow.io.tables.table import Column, Columns, OtherColumns, Table, check_row_count, find_columns

PARQUET_MAGIC = b"PAR1"


def import_pyarrow() -> Any:
    try:
        import pyarrow.parquet
    except ImportError:
        raise UserError("Parquet files need pyarrow: pip install 'o2flow[parquet]'") from None
    return pyarrow


def read_parquet(stream: BinaryIO, wanted: Sequence[Column]) -> Table:
    """A null becomes NaN."""
    pyarrow = import_pyarrow()
    file = pyarrow.parquet.ParquetFile(stream)
    check_row_count(file.metadata.num_rows)
    headings = file.schema_arrow.names
    found, columns = find_columns(headings, wanted), {}
    for column, index in found.items():
        stored = file.schema_arrow.field(index).type
        value_type = stored.value_type if pyarrow.types.is_dictionary(stored) else stored
        if not (pyarrow.types.is_integer(value_type) or pyarrow.types.is_floating(value_type)):
            raise FormatError(f"its column {headings[index]} holds {value_type}, not integers or floats")
        columns[column.name] = np.asarray(file.read([headings[index]], use_threads=False).column(0).cast(value_type))
    others = OtherColumns(headings, found, wanted)
    for index in others.watched:
        if not pyarrow.types.is_nested(file.schema_arrow.field(index).type):
            others.note(index, np.asarray(file.read([headings[index]], use_threads=False).column(0)))
    return Table(columns, others.headings, others.changes())


def write_parquet(path: Path, columns: Columns) -> None:
    pyarrow = import_pyarrow()
    with path.open("wb") as stream:
        pyarrow.parquet.write_table(pyarrow.table(dict(columns)), stream)
