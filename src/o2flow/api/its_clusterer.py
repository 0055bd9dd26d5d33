"""The ITS clusterer, without a workflow."""

import os
import warnings

from o2flow.api.arguments import Keys, check_device, conditions_url, key_texts
from o2flow.api.its_clusters import ItsClusters, packed, timing_of, unpacked
from o2flow.compute.backends import open_backend
from o2flow.devices.its.clusterer_conditions import make_clusterer
from o2flow.devices.its.clustering_specs import CLUSTERER
from o2flow.errors import UserError
from o2flow.framework.conditions.contents import ConditionContents
from o2flow.its.clustering.clusterer import Clusterer
from o2flow.its.clustering.settings import SQUASHING, check_keys
from o2flow.threads import thread_count


class ItsClusterer:
    """Clusters a CTF's clusters anew, to the same bits as its-clusterer. Keep one for many timeframes.

    conditions: a folder of snapshots, or a CCDB server's URL; by default $ALICEO2_CCDB_LOCALCACHE, else ./ccdb.
    squash: True joins pixels that stay fired with their first frame, as production does. False leaves the choice to
        the keys and the conditions; O2's defaults then mask such pixels.
    keys: O2's keys of ITSClustererParam and ITSAlpideParam, such as {"ITSClustererParam.maxSOTMUS": 12}.
    device: "cpu", "cuda" or "hip".

    It raises UserError for bad input, a bad setting or a missing GPU. It warns of huge clusters, and of frames and
    clusters that it has left out.
    """

    def __init__(
        self,
        conditions: str | os.PathLike[str] | None = None,
        *,
        squash: bool = True,
        keys: Keys | None = None,
        device: str = "cpu",
    ) -> None:
        check_device(device)
        self._keys = (SQUASHING if squash else {}) | key_texts(keys)
        if foreign := [key for key in self._keys if not key.startswith(CLUSTERER.key_prefixes)]:
            raise UserError(f"{foreign[0]} is no key of the clusterer, whose keys begin with {CLUSTERER.key_prefixes}")
        for key in check_keys(self._keys):
            warnings.warn(f"{key} has no effect on the clusterer", stacklevel=2)
        self._conditions = ConditionContents(conditions_url(conditions), CLUSTERER.conditions)
        self._backend = open_backend(device, thread_count())
        self._latest: tuple[dict[str, bytes], Clusterer] | None = None

    def cluster(self, clusters: ItsClusters) -> ItsClusters:
        """Return the new clusters. As in O2, a frame that had none gets no record."""
        timing, backend = timing_of(clusters), self._backend
        contents = self._conditions.at(timing)
        if not self._latest or self._latest[0] != contents:
            self._latest = contents, make_clusterer(backend, contents, self._keys)
        made = self._latest[1].start(packed(clusters, backend), None, timing.first_orbit)(backend.host_bytes)
        for remark, count in made.remarks.items():
            warnings.warn(f"timeframe {timing.tf_counter}: {count} {remark}", stacklevel=2)
        return unpacked(made.clusters, timing)
