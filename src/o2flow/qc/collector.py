"""Fills a run's histograms and its trend, timeframe by timeframe."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.chain import Vertexing
from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.errors import UserError
from o2flow.io.labels import FAKE_FLAG, ClusterLabels
from o2flow.its.files.pixel_maps import PixelMap, TimeDeadMap
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.frames import BC_PER_ORBIT, frame_times
from o2flow.its.records import FRAME, ITS_CHIPS, Clusters, FrameFlag, Reconstruction, Records, empty_reconstruction
from o2flow.messages.headers import Timing
from o2flow.qc.comparison import Comparer
from o2flow.qc.facts import O2FLOW, Display, Facts
from o2flow.qc.filling import Filler, Geometry
from o2flow.qc.kinematics import drawn_tracks, field_of, pt_of
from o2flow.qc.peaks import K0S, chosen_v0s
from o2flow.qc.run import MICRONS, Run
from o2flow.qc.staves import LAYERS
from o2flow.qc.tpc.collector import TpcCollector, display_of, field_in
from o2flow.simulation.truth_source import TruthSource
from o2flow.threads import workers
from o2flow.tpc.files.track_file import TrackEntry as TpcEntry
from o2flow.tpc.tracking.drift import TIME_BIN_US
from o2flow.track.state import WEAKEST_FIELD
from o2flow.version import __version__

_DRAWN_TRACKS = 300
_TIME0_SPREAD = 16  # time bins; a track's time0 misses its collision by as much as that lies off the centre
_PARTS, _LEAST_PART = 3, 50_000  # of a timeframe's tracks, whose fits are counted side by side
_BEAM_CONTRIBUTORS = 5  # A smaller vertex says little more than the beam that it was fitted with.
_FARTHEST_VERTEX = 100.0  # cm
_COUNTED_MASSES = 0.025  # GeV/c²; the trend counts the candidates that are so near the K0S's mass.
_NOT_TRACKED = int(~FrameFlag.UPC)


@dataclass
class Detector:
    """What the conditions say of it now."""

    geometry: Geometry | None = None
    dead_map: PixelMap | None = None
    time_dead_map: TimeDeadMap | None = None

    def chips_off(self, orbit: int) -> Records:
        """A chip may come twice."""
        always = self.dead_map.whole_chips if self.dead_map else np.zeros(0)
        chips = np.concatenate([always, self.time_dead_map.chips_at(orbit) if self.time_dead_map else []]).astype(int)
        return chips[chips < ITS_CHIPS]


class Collector:
    def __init__(self, label: str, truth: TruthSource | None, tracker: str = O2FLOW) -> None:
        self.run, self.detector = Run(Facts(label, __version__, tracker=tracker)), Detector()
        self._truth, self._filler = truth, Filler(self.run)
        self._fill, self._tpc = self._filler.fill, TpcCollector(self.run, self._filler)
        self._comparer = Comparer(self.run, truth is not None and truth.has_kinematics)

    @np.errstate(all="ignore")  # A damaged value lands beyond the axes.
    def add(
        self,
        entry: TrackEntry | None,
        clusters: Clusters | None = None,
        labels: ClusterLabels | None = None,
        vertexing: Vertexing | None = None,
        tpc: TpcEntry | None = None,
    ) -> None:
        """A timeframe of the ITS, the TPC or both. The clusters are the ITS tracker's, and the labels are theirs."""
        timing = Timing(entry.tf_counter, entry.first_orbit, entry.run_number) if entry else tpc and tpc.timing
        assert timing
        sums = self._add_its(entry, clusters, labels, vertexing) if entry else {}
        sums |= self._add_tpc(tpc) if tpc else {}
        self._offer_display(timing, entry, tpc)
        self._count(timing, sums, bool(entry), bool(entry and entry.annotations.is_dropped))

    def add_dropped_without_its(self, timing: Timing) -> None:
        self._count(timing, {}, has_its=False, is_dropped=True)

    def add_tpc_clusters(self, counts: NDArray[np.uint32]) -> None:
        """Per row, of a timeframe that has no TPC tracks to bring them."""
        self._tpc.add_clusters(counts)

    def _count(self, timing: Timing, sums: dict[str, Any], has_its: bool, is_dropped: bool) -> None:
        facts = self.run.facts
        facts.timeframes += 1
        facts.dropped_timeframes += is_dropped
        facts.note_run(timing.run_number)
        facts.trend.add(timing.run_number, timing.first_orbit, timing.tf_counter, sums)
        self._filler.expose("timeframes without the ITS", not has_its)

    def _add_tpc(self, entry: TpcEntry) -> dict[str, int]:
        """Like the next, it returns its sums for the trend."""
        table, bz = entry.tracks.table, field_in(entry)
        if entry.labels is not None and len(entry.labels) != len(table):
            raise UserError(f"{len(entry.labels)} MC labels do not fit {len(table)} TPC tracks")
        if self._truth and (truth := self._truth.tpc(entry.timing.tf_counter)):
            if entry.row_counts is None:
                raise UserError("O2's TPC tracks meet the truth only through their clusters: give --tpc-infile")
            self._comparer.compare_tpc(truth, entry.tracks, bool(bz))
        elif entry.labels is not None:
            self._comparer.add_fakes(pt_of(table), entry.labels >= FAKE_FLAG, "tpc_")
        return self._tpc.add_tracks(entry, bz)

    def _add_its(
        self, entry: TrackEntry, clusters: Clusters | None, labels: ClusterLabels | None, vertexing: Vertexing | None
    ) -> dict[str, Any]:
        """Its shapes have been checked."""
        result = entry.reconstruction
        if (bz := field_of(entry)) is not None:
            self._fill("field", 10 * bz)
        tasks = [workers().submit(task) for task in self._tasks(result, clusters, vertexing, bz)]
        length = max(len(result.tracks) // _PARTS + 1, _LEAST_PART)
        parts = (slice(first, first + length) for first in range(0, len(result.tracks) + 1, length))
        fits = [workers().submit(self._filler.count_fits, result, rows) for rows in parts]
        try:
            self._add_tracks(entry)
            sums = _frame_sums(entry, clusters)
            if clusters is not None:
                self._note_clusters(entry)
            if vertexing is not None:
                sums |= self._add_vertexing(result, vertexing, abs(bz or 0) >= WEAKEST_FIELD)
        finally:
            wait(tasks)  # They all read the inputs' memory.
            wait(fits)
        for task in tasks:
            task.result()
        by_layer = self._filler.add_fits(np.sum([part.result() for part in fits], axis=0))
        sums |= {f"layer{layer}": count for layer, count in enumerate(by_layer)}
        if self._truth:
            self._comparer.compare(*self._truth.compare(entry, clusters, labels), pt_of(result.tracks))
        elif entry.labels is not None:
            self._comparer.add_fakes(pt_of(result.tracks), entry.labels >= FAKE_FLAG)
        return sums

    def _tasks(
        self, result: Reconstruction, clusters: Clusters | None, vertexing: Vertexing | None, bz: float | None
    ) -> Iterator[Callable[[], None]]:
        """For other cores, the longest first."""
        filler, geometry = self._filler, self.detector.geometry
        if clusters is not None and geometry and bz is not None:
            yield partial(filler.add_residuals, result, clusters.compact, geometry, bz)
        if clusters is not None:
            yield partial(filler.add_clusters, clusters.compact)
        yield partial(filler.add_momenta, result.tracks)
        if vertexing is not None:
            yield partial(filler.add_impacts, result, vertexing.associations)
        yield partial(filler.add_cluster_sizes, result.tracks)

    def _add_tracks(self, entry: TrackEntry) -> None:
        """And their seeding vertices."""
        result = entry.reconstruction
        self._fill("tracks_per_frame", result.track_frames["count"][result.track_frames["count"] > 0])
        for axis in "xyz":
            self._fill(f"vertex_{axis}", result.vertices[axis])
        self._fill("contributors", result.vertices["contributors"])
        self._fill("vertices_per_frame", result.vertex_frames["count"])

    def _note_clusters(self, entry: TrackEntry) -> None:
        self._filler.expose("timeframes with clusters")
        self._filler.expose("their frames", len(entry.reconstruction.track_frames))
        self._filler.cells["chip_off"][1 + self.detector.chips_off(entry.first_orbit)] += 1

    def _add_vertexing(self, result: Reconstruction, vertexing: Vertexing, has_field: bool) -> dict[str, Any]:
        """Returns its sums for the trend."""
        self._filler.expose("timeframes with vertexing")
        vertices = vertexing.collisions
        self._fill("primary_contributors", vertices["contributors"])
        positions = np.array([vertices[axis] for axis in "xyz"])
        shows_beam = (vertices["contributors"] >= _BEAM_CONTRIBUTORS) & (np.abs(positions) < _FARTHEST_VERTEX).all(0)
        sums = {"vertices": len(vertices), "beam_vertices": np.count_nonzero(shows_beam)}
        for axis, values in zip("xyz", positions, strict=True):
            self._fill(f"primary_{axis}", values)
            microns = np.rint(values[shows_beam] * MICRONS).astype(np.int64)
            sums |= {axis: microns.sum(), f"{axis}_{axis}": microns @ microns}
        if vertexing.v0s is not None and has_field:
            self._filler.expose("tracks searched for V0s", len(result.tracks))
            chosen = chosen_v0s(vertexing.v0s)
            for name, values in chosen.items():
                self._fill(name, *values)
            sums["k0s"] = np.count_nonzero(np.abs(chosen[K0S.histogram][0] - K0S.mass) < _COUNTED_MASSES)
        return sums

    def _offer_display(self, timing: Timing, entry: TrackEntry | None, tpc: TpcEntry | None) -> None:
        """The ITS's fullest frame is shown with the TPC's tracks of its time, or else the TPC's fullest moment."""
        result = entry.reconstruction if entry else empty_reconstruction(np.zeros(0, FRAME), LAYERS)
        counts, held = result.track_frames["count"], self.run.facts.display
        most = counts.max(initial=0)
        in_time, times = self._tpc.fullest_times() if tpc and not most else (0, (0.0, 0.0))
        if (most, in_time) <= (held.fullness if held else (0, 0)):
            return
        frame = int(counts.argmax()) if most else -1
        rows, vertices = np.flatnonzero(result.tracks["frame"] == frame), result.vertices
        self.run.facts.display = Display(
            timing.tf_counter,
            frame,
            len(rows),
            drawn_tracks(result.tracks, rows, _DRAWN_TRACKS),
            {axis: tuple(vertices[axis][vertices["frame"] == frame].tolist()) for axis in "xyz"},
            display_of(tpc.tracks.table, _times_of(entry, frame) if entry and most else times) if tpc else None,
        )


def _times_of(entry: TrackEntry, frame: int) -> tuple[float, float]:
    """The time0 that a TPC track from a collision in this frame may have."""
    frames, notes = entry.reconstruction.track_frames, entry.annotations
    starts = frame_times(frames) - BC_PER_ORBIT * int(entry.first_orbit or frames["orbit"].min())  # O2's file has 0.
    length = np.diff(starts[:2]).sum() if notes.frame_length is None else notes.frame_length.sum()
    start = starts[frame] + (0 if notes.frame_bias is None else notes.frame_bias.sum())
    first, last = (float(each * BC_MICROSECONDS / TIME_BIN_US) for each in (start, start + length))
    return first - _TIME0_SPREAD, last + _TIME0_SPREAD


def _frame_sums(entry: TrackEntry, clusters: Clusters | None) -> dict[str, Any]:
    tracks, flags = entry.reconstruction.track_frames["count"].astype(np.int64), entry.annotations.frame_flags
    is_tracked = np.ones(len(tracks), bool) if flags is None else flags & _NOT_TRACKED == 0
    found = np.zeros_like(tracks) if clusters is None else clusters.frames["count"].astype(np.int64)
    if len(found) != len(tracks):  # The layers are staggered.
        found = np.full_like(tracks, found.sum() // max(len(tracks), 1))
    tracks, found = tracks[is_tracked], found[is_tracked]
    products = {"tracks_tracks": tracks @ tracks, "tracks_clusters": tracks @ found, "clusters_clusters": found @ found}
    return {
        "without_frames": not len(is_tracked),
        "frames": len(tracks),
        "tracks": tracks.sum(),
        "clusters": found.sum(),
        **products,
    }


def check_shapes(entry: TrackEntry) -> None:
    tracks, clusters = len(entry.reconstruction.tracks), entry.reconstruction.track_clusters
    if clusters.shape != (tracks, LAYERS) or clusters.dtype != np.int32:
        raise UserError(f"{tracks} tracks need {LAYERS} cluster indices each, not {clusters.dtype} of {clusters.shape}")
    if entry.labels is not None and len(entry.labels) != tracks:
        raise UserError(f"{len(entry.labels)} MC labels do not fit {tracks} tracks")
    flags, frames = entry.annotations.frame_flags, len(entry.reconstruction.track_frames)
    if flags is not None and len(flags) != frames:
        raise UserError(f"{len(flags)} flags do not fit {frames} readout frames")
