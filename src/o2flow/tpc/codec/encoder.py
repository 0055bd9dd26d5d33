"""Compresses clusters so that the decoder, or O2's, gives them back: all exactly, unless truncation is asked for."""

from typing import Any

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.compute.memory import Array
from o2flow.compute.primitives import exclusive_scan, list_flagged
from o2flow.tpc.clusters import CLUSTER, ClustersByRow, NativeClusters, Tracks, checked_total, starts_of
from o2flow.tpc.codec import truncation
from o2flow.tpc.codec.compressed import CompressedClusters, flat_layout, write_flat_header
from o2flow.tpc.codec.conditions import UNKNOWN_CONDITIONS, Conditions
from o2flow.tpc.codec.encoder_tracks import TracksOnDevice, on_device
from o2flow.tpc.codec.header import ARRAYS, Header, structs_of
from o2flow.tpc.codec.model import Model
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.geometry import ROWS
from o2flow.tpc.tracking.records import TpcTracks


class Encoder:
    def __init__(
        self, backend: Backend, modes: int = Modes.LOSSLESS, configured: Conditions = UNKNOWN_CONDITIONS
    ) -> None:
        self._backend, self._modes, self._configured = backend, int(modes), configured
        self._model = Model(backend)
        tables: dict[str, Any] = {"q_tot": truncation.Q_TOT, "q_max": truncation.Q_MAX, "width": truncation.WIDTH}
        self._rounding = {
            name: backend.upload_lasting(one if modes & Modes.TRUNCATION else np.arange(len(one), dtype=one.dtype))
            for name, one in tables.items()
        }

    def encode(
        self, native: NativeClusters | ClustersByRow, tracks: Tracks | TpcTracks, take_memory: TakeMemory = mapped_bytes
    ) -> CompressedClusters:
        """Every cluster is stored once. Those that no track keeps, or that the model cannot follow, are unattached.

        The clusters, and the tracker's tracks, may lie on the device.
        """
        total = checked_total(native)
        with self._backend.pool.level():
            used = on_device(self._backend, tracks if self._modes & Modes.TRACK_MODEL else Tracks(), total)
            conditions = native.conditions.completed_by(self._configured, used.q2pt.size > 0)
            header, result = self._compress(native, used, conditions)
            message = take_memory(result.size)
            self._backend.download_into(result, message)
        write_flat_header(message, header)
        return CompressedClusters(message)

    def _compress(
        self, native: NativeClusters | ClustersByRow, tracks: TracksOnDevice, conditions: Conditions
    ) -> tuple[Header, Array]:
        """The flat message is left on the device, with room for its header. The dicts are structs of encode.h."""
        backend, kernels, detector = self._backend, self._model.kernels, self._model.detector(conditions)
        clusters, first_of_row = backend.lend(native.clusters).view(CLUSTER), backend.upload(starts_of(native.counts))
        row_of, is_unattached = backend.empty(clusters.size, np.uint16), backend.empty(clusters.size + 1, np.int32)
        kernels.label_rows(ROWS, first_of_row, row_of, is_unattached)

        n_tracks, has_differences = tracks.q2pt.size, int(bool(self._modes & Modes.DIFFERENCES))
        members = tracks._asdict()
        residuals = backend.empty(tracks.clusters.size, dtype_of("tpc::Residual"))
        first_stored = backend.empty(n_tracks + 1, np.int32)  # The tracks' lengths, until the scan.
        kernels.find_residuals(
            n_tracks, detector, has_differences, members, clusters, row_of, residuals, first_stored, is_unattached
        )
        exclusive_scan(backend, first_stored, n_tracks)
        unattached, _ = list_flagged(backend, is_unattached, clusters.size)
        left_over = {"first_of_row": first_of_row, "ahead_of": is_unattached, "list": unattached}

        attached = int(backend.download(first_stored[-1:])[0])
        header = Header(n_tracks, attached, clusters.size - attached, ROWS, self._modes, conditions)
        places, size = flat_layout(header)
        result = backend.zeros(size, np.uint8)
        arrays = {name: result[place].view(ARRAYS[name][0]) for name, place in places.items()}
        stored = structs_of(arrays.__getitem__)
        kernels.store_starts(n_tracks, members, clusters, row_of, first_stored, stored.starts, arrays["nTrackClusters"])
        targets = (stored.attached, stored.residuals)
        kernels.store_attached(n_tracks, members, clusters, residuals, first_stored, self._rounding, *targets)
        loose_targets = (stored.unattached, stored.steps, arrays["nSliceRowClusters"])
        kernels.store_unattached(ROWS, has_differences, left_over, clusters, self._rounding, *loose_targets)
        return header, result
