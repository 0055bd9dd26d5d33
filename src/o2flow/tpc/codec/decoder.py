"""Decodes a compressed timeframe into clusters, grouped by row and sorted.

Tracks first give each attached cluster its position. That fixes the size of every row, so all clusters then go
straight to their rows in the output message, where they are sorted.
"""

from dataclasses import dataclass

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.compute.memory import Array
from o2flow.compute.overlap import Finish, Halves, started
from o2flow.compute.primitives import exclusive_scan
from o2flow.compute.timing import StageTimer
from o2flow.tpc.clusters import CLUSTER, COUNTS_BYTES, NativeClusters, message_size, starts_of
from o2flow.tpc.codec.compressed import Bytes, CompressedClusters
from o2flow.tpc.codec.conditions import UNKNOWN_CONDITIONS, Conditions
from o2flow.tpc.codec.dropped_clusters import check_dropped
from o2flow.tpc.codec.header import ATTACHED, RESIDUALS, STEPS, TRACK_STARTS, UNATTACHED, Modes
from o2flow.tpc.codec.model import Model
from o2flow.tpc.geometry import ROWS

TILE = 32768  # Attached clusters that one team places: several for each row, and few enough for a CPU's WarmScratch.


@dataclass(frozen=True)
class Report:
    dropped: int  # Clusters beyond the point at which their track's model failed.
    milliseconds: dict[str, float]


class Decoder:
    def __init__(
        self, backend: Backend, configured: Conditions = UNKNOWN_CONDITIONS, allows_dropped: bool = False
    ) -> None:
        self._backend, self._configured, self._allows_dropped = backend, configured, allows_dropped
        self._model = Model(backend)

    def decode(
        self, compressed: CompressedClusters, take_memory: TakeMemory = mapped_bytes
    ) -> tuple[NativeClusters, Report]:
        """The result lies in the memory taken. Reusing that spares touching and locking fresh pages each time."""
        return self.start(compressed)(take_memory)

    def start(self, compressed: CompressedClusters) -> Finish[tuple[NativeClusters, Report]]:
        def begin(room: Bytes | None) -> Finish[tuple[NativeClusters, Report]]:
            return self._backend.pool.run(lambda: started(self._decode(compressed, room)), expected_bytes=0)

        if self._backend.kind == "CPU":  # Its kernels write into the result's memory, so they wait for that.
            return lambda take_memory: begin(take_memory(message_size(compressed.header.clusters)))(take_memory)
        return begin(None)

    def _decode(self, compressed: CompressedClusters, room: Bytes | None) -> Halves[tuple[NativeClusters, Report]]:
        backend, kernels, header = self._backend, self._model.kernels, compressed.header
        conditions = header.conditions.completed_by(self._configured, header.tracks > 0)
        has_differences = int(bool(header.modes & Modes.DIFFERENCES))
        timer = StageTimer(backend)

        def lend(names: dict[str, str]) -> dict[str, Array]:
            return {member: backend.lend(compressed.arrays[name]) for member, name in names.items()}

        with backend.pool.level():
            with timer.stage("upload and checks"):
                starts, residuals, attached, steps, unattached = map(
                    lend, (TRACK_STARTS, RESIDUALS, ATTACHED, STEPS, UNATTACHED)
                )
                compressed.check_for_kernels()  # While the copies run, and ahead of every kernel.
                unattached_counts = np.pad(compressed.arrays["nSliceRowClusters"], (0, ROWS - header.rows))
                first_of_track = backend.upload(starts_of(compressed.arrays["nTrackClusters"]))
                first_unattached = backend.upload(starts_of(unattached_counts))
                first_of_row = backend.upload(np.append(unattached_counts, 0).astype(np.int32))
            result = backend.empty(message_size(header.clusters), np.uint8) if room is None else backend.stand_in(room)
            counts, clusters = result[:COUNTS_BYTES].view(np.int32), result[COUNTS_BYTES:].view(CLUSTER)
            with backend.pool.level():
                positions = backend.empty(header.attached, dtype_of("tpc::Position"))
                with timer.stage("track model"):
                    detector = self._model.detector(conditions)
                    kernels.follow_tracks(
                        header.tracks, detector, has_differences, first_of_track, starts, residuals, positions
                    )
                with timer.stage("attached"):
                    total = self._place_attached(positions, attached, first_unattached, first_of_row, counts, clusters)
            with timer.stage("unattached"):
                kernels.place_unattached(
                    ROWS, has_differences, first_unattached, steps, unattached, first_of_row, clusters
                )
            with timer.stage("sort"):
                kernels.sort_rows(ROWS, first_of_row, clusters, backend.empty(clusters.size, CLUSTER))

            take_memory = yield
            size = message_size(int(backend.download(total)[0]))
            message = (take_memory(result.size) if room is None else room)[:size]
            timer.resume()
            with timer.stage("download"):
                backend.fetch_into(result[:size], message)
            try:
                compressed.check_residuals()  # While the copy runs.
            finally:
                backend.wait()
        native = NativeClusters(message, conditions)
        dropped = header.clusters - len(native.clusters)
        if not self._allows_dropped:
            check_dropped(dropped, header, conditions)
        return native, Report(dropped, timer.milliseconds())

    def _place_attached(
        self,
        positions: Array,
        properties: dict[str, Array],
        first_unattached: Array,
        first_of_row: Array,
        counts: Array,
        clusters: Array,
    ) -> Array:
        """`first_of_row` comes with each row's unattached clusters. Returns the number of all clusters."""
        kernels, tiles = self._model.kernels, -(-positions.size // TILE)
        next_free = self._backend.empty(ROWS, np.int32)
        kernels.count_attached(tiles, TILE, positions, first_of_row)
        exclusive_scan(self._backend, first_of_row, ROWS)
        kernels.open_rows(ROWS, first_of_row, first_unattached, counts, next_free)
        kernels.place_attached(tiles, TILE, positions, properties, next_free, clusters)
        return first_of_row[ROWS:]
