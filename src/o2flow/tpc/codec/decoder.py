"""Decodes a compressed timeframe into clusters, grouped by row and sorted.

Tracks first give each attached cluster its position. That fixes the size of every row, so all clusters then go
straight to their rows in the output message, where they are sorted. A cut in time comes last.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import dtype_of
from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.compute.jobs import Chain, Job, Runner
from o2flow.compute.memory import Array
from o2flow.compute.overlap import Finish
from o2flow.compute.primitives import exclusive_scan
from o2flow.compute.slices import WHOLE, Slice
from o2flow.compute.timing import StageTimer
from o2flow.errors import FormatError
from o2flow.tpc.clusters import CLUSTER, COUNTS_BYTES, TIME_BITS, ClustersByRow, NativeClusters, message_size, starts_of
from o2flow.tpc.codec.compressed import Bytes, CompressedArrays
from o2flow.tpc.codec.conditions import NOT_RECORDED, UNKNOWN_CONDITIONS, Conditions
from o2flow.tpc.codec.header import structs_of
from o2flow.tpc.codec.model import Model
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.geometry import ROWS, STEPS_PER_UNIT
from o2flow.tpc.keys import FIELD_KEY, TIME_KEY

_POSITION = dtype_of("tpc::Position")
TILE = 32768  # Attached clusters that one team places: several for each row, and few enough for a CPU's WarmScratch.
_TOLERATED_ONE_IN = 10_000  # Rounding on the machine that has encoded recorded data can drop a smaller share.


class Report(NamedTuple):
    clusters: int
    dropped: int  # Clusters beyond the point at which their track's model failed.
    milliseconds: dict[str, float]
    cut: int = 0  # Clusters at or after the time bin that was asked for.


class Decoded(NamedTuple):
    """On the device: O2's message, with room for the clusters that may be dropped, and the number that it holds."""

    message: Array
    total: Array
    uncut_total: Array | None = None  # If there is a cut in time.

    @property
    def counts(self) -> Array:
        return self.message[:COUNTS_BYTES].view(np.int32)

    @property
    def clusters(self) -> Array:
        return self.message[COUNTS_BYTES:].view(CLUSTER)


class Steering(NamedTuple):
    """What may change from one timeframe to the next."""

    time_bin_cut: int | None = None  # Clusters from this time bin on are left out.
    of_run: Conditions = UNKNOWN_CONDITIONS  # For what neither the data nor the keys give.


_PLAIN = Steering()


class Decoder:
    def __init__(
        self, backend: Backend, configured: Conditions = UNKNOWN_CONDITIONS, allows_dropped: bool = False
    ) -> None:
        self.backend, self.configured, self.allows_dropped = backend, configured, allows_dropped
        self.model, self._runner = Model(backend), Runner(backend)

    def decode(
        self, compressed: CompressedArrays, take_memory: TakeMemory = mapped_bytes, steering: Steering = _PLAIN
    ) -> tuple[NativeClusters, Report]:
        """The result lies in the memory taken. Reusing that spares touching and locking fresh pages each time."""
        return self.start(compressed, steering)(take_memory)

    def start(self, compressed: CompressedArrays, steering: Steering = _PLAIN) -> Finish[tuple[NativeClusters, Report]]:
        if self.backend.kind != "CPU":
            return self._start_download(DecodingJob(self, compressed, steering, downloads=True))

        def finish(take_memory: TakeMemory) -> tuple[NativeClusters, Report]:
            # A CPU's kernels write into the result's memory, so they wait for that.
            room = take_memory(message_size(compressed.header.clusters))
            job = DecodingJob(self, compressed, steering, partial(self.backend.stand_in, room), downloads=True)
            return self._start_download(job)(lambda _: room)

        return finish

    def start_on_device(self, compressed: CompressedArrays, steering: Steering = _PLAIN) -> Finish[tuple[None, Report]]:
        """Does all but the download."""
        finish = self._runner.start(DecodingJob(self, compressed, steering))
        return lambda take_memory: (None, finish(take_memory))

    @contextmanager
    def on_device(
        self, compressed: CompressedArrays, take_memory: TakeMemory | None = None, steering: Steering = _PLAIN
    ) -> Iterator[tuple[ClustersByRow, NativeClusters | None, Report]]:
        """For further stages. Only the clusters stay in the pool, and the host gets them if it gives memory."""
        backend, size = self.backend, message_size(compressed.header.clusters)
        room = take_memory(size) if take_memory else None
        with backend.pool.level():
            message = backend.empty(size, np.uint8) if room is None else backend.stand_in(room)
            job = DecodingJob(self, compressed, steering, lambda: message, downloads=room is not None)
            with backend.pool.level():
                decoded = job.load(WHOLE).run()
                counts = backend.fetch(decoded.counts.view(np.uint32))
                job.collect(WHOLE, decoded, lambda _: cast(Bytes, room))
            report = job.result()
            native = None if room is None else NativeClusters(job.message, job.conditions)
            yield ClustersByRow(counts.copy(), decoded.clusters[: report.clusters], job.conditions), native, report

    def _start_download(self, job: "DecodingJob") -> Finish[tuple[NativeClusters, Report]]:
        finish_job = self._runner.start(job)

        def finish(take_memory: TakeMemory) -> tuple[NativeClusters, Report]:
            report = finish_job(take_memory)
            return NativeClusters(job.message, job.conditions), report

        return finish


class DecodingJob(Job[Decoded, Report]):
    def __init__(
        self,
        decoder: Decoder,
        compressed: CompressedArrays,
        steering: Steering = _PLAIN,
        room: Callable[[], Array] | None = None,
        downloads: bool = False,
    ) -> None:
        """`room` gives the message's place on the device, if that is not the pool's present level."""
        self._decoder, self._backend, self._compressed, self._room = decoder, decoder.backend, compressed, room
        self._header = header = compressed.header
        self._time_bin_cut, self._downloads, configured = steering.time_bin_cut, downloads, decoder.configured
        self.conditions = header.conditions.completed_by(configured, header.tracks > 0, steering.of_run)

    def load(self, piece: Slice) -> Chain[Decoded]:
        backend, arrays, self._timer = self._backend, self._compressed.arrays, StageTimer(self._backend)
        with self._timer.stage("upload and checks"):
            self._stored = structs_of(self._compressed.on_device(backend).__getitem__)
            self._compressed.check_for_kernels()  # While the copies run, and ahead of every kernel.
            unattached_counts = np.pad(arrays["nSliceRowClusters"], (0, ROWS - self._header.rows))
            first_of_track = backend.upload(starts_of(arrays["nTrackClusters"]))
            first_unattached = backend.upload(starts_of(unattached_counts))
            first_of_row = backend.upload(np.append(unattached_counts, 0).astype(np.int32))
        return Chain(partial(self._decode, first_of_track, first_unattached, first_of_row))

    def collect(self, piece: Slice, output: Decoded, take_memory: TakeMemory) -> None:
        self._total = total = int(self._backend.download(output.total)[0])
        self._cut = int(self._backend.download(output.uncut_total)[0]) - total if output.uncut_total else 0
        if self._downloads:
            self.message = take_memory(output.message.size)[: message_size(total)]
            self._timer.resume()
            with self._timer.stage("download"):
                self._backend.fetch_into(output.message[: len(self.message)], self.message)
        try:
            self._compressed.check_residuals()  # While the copy runs.
        finally:
            self._backend.wait()

    def result(self) -> Report:
        dropped = self._header.clusters - self._total - self._cut
        if dropped * _TOLERATED_ONE_IN > self._header.clusters and not self._decoder.allows_dropped:
            raise FormatError(self._explain(dropped))
        return Report(self._total, dropped, self._timer.milliseconds(), self._cut)

    def _decode(self, first_of_track: Array, first_unattached: Array, first_of_row: Array) -> Decoded:
        """`first_of_row` comes with each row's unattached clusters, and becomes the scan of all."""
        backend, model, header, timer = self._backend, self._decoder.model, self._header, self._timer
        kernels, stored, tiles = model.kernels, self._stored, -(-header.attached // TILE)
        has_differences, size = int(bool(header.modes & Modes.DIFFERENCES)), message_size(header.clusters)
        message = backend.empty(size, np.uint8) if self._room is None else self._room()
        decoded = Decoded(message, first_of_row[ROWS:])
        with backend.pool.level():
            positions, next_free = backend.empty(header.attached, _POSITION), backend.empty(ROWS, np.int32)
            with timer.stage("track model"):
                detector, tracks = model.detector(self.conditions), (first_of_track, stored.starts, stored.residuals)
                kernels.follow_tracks(header.tracks, detector, has_differences, *tracks, positions)
            with timer.stage("attached"):
                kernels.count_attached(tiles, TILE, positions, first_of_row)
                exclusive_scan(backend, first_of_row, ROWS)
                kernels.open_rows(ROWS, first_of_row, first_unattached, decoded.counts, next_free)
                kernels.place_attached(tiles, TILE, positions, stored.attached, next_free, decoded.clusters)
        with timer.stage("unattached"):
            left_over = (first_unattached, stored.steps, stored.unattached)
            kernels.place_unattached(ROWS, has_differences, *left_over, first_of_row, decoded.clusters)
        with timer.stage("sort"), backend.pool.level():
            kernels.sort_rows(ROWS, first_of_row, decoded.clusters, backend.empty(header.clusters, CLUSTER))
        if self._time_bin_cut is None:
            return decoded
        with timer.stage("time-bin cut"):
            return self._cut_rows(decoded, first_of_row, min(self._time_bin_cut * STEPS_PER_UNIT, 2**TIME_BITS))

    def _cut_rows(self, decoded: Decoded, first_of_row: Array, end_time: int) -> Decoded:
        backend, kernels = self._backend, self._decoder.model.kernels
        first_kept = backend.empty(ROWS + 1, np.int32)
        kernels.count_before(ROWS, end_time, first_of_row, decoded.clusters, decoded.counts, first_kept)
        with backend.pool.level():
            exclusive_scan(backend, first_kept, ROWS)
            kept = backend.empty(self._header.clusters, CLUSTER)
            kernels.copy_rows(ROWS, first_of_row, decoded.clusters, first_kept, kept)
            kernels.copy_rows(ROWS, first_kept, kept, first_kept, decoded.clusters)
        return Decoded(decoded.message, first_kept[ROWS:], decoded.total)

    def _explain(self, dropped: int) -> str:
        def origin(name: str, key: str) -> str:
            if getattr(self._header.conditions, name) != NOT_RECORDED:
                return "the data"
            return "the conditions" if getattr(self._decoder.configured, name) == NOT_RECORDED else key

        used, field_origin, time_origin = self.conditions, origin("bz", FIELD_KEY), origin("max_time_bin", TIME_KEY)
        return (
            f"the track model drops {dropped:,} of its {self._header.clusters:,} clusters, more than one in "
            f"{_TOLERATED_ONE_IN:,}, so many others are likely wrong. Either the data is damaged, or it was not "
            f"encoded with the field of {used.bz:.7g} kG (from {field_origin}) and the last time bin "
            f"{used.max_time_bin} (from {time_origin}). To keep the rest as O2 does, give a workflow "
            "--allow-dropped-clusters, or TpcCodec allow_dropped_clusters=True."
        )
