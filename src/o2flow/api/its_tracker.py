"""The ITS tracker, without a workflow."""

import os
import warnings

import awkward

from o2flow.api.arguments import Keys, check_device, conditions_url, its_settings, key_texts
from o2flow.api.arrays import FOUR_MOMENTUM, PLACE, by_timeframe, records
from o2flow.api.its_clusters import ItsClusters, packed, timing_of
from o2flow.api.refits import point_columns, refitted_columns, space_points
from o2flow.api.track_arrays import Point, refer_to_point, track_tables
from o2flow.api.vertexing import warn_of_idle_keys
from o2flow.barrel.hosted import ChainedTracker
from o2flow.barrel.primary.settings import KEY_PREFIXES
from o2flow.barrel.settings import Step, chain_settings
from o2flow.devices.its.conditions import ConditionsReader
from o2flow.errors import UserError
from o2flow.its.clustering.decoding import Decoder
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.idle_keys import conditions_warnings, key_warnings
from o2flow.its.records import Annotations, Conditions, Records
from o2flow.its.tracker import open_tracker_backend

_VERTEXED = ("collisions", "associations")


class ItsTracker:
    """Finds vertices and tracks, to the same bits as o2flow-its-reco-workflow. Keep one for many timeframes.

    conditions: a folder of snapshots, or a CCDB server's URL; by default $ALICEO2_CCDB_LOCALCACHE, else ./ccdb.
    mode: "async", the quicker "sync", or "cosmics"; by default that of ITSCATrackerParam.trackingMode, or else "async".
    beam_type: "pp" or "PbPb", which chooses the vertexer's cuts; by default the conditions tell, or else the data.
    keys: O2's keys of the tracker and of pvertexer, such as {"ITSCATrackerParam.nThreads": 8}.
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
        texts = key_texts(keys)
        warn_of_idle_keys(texts)
        of_tracker = {key: value for key, value in texts.items() if not key.startswith(KEY_PREFIXES)}
        self._settings = settings = its_settings(mode, beam_type, of_tracker)
        for text in key_warnings(settings):
            warnings.warn(text, stacklevel=2)
        self._reader = ConditionsReader(conditions_url(conditions))
        self._tracker = ChainedTracker(
            open_tracker_backend(device, settings), settings, chain_settings([Step.COLLISIONS], texts)
        )
        self._conditions: Conditions | None = None

    def track(self, clusters: ItsClusters, *, vertex: Point | None = None) -> awkward.Record:
        """Return one timeframe of what read_tracks gives, with the same meaning of `vertex`."""
        timing, backend = timing_of(clusters), self._tracker.backend
        conditions = self._conditions_of(clusters)
        finish = self._tracker.start_chain(packed(clusters, backend), False, timing.first_orbit, _VERTEXED)
        result, report, products = finish(backend.host_bytes)
        for text in filter(None, (*report.warnings(), report.error)):
            warnings.warn(f"timeframe {timing.tf_counter}: {text}", stacklevel=2)
        entry = TrackEntry(*timing[:3], result, annotations=Annotations(frame_flags=report.frame_flags))
        tables = track_tables(entry, conditions.bz, *(products.tables[name] for name in _VERTEXED))
        refer_to_point(tables["tracks"], result.tracks["inner"], conditions.bz, vertex)
        return by_timeframe(tables)[0]

    def positions(self, clusters: ItsClusters) -> awkward.Array:
        """Return each cluster's place as a vector, so that a track's `clusters` are indices into the result.

        Beside x, y and z it has layer, pixels, sigma_rphi, sigma_z, and alpha, the azimuth of its chip's normal.
        """
        return records(point_columns(self._space_points(clusters)), PLACE)

    def refit(self, timeframe: awkward.Record, clusters: ItsClusters, particle: str) -> awkward.Array:
        """Return all tracks of a timeframe of `track` or read_tracks, fitted to their clusters as another particle.

        clusters: those in which the tracks were found.
        particle: electron, muon, pion, kaon, proton, deuteron, triton, helium3 or alpha.

        pt, eta and phi are those at the collision, since a slow particle loses much on its way to the first cluster.
        Each track keeps its vertex. No cut applies, so chi2 can be compared. It is NaN where a fit fails, as is pt.
        """
        if not isinstance(timeframe, awkward.Record) or not {"tracks", "vertices", "bz"} <= set(timeframe.fields):
            raise UserError("the timeframe must be one record of read_tracks, such as read_tracks(path)[0]")
        given = self._conditions_of(clusters), timeframe, self._space_points(clusters), particle
        return records(refitted_columns(self._tracker.backend, self._settings, *given), FOUR_MOMENTUM)

    def _conditions_of(self, clusters: ItsClusters) -> Conditions:
        if (conditions := self._reader.at(timing_of(clusters))) is not self._conditions:
            self._tracker.set_conditions(conditions)
            self._conditions = conditions
            for text in conditions_warnings(self._settings, conditions):
                warnings.warn(text, stacklevel=3)
        return conditions

    def _space_points(self, clusters: ItsClusters) -> Records:
        backend, conditions = self._tracker.backend, self._conditions_of(clusters)
        return space_points(backend, Decoder(backend, conditions, self._tracker.model), packed(clusters, backend))
