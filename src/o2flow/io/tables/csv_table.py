"""Tables of numbers as text, as programs and spreadsheets save them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.tables.table import MAX_ROWS, Column, Columns, OtherColumns, Table, check_row_count, find_columns
from o2flow.io.text_files import checked_lines, open_text

MAX_LINES, MAX_CHARACTERS = MAX_ROWS + 1_000_000, 4 << 30

_SEPARATORS = "\t;,| "  # of several in a header, the first counts
_MAX_TITLE_LINES, _SNIFFED_CHARACTERS = 100, 1000
_ROWS_AT_ONCE = 1 << 14
_OTHER_SIGNS = str.maketrans(",−", ".-")
_MAYBE_THOUSANDS = re.compile(r"\s*[+-]?[1-9]\d{0,2}([.,]\d{3})+\s*")

_Row = tuple[int, list[str]]  # the line, and the cells


def read_csv(stream: BinaryIO, wanted: Sequence[Column]) -> Table:
    # Bytes of another encoding can only be in titles and other columns, or else they fail as numbers.
    with open_text(stream) as text:
        lines = checked_lines(text, MAX_LINES, MAX_CHARACTERS)
        top = list(itertools.islice(lines, _MAX_TITLE_LINES))
        header_line, separator, headings = _find_header(top, wanted)
        found = find_columns(headings, wanted)
        rows = _aligned(_rows(itertools.chain(top[header_line:], lines), header_line, separator), headings, separator)
        parts: dict[Column, list[NDArray[Any]]] = {column: [np.empty(0, np.int64)] for column in found}
        others, row_lines, count = OtherColumns(headings, found, wanted), [np.empty(0, np.int64)], 0
        while chunk := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            check_row_count(count := count + len(chunk))
            row_lines.append(np.array([line for line, _ in chunk]))
            for column, index in found.items():
                parts[column].append(_numbers([cells[index] for _, cells in chunk], column, row_lines[-1]))
            for index in others.watched:
                others.note(index, np.array([cells[index] for _, cells in chunk], object))
    columns = {column.name: np.concatenate(values) for column, values in parts.items()}
    return Table(columns, others.headings, others.changes(), np.concatenate(row_lines))


def _find_header(top: Sequence[str], wanted: Sequence[Column]) -> tuple[int, str, list[str]]:
    """The first line with the most required names. A title or a comment may have them too, as words of a sentence."""
    sniffer, candidates = csv.Sniffer(), []
    sniffer.preferred = list(_SEPARATORS)
    for number, line in enumerate(top, 1):
        with suppress(csv.Error):
            separator = sniffer.sniff(line.lstrip("# ")[:_SNIFFED_CHARACTERS], _SEPARATORS).delimiter
            headings = next(csv.reader([line.lstrip("# ")], delimiter=separator, skipinitialspace=True))
            names = sum(any(map(column.is_named, headings)) for column in wanted if column.required)
            candidates.append(((names, line[0] != "#", separator != " "), (number, separator, headings)))
    if not candidates:
        raise FormatError("it has no header with several columns" if "".join(top).strip() else "it is empty")
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _rows(lines: Iterable[str], header_line: int, separator: str) -> Iterator[_Row]:
    """Those that are neither empty nor a comment."""
    # A spreadsheet's #N/A begins a row, and no comment.
    uncommented = ("" if line[0] == "#" and (line[1:2] == " " or separator not in line) else line for line in lines)
    reader = csv.reader(uncommented, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield from ((header_line + reader.line_num, cells) for cells in reader if "".join(cells).strip())
    except csv.Error as error:
        raise FormatError(f"a quote is misplaced on or before line {header_line + reader.line_num} ({error})") from None


def _aligned(rows: Iterator[_Row], headings: Sequence[str], separator: str) -> Iterator[_Row]:
    """R's write.table begins each row with a name that has no heading. Those differ, and are no measured numbers."""
    width = max(index for index, heading in enumerate(headings) if heading.strip()) + 1
    first = list(itertools.islice(rows, _ROWS_AT_ONCE))
    names = {cells[0] for _, cells in first if "".join(cells[width:]).strip() and not set(cells[0]) & set(".,")}
    skipped = int(len(names) == len(first))
    for line, cells in itertools.chain(first, rows):
        if len(cells) < skipped + width or "".join(cells[skipped + width :]).strip():
            hint = " (decimal commas need quotes, or another separator)" * (separator == "," and len(cells) > width)
            raise FormatError(f"line {line} has {len(cells)} fields, but the header has {width}{hint}")
        yield line, cells[skipped:]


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
