"""The tables of tracks and of vertices that o2flow-track-points writes and o2flow-its-score reads."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.detector import MAX_LAYERS, MIN_LAYERS
from o2flow.io.access import reading
from o2flow.io.numbers import converted
from o2flow.io.tables.table import Column, Columns
from o2flow.io.tables.table_file import read_table, with_version
from o2flow.its.plain_results import PLAIN_TRACK, PLAIN_VERTEX
from o2flow.its.records import Records

_VERSION = 1
_POINT_COLUMNS = [Column(f"point{layer}", layer < MIN_LAYERS, identifier=True) for layer in range(MAX_LAYERS)]


def track_columns(tracks: Records, point_indices: NDArray[np.int64]) -> Columns:
    points = {column.name: rows for column, rows in zip(_POINT_COLUMNS, point_indices.T, strict=False)}
    return with_version(_fields(tracks) | points, _VERSION)


def vertex_columns(vertices: Records) -> Columns:
    return with_version(_fields(vertices), _VERSION)


def _fields(records: Records) -> dict[str, Records]:
    return {name: records[name] for name in records.dtype.names or ()}


def read_track_table(path: Path) -> tuple[Records, NDArray[np.int64]]:
    """PLAIN_TRACK records, and the rows of their points."""
    tracks, columns = _read(path, PLAIN_TRACK, _POINT_COLUMNS)
    with reading(path):
        rows = [converted(each.name, columns[each.name], np.int64) for each in _POINT_COLUMNS if each.name in columns]
    return tracks, np.stack(rows, axis=1)


def read_vertex_table(path: Path) -> Records:
    return _read(path, PLAIN_VERTEX, [])[0]


def _read(path: Path, dtype: np.dtype[np.void], further: list[Column]) -> tuple[Records, Columns]:
    names = dtype.names or ()
    wanted = [Column(name, required=True, identifier=dtype[name].kind == "i") for name in names]
    columns = read_table(path, wanted + further, _VERSION).columns
    records = np.zeros(len(columns[names[0]]), dtype)
    with reading(path):
        for name in names:
            records[name] = converted(name, columns[name], dtype[name])
    return records, columns
