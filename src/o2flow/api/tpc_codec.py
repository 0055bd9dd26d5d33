"""The TPC's decoder and encoder, without a workflow."""

import warnings
from collections.abc import Mapping
from typing import Any

import awkward
from numpy.typing import NDArray

from o2flow.api.arguments import Keys, check_device, key_texts
from o2flow.api.tpc_clusters import FIRST_TIMEFRAME, TpcClusters, as_columns, as_compressed, as_records, as_tracks
from o2flow.api.tpc_track_arrays import for_encoder
from o2flow.devices.tpc.specs import check_codec_settings
from o2flow.io.access import reading
from o2flow.tpc.backends import open_tpc_backend
from o2flow.tpc.codec.decoder import Decoder, Report, Steering
from o2flow.tpc.codec.encoder import Encoder
from o2flow.tpc.settings import make_settings


class Losses:
    """The clusters that decoding has left out. With the totals, Python hides no warning as a repeat."""

    _dropped = _cut = 0

    def warn_of(self, report: Report) -> None:
        if report.cut:
            self._cut += report.cut
            warnings.warn(f"the time-bin cut leaves out {report.cut} clusters ({self._cut} in all)", stacklevel=3)
        if report.dropped:
            self._dropped += report.dropped
            warnings.warn(
                f"{report.dropped} clusters are dropped: the track model fails ahead of them ({self._dropped} in all)",
                stacklevel=3,
            )


class TpcCodec:
    """Decodes and encodes TPC clusters, to the same bits as o2flow-tpc-reco-workflow. Keep one for many timeframes.

    keys: O2's keys. The encoder is lossless, unless {"GPU_rec_tpc.compressionTypeMask": 7} asks for O2's rounding.
        The decoder leaves out the clusters from the time bin GPU_global.overrideTPCTimeBinCur on.
    device: "cpu", "cuda" or "hip"; by default that of GPU_global.deviceType, or else "cpu".
    allow_dropped_clusters: decode, as O2 does, also where the track model drops more than one cluster in 10,000.

    It raises UserError for bad input, a bad setting or a missing GPU. It warns of keys without effect, and counts in a
    warning any clusters that the track model drops, or that the time-bin cut leaves out.
    """

    def __init__(
        self, *, keys: Keys | None = None, device: str | None = None, allow_dropped_clusters: bool = False
    ) -> None:
        if device is not None:
            check_device(device)
        texts = key_texts(keys)
        settings = make_settings(device, texts)
        for key in check_codec_settings({"gpu-device": device}, texts):
            warnings.warn(f"the key {key} has no effect", stacklevel=2)
        backend = open_tpc_backend(settings, lane=0)
        self._decoder = Decoder(backend, settings.conditions, allow_dropped_clusters)
        self._encoder = Encoder(backend, settings.modes, settings.conditions)
        self._steering = Steering(settings.time_bin_cut)
        self._losses = Losses()

    def decode(self, compressed: Mapping[str, Any]) -> TpcClusters:
        """From O2's header fields and arrays by name, as read_tpc_compressed, encode or numpy.load give them."""
        with reading("the compressed clusters"):
            arrays = as_compressed(compressed, self._decoder.backend)
            native, report = self._decoder.decode(arrays, steering=self._steering)
        self._losses.warn_of(report)
        return as_columns(native, getattr(compressed, "timing", FIRST_TIMEFRAME))

    def encode(self, clusters: TpcClusters, tracks: awkward.Array | None = None) -> dict[str, NDArray[Any]]:
        """Return O2's header fields and arrays by name. Saved with numpy.savez, they are an --infile.

        tracks: those that a TpcTracker has found in these clusters, or some of them, in place of `clusters.tracks`.
        """
        followed = as_tracks(clusters.tracks) if tracks is None else for_encoder(tracks)
        return self._encoder.encode(as_records(clusters, self._decoder.backend), followed).members()
