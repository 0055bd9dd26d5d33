"""Sums over stretches of a run. There are never more than MOST_STRETCHES, however long it is.

A timeframe's key is its run, its orbit and its counter, and a stretch has the keys that agree in all but their last
bits. As few bits as possible are dropped, so the stretches depend only on the set of timeframes, and not on their
order or on how they were shared among processes. All sums are whole numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from operator import add
from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from o2flow.framework.planning.run_clock import ORBIT_US
from o2flow.qc.staves import LAYERS

MOST_STRETCHES = 64
ORBIT_SECONDS = ORBIT_US / 1e6
SUMS = (
    *("timeframes", "run", "orbit"),
    "without_frames",
    # Over the frames that were tracked. A product of two is summed frame by frame.
    *("frames", "tracks", "clusters", "tracks_tracks", "tracks_clusters", "clusters_clusters"),
    *(f"layer{layer}" for layer in range(LAYERS)),  # tracks with a cluster there
    *("vertices", "k0s"),
    # Over the vertices that measure the beam, in µm.
    *("beam_vertices", "x", "y", "z", "x_x", "y_y", "z_z"),
    # Over the timeframes with TPC tracking. A cluster is used once by each track that has it.
    *("tpc_timeframes", "tpc_tracks", "tpc_tracks_tracks"),
    *("tpc_used", "tpc_clusters", "tpc_used_used", "tpc_used_clusters", "tpc_clusters_clusters"),
)

_Sums = Annotated[tuple[int, ...], Meta(min_length=SUMS.index("tpc_timeframes"), max_length=len(SUMS))]
Columns = dict[str, NDArray[np.float64]]


@dataclass
class Trend:
    dropped_bits: Annotated[int, Meta(ge=0, le=96)] = 0
    stretches: Annotated[dict[int, _Sums], Meta(max_length=MOST_STRETCHES)] = field(default_factory=dict)

    def __post_init__(self) -> None:
        """Files before version 4 lack the TPC's sums."""
        self.stretches = {key: sums + (0,) * (len(SUMS) - len(sums)) for key, sums in self.stretches.items()}

    def add(self, run: int, orbit: int, counter: int, sums: Mapping[str, Any]) -> None:
        sums = {"timeframes": 1, "run": run, "orbit": orbit, **sums}
        self._take(0, {run << 64 | orbit << 32 | counter: tuple(int(sums.get(name, 0)) for name in SUMS)})

    def joined_with(self, other: "Trend") -> "Trend":
        joined = Trend(max(self.dropped_bits, other.dropped_bits))
        for part in self, other:
            joined._take(part.dropped_bits, part.stretches)
        return joined

    def columns(self, repeats: float = 1) -> Columns:
        """The sums by name, in the order of time. Also each stretch's `width`, and its middle from the first one's.

        The sums over frames and vertices are divided by `repeats`.
        """
        rows = np.array([self.stretches[key] for key in sorted(self.stretches)], float).reshape(-1, len(SUMS))
        rows[:, SUMS.index("frames") :] /= repeats
        columns = dict(zip(SUMS, rows.T, strict=True))
        run, orbit = (columns[name] / np.maximum(columns["timeframes"], 1) for name in ("run", "orbit"))
        width = np.full(len(rows), 2.0 ** (self.dropped_bits - 32) * ORBIT_SECONDS)
        return columns | {"run": run, "orbit": orbit, "seconds": (orbit - orbit[:1]) * ORBIT_SECONDS, "width": width}

    def _take(self, dropped_bits: int, stretches: Mapping[int, tuple[int, ...]]) -> None:
        for key, sums in stretches.items():
            held = self.stretches.get(key := key >> self.dropped_bits - dropped_bits)
            self.stretches[key] = tuple(map(add, held, sums)) if held else sums
        if len(self.stretches) > MOST_STRETCHES:
            finer, self.stretches = self.stretches, {}
            self.dropped_bits += 1
            self._take(self.dropped_bits - 1, finer)
