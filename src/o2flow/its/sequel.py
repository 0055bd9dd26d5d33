"""Further stages that take the tracker's tables where they lie, as part of its job."""

from collections.abc import Callable, Hashable
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.host_memory import TakeMemory
from o2flow.compute.timing import StageTimer
from o2flow.its.finding.track_fitter import FittedTracks
from o2flow.its.records import Records
from o2flow.messages.table import Table

Stages = Callable[[FittedTracks, StageTimer], Any]


class Sequel(Protocol):
    """For one timeframe. It is left out if the host has to join, renumber or trim the tracks."""

    wants_tracks: bool  # On the host. If not, and it has fetched its results, the tracker's have only a sample.

    def load(self, frames: Records, frame_length: int, frame_room: int) -> tuple[Stages, Hashable]:
        """Asks for its uploads. Returns its stages, and what else than the tracker's key their launches depend on."""

    def sample(self, left: Any, tracks: int) -> tuple[Table, NDArray[np.int32]]:
        """Of so many tracks, those that find_dead_parts looks at, with just their inner states; and their clusters."""

    def fetch(self, left: Any, take_memory: TakeMemory, spare_bytes: int) -> NDArray[np.uint8] | None:
        """Asks for what its stages have left, and returns the spare bytes that it has taken with its own.

        None means that it has taken nothing, and needs the tracks on the host.
        """
