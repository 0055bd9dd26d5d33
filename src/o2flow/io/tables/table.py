"""What the readers of CSV and Parquet share: a table of numbers, and how its columns are found by name."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, did_you_mean

MAX_ROWS = 50_000_000

_OTHER_UNIT = "([mµμu]?m|microns?)"

Columns = Mapping[str, NDArray[Any]]


@dataclass(frozen=True)
class Column:
    name: str
    required: bool = False
    identifier: bool = False  # whole numbers that may run into thousands
    aliases: tuple[str, ...] = ()  # regular expressions for plain names; of several columns, the earlier one's counts
    may_be_misnamed: bool = False  # if it is absent, the table's `changes` help to look for it

    @property
    def patterns(self) -> tuple[str, ...]:
        return plain_name(self.name), *self.aliases

    def is_named(self, heading: str) -> bool:
        return bool(re.fullmatch("|".join(self.patterns), plain_name(heading)))


@dataclass(frozen=True)
class Table:
    columns: Columns
    ignored: list[str]  # the file's other columns
    changes: dict[str, NDArray[np.bool_]]  # by other column: whether each row differs from the one before
    lines: NDArray[np.int64] | None = None  # of each row, if the file is text

    def place(self, row: int) -> str:
        return f"row {row} (counted from 0)" if self.lines is None else f"line {self.lines[row]}"


class OtherColumns:
    """Those that are not wanted. A reader notes the values of the watched ones, piece by piece."""

    def __init__(self, headings: Sequence[str], found: Mapping[Column, int], wanted: Iterable[Column]) -> None:
        self._headings = _other_headings(headings, found)
        is_watching = any(column.may_be_misnamed and column not in found for column in wanted)
        self.headings, self.watched = list(self._headings.values()), list(self._headings) if is_watching else []
        self._changes: dict[int, list[NDArray[np.bool_]]] = defaultdict(list)
        self._last: dict[int, NDArray[Any]] = {}

    def note(self, index: int, values: NDArray[Any]) -> None:
        before = np.concatenate([self._last.get(index, values[:1]), values[:-1]])
        self._changes[index].append(values != before)
        self._last[index] = values[-1:]

    def changes(self) -> dict[str, NDArray[np.bool_]]:
        return {self._headings[index]: np.concatenate(pieces) for index, pieces in self._changes.items()}


def plain_name(heading: str) -> str:
    """ "Sigma Z [cm]" is sigmaz. Any other unit stays, so that its column is not taken for one in cm."""
    return re.sub(r"[\W_]+", "_", heading.lower()).strip("_").removesuffix("_cm").replace("_", "")


def find_columns(headings: Sequence[str], wanted: Iterable[Column]) -> dict[Column, int]:
    names, found, missing = [plain_name(heading) for heading in headings], {}, []
    for column in wanted:
        matches = ([at for at, name in enumerate(names) if re.fullmatch(each, name)] for each in column.patterns)
        indices = next(filter(None, matches), [])
        if len(indices) > 1:
            raise FormatError(
                f"it has {len(indices)} columns named {column.name}: {_listed(headings[at] for at in indices)}"
            )
        if indices:
            found[column] = indices[0]
        elif column.required:
            missing.append(column.name)
        elif others := [each for each in headings if re.fullmatch(column.patterns[0] + _OTHER_UNIT, plain_name(each))]:
            raise FormatError(f"its column {_listed(others[:1])} has another unit: give it in cm")
    if missing:
        raise FormatError(
            f"it lacks the column{'s' * (len(missing) > 1)} {', '.join(missing)}; its columns are "
            f"{_listed(headings)}.{did_you_mean(missing[0], _other_headings(headings, found).values())}"
        )
    return found


def _listed(headings: Iterable[str]) -> str:
    return ", ".join(f"{heading!r:.40}" for heading in itertools.islice(headings, 30))


def _other_headings(headings: Sequence[str], found: Mapping[Column, int]) -> dict[int, str]:
    return {at: heading.strip() for at, heading in enumerate(headings) if at not in found.values() and heading.strip()}


def check_row_count(rows: int) -> None:
    if rows > MAX_ROWS:
        raise FormatError(f"it has more than {MAX_ROWS:,} rows, which is the limit: split it")
