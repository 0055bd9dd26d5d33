"""The stages that follow the tracker, as one chain: primary vertices, V0s and the rows of AO2D's tables."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod.rows import aod_rows
from o2flow.barrel.checks import check_tracks
from o2flow.barrel.frame_times import TimedFrames, timed_frames
from o2flow.barrel.its_tracks import uploaded_its_tracks
from o2flow.barrel.primary.vertexer import PrimaryVertexer
from o2flow.barrel.records import Collisions, Tracks
from o2flow.barrel.settings import ChainSettings, Step, chain_settings
from o2flow.barrel.v0.finder import V0Finder
from o2flow.barrel.v0.records import V0, V0s
from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory, take_arrays
from o2flow.compute.memory import HEADROOM, Array, Count, OutOfMemoryError
from o2flow.compute.parcel import Parcel
from o2flow.compute.slices import TooDenseError
from o2flow.compute.timing import StageTimer
from o2flow.configs.detector import Detector
from o2flow.its.frames import Readout
from o2flow.its.records import MeanVertex, Reconstruction, Records
from o2flow.messages.table import Table, pitch_for

# By table: what it has a row for.
_ROWS_OF = {
    **dict.fromkeys(("collisions", "aod_collisions"), "collisions"),
    **dict.fromkeys(("associations", "aod_tracks"), "tracks"),
    **dict.fromkeys(("v0s", "aod_v0s"), "v0s"),
}
TABLES = tuple(_ROWS_OF)


@dataclass(frozen=True)
class Vertexing:
    """On the host."""

    collisions: Table  # PRIMARY_VERTEX
    associations: Table  # ASSOCIATION, one for each track
    beam: Records  # BEAM, just one
    v0s: Table | None = None  # V0


class Sizes(NamedTuple):
    tracks: int
    collisions: int
    v0s: int
    v0_room_needed: int


class Left(NamedTuple):
    """What the stages have left on the device."""

    tables: dict[str, Table]
    summary: Parcel  # The Sizes, and the beam.
    v0_room: int


@dataclass(frozen=True)
class Products:
    """On the host."""

    tables: dict[str, Table]  # Those of TABLES that were wanted.
    beam: Records
    sizes: Sizes
    timed: TimedFrames
    milliseconds: Mapping[str, float] = field(default_factory=dict)


class BarrelChain:
    """Make it outside the pool's levels, and anew when the conditions change."""

    def __init__(self, backend: Backend, settings: ChainSettings, bz: float, mean_vertex: MeanVertex | None) -> None:
        self.backend, self._steps, detector = backend, settings.steps, settings.its.detector
        bz = float(np.float32(bz))  # As messages and files have it, so that the same bits follow from those.
        self._truncates = settings.truncates
        if mean_vertex:
            x, y, z = settings.its.mean_vertex_shift
            mean_vertex = replace(mean_vertex, x=mean_vertex.x + x, y=mean_vertex.y + y, z=mean_vertex.z + z)
        self._vertexer = PrimaryVertexer(backend, settings.primary, detector, bz, mean_vertex)
        self._finder = V0Finder(backend, settings.v0, detector, bz) if settings.v0 and Step.V0S in self._steps else None
        self.v0_room: int | None = None  # More than the finder's own, once that was too small. It changes no result.

    def launch(
        self,
        tracks: Tracks,
        timer: StageTimer,
        v0_room: int | None,
        collisions: Collisions | None = None,
        v0s: V0s | None = None,
    ) -> Left:
        """It neither copies from the host nor waits. What is given stands for the steps that it lacks."""
        backend, tables = self.backend, dict[str, Table]()
        if collisions is None:
            with timer.stage(Step.COLLISIONS):
                collisions = self._vertexer.run(tracks)
            tables |= {"collisions": collisions.vertices, "associations": collisions.associations}
        if self._finder:
            with timer.stage(Step.V0S):
                v0s = self._finder.run(tracks, collisions, v0_room)
        if v0s is None:
            zero = backend.zeros(1, np.int32)
            v0s = V0s(backend.empty_table(0, V0), Count(zero, 0), zero)
        if Step.V0S in self._steps:
            tables["v0s"] = v0s.table
        if Step.AOD in self._steps:
            with timer.stage(Step.AOD):
                rows = aod_rows(backend, tracks, collisions, v0s, self._truncates)
            tables |= {f"aod_{name}": table for name, table in vars(rows).items()}
        counts = (each.count.value for each in (tracks, collisions, v0s))
        return Left(tables, Parcel(backend, *counts, v0s.needed, collisions.beam), v0s.count.limit)

    def fetch(
        self, left: Left, timed: TimedFrames, wanted: Collection[str], take_memory: TakeMemory, spare_bytes: int = 0
    ) -> tuple[Products, NDArray[np.uint8]] | int:
        """The tables are there after the next wait. It also returns the spare bytes, which it takes with theirs.

        If the V0s' room was too small, it returns the one that they need.
        """
        *counts, beam = left.summary.download()
        sizes = Sizes(*(int(count[0]) for count in counts))
        if sizes.v0_room_needed > left.v0_room:
            return sizes.v0_room_needed
        on_device = {name: left.tables[name][: getattr(sizes, _ROWS_OF[name])] for name in left.tables.keys() & wanted}
        shapes = {name: (pitch_for(len(each)) * each.dtype.itemsize, np.uint8) for name, each in on_device.items()}
        memory, tables = take_arrays(take_memory, shapes | {"spare": (spare_bytes, np.uint8)}), {}
        for name, table in on_device.items():
            tables[name] = Table(memory[name], table.dtype, pitch_for(len(table)), len(table))
            self.backend.fetch_rows(table, tables[name])
        return Products(tables, beam.copy(), sizes, timed), memory["spare"]

    def run(
        self,
        result: Reconstruction,
        timed: TimedFrames,
        given: Vertexing | None = None,
        wanted: Collection[str] = TABLES,
        take_memory: TakeMemory | None = None,
    ) -> Products:
        """From tables on the host that are known to be sound. It raises TooDenseError if they pass a limit."""
        pool, take_memory = self.backend.pool, take_memory or self.backend.host_bytes
        attempt, room = partial(self._attempt, result, timed, given, wanted, take_memory), self.v0_room
        try:
            while isinstance(outcome := pool.run(partial(attempt, room), 0), int):
                room = outcome
        except OutOfMemoryError as error:
            why = f"more than the limit of {pool.limit} bytes" if pool.limit else f"more: {error}"
            raise TooDenseError(
                f"Too much memory used: the vertices of {len(result.tracks)} tracks are found at once, and need {why}"
            ) from None
        if room and room != self.v0_room and not pool.limit:  # One timeframe's need must not fill a limited pool.
            self.v0_room = int(HEADROOM * room)
        return outcome

    def _attempt(
        self,
        result: Reconstruction,
        timed: TimedFrames,
        given: Vertexing | None,
        wanted: Collection[str],
        take_memory: TakeMemory,
        v0_room: int | None,
    ) -> Products | int:
        backend, frames = self.backend, timed.frames.copy()
        frames["count"] = result.track_frames["count"]
        with backend.pool.level():
            tracks = uploaded_its_tracks(backend, replace(result, track_frames=frames), timed.clock)
            earlier = self._uploaded(given, len(frames)) if given else ()
            left = self.launch(tracks, timer := StageTimer(backend), v0_room, *earlier)
            fetched = self.fetch(left, timed, wanted, take_memory)
            backend.wait()
            return fetched if isinstance(fetched, int) else replace(fetched[0], milliseconds=timer.milliseconds())

    def _uploaded(self, given: Vertexing, frames: int) -> tuple[Collisions, V0s | None]:
        backend = self.backend

        def lent(table: Table) -> Table:
            return table.rebased().moved(backend.lend)

        def count(table: Table) -> Count:
            return Count(backend.upload(np.array([len(table)], np.int32)), len(table))

        starts: Array = backend.upload(given.collisions["frame"].searchsorted(np.arange(frames + 1)).astype(np.int32))
        tables = lent(given.collisions), starts, lent(given.associations), backend.upload(given.beam)
        v0s = None if given.v0s is None else V0s(lent(given.v0s), count(given.v0s), backend.zeros(1, np.int32))
        return Collisions(*tables, count(given.collisions)), v0s


def find_vertices(
    backend: Backend,
    result: Reconstruction,
    bz: float,
    *,
    first_orbit: int | None = None,
    frame_length: int | None = None,
    mean_vertex: MeanVertex | None = None,
    keys: Mapping[str, str] | None = None,
    with_v0s: bool = True,
    detector: Detector | None = None,
) -> Vertexing:
    """The primary vertices and V0s of one timeframe's tracks, which it checks first. All lie on the host."""
    settings = chain_settings([Step.COLLISIONS, *[Step.V0S] * with_v0s], keys or {}, detector)
    check_tracks(result.tracks, result.track_clusters, result.track_frames)
    timed = timed_frames(result.track_frames, first_orbit, Readout(settings.its.readout_keys), frame_length)
    products = BarrelChain(backend, settings, bz, mean_vertex).run(result, timed)
    return Vertexing(beam=products.beam, **products.tables)
