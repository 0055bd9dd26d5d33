"""tpc-cluster-encoder: clusters and their tracks in, compressed clusters out."""

from dataclasses import replace
from functools import cache, partial

from o2flow.compute.backend import Backend
from o2flow.compute.backends import open_backend
from o2flow.compute.memory import OutOfMemoryError
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.tpc.limit_log import warn_of_limit
from o2flow.devices.tpc.messages import cluster_input
from o2flow.devices.tpc.specs import tpc_settings
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.tpc.backends import open_tpc_backend
from o2flow.tpc.clusters import TRACK_COLUMNS, ClustersByRow, Tracks
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.keys import MODES_KEY
from o2flow.tpc.tracking.records import TpcTracks


class EncoderDevice(Processor):
    def __init__(self, context: Context, backend: Backend | None = None) -> None:
        """A device that hosts this one lends it its back end."""
        settings = tpc_settings(context.options, context.key_values)
        backend = backend or open_tpc_backend(settings, context.lane)
        log.info("TPC clusters are encoded with compression modes %d on %s", settings.modes, backend.description)
        log.info("Every cluster is kept, as with O2's GPU_rec_tpc.rejectionStrategy=0")
        if settings.modes & Modes.TRUNCATION:
            log.info("Charges and widths are rounded to their leading bits, as %s asks", MODES_KEY)
        make_encoder = partial(Encoder, modes=settings.modes, configured=settings.conditions)
        self._encoder, self._backend = make_encoder(backend), backend
        self._on_cpu = cache(lambda: make_encoder(open_backend("cpu", settings.threads)))
        self._output_memory = context.output_memory

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        tracks = Tracks(**{name: inputs[name] for name in TRACK_COLUMNS if name in inputs})
        with naming_timeframe(timing):
            check_layouts(inputs, TRACK_COLUMNS)
            return _outputs(self._encoder.encode(cluster_input(inputs), tracks, self._output_memory), tracks)

    def behind_tracker(self, timing: Timing, clusters: ClustersByRow, tracks: TpcTracks) -> Arrays:
        """The encoder works on whole timeframes. The tracker may have cut one that passes the limit."""
        try:
            return _outputs(self._encoder.encode(clusters, tracks, self._output_memory), tracks)
        except OutOfMemoryError:
            if (limit := self._backend.pool.limit) is None:
                raise
        warn_of_limit(timing, limit, "encoded")
        on_host = replace(clusters, clusters=self._backend.to_host(clusters.clusters))
        return _outputs(self._on_cpu().encode(on_host, tracks, self._output_memory), tracks)


def _outputs(compressed: CompressedClusters, tracks: Tracks | TpcTracks) -> Arrays:
    header = compressed.header
    log.info(
        "Encoded %d clusters: %d on %d tracks, and %d unattached, of which %d were given on tracks",
        header.clusters,
        header.attached,
        header.tracks,
        header.unattached,
        len(tracks.clusters) - header.attached,
    )
    return {"compressed": compressed.message}
