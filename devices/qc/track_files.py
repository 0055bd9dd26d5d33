"""The timeframes of finished track files, of the ITS or the TPC, with the clusters that belong to them."""

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import UserError
from o2flow.framework.log import log
from o2flow.io.labels import ClusterLabels
from o2flow.io.root.reading import root_directory, stored_format
from o2flow.its.files.track_file import TrackEntry, read_tracks
from o2flow.its.records import Clusters
from o2flow.messages.headers import Timing
from o2flow.qc.staves import FIRST_CHIPS, LAYERS
from o2flow.simulation.matching import with_their_clusters
from o2flow.simulation.truth_source import TruthSource
from o2flow.tpc.clusters import starts_of
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.tpc.files.o2_tracks import TRACKS as O2_TRACKS
from o2flow.tpc.files.track_file import TRACK_FORMAT, TREE_NAME, TrackFile
from o2flow.tpc.files.track_file import TrackEntry as TpcEntry

_CHECKED_TRACKS = 256

Entries = Iterator[tuple[TrackEntry, Clusters | None, ClusterLabels | None]]


class Timeframe(NamedTuple):
    """The arguments of Feeder.add."""

    entry: TrackEntry | None = None
    clusters: Clusters | None = None
    labels: ClusterLabels | None = None
    vertexing: None = None
    tpc: TpcEntry | None = None

    @property
    def timing(self) -> Timing:
        if self.entry:
            return Timing(self.entry.tf_counter, self.entry.first_orbit, self.entry.run_number)
        assert self.tpc
        return self.tpc.timing


def has_tpc_tracks(path: Path, tree_name: str | None = None) -> bool:
    with root_directory(path) as directory:
        if stored := stored_format(directory):
            return stored.startswith(TRACK_FORMAT.name)
        return (name := tree_name or TREE_NAME) in directory and O2_TRACKS in directory[name]


def timeframes_of(its: Entries | None, tpc: Iterator[TpcEntry] | None) -> Iterator[Timeframe]:
    """Two files must have the same timeframes in the same order. O2's are numbered by their place."""
    for number, (of_its, of_tpc) in enumerate(itertools.zip_longest(its or (), tpc or ())):
        timeframe = Timeframe(*of_its or ())._replace(tpc=of_tpc)
        if its and tpc:
            if not (of_its and of_tpc):
                shorter = "TPC" if of_its else "ITS"
                raise UserError(f"the {shorter}'s tracks end after {number} timeframe(s), and the other's go on")
            if (one := timeframe.timing.tf_counter) != (other := of_tpc.timing.tf_counter):
                raise UserError(f"entry {number} is timeframe {one} of the ITS's tracks, but {other} of the TPC's")
        yield timeframe


def tpc_entries(tracks: Path, named: Path | None, tree_name: str | None = None) -> Iterator[TpcEntry]:
    """O2's own file lacks the numbers of clusters. They come from those named, or from those beside it if they fit."""
    with ExitStack() as files:
        file, clusters = files.enter_context(TrackFile(tracks, tree_name or TREE_NAME)), None
        path = named or tracks.with_name(CLUSTER_FILE_NAME)
        is_usable = path.exists()
        for number in range(len(file)):
            entry = file.read(number)
            if named or (entry.row_counts is None and is_usable):
                clusters = files.enter_context(ClusterFile(path)) if clusters is None else clusters
                misfit = f"entry {number} of {tracks} was not made from the clusters of {path}"
                if is_usable := number < len(clusters) and _fits(entry, counts := clusters.read_counts(number)):
                    entry = _with_counts(entry, counts)
                elif named:
                    raise UserError(misfit)
                else:
                    log.warning("From here on, the TPC's occupancy is left out: %s", misfit)
            yield entry


def _fits(entry: TpcEntry, counts: NDArray[np.uint32]) -> bool:
    if entry.row_counts is None:
        return bool((entry.tracks.clusters < counts[entry.tracks.rows]).all())
    return np.array_equal(entry.row_counts, counts)


def _with_counts(entry: TpcEntry, counts: NDArray[np.uint32]) -> TpcEntry:
    if entry.row_counts is not None:
        return entry
    indices = entry.tracks.clusters + starts_of(counts)[entry.tracks.rows]
    return replace(entry, tracks=replace(entry.tracks, clusters=indices), row_counts=counts)


def file_entries(
    tracks: Path, truth: TruthSource | None, named: Path | None = None, tree_name: str = "o2sim"
) -> Entries:
    """Clusters that just lie beside the tracks may be others'. Unless the truth needs them, they are then left out."""
    if truth and truth.takes_clusters:
        yield from truth.entries(tracks, named, tree_name)
        return
    done = 0
    try:
        for entry, clusters, _ in with_their_clusters(
            tracks, named, tree_name, takes_clusters=True, needs_labels=False
        ):
            if clusters is not None:
                _check_are_theirs(entry, clusters)
            done += 1
            yield entry, clusters, None
    except UserError as error:
        if named:
            raise
        for number, entry in enumerate(read_tracks(tracks, tree_name, slice(done, None))):
            if not number:
                log.warning("From timeframe %d on, there are no chip maps and residuals: %s", entry.tf_counter, error)
            yield entry, None, None


def _check_are_theirs(entry: TrackEntry, clusters: Clusters) -> None:
    used = entry.reconstruction.track_clusters[:, :LAYERS]
    used = used[:: len(used) // _CHECKED_TRACKS + 1]
    rows, layers = used[used >= 0], np.nonzero(used >= 0)[1]
    chips = clusters.compact["chip"]
    if (rows >= len(chips)).any() or (np.searchsorted(FIRST_CHIPS, chips[rows], "right") - 1 != layers).any():
        raise UserError(f"the tracks of timeframe {entry.tf_counter} were not made from the cluster file's clusters")
