"""The table of space points that o2flow-track-points reads and o2flow-sim writes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from o2flow.io.access import reading, writing
from o2flow.io.tables.csv_table import write_csv
from o2flow.io.tables.table import Column, Columns, Table
from o2flow.io.tables.table_file import read_table, with_version
from o2flow.its.files.event_column import check_no_event_column
from o2flow.its.records import Points

POINT_FILE_NAME = "points.csv"

_VERSION = 1
_NUMBERED = "[fi]?(?:{})(?:id|no|nb|nr|num|number|idx|index|counter)?"  # as in eventID, Event No or iEvt
_FRAME_NAMES = (
    "frameid",
    "rof",
    "event",
    "eventid",
    *map(_NUMBERED.format, ("(?:readout|ro)?frame|rof", "event|evt|ev")),
)
_COLUMNS = (
    *(Column(name, required=True) for name in ("x", "y", "z")),
    Column("layer", aliases=("layerid", _NUMBERED.format("layer"))),
    Column("frame", identifier=True, aliases=_FRAME_NAMES, may_be_misnamed=True),
    Column("timeframe", identifier=True, aliases=(_NUMBERED.format("timeframe|tf"),)),
    Column("sigma_rphi"),
    Column("sigma_z"),
)


def read_points(path: Path) -> Table:
    """The columns have the names of track_points' arguments."""
    table = read_table(path, _COLUMNS, _VERSION)
    with reading(path):
        check_no_event_column(table)
    return table


def write_points(path: Path, timeframes: Iterable[Points]) -> None:
    """The errors are left out, and so are taken from the detector."""
    with writing(path):
        write_csv(path, (_columns(number, timeframe) for number, timeframe in enumerate(timeframes)))


def _columns(number: int, timeframe: Points) -> Columns:
    columns = {name: timeframe.points[name] for name in ("frame", "layer", "x", "y", "z")}
    return with_version({"timeframe": np.full(len(timeframe.points), number), **columns}, _VERSION)
