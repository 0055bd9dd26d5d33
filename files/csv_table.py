"""Tables of numbers as text, as programs and spreadsheets save them."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.files.table import Column, Columns, Table, check_row_count, find_columns, other_headings, plain_name

_SEPARATORS = ",;\t| "
_MAX_TITLE_LINES, _MAX_LINE_LENGTH = 100, 1 << 16
_ROWS_AT_ONCE = 1 << 14
_OTHER_SIGNS = str.maketrans(",−", ".-")
_MAYBE_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}([.,]\d{3})+\s*")


def read_csv(stream: BinaryIO, wanted: Sequence[Column]) -> Table:
    # Bytes of another encoding can only be in titles and other columns, or else they fail as numbers.
    with io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace") as text:
        lines = _lines(text)
        top = list(itertools.islice(lines, _MAX_TITLE_LINES))
        header_line, separator, headings = _find_header(top, wanted)
        found = find_columns(headings, wanted)
        rows = _rows(itertools.chain(top[header_line:], lines), header_line, separator, headings)
        parts: dict[Column, list[NDArray[Any]]] = {column: [np.empty(0, np.int64)] for column in found}
        row_lines, count = [np.empty(0, np.int64)], 0
        while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            check_row_count(count := count + len(chunk))
            row_lines.append(np.array([line for line, _ in chunk]))
            for column, index in found.items():
                parts[column].append(_numbers([cells[index] for _, cells in chunk], column, row_lines[-1]))
    columns = {column.name: np.concatenate(values) for column, values in parts.items()}
    return Table(columns, other_headings(headings, found), np.concatenate(row_lines))


def _lines(text: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: text.readline(_MAX_LINE_LENGTH + 1), ""), 1):
        if "\0" in line:
            raise FormatError("it is neither UTF-8 text nor Parquet: save it as CSV in UTF-8")
        if len(line) > _MAX_LINE_LENGTH:
            raise FormatError(f"line {number} has more than {_MAX_LINE_LENGTH:,} characters")
        yield line


def _find_header(top: Sequence[str], wanted: Sequence[Column]) -> tuple[int, str, list[str]]:
    """The line and the separator that give the most wanted names, and of those the most columns."""
    names = {name for column in wanted for name in (column.name, *column.aliases)}
    candidates = [
        (number, separator, next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True)))
        for separator in _SEPARATORS
        for number, line in enumerate(top, 1)
        if line.strip()
    ]
    if not candidates:
        raise FormatError("it is empty")

    def merit(candidate: tuple[int, str, list[str]]) -> tuple[int, bool, bool, int]:
        number, separator, headings = candidate
        # A title or a comment may name the columns too, as words of a sentence.
        is_comment = top[number - 1].startswith("#")
        return (
            len(names & set(map(plain_name, headings))),
            separator != " " and len(headings) > 1,
            not is_comment,
            len(headings),
        )

    # Spaces separate only where nothing else does, or "x [mm],y [mm]" would have a column x.
    tabular = {number for number, separator, headings in candidates if separator != " " and len(headings) > 1}
    return max((each for each in candidates if each[1] != " " or each[0] not in tabular), key=merit)


def _rows(
    lines: Iterable[str], header_line: int, separator: str, headings: Sequence[str]
) -> Iterator[tuple[int, list[str]]]:
    """The line and the cells of each row that is neither empty nor a comment."""
    width = max(index for index, heading in enumerate(headings) if heading.strip()) + 1
    # A spreadsheet's #N/A begins a row, and no comment.
    uncommented = ("" if line[0] == "#" and (line[1:2] == " " or separator not in line) else line for line in lines)
    reader = csv.reader(uncommented, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            if not "".join(cells).strip():
                continue
            line = header_line + reader.line_num
            if len(cells) < width or "".join(cells[width:]).strip():
                hint = " (decimal commas need quotes, or another separator)" * (separator == "," and len(cells) > width)
                raise FormatError(f"line {line} has {len(cells)} fields, but the header has {width}{hint}")
            yield line, cells
    except csv.Error as error:
        raise FormatError(f"a quote is misplaced on or before line {header_line + reader.line_num} ({error})") from None


def _numbers(cells: list[str], column: Column, lines: NDArray[np.int64]) -> NDArray[Any]:
    try:
        return np.array(cells, np.int64 if column.identifier else np.float64)
    except (ValueError, OverflowError):
        return np.array([_number(cell, column, line) for cell, line in zip(cells, lines.tolist(), strict=True)])


def _number(cell: str, column: Column, line: int) -> float:
    if column.identifier and _MAYBE_THOUSANDS.fullmatch(cell):
        raise FormatError(f"line {line}: {column.name} is {cell!r:.40}, which may mean thousands: write digits only")
    try:
        return float(cell.translate(_OTHER_SIGNS))
    except ValueError:
        what = f"{cell!r:.40}, which is not a number" if cell.strip() else "empty"
        raise FormatError(f"line {line}: {column.name} is {what}") from None


def write_csv(path: Path, parts: Iterable[Columns]) -> None:
    """The parts have the same columns. Each number gets the fewest digits that give it back exactly."""
    with path.open("w", encoding="utf-8", newline="") as text:
        writer = csv.writer(text, lineterminator="\n")
        for number, columns in enumerate(parts):
            if number == 0:
                writer.writerow(columns)
            for start in range(0, max(map(len, columns.values())), _ROWS_AT_ONCE):
                cells = (values[start : start + _ROWS_AT_ONCE].astype(str).tolist() for values in columns.values())
                writer.writerows(zip(*cells, strict=True))
