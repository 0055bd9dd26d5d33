"""What the readers of CSV and Parquet share: a table of numbers, and how its columns are found by name."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, did_you_mean

MAX_ROWS = 50_000_000

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Column:
    name: str
    required: bool = False
    identifier: bool = False  # whole numbers that may run into thousands
    aliases: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    columns: Columns
    ignored: list[str]  # the file's other columns
    lines: NDArray[np.int64] | None = None  # of each row, if the file is text

    def place(self, row: int) -> str:
        return f"row {row} (counted from 0)" if self.lines is None else f"line {self.lines[row]}"


def plain_name(heading: str) -> str:
    """ "Sigma Z [cm]" is sigma_z. Any other unit stays, so that its column is not taken for one in cm."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_").removesuffix("_cm")


def find_columns(headings: Sequence[str], wanted: Iterable[Column]) -> dict[Column, int]:
    names, found, missing = [plain_name(heading) for heading in headings], {}, []
    for column in wanted:
        name = next((name for name in (column.name, *column.aliases) if name in names), None)
        if name is None:
            missing += [column.name] * column.required
        elif names.count(name) > 1:
            raise FormatError(f"it has {names.count(name)} columns named {name}")
        else:
            found[column] = names.index(name)
    if missing:
        others = other_headings(headings, found)
        raise FormatError(
            f"it lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}; its columns are "
            f"{', '.join(f'{heading!r:.40}' for heading in headings[:30])}.{did_you_mean(missing[0], others)}"
        )
    return found


def other_headings(headings: Sequence[str], found: Mapping[Column, int]) -> list[str]:
    return [
        heading.strip() for index, heading in enumerate(headings) if index not in found.values() and heading.strip()
    ]


def check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise FormatError(f"it has more than {MAX_ROWS:,} rows, which is the limit: split it")
