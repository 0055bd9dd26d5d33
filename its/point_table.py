"""The table of space points that o2flow-track-points reads and o2flow-sim writes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from o2flow.files.access import writing
from o2flow.files.csv_table import write_csv
from o2flow.files.table import Column, Columns, Table
from o2flow.files.table_file import read_table, with_version
from o2flow.its.records import Points

POINT_FILE_NAME = "points.csv"

_VERSION = 1
_COLUMNS = (
    *(Column(name, required=True) for name in ("x", "y", "z")),
    Column("layer", aliases=("layer_id",)),
    Column("frame", identifier=True, aliases=("frame_id", "rof", "event", "event_id")),
    Column("timeframe", identifier=True),
    Column("sigma_rphi"),
    Column("sigma_z"),
)


def read_points(path: Path) -> Table:
    """The columns have the names of track_points' arguments."""
    return read_table(path, _COLUMNS, _VERSION)


def write_points(path: Path, timeframes: Iterable[Points]) -> None:
    """The errors are left out, and so are taken from the detector."""
    with writing(path):
        write_csv(path, (_columns(number, timeframe) for number, timeframe in enumerate(timeframes)))


def _columns(number: int, timeframe: Points) -> Columns:
    columns = {name: timeframe.points[name] for name in ("frame", "layer", "x", "y", "z")}
    return with_version({"timeframe": np.full(len(timeframe.points), number), **columns}, _VERSION)
