"""Staggered layers for a tracker that knows only frames of the whole detector.

The common frames are those of the layer with the longest ones, and each gets the clusters of all frames that overlap
it. So every particle lies whole in one of them, and a frame that straddles a border is searched twice. What is found
twice is dropped afterwards, and the rest is filed under the frames of the clock: the layer with the shortest.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.headers import dtype_of, enumerators
from o2flow.errors import UserError
from o2flow.its.clustering.gathering import gather_clusters
from o2flow.its.finding.track_finder import NO_SHARING, resolve_ambiguities
from o2flow.its.frame_spans import Spans, bias_of, layer_spans
from o2flow.its.frames import FrameLength, Readout, Times, frame_times, stray_frames
from o2flow.its.framing import check_ranges, overlapping_frames
from o2flow.its.records import Clusters, FrameFlag, Reconstruction, Records, with_ranges
from o2flow.its.report import Report
from o2flow.its.staggered import frames_by_layer
from o2flow.messages.table import Table

Mask = NDArray[np.bool_]

_ACCEPTED = enumerators("its::CandidateStatus").index("accepted")
_SAME_VERTEX_Z = 0.1  # cm. The vertexer hardly parts two peaks of one frame that lie so close.


class _Pieces(NamedTuple):
    """The layers' frames that have clusters, once for each common frame that they overlap, and in their order."""

    frame: Records
    common_frame: Records


class _Timing(NamedTuple):
    """The spans of the pieces' frames, of the common frames and of the clock."""

    starts: Times
    ends: Times
    common: Spans
    clock: Spans
    earliest: int


class CommonFrames:
    """`clusters` is what to track, and `restore` turns the result into one of the staggered input."""

    def __init__(
        self, staggered: Clusters, dictionary: Records, readout: Readout, n_layers: int, first_orbit: int | None = None
    ) -> None:
        assert staggered.layer_starts is not None
        self._host, frames = CpuBackend(), staggered.frames
        check_ranges(frames, len(staggered.compact))
        layers = frames_by_layer(frames, staggered.layer_starts, n_layers)
        self._timing: _Timing | None = None
        if _have_the_same_frames(layers, readout):
            rows = np.arange(len(frames)).reshape(n_layers, -1).T.ravel()
            rows = rows[frames["count"][rows] != 0]
            common, pieces = layers[0], _Pieces(rows, rows % max(len(layers[0]), 1))
        else:
            flags = stray_frames(frames, first_orbit, staggered.layer_starts)
            self._strays, self._stray_flags = frames[flags != 0], flags[flags != 0]
            pieces, self._timing = _match(staggered, flags == 0, readout)
            common = self._timing.common.records()
        first, counts = (frames[name][pieces.frame].astype(np.int64) for name in ("first", "count"))
        used = np.unique(pieces.frame)
        for one, other in used[overlapping_frames(frames[used])]:
            raise UserError(f"the readout frames {one} and {other} both claim cluster {frames['first'][other]}")
        self._starts = np.cumsum(counts) - counts
        self._shifts = (first - self._starts).astype(np.int32)
        self._is_copied = np.bincount(pieces.frame, minlength=len(frames))[pieces.frame] > 1
        sizes = np.bincount(pieces.common_frame, counts, len(common)).astype(np.int64)
        gathered = gather_clusters(staggered.compact, staggered.patterns, dictionary, first, first + counts)
        self.clusters = Clusters(*gathered, with_ranges(common, sizes))

    def restore(self, result: Reconstruction, report: Report) -> tuple[Reconstruction, Report]:
        """The report must list the vertices' contributors. Stray frames follow the clock's, with their flags."""
        copies, contributors = result.track_clusters, report.contributors.copy()
        track_pieces, line_pieces = self._piece_of(copies), self._piece_of(contributors["cluster"])
        if len(self._shifts):
            contributors["cluster"] += self._shifts[line_pieces]
            result = replace(result, track_clusters=np.where(copies < 0, copies, copies + self._shifts[track_pieces]))
        report = replace(report, contributors=contributors)
        if (timing := self._timing) is None:
            return result, report
        tracks = np.flatnonzero(self._is_best_track(result, copies, self._is_copied[track_pieces] & (copies >= 0)))
        vertices = np.flatnonzero(_is_best_vertex(len(result.vertices), contributors, self._is_copied[line_pieces]))
        has_cluster, track_pieces = copies[tracks] >= 0, track_pieces[tracks]
        opens = timing.starts[track_pieces].max(axis=1, where=has_cluster, initial=timing.earliest)
        closes = timing.ends[track_pieces].min(axis=1, where=has_cluster, initial=np.iinfo(np.int64).max)
        track_times = np.minimum(opens, closes - 1)  # Late clusters do not move a track.
        vertex_times = _vertex_times(result.vertices["frame"], contributors, timing.starts[line_pieces], timing.common)
        clock = timing.clock.covering(np.append(track_times, vertex_times[vertices]), timing.earliest)

        vertices = vertices[_stands_alone(result.vertices[vertices], clock.place_of(vertex_times[vertices]))]
        track_order, track_frames = _by_frame(clock.place_of(track_times))
        vertex_order, vertex_frames = _by_frame(clock.place_of(vertex_times[vertices]))
        tracks, vertices = tracks[track_order], vertices[vertex_order]
        frames = np.concatenate([clock.records(), self._strays])
        filed = Reconstruction(
            result.tracks[tracks],
            result.track_clusters[tracks],
            with_ranges(frames, np.bincount(track_frames, minlength=len(frames))),
            result.vertices[vertices],
            with_ranges(frames, np.bincount(vertex_frames, minlength=len(frames))),
        )
        filed.tracks["frame"], filed.tracks["next_frame"] = track_frames, (opens >= closes)[track_order]
        filed.vertices["frame"] = vertex_frames
        return filed, self._refiled_report(report, filed, vertices, timing.common, clock)

    def given_numbers(self) -> NDArray[np.int32]:
        """Of each cluster that is tracked, in the staggered input."""
        count = len(self.clusters.compact)
        return np.arange(count, dtype=np.int32) + np.repeat(self._shifts, np.diff(self._starts, append=count))

    def _refiled_report(
        self, report: Report, filed: Reconstruction, vertices: Records, common: Spans, clock: Spans
    ) -> Report:
        new_numbers = np.full(len(report.vertex_is_upc), -1, np.int32)
        new_numbers[vertices] = np.arange(len(vertices))
        contributors, noise, is_upc = report.contributors, report.noise.copy(), report.vertex_is_upc[vertices]
        contributors["vertex"] = new_numbers[contributors["vertex"]]
        is_burst = noise["frame"] >= 0
        noise["frame"][is_burst] = clock.place_of(common.starts[noise["frame"][is_burst]])
        flags = report.frame_flags[common.place_of(clock.starts)] & ~np.uint8(FrameFlag.UPC)
        flags[filed.vertices["frame"][is_upc]] |= np.uint8(FrameFlag.UPC)
        return replace(
            report,
            frame_flags=np.append(flags, self._stray_flags),
            vertex_is_upc=is_upc,
            frames_with_vertices=int(np.count_nonzero(filed.vertex_frames["count"])),
            contributors=contributors[contributors["vertex"] >= 0],
            noise=noise,
            frame_length=FrameLength(clock.length, "the staggered layer with the shortest frames"),
        )

    def _piece_of(self, clusters: Records) -> Records:
        return np.maximum(np.searchsorted(self._starts, clusters, "right") - 1, 0)

    def _is_best_track(self, result: Reconstruction, copies: Records, is_copied: Mask) -> Mask:
        """Of tracks with two copies of one cluster, the longer stays; then the earlier found, or better fitted."""
        tracks, clusters = np.nonzero(is_copied)[0], result.track_clusters[is_copied]
        distinct_copies = clusters[np.unique(copies[is_copied], return_index=True)[1]]
        originals, uses = np.unique(distinct_copies, return_counts=True)
        rivals, is_best = np.unique(tracks[np.isin(clusters, originals[uses > 1])]), np.ones(len(copies), bool)
        hits = result.track_clusters[rivals]
        ranking = np.lexsort((-result.tracks["chi2"][rivals], -result.tracks["iteration"][rivals], (hits >= 0).sum(1)))
        candidates, host = np.zeros(len(rivals), dtype_of("its::Candidate")), self._host
        candidates["score"][ranking] = np.arange(len(rivals))
        numbered, places = np.unique(np.append(-1, hits), return_inverse=True)
        listed = {"all": host.stand_in(candidates), "hits": host.lend(places[1:].astype(np.int32) - 1)}
        is_free = host.stand_in(np.ones(len(numbered), np.int32))
        resolve_ambiguities(host, listed | {"n_layers": hits.shape[1]}, is_free, len(rivals), NO_SHARING)
        is_best[rivals] = candidates["status"] == _ACCEPTED
        return is_best


def _have_the_same_frames(layers: list[Records], readout: Readout) -> bool:
    times, bias = frame_times(layers[0]), bias_of(readout, 0)
    return all(
        np.array_equal(frame_times(frames), times) and bias_of(readout, layer) == bias
        for layer, frames in enumerate(layers)
    )


def _match(staggered: Clusters, is_good: Mask, readout: Readout) -> tuple[_Pieces, _Timing]:
    """Of the layers with the longest frames, that one gives the common frames which needs the fewest copies."""
    assert staggered.layer_starts is not None
    good, rows = staggered.frames[is_good], np.flatnonzero(is_good)
    layers, clock = layer_spans(np.split(good, np.searchsorted(rows, staggered.layer_starts[1:-1])), readout)
    earliest, is_filled = int(frame_times(good).min(initial=np.iinfo(np.int64).max)), good["count"] != 0
    starts = np.maximum(np.concatenate([spans.starts for spans in layers])[is_filled], earliest)
    ends = np.maximum(np.concatenate([spans.ends for spans in layers])[is_filled], starts + 1)
    present = [spans for spans in layers if len(spans.starts)] or [clock]
    longest, times = max(spans.length for spans in present), np.concatenate([starts, ends - 1, clock.starts])
    choices = [
        Spans(np.unique(np.maximum(spans.starts, earliest)), longest).covering(times, earliest)
        for spans in present
        if spans.length == longest
    ]
    counts = good["count"][is_filled]
    common = min(choices, key=lambda spans: (spans.place_of(ends - 1) - spans.place_of(starts)) @ counts)
    first = common.place_of(starts)
    copies = common.place_of(ends - 1) - first + 1
    frame = np.repeat(np.arange(len(first)), copies)
    common_frame = np.arange(len(frame)) + (first - np.cumsum(copies) + copies)[frame]
    order = np.argsort(common_frame, kind="stable")
    frame = frame[order]
    timing = _Timing(starts[frame], ends[frame], common, clock, earliest)
    return _Pieces(rows[is_filled][frame], common_frame[order]), timing


def _is_best_vertex(count: int, contributors: Records, is_copied: Mask) -> Mask:
    """A vertex goes if larger ones have most of its lines, or if it is two copies of one line."""
    sizes = np.bincount(contributors["vertex"], minlength=count)
    shared = contributors[is_copied]
    shared = shared[np.lexsort((shared["vertex"], -sizes[shared["vertex"]], shared["cluster"]))]
    is_second, is_own = np.diff(shared["cluster"]) == 0, np.diff(shared["vertex"]) == 0
    lost, doubled = (np.bincount(shared["vertex"][1:][is_second & own], minlength=count) for own in (~is_own, is_own))
    return np.asarray((2 * lost <= sizes - doubled) & ((doubled == 0) | (sizes - doubled > 1)))


def _stands_alone(vertices: Table, clock_frames: Records) -> Mask:
    """Two common frames may each get some lines of one collision. The vertex with fewer goes."""
    order = np.lexsort((vertices["z"], clock_frames))
    z, common_frames, sizes = (vertices[name][order] for name in ("z", "frame", "contributors"))
    is_pair = (np.diff(clock_frames[order]) == 0) & (np.diff(common_frames) != 0) & (np.diff(z) < _SAME_VERTEX_Z)
    stays = np.ones(len(order), bool)
    stays[np.where(sizes[:-1] < sizes[1:], order[:-1], order[1:])[is_pair]] = False
    return stays


def _vertex_times(frames: Records, contributors: Records, line_times: Times, common: Spans) -> Times:
    """The start of the frame that has the middle one of a vertex's lines."""
    times, sizes = common.starts[frames], np.bincount(contributors["vertex"], minlength=len(frames))
    in_order = line_times[np.lexsort((line_times, contributors["vertex"]))]
    times[sizes > 0] = in_order[(np.cumsum(sizes) - sizes // 2 - 1)[sizes > 0]]
    return times


def _by_frame(frames: Records) -> tuple[Records, Records]:
    order = np.argsort(frames, kind="stable")
    return order, frames[order]
