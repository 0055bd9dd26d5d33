"""The stage from tracks and primary vertices to V0s: selection.h, sieve.h, hypotheses.h and order.h, in turn."""

import numpy as np

from o2flow.barrel.records import Collisions, Tracks
from o2flow.barrel.v0.model import upload_setup
from o2flow.barrel.v0.records import V0, V0_PAIR, V0s
from o2flow.barrel.v0.settings import V0Settings
from o2flow.compute.arguments import member_of
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.compute.primitives import exclusive_scan, list_flagged, sort_by_key
from o2flow.compute.slices import TooDenseError
from o2flow.configs.detector import Detector
from o2flow.track.state import WEAKEST_FIELD

_LEAST_ROOM, _TRACKS_PER_ROOM = 1024, 16


class V0Finder:
    """Make it outside any level of the pool."""

    def __init__(self, backend: Backend, settings: V0Settings, detector: Detector, bz: float) -> None:
        self._backend, self._kernels = backend, backend.kernels("barrel")
        self._setup = upload_setup(backend, settings, detector, bz)
        self.has_field = abs(bz) >= WEAKEST_FIELD  # Without one there are no momenta, and so no V0s.

    def run(self, tracks: Tracks, collisions: Collisions, room: int | None = None) -> V0s:
        """It neither copies from the host nor waits. A `needed` that is past the limits raises TooDenseError."""
        if room == constant("barrel::kTooMuchV0Work"):
            raise TooDenseError(_too_much_work())
        backend, room = self._backend, room or _LEAST_ROOM + tracks.count.limit // _TRACKS_PER_ROOM
        counts = backend.zeros(2, np.int32)
        result = V0s(backend.empty_table(room, V0), Count(counts[:1], room), counts[1:])
        if not self.has_field or not collisions.count.limit:
            return result
        with backend.pool.level():
            tally = backend.zeros(1, dtype_of("barrel::V0Tally"))
            pairs = backend.empty(room * constant("barrel::kPairsPerRoom"), V0_PAIR)
            scores = backend.empty(pairs.size, np.float32)
            with backend.pool.level():
                self._sieve(tracks, collisions, pairs, scores, tally)
            found, fits = backend.empty(room, V0), Count(member_of(tally, "pairs"), pairs.size)
            inputs = (tracks, collisions.vertices, collisions.beam, self._setup)
            self._kernels.fit_v0s(fits, pairs, scores, *inputs, found, member_of(tally, "v0s"))
            self._kernels.settle_v0_count(1, tally, tracks.count, room, result.count.value, result.needed)
            self._publish(tracks, collisions, found, result)
        return result

    def _sieve(self, tracks: Tracks, collisions: Collisions, pairs: Array, scores: Array, tally: Array) -> None:
        backend, kernels, rows = self._backend, self._kernels, tracks.count
        flags, sizes = backend.empty(2 * rows.limit + 1, np.int32), backend.zeros(2, np.int32)
        first_layers = backend.empty(tracks.frames, np.int32)
        kernels.find_first_layers(tracks.frames, tracks, first_layers)
        kernels.flag_daughters(rows, tracks, rows, collisions, self._setup["cuts"], first_layers, flags, sizes)
        listed, flagged = list_flagged(backend, flags, Count(sizes[:1], 2 * rows.limit))
        count, positives = Count(flagged.value, rows.limit), Count(sizes[1:], rows.limit)
        daughters = {
            "all": backend.empty(rows.limit, dtype_of("barrel::DaughterOf<float>")),
            "glances": backend.empty_table(rows.limit, dtype_of("barrel::Glance")),
            "ranges": backend.zeros(collisions.count.limit, dtype_of("barrel::DaughterRange")),
            "count": count.value,
        }
        kernels.describe_daughters(
            count, tracks, rows, collisions, self._setup, listed, daughters, positives.value, flags
        )
        partners = backend.empty(rows.limit, dtype_of("barrel::PartnerRange"))
        kernels.count_v0_trials(positives, daughters, partners, tally)
        kernels.sieve_v0_pairs(positives, daughters, partners, rows, collisions, self._setup, pairs, scores, tally)

    def _publish(self, tracks: Tracks, collisions: Collisions, found: Array, result: V0s) -> None:
        backend, kernels, rows, vertices = self._backend, self._kernels, tracks.count, collisions.count
        keys, places = backend.empty(found.size, np.int32), backend.zeros(vertices.limit + 1, np.int32)
        ranges = backend.zeros(vertices.limit, dtype_of("barrel::RowRange"))
        kernels.key_v0s(result.count, found, rows, keys, places, ranges)
        order, starts = sort_by_key(backend, keys, result.count, rows.limit)
        kernels.order_v0s_of_track(rows, found, starts, order)
        exclusive_scan(backend, places, vertices)
        kernels.publish_v0s(vertices, found, rows, starts, order, ranges, places, result.table)


def _too_much_work() -> str:
    trials, more_trials, fits, more_fits = (
        constant(f"barrel::k{name}")
        for name in ("MostV0Trials", "MoreV0TrialsPerTrack", "MostV0Fits", "MoreV0FitsPerTrack")
    )
    return (
        f"the timeframe has too many displaced tracks at one time for the search for V0s, which tries {trials:,} pairs "
        f"and {more_trials:,} more for each track, and fits {fits:,} and {more_fits} more for each track. A larger "
        "svertexer.minDCAChi2ToPV or svertexer.minDCAToPV takes fewer tracks"
    )
