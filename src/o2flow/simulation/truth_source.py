"""What every kind of truth offers, one timeframe at a time. truth_files.py opens them."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod.mc import Generated
from o2flow.io.labels import ClusterLabels
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import Clusters, Reconstruction
from o2flow.simulation.matching import with_their_clusters
from o2flow.simulation.tpc_truth import TpcTruth
from o2flow.simulation.truth import Truth


class Comparison(NamedTuple):
    """A timeframe's own rows of the truth, and its result in their terms.

    The particles include those without a cluster. If the truth has them, `particle_mother` counts among these.
    """

    truth: Truth
    timeframe: int  # as the truth numbers it
    result: Reconstruction


class TruthSource(ABC):
    files: tuple[Path, ...]  # All that it reads.
    has_kinematics: bool  # Whether it has directions and birthplaces, which `generated` needs.
    takes_clusters: bool  # Whether `compare` has a use for the tracks' clusters.
    needs_labels: bool  # Whether it works only with MC labels: `compare` with the clusters', `generated` the tracks'.

    @abstractmethod
    def compare(
        self, entry: TrackEntry, clusters: Clusters | None = None, labels: ClusterLabels | None = None
    ) -> Comparison: ...

    @abstractmethod
    def generated(self, entry: TrackEntry, clusters: Clusters | None = None) -> Generated:
        """Tracks without labels are labelled by their clusters, which must come along if they were made anew."""

    def tpc(self, tf_counter: int) -> TpcTruth | None:
        """None unless it knows the TPC's clusters."""
        return None

    def entries(
        self, tracks: Path, cluster_file: Path | None = None, tree_name: str = "o2sim"
    ) -> Iterator[tuple[TrackEntry, Clusters | None, ClusterLabels | None]]:
        """The arguments of `compare` for a track file. Its clusters are by default those beside it."""
        return with_their_clusters(tracks, cluster_file, tree_name, self.takes_clusters, self.needs_labels)


def foreign_layers(entry: TrackEntry, labelled_layers: NDArray[np.uint16] | None) -> NDArray[np.int64] | None:
    """From the layers on which each track has its label's particle, which a file of tracks does not keep."""
    if labelled_layers is None:
        return None
    has_cluster = entry.reconstruction.track_clusters >= 0
    return np.asarray(has_cluster @ (1 << np.arange(has_cluster.shape[1])) & ~labelled_layers.astype(np.int64))
