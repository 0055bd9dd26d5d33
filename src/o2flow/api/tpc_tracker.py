"""The TPC tracker, without a workflow."""

import os
import warnings
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import awkward

from o2flow.api.arguments import Keys, check_device, key_texts, logged_warnings
from o2flow.api.arrays import by_timeframe
from o2flow.api.sources import ANY_CTF, COMPRESSED, Source, files_of, kind_of
from o2flow.api.tpc_clusters import (
    FIRST_TIMEFRAME,
    TpcClusters,
    as_columns,
    as_compressed,
    as_records,
    compressed_timeframes,
    timings_from,
)
from o2flow.api.tpc_codec import Losses
from o2flow.api.tpc_conditions import TpcConditions, correction_options
from o2flow.api.tpc_track_arrays import tpc_track_tables
from o2flow.compute.backends import open_backend
from o2flow.compute.memory import OutOfMemoryError
from o2flow.compute.slices import RefusedTimeframeError
from o2flow.devices.tpc import specs
from o2flow.devices.tpc.tracking_conditions_specs import KEY_PREFIXES
from o2flow.errors import UserError
from o2flow.io.access import reading
from o2flow.io.labels import ClusterLabels
from o2flow.messages.headers import Timing
from o2flow.tpc.backends import open_tpc_backend
from o2flow.tpc.cluster_order import in_order
from o2flow.tpc.clusters import ClustersByRow, NativeClusters
from o2flow.tpc.codec.compressed import CompressedArrays
from o2flow.tpc.codec.conditions import NOT_RECORDED, Conditions
from o2flow.tpc.codec.decoder import Decoder
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.tpc.files.compressed_file import COMPRESSED_FILE_NAME
from o2flow.tpc.files.track_file import TrackEntry
from o2flow.tpc.keys import DROP_KEY
from o2flow.tpc.labels import label_tracks
from o2flow.tpc.settings import make_settings, tracking_settings
from o2flow.tpc.tracking.records import TpcTracks
from o2flow.tpc.tracking.tracker import Tracker, TrackingConditions
from o2flow.track.field import Field

_FIELD_FILE = "o2sim_grpMagField.root"


class TpcTracker:
    """Finds TPC tracks, to the same bits as o2flow-tpc-reco-workflow. Keep one for many timeframes.

    conditions: a folder of snapshots, or a CCDB server's URL; by default $ALICEO2_CCDB_LOCALCACHE, else ./ccdb. They
        give the field, and may give the drift and the maps of distortions.
    field: a Field, in place of that of the conditions.
    shifts: a table of shifts, in place of their maps.
    lumi_type, lumi_mode: how the maps are scaled, as by --lumi-type and --corrmap-lumi-mode.
    keys: O2's keys, such as {"TPCGasParam.DriftV": 2.62}.
    device: "cpu", "cuda" or "hip"; by default that of GPU_global.deviceType, or else "cpu".
    allow_dropped_clusters: as for a TpcCodec.

    It raises UserError for bad input, a bad setting, a missing GPU, or a map that it cannot apply. It warns of keys
    without effect, of clusters that decoding leaves out, and of data that has recorded another field.
    """

    def __init__(
        self,
        conditions: str | os.PathLike[str] | None = None,
        *,
        field: Field | None = None,
        shifts: str | os.PathLike[str] | None = None,
        lumi_type: int = 0,
        lumi_mode: int = 0,
        keys: Keys | None = None,
        device: str | None = None,
        allow_dropped_clusters: bool = False,
    ) -> None:
        if device is not None:
            check_device(device)
        texts = key_texts(keys)
        self._settings = make_settings(device, {key: texts[key] for key in texts if not key.startswith(KEY_PREFIXES)})
        options = {"gpu-device": device, specs.VERIFY.name: False}  # as a device that decodes has them
        options |= correction_options(shifts, lumi_type, lumi_mode)
        for key in specs.check_tracker_settings(options, texts):
            warnings.warn(f"the key {key} has no effect", stacklevel=2)
        self._tracking = tracking_settings(texts)
        if self._tracking.drops_failed_timeframes:
            raise UserError(f"the key {DROP_KEY} is only for workflows")
        self._place, self._losses = conditions, Losses()
        self._source = TpcConditions(conditions, options, texts, field)
        self._backend = open_tpc_backend(self._settings, lane=0)
        decoding = self._settings.conditions, allow_dropped_clusters
        self._decoder = Decoder(self._backend, *decoding)
        self._on_cpu = cache(lambda: Decoder(open_backend("cpu", self._settings.threads), *decoding))
        self._conditions: TrackingConditions | None = None

    def track(self, clusters: TpcClusters | Mapping[str, Any]) -> awkward.Record:
        """Return one timeframe of what read_tpc_tracks gives.

        clusters: TpcClusters in any order within their rows, into which the tracks' `clusters` then point. Or
            compressed ones, as read_tpc_compressed gives them. Those are decoded on the device and stay there, and the
            indices point into what `decode` gives.
        """
        if isinstance(clusters, TpcClusters):
            return self._track(clusters.timing, as_records(clusters, self._backend))
        return self._track(*self._compressed(clusters))

    def decode(self, compressed: Mapping[str, Any]) -> TpcClusters:
        """Return the clusters that `track` sees. Unlike a TpcCodec, it obeys a cut in time that the conditions have."""
        timing, arrays = self._compressed(compressed)
        with logged_warnings():
            native, report = self._decoder.decode(arrays, steering=self._source.for_decoding(timing, arrays.header))
        self._losses.warn_of(report)
        return as_columns(native, timing)

    def track_files(
        self,
        path: Source,
        *,
        start_time: int | None = None,
        start_orbit: int = 0,
        ctf_dict: str | os.PathLike[str] = "ccdb",
    ) -> Iterator[awkward.Record]:
        """Yield the tracks of each timeframe in files of clusters or compressed clusters, or in CTFs.

        The arguments are those of read_tpc_compressed. Tracks get MC labels if their clusters have them. As for
        `o2flow reco`, a o2sim_grpMagField.root beside a file is its field, unless the tracker was given one.
        """
        timings = timings_from(start_time, start_orbit)
        for name in files_of(path, CLUSTER_FILE_NAME, ANY_CTF, COMPRESSED_FILE_NAME):
            field_file = beside if (beside := Path(name).with_name(_FIELD_FILE)).is_file() else None
            if kind_of(name) in COMPRESSED:
                for timing, compressed in compressed_timeframes(name, "tpcrec", timings, ctf_dict, self._place):
                    yield self._track(timing, compressed, field_file)
                continue
            with ClusterFile(name) as file:
                for entry in range(len(file)):
                    native = file.read(entry, self._backend.host_bytes)[0]
                    labels = file.read_labels(entry, native.counts) if file.has_labels else None
                    yield self._track(timings(None), native, field_file, labels)

    def _compressed(self, members: Mapping[str, Any]) -> tuple[Timing, CompressedArrays]:
        if not isinstance(members, Mapping):
            raise UserError(
                "the clusters must be those of one timeframe, such as next(read_tpc_clusters(path)), "
                f"not a {type(members).__name__}"
            )
        with reading("the compressed clusters"):
            return getattr(members, "timing", FIRST_TIMEFRAME), as_compressed(members, self._backend)

    def _track(
        self,
        timing: Timing,
        given: NativeClusters | ClustersByRow | CompressedArrays,
        field_file: Path | None = None,
        labels: ClusterLabels | None = None,
    ) -> awkward.Record:
        with logged_warnings():
            conditions = self._use(self._source.for_tracking(timing, field_file))
            if isinstance(given, CompressedArrays):
                _compare_fields(given.header.conditions, conditions.field)
                tracks, row_counts = self._decode_and_track(timing, given)
            else:
                _compare_fields(given.conditions, conditions.field)
                tracks, row_counts = self._backend.pool.run(lambda: self._sort_and_track(given), 0), given.counts
        assumed = conditions.field.central, conditions.drift.velocity, conditions.drift.offset
        entry = TrackEntry(timing, tracks, row_counts, label_tracks(tracks, labels) if labels else None, *assumed)
        return by_timeframe(tpc_track_tables(entry))[0]

    def _use(self, conditions: TrackingConditions) -> TrackingConditions:
        if conditions is not self._conditions:
            self._tracker = Tracker(self._backend, self._tracking.tuning(conditions.field.central))
            self._tracker.set_conditions(conditions)
            self._conditions = conditions
        return conditions

    def _sort_and_track(self, given: NativeClusters | ClustersByRow) -> TpcTracks:
        with in_order(self._backend, given) as ordered:
            tracks = self._tracker.track(ordered.clusters, self._backend.host_bytes)[0]
            ordered.renumber(tracks)
        return tracks

    def _decode_and_track(self, timing: Timing, compressed: CompressedArrays) -> tuple[TpcTracks, Any]:
        steering, pool = self._source.for_decoding(timing, compressed.header), self._backend.pool

        def on_device() -> tuple[Any, Any, TpcTracks]:
            with self._decoder.on_device(compressed, steering=steering) as (clusters, _, report):
                return clusters, report, self._tracker.track(clusters, self._backend.host_bytes)[0]

        try:
            clusters, report, tracks = pool.run(on_device, 0)
        except (OutOfMemoryError, RefusedTimeframeError):
            if pool.limit is None:
                raise
            warnings.warn(f"the timeframe passes the limit of {pool.limit} bytes, so the host decodes it", stacklevel=4)
            clusters, report = self._on_cpu().decode(compressed, steering=steering)
            tracks = self._tracker.track(clusters, self._backend.host_bytes)[0]
        self._losses.warn_of(report)
        return tracks, clusters.counts


def _compare_fields(recorded: Conditions, field: Field) -> None:
    if recorded.bz != NOT_RECORDED and abs(recorded.bz - field.central) > 0.05 * abs(recorded.bz) + 0.02:
        warnings.warn(
            f"the data has recorded a field of {recorded.bz:.3g} kG, but is tracked with {field.central:.3g} kG",
            stacklevel=4,
        )
