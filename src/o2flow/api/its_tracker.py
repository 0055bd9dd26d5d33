"""The ITS tracker, without a workflow."""

import os
import warnings

import awkward
import numpy as np

from o2flow.api.arguments import Keys, check_device, conditions_url, its_settings
from o2flow.api.its_clusters import ItsClusters, packed
from o2flow.api.track_arrays import Point, as_awkward
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.idle_keys import conditions_warnings, key_warnings
from o2flow.its.records import Annotations, Conditions
from o2flow.its.tracker import Tracker, open_tracker_backend


class ItsTracker:
    """Finds vertices and tracks, to the same bits as o2flow-its-reco-workflow. Keep one for many timeframes.

    conditions: a folder of snapshots, or a CCDB server's URL; by default $ALICEO2_CCDB_LOCALCACHE, else ./ccdb.
    mode: "async", the quicker "sync", or "cosmics"; by default that of ITSCATrackerParam.trackingMode, or else "async".
    beam_type: "pp" or "PbPb", which chooses the vertexer's cuts; by default the conditions tell, or else the data.
    keys: O2's keys, such as {"ITSCATrackerParam.nThreads": 8}.
    device: "cpu", "cuda" or "hip".

    It raises UserError for bad input, a bad setting, a missing GPU, or many clusters that give almost no tracks. It
    warns of keys without effect, of dead parts, and of noise and frames that it has left out.
    """

    def __init__(
        self,
        conditions: str | os.PathLike[str] | None = None,
        *,
        mode: str | None = None,
        beam_type: str | None = None,
        keys: Keys | None = None,
        device: str = "cpu",
    ) -> None:
        check_device(device)
        self._settings = settings = its_settings(mode, beam_type, keys)
        for text in key_warnings(settings):
            warnings.warn(text, stacklevel=2)
        self._reader = ConditionsReader(conditions_url(conditions))
        self._tracker = Tracker(open_tracker_backend(device, settings), settings)
        self._conditions: Conditions | None = None

    def track(self, clusters: ItsClusters, *, vertex: Point | None = None) -> awkward.Record:
        """Return one timeframe of what read_tracks gives, with the same meaning of `vertex`."""
        timing = clusters.timing
        if (conditions := self._reader.at(timing)) is not self._conditions:
            self._tracker.set_conditions(conditions)
            self._conditions = conditions
            for text in conditions_warnings(self._settings, conditions):
                warnings.warn(text, stacklevel=2)
        result, report = self._tracker.run(packed(clusters, self._tracker.backend), first_orbit=timing.first_orbit)
        for text in filter(None, (*report.warnings(), report.error)):
            warnings.warn(f"timeframe {timing.tf_counter}: {text}", stacklevel=2)
        annotations = Annotations(frame_flags=report.frame_flags, bz=np.array([conditions.bz], np.float32))
        return as_awkward([TrackEntry(*timing[:3], result, annotations=annotations)], vertex)[0]
