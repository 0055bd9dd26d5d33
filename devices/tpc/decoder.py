"""tpc-cluster-decoder: compressed clusters in, sorted clusters out."""

from collections.abc import Callable
from functools import cache, partial

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.host_memory import HostBuffer
from o2flow.compute.memory import OutOfMemoryError
from o2flow.compute.overlap import Finish, Overlap
from o2flow.compute.slices import RefusedTimeframeError
from o2flow.ctf.tpc_on_gpu import GpuEntropyDecoder
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.common.overlap_log import log_overlap
from o2flow.devices.tpc.half_decoded import start_half_decoded
from o2flow.devices.tpc.limit_log import warn_of_limit
from o2flow.devices.tpc.messages import cluster_outputs
from o2flow.devices.tpc.specs import ALLOW_DROPPED, CLUSTERS, LONG_COLUMNS, tpc_settings
from o2flow.devices.tpc.steering import SteeringSource
from o2flow.errors import UserError
from o2flow.framework.device import Arrays, Context, OverlappingProcessor
from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.tpc.backends import open_tpc_backend
from o2flow.tpc.clusters import ClustersByRow, NativeClusters, first_difference
from o2flow.tpc.codec.compressed import CompressedArrays, CompressedClusters
from o2flow.tpc.codec.decoder import Decoder, Report, Steering

_Result = tuple[NativeClusters | None, Report]
Sequel = Callable[[Timing, ClustersByRow], Arrays]  # It may be called again for a timeframe that it has given up.


class DecoderDevice(OverlappingProcessor):
    def __init__(self, context: Context, backend: Backend | None = None, sequel: Sequel | None = None) -> None:
        """A device that hosts this one lends it its back end, and may take the clusters where they lie."""
        settings = tpc_settings(context.options, context.key_values)
        takes_words = LONG_COLUMNS[0] in context.spec.inputs
        self._is_hosted = backend is not None
        may_overlap = context.may_overlap and not self._is_hosted and not takes_words
        backend = backend or open_tpc_backend(settings, context.lane)
        log.info("TPC clusters are decoded on %s", backend.description)
        allows_dropped = context.options[ALLOW_DROPPED.name]
        make_decoder = partial(Decoder, configured=settings.conditions, allows_dropped=allows_dropped)
        self._decoder = first = make_decoder(backend)
        self._decoders = Overlap(backend, lambda own: first if own is backend else make_decoder(own), may_overlap)
        self._sequel, self._pool = sequel, backend.pool
        self._entropy_decoder = GpuEntropyDecoder(backend, context.spec.holds) if takes_words else None
        if takes_words:
            log.info("It also entropy-decodes the long columns, of up to %d timeframes at a time", context.spec.holds)
        else:
            log_overlap(self._decoders)
        self._context = context
        self.downloads = context.options["verify"] or any(context.is_consumed(spec.binding) for spec in CLUSTERS)
        self._on_cpu = cache(lambda: make_decoder(open_backend("cpu", settings.threads)))
        self._host_room = HostBuffer()
        self._clusters = self._dropped = self._timeframes_with_drops = self._cut = 0
        self._steering = SteeringSource(context, settings)

    def has_room(self) -> bool:
        """On a back end that is lent, only entropy decoding runs ahead, since it has pools of its own."""
        if self._entropy_decoder:
            return self._entropy_decoder.has_room()
        return not self._is_hosted and self._decoders.has_room()

    def start(self, timing: Timing, inputs: Arrays) -> Callable[[], Arrays]:
        if self._entropy_decoder and "long_columns" in inputs:
            return start_half_decoded(self._entropy_decoder, inputs, lambda whole: self._start(timing, whole)())
        with naming_timeframe(timing):
            check_layouts(inputs, {"compressed": "u1"})
            compressed = CompressedClusters(inputs["compressed"])
        if self._entropy_decoder or self._sequel:  # The back end's own pool serves each as it finishes.
            return lambda: self._start(timing, compressed)()
        return self._start(timing, compressed)

    def finish(self) -> None:
        if self._cut:
            log.info("In all, the time-bin cut has left out %d of %d clusters", self._cut, self._clusters)
        if self._dropped:
            log.warning(
                "In all, the track model has dropped %d of %d clusters, in %d timeframe(s)",
                self._dropped,
                self._clusters,
                self._timeframes_with_drops,
            )

    def _start(self, timing: Timing, compressed: CompressedArrays) -> Callable[[], Arrays]:
        with naming_timeframe(timing):
            steering = self._steering.of(timing, compressed.header)
        if self._sequel:
            return partial(self._with_sequel, self._sequel, timing, compressed, steering)
        start = Decoder.start if self.downloads else Decoder.start_on_device
        finish: Finish[_Result] = self._decoders.start(lambda decoder: start(decoder, compressed, steering))
        return partial(self._alone, timing, compressed, steering, finish)

    def _alone(
        self, timing: Timing, compressed: CompressedArrays, steering: Steering, finish: Finish[_Result]
    ) -> Arrays:
        with naming_timeframe(timing):
            return self._outputs(timing, compressed, steering, *finish(self._context.output_memory))

    def _with_sequel(self, sequel: Sequel, timing: Timing, compressed: CompressedArrays, steering: Steering) -> Arrays:
        """The decoder works on whole timeframes. One that passes the limit stays on the host, for the sequel to cut."""
        take_memory = self._context.output_memory if self.downloads else None

        def on_device() -> tuple[NativeClusters | None, Report, Arrays]:
            with self._decoder.on_device(compressed, take_memory, steering) as (clusters, native, report):
                return native, report, sequel(timing, clusters)

        with naming_timeframe(timing):
            try:
                native, report, further = self._pool.run(on_device, 0)
            except (OutOfMemoryError, RefusedTimeframeError):
                if self._pool.limit is None:
                    raise
                warn_of_limit(timing, self._pool.limit, "decoded")
                native, report = self._on_cpu().decode(compressed, take_memory or self._host_room.take, steering)
                further = sequel(timing, ClustersByRow(native.counts, native.clusters, native.conditions))
            outputs = self._outputs(timing, compressed, steering, native if self.downloads else None, report)
        return {**outputs, **further}

    def _outputs(
        self,
        timing: Timing,
        compressed: CompressedArrays,
        steering: Steering,
        native: NativeClusters | None,
        report: Report,
    ) -> Arrays:
        if self._context.options["verify"] and native:
            on_cpu, _ = self._on_cpu().decode(compressed, self._host_room.take, steering)
            if difference := first_difference({"the GPU": native, "the CPU": on_cpu}):
                raise UserError(f"--verify has failed: {difference}")
            log.info("Verified: all %d clusters are the same on the GPU and the CPU", len(native.clusters))
        self._clusters += compressed.header.clusters
        self._cut += report.cut
        if cut := steering.time_bin_cut:
            log.info("Timeframe %d: %d clusters from time bin %d on are cut", timing.tf_counter, report.cut, cut)
        if report.dropped:
            self._dropped += report.dropped
            self._timeframes_with_drops += 1
            log.warning(
                "Timeframe %d: %d of %d clusters are dropped, because the track model fails ahead of them",
                timing.tf_counter,
                report.dropped,
                compressed.header.clusters,
            )
        log.info("Event has %d TPC Clusters, 0 TRD Tracklets", report.clusters)
        self._context.note_counts({"TPC clusters": report.clusters})
        self._context.note_stage_times({f"TPC {name}": time for name, time in report.milliseconds.items()})
        stages = ", ".join(f"{name} {time:.2f}" for name, time in report.milliseconds.items())
        log.info("TPC decoding completed in: %.2f ms (%s)", sum(report.milliseconds.values()), stages)
        return cluster_outputs(native) if native else {}
