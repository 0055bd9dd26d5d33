"""The names that `o2flow` exports. Each is a promise to users."""

from o2flow.api.aod_files import iterate_aod, read_aod
from o2flow.api.its_clusterer import ItsClusterer
from o2flow.api.its_clusters import ItsClusters, read_its_clusters
from o2flow.api.its_tracker import ItsTracker
from o2flow.api.propagator import Propagator, propagate
from o2flow.api.reconstruction import reconstruct
from o2flow.api.tpc_clusters import TpcClusters, TpcTracks, read_tpc_clusters, read_tpc_compressed
from o2flow.api.tpc_codec import TpcCodec
from o2flow.api.tpc_points import TpcLocator, TpcPoints
from o2flow.api.tpc_track_arrays import iterate_tpc_tracks, read_tpc_tracks
from o2flow.api.tpc_tracker import TpcTracker
from o2flow.api.track_arrays import iterate_tracks, read_tracks
from o2flow.api.vertex_files import iterate_v0s, iterate_vertices, read_v0s, read_vertices
from o2flow.api.vertexing import find_collisions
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
    "TpcLocator",
    "TpcPoints",
    "TpcTracker",
    "TpcTracks",
    "TrackFailure",
    "UserError",
    "find_collisions",
    "iterate_aod",
    "iterate_tpc_tracks",
    "iterate_tracks",
    "iterate_v0s",
    "iterate_vertices",
    "propagate",
    "read_aod",
    "read_its_clusters",
    "read_tpc_clusters",
    "read_tpc_compressed",
    "read_tpc_tracks",
    "read_tracks",
    "read_v0s",
    "read_vertices",
    "reconstruct",
]
