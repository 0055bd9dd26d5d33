"""From segments to tracks: the fit, joining and splitting, the loopers' legs, and the final order."""

from collections import Counter
from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan, group_by_key
from o2flow.compute.timing import StageTimer
from o2flow.tpc.geometry import STEPS_PER_UNIT
from o2flow.tpc.tracking.hits import ClusterRows
from o2flow.tpc.tracking.records import TRACK, TpcTracks
from o2flow.tpc.tracking.segments import ITEMS_PER_TRACK, Segments
from o2flow.tpc.tracking.setup import Setup
from o2flow.tpc.tracking.tuning import Tuning
from o2flow.track.state import HYPOTHESES

MIN_CLUSTERS = 20
PASSAGE = dtype_of("tpc::Passage")

_LINK_STEP = constant("tpc::kLinkBins") * STEPS_PER_UNIT
_LINK_MARGIN = 4  # Steps of time: an end is not quite where its cluster is.
_SORTED_TOGETHER, _MOST_CLUSTERS = constant("tpc::kSortedTogether"), constant("tpc::kMostClusters")
_ORDER_SHIFT = constant("tpc::kOrderShift")


class Fitter:
    """For one stretch of time."""

    def __init__(
        self, backend: Backend, setup: Setup, tuning: Tuning, rows: ClusterRows, times: range, table: np.void
    ) -> None:
        self._backend, self._kernels, self._setup, self._tuning = backend, backend.kernels("tpc"), setup, tuning
        self._rows, self._times, self._table = rows, times, table

    def refine(self, segments: Segments, timer: StageTimer, counts: Counter[str]) -> None:
        kernels, chamber, pool = self._kernels, self._setup.chamber, self._backend.pool
        found = segments.take_added()
        self._fit(segments, *found, timer)
        with timer.stage("joining"):
            linking = self._link(segments, legs=False)
            kernels.join_parts(segments.size, chamber, segments, linking)
            joined = segments.take_added()
            kernels.copy_parts(len(joined[0]), joined[0].start, segments, linking)
        self._fit(segments, *joined, timer)
        with timer.stage("joining"):
            kernels.split_at_kinks(segments.size, segments)
            pieces = segments.take_added()
            kernels.copy_pieces(len(pieces[0]), pieces[0].start, segments)
        self._fit(segments, *pieces, timer)
        with timer.stage("loopers"), pool.level():
            kernels.merge_legs(2 * segments.size, segments, self._link(segments, legs=True))
        counts.update({"segments": len(found[0]), "joined": len(joined[0]), "pieces at kinks": len(pieces[0])})

    def publish(self, segments: Segments, firsts: Array, counts: Counter[str]) -> tuple[TpcTracks, Array]:
        """Also gives their PASSAGEs. `firsts` has the number of each row's first hit among all clusters."""
        backend, kernels, rows, tuning = self._backend, self._kernels, self._rows, self._tuning
        cuts = {
            "least_clusters": max(MIN_CLUSTERS if tuning.min_clusters is None else tuning.min_clusters, 1),
            "most_q2pt": 1 / max(tuning.min_pt, 1e-30) if tuning.min_pt and self._setup.has_field else np.inf,
        }
        first_key, last_key = self._times[0] >> _ORDER_SHIFT, self._times[-1] >> _ORDER_SHIFT
        keys, starts = backend.empty(segments.size, np.int32), backend.zeros(segments.size + 1, np.int32)
        kernels.choose_tracks(segments.size, rows, segments, cuts, first_key, keys)
        order, key_starts = group_by_key(backend, keys, segments.size, last_key - first_key + 1)
        kernels.order_tracks(key_starts.size - 1, segments, key_starts, order, starts)
        total = backend.fetch(exclusive_scan(backend, starts, segments.size))
        totals, count = backend.fetch(segments.totals), int(backend.download(key_starts[-1:])[0])
        counts.update(dict(zip(("failed fits", "later legs", "below the cuts"), totals[0].item()[2:], strict=True)))
        table, passages = backend.empty_table(count, TRACK), backend.empty(count, PASSAGE)
        tracks = TpcTracks(table, backend.empty(total[0], np.int32), backend.empty(total[0], np.uint16))
        kernels.publish_tracks(count, rows, segments, order, starts, table, passages)
        kernels.publish_clusters(count * ITEMS_PER_TRACK, firsts, segments, order, starts, tracks.clusters, tracks.rows)
        return tracks, passages

    def _fit(self, segments: Segments, numbers: range, hits: range, timer: StageTimer) -> None:
        backend, kernels, setup, count = self._backend, self._kernels, self._setup, len(numbers)
        forced = list(HYPOTHESES).index(self._tuning.particle) if self._tuning.particle else -1
        truncation = dict(zip(("low", "high"), self._tuning.truncation, strict=True))
        with backend.pool.level():
            with timer.stage("space points"):
                batch = {
                    "first_segment": numbers.start,
                    "first_hit": hits.start,
                    "points": backend.empty(len(hits), dtype_of("tpc::FitPointOf<float>")),
                    "charges": (charges := backend.empty(len(hits), np.int32)),
                }
                keys = backend.empty(count, np.int32)
                kernels.guide_segments(count, setup.chamber, self._rows, segments, batch, keys)
                kernels.place_points(count * ITEMS_PER_TRACK, setup.chamber, self._rows, self._table, segments, batch)
                order, _ = group_by_key(backend, keys, count, (count // _SORTED_TOGETHER + 1) * _MOST_CLUSTERS)
            with timer.stage("dE/dx"):
                kernels.measure_ionisation(
                    count, order, setup.chamber, segments, batch, setup.particles, forced, truncation
                )
            with timer.stage("fit"):
                chi2 = charges.view(np.float32)  # They are no longer needed.
                kernels.fit_segments(count, order, setup.chamber, setup.field, setup.particles, segments, batch, chi2)

    def _link(self, segments: Segments, legs: bool) -> dict[str, Any]:
        backend, kernels, setup, ends = self._backend, self._kernels, self._setup, 2 * segments.size
        first_step = max(self._times[0] // _LINK_STEP - _LINK_MARGIN, 0)
        steps = self._times[-1] // _LINK_STEP + _LINK_MARGIN - first_step
        linking = {
            "legs": int(legs),
            "first_step": first_step,
            "steps": steps,
            "ends": backend.empty(ends, dtype_of("tpc::End")),
            "partners": backend.empty(ends, np.int32),
        }
        with backend.pool.level():
            keys = backend.empty(ends, np.int32)
            kernels.describe_ends(ends, setup.chamber, segments, setup.particles, linking, keys)
            order, starts = group_by_key(backend, keys, ends, 4 * constant("tpc::kLinkAzimuths") * steps)
            listed, probes = Count(starts[-1:], ends), backend.empty(ends, dtype_of("tpc::Probe"))
            kernels.list_probes(listed, linking, order, probes)
            kernels.find_partners(listed, setup.chamber, linking, order, starts, probes)
        return linking
