"""What a checkpoint knows of a series of files: which are closed, and where the open one began.

It takes the place of the data in the journal, which would be a second copy of all files. So a successor writes the
open file again, and leaves the closed ones alone, even if they have been moved away.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from o2flow.io.access import reading, writing

SERIES_SUFFIX = ".series.jsonl"


class FileState(NamedTuple):
    """A file is noted when it is begun, when it is whole, and when it has its name."""

    path: str
    first_timeslice: int
    end_timeslice: int = 0
    modified_ns: int = 0
    is_named: bool = False

    @property
    def is_closed(self) -> bool:
        """A kill may come between the naming and its note."""
        with suppress(OSError):
            return self.is_named or Path(self.path).stat().st_mtime_ns == self.modified_ns != 0
        return False


class SeriesRecord:
    def __init__(self, path: Path) -> None:
        self._path, states = path, []
        with reading(path):
            for line in path.read_bytes().splitlines() if os.path.lexists(path) else ():
                with suppress(ValueError):  # a full disk has cut it
                    states.append(FileState(*json.loads(line)))
        self.closed = {state.path: state.end_timeslice for state in states if state.is_closed}
        self._open = [state for state in states[-1:] if not state.is_closed]

    def safe_timeframes(self, taken: int) -> int:
        """Of the first so many, those that were not in the open file."""
        return min([taken, *(state.first_timeslice for state in self._open)])

    def note(self, state: FileState) -> None:
        with writing(self._path), self._path.open("a", encoding="ascii") as stream:
            stream.write(f"\n{json.dumps(state)}")
