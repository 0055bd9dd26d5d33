"""Tracks of the ITS alone, as vertexing takes them (kernels/its_tracks.h)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.records import TRACK_INFO, Tracks
from o2flow.compute.backend import Backend
from o2flow.compute.memory import Array, Count
from o2flow.its.finding.track_fitter import FittedTracks
from o2flow.its.frames import BC_PER_ORBIT, frame_times
from o2flow.its.records import Reconstruction, Records

BC_MICROSECONDS = 1 / 40.0789  # The LHC's radio frequency is ten times this many MHz.


class FrameClock(NamedTuple):
    """Where a timeframe's readout frames lie in time."""

    first_orbit: int
    length: int  # In bunch crossings, like the next.
    bias: int = 0  # A frame holds the collisions from so long after its nominal start.

    def middles(self, frames: Records) -> NDArray[np.float32]:
        """In µs from the timeframe's start."""
        crossings = frame_times(frames) - self.first_orbit * BC_PER_ORBIT + (self.bias + self.length / 2)
        return (crossings * BC_MICROSECONDS).astype(np.float32)


def its_tracks(backend: Backend, fitted: FittedTracks, middles: Array, frame_length: int) -> Tracks:
    """From the tracker's tables, where they lie. It neither copies from the host nor waits."""
    room = len(fitted.table)
    count, info = (
        Count(fitted.frame_starts[fitted.frame_starts.size - 1 :], room),
        backend.empty_table(room, TRACK_INFO),
    )
    layers, length = fitted.clusters.size // max(room, 1), frame_length * BC_MICROSECONDS
    backend.kernels("barrel").describe_its_tracks(count, fitted.table, fitted.clusters, layers, middles, length, info)
    return Tracks(fitted.table["inner"], info, fitted.frame_starts, count)


def uploaded_its_tracks(backend: Backend, result: Reconstruction, clock: FrameClock) -> Tracks:
    """From the host. Each track's `frame` must be the one whose range holds it."""
    starts = np.append(0, result.track_frames["count"].cumsum()).astype(np.int32)
    table, clusters = result.tracks.rebased().moved(backend.lend), backend.lend(result.track_clusters.ravel())
    fitted = FittedTracks(table, clusters, backend.upload(starts))
    return its_tracks(backend, fitted, backend.upload(clock.middles(result.track_frames)), clock.length)
