"""Compresses clusters so that the decoder, or O2's, gives them back: all exactly, unless truncation is asked for."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.compute.memory import Array
from o2flow.compute.primitives import exclusive_scan, list_flagged
from o2flow.errors import FormatError
from o2flow.tpc.clusters import CLUSTER, ClustersByRow, NativeClusters, Tracks, starts_of
from o2flow.tpc.codec import truncation
from o2flow.tpc.codec.compressed import CompressedClusters, flat_layout, write_flat_header
from o2flow.tpc.codec.conditions import UNKNOWN_CONDITIONS, Conditions
from o2flow.tpc.codec.header import ARRAYS, ATTACHED, RESIDUALS, STEPS, TRACK_STARTS, UNATTACHED, Header, Modes
from o2flow.tpc.codec.model import Model
from o2flow.tpc.geometry import ROWS


class _Followed(NamedTuple):
    """What is on the device once the tracks have been followed. The dicts are structs of encode.h."""

    clusters: Array
    row_of: Array
    tracks: dict[str, Array]
    residuals: Array
    first_stored: Array  # Of each track among the attached clusters, with one entry for the end.
    left_over: dict[str, Array]


class Encoder:
    def __init__(
        self, backend: Backend, modes: int = Modes.LOSSLESS, configured: Conditions = UNKNOWN_CONDITIONS
    ) -> None:
        self._backend, self._modes, self._configured = backend, int(modes), configured
        self._has_differences = int(bool(modes & Modes.DIFFERENCES))
        self._model = Model(backend)
        tables: dict[str, Any] = {"q_tot": truncation.Q_TOT, "q_max": truncation.Q_MAX, "width": truncation.WIDTH}
        self._rounding = {
            name: backend.upload_lasting(one if modes & Modes.TRUNCATION else np.arange(len(one), dtype=one.dtype))
            for name, one in tables.items()
        }

    def encode(
        self, native: NativeClusters | ClustersByRow, tracks: Tracks, take_memory: TakeMemory = mapped_bytes
    ) -> CompressedClusters:
        """Where a track cannot be followed, its remaining clusters are stored as unattached ones."""
        n_clusters = native.clusters.nbytes // CLUSTER.itemsize
        if native.counts.sum() != n_clusters:
            raise FormatError(f"it has {n_clusters} clusters, but its rows' counts add up to {native.counts.sum()}")
        tracks = tracks if self._modes & Modes.TRACK_MODEL else Tracks()
        tracks.check(n_clusters)
        conditions = native.conditions.completed_by(self._configured, len(tracks.lengths) > 0)
        with self._backend.pool.level():
            followed = self._follow_tracks(native, tracks, conditions)
            attached = int(self._backend.download(followed.first_stored[-1:])[0])
            header = Header(len(tracks.lengths), attached, n_clusters - attached, ROWS, self._modes, conditions)
            result = self._store(followed, header)
            message = take_memory(result.size)
            self._backend.download_into(result, message)
        write_flat_header(message, header)
        return CompressedClusters(message)

    def _follow_tracks(
        self, native: NativeClusters | ClustersByRow, tracks: Tracks, conditions: Conditions
    ) -> _Followed:
        backend, kernels = self._backend, self._model.kernels
        n_clusters, n_tracks = native.clusters.nbytes // CLUSTER.itemsize, len(tracks.lengths)
        clusters, first_of_row = backend.lend(native.clusters).view(CLUSTER), backend.upload(starts_of(native.counts))
        row_of, is_unattached = backend.empty(n_clusters, np.uint16), backend.empty(n_clusters + 1, np.int32)
        kernels.label_rows(ROWS, first_of_row, row_of, is_unattached)

        columns: dict[str, NDArray[Any]] = {"q2pt": tracks.q2pt, "clusters": tracks.clusters, "legs": tracks.legs}
        members = {name: backend.lend(one) for name, one in (columns | {"first": starts_of(tracks.lengths)}).items()}
        detector = self._model.detector(conditions)
        residuals = backend.empty(len(tracks.clusters), dtype_of("tpc::Residual"))
        lengths = backend.empty(n_tracks + 1, np.int32)
        kernels.find_residuals(
            n_tracks, detector, self._has_differences, members, clusters, row_of, residuals, lengths, is_unattached
        )
        exclusive_scan(backend, lengths, n_tracks)
        unattached, _ = list_flagged(backend, is_unattached, n_clusters)
        left_over = {"first_of_row": first_of_row, "ahead_of": is_unattached, "list": unattached}
        return _Followed(clusters, row_of, members, residuals, lengths, left_over)

    def _store(self, followed: _Followed, header: Header) -> Array:
        """The flat message, but for its header."""
        kernels, (clusters, row_of, tracks, residuals, first_stored, left_over) = self._model.kernels, followed
        places, size = flat_layout(header)
        result = self._backend.zeros(size, np.uint8)

        def array(name: str) -> Array:
            return result[places[name]].view(ARRAYS[name][0])

        def arrays(names: dict[str, str]) -> dict[str, Array]:
            return {member: array(name) for member, name in names.items()}

        lengths, row_counts = array("nTrackClusters"), array("nSliceRowClusters")
        kernels.store_starts(header.tracks, tracks, clusters, row_of, first_stored, arrays(TRACK_STARTS), lengths)
        attached = (arrays(ATTACHED), arrays(RESIDUALS))
        kernels.store_attached(header.tracks, tracks, clusters, residuals, first_stored, self._rounding, *attached)
        unattached = (arrays(UNATTACHED), arrays(STEPS), row_counts)
        kernels.store_unattached(ROWS, self._has_differences, left_over, clusters, self._rounding, *unattached)
        return result
