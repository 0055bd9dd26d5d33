"""tpc-cluster-encoder: clusters and their tracks in, compressed clusters out."""

from o2flow.compute.backend import Backend
from o2flow.devices.common.inputs import check_layouts, naming_timeframe
from o2flow.devices.tpc.messages import cluster_input
from o2flow.devices.tpc.specs import tpc_settings
from o2flow.framework.device import Arrays, Context, Processor
from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.tpc.backends import open_tpc_backend
from o2flow.tpc.clusters import TRACK_COLUMNS, Tracks
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.codec.modes import Modes
from o2flow.tpc.keys import MODES_KEY


class EncoderDevice(Processor):
    def __init__(self, context: Context, backend: Backend | None = None) -> None:
        """A device that hosts this one lends it its back end."""
        settings = tpc_settings(context.options, context.key_values)
        backend = backend or open_tpc_backend(settings, context.lane)
        log.info("TPC clusters are encoded with compression modes %d on %s", settings.modes, backend.description)
        if settings.modes & Modes.TRUNCATION:
            log.info("Charges and widths are rounded to their leading bits, as %s asks", MODES_KEY)
        self._encoder = Encoder(backend, settings.modes, settings.conditions)
        self._output_memory = context.output_memory

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        tracks = Tracks(**{name: inputs[name] for name in TRACK_COLUMNS if name in inputs})
        with naming_timeframe(timing):
            check_layouts(inputs, TRACK_COLUMNS)
            compressed = self._encoder.encode(cluster_input(inputs), tracks, self._output_memory)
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
