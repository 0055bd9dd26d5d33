"""The names that `o2flow` exports. Each is a promise to users."""

from o2flow.api.its_clusterer import ItsClusterer
from o2flow.api.its_clusters import ItsClusters, read_its_clusters
from o2flow.api.its_tracker import ItsTracker
from o2flow.api.propagator import Propagator
from o2flow.api.tpc_clusters import TpcClusters, TpcTracks, read_tpc_clusters, read_tpc_compressed
from o2flow.api.tpc_codec import TpcCodec
from o2flow.api.track_arrays import read_tracks
from o2flow.errors import UserError
from o2flow.track.field import Field
from o2flow.track.state import TrackFailure

__all__ = [
    "Field",
    "ItsClusterer",
    "ItsClusters",
    "ItsTracker",
    "Propagator",
    "TpcClusters",
    "TpcCodec",
    "TpcTracks",
    "TrackFailure",
    "UserError",
    "read_its_clusters",
    "read_tpc_clusters",
    "read_tpc_compressed",
    "read_tracks",
]
