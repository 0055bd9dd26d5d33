"""Notices a table whose events are numbered under a name that is not known. They would all merge into one frame."""

import re

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.tables.table import Table

_SUGGESTIVE_NAME = re.compile(r"(?i)event|evt|frame|collision|trigger|bunch|spill|entry|(?<![a-z])(ev|rof|bc)(?![a-z])")
_FEWEST_EVENTS = 5  # Fewer are ordinary pile-up, and are tracked rightly in one frame.
_FEWEST_POINTS = 30  # more than one particle leaves
_SHARE_OF_BLOCKS = 0.6  # A flag that is seldom set makes every other block long.


def check_no_event_column(table: Table) -> None:
    """Only a table without a frame column has `changes`."""
    timeframe = table.columns.get("timeframe", np.zeros(len(table.columns["x"])))
    is_same_timeframe = timeframe[1:] == timeframe[:-1]
    for heading, changes in table.changes.items():
        if (changes[1:] & is_same_timeframe).any() and (
            _SUGGESTIVE_NAME.search(heading) or _marks_events(changes, table)
        ):
            raise FormatError(
                f"it has no column frame or event, but {heading!r:.40} may tell its events apart. If so, rename it to "
                "event. If all points belong in one frame, remove it, or add a column frame of zeros."
            )


def _marks_events(changes: NDArray[np.bool_], table: Table) -> bool:
    """Whether it stays the same through blocks of rows that have many points, from inner to outer layers."""
    starts = np.append(0, np.flatnonzero(changes))
    radius = np.hypot(table.columns["x"], table.columns["y"])
    is_deep = np.fmax.reduceat(radius, starts) > 2 * np.fmin.reduceat(radius, starts)
    is_event = is_deep & (np.diff(starts, append=len(radius)) >= _FEWEST_POINTS)
    return bool(is_event.sum() >= _FEWEST_EVENTS and is_event.mean() >= _SHARE_OF_BLOCKS)
