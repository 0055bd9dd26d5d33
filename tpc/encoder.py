"""Compresses clusters so that the decoder, or O2's, gives them back: all exactly, but for truncation."""

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import HostBuffer
from o2flow.compute.memory import Array
from o2flow.compute.primitives import exclusive_scan, list_flagged
from o2flow.files.root_file import FormatError
from o2flow.tpc import truncation
from o2flow.tpc.clusters import NativeClusters, Tracks, starts_of
from o2flow.tpc.compressed import CompressedClusters, flat_layout, write_flat_header
from o2flow.tpc.conditions import UNKNOWN_CONDITIONS, Conditions
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.header import ARRAYS, ATTACHED, RESIDUALS, STEPS, TRACK_STARTS, UNATTACHED, Header, Modes
from o2flow.tpc.model import Model


class Encoder:
    def __init__(self, backend: Backend, modes: int = Modes.ALL, configured: Conditions = UNKNOWN_CONDITIONS) -> None:
        self._backend, self._modes, self._configured = backend, int(modes), configured
        self._model = Model(backend)
        tables = (truncation.Q_TOT, truncation.Q_MAX, truncation.WIDTH)
        self._rounding = tuple(
            backend.upload_lasting(table if modes & Modes.TRUNCATION else np.arange(len(table), dtype=table.dtype))
            for table in tables
        )

    def encode(self, native: NativeClusters, tracks: Tracks, room: HostBuffer | None = None) -> CompressedClusters:
        """Where a track cannot be followed, its remaining clusters are stored as unattached ones."""
        backend, kernels, n_clusters = self._backend, self._model.kernels, len(native.clusters)
        tracks = tracks if self._modes & Modes.TRACK_MODEL else Tracks()
        if native.counts.sum() != n_clusters:
            raise FormatError(f"it has {n_clusters} clusters, but its rows' counts add up to {native.counts.sum()}")
        tracks.check(n_clusters)
        n_tracks, has_differences = len(tracks.lengths), int(bool(self._modes & Modes.DIFFERENCES))
        conditions = native.conditions.completed_by(self._configured, n_tracks > 0)
        with backend.pool.level():
            clusters, first_of_row = backend.lend(native.clusters), backend.upload(starts_of(native.counts))
            first_member = backend.upload(starts_of(tracks.lengths))
            members = (
                backend.lend(tracks.q2pt),
                first_member,
                backend.lend(tracks.clusters),
                backend.lend(tracks.legs),
            )
            row_of, is_unattached = backend.empty(n_clusters, np.uint16), backend.empty(n_clusters + 1, np.int32)
            kernels.label_rows(ROWS, first_of_row, row_of, is_unattached)

            found = backend.empty(len(tracks.clusters), kernels.record("Residual"))
            lengths = backend.empty(n_tracks + 1, np.int32)
            detector = self._model.detector(conditions)
            kernels.find_residuals(
                n_tracks, detector, has_differences, members, clusters, row_of, found, lengths, is_unattached
            )
            attached = int(backend.download(exclusive_scan(backend, lengths, n_tracks))[0])
            unattached, _ = list_flagged(backend, is_unattached, n_clusters)

            header = Header(n_tracks, attached, n_clusters - attached, ROWS, self._modes, conditions)
            places, size = flat_layout(header)
            result = backend.zeros(size, np.uint8)

            def arrays(*names: str) -> tuple[Array, ...]:
                return tuple(result[places[name]].view(ARRAYS[name][0]) for name in names)

            track_lengths, row_counts = arrays("nTrackClusters", "nSliceRowClusters")
            kernels.store_starts(n_tracks, members, clusters, row_of, lengths, arrays(*TRACK_STARTS), track_lengths)
            kernels.store_attached(
                n_tracks, members, clusters, found, lengths, self._rounding, arrays(*ATTACHED), arrays(*RESIDUALS)
            )
            left_over = (first_of_row, is_unattached, unattached)
            kernels.store_unattached(
                ROWS,
                has_differences,
                left_over,
                clusters,
                self._rounding,
                arrays(*UNATTACHED),
                arrays(*STEPS),
                row_counts,
            )
            message = (room or HostBuffer()).take(size)
            backend.download_into(result, message)
        write_flat_header(message, header)
        return CompressedClusters(message)
