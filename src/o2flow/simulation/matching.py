"""Lets the truth judge tracks whose clusters were made anew, from a sample's digits or its CTF.

Such a cluster stands for the sample's nearest one on its chip and in its frame. So no label is needed, and a cluster
that the clusterer loses still counts against the efficiency.
"""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np

from o2flow.errors import UserError
from o2flow.io.labels import ClusterLabels
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile
from o2flow.its.files.track_file import TrackEntry, read_tracks
from o2flow.its.frames import frame_times
from o2flow.its.records import Clusters, Reconstruction, Records, cluster_fields
from o2flow.messages.table import Table
from o2flow.simulation.digitizer import CHIP_SHIFT, expand, pixel_fields, pixel_keys
from o2flow.simulation.pixels import Integers
from o2flow.simulation.truth import PLACE, Truth, rows_of_timeframe


def has_places(truth: Truth) -> bool:
    """Whether the sample has digits, so that its clusters can be made anew."""
    return f"cluster_{PLACE[0]}" in truth


def in_terms_of_truth(
    truth: Truth, timeframe: int, clusters: Clusters | None, result: Reconstruction
) -> Reconstruction:
    """Its tracks then name the sample's clusters in place of these, and its vertices the sample's frames."""
    if clusters is None or not has_places(truth):
        return result
    rows = rows_of_timeframe(truth, timeframe)
    own = {name: truth[f"cluster_{name}"][rows] for name in ("rof", *PLACE)}
    times, first_of_time = np.unique(own["bc"], return_index=True)
    rof_of_time = dict(zip(times.tolist(), own["rof"][first_of_time].tolist(), strict=True))
    rof = np.array([rof_of_time.get(time, -1) for time in frame_times(clusters.frames).tolist()], np.int64)
    is_used = result.track_clusters >= 0
    used = result.track_clusters[is_used]
    if (used >= len(clusters.compact)).any() or (result.vertices["frame"] >= len(rof)).any():
        raise UserError(f"the tracks of timeframe {timeframe} were not made from the clusters that come with them")
    nearest = _nearest(_keys(clusters, rof)[used], pixel_keys(own["rof"], own["chip"], own["column"], own["row"]))
    if (nearest < 0).any():
        raise UserError(f"the tracks of timeframe {timeframe} use clusters on chips where the sample has none")
    track_clusters, vertices = result.track_clusters.copy(), Table.joined([result.vertices])
    track_clusters[is_used], vertices["frame"] = nearest, rof[result.vertices["frame"]]
    return replace(result, track_clusters=track_clusters, vertices=vertices)


def frames_of_clusters(clusters: Clusters) -> Integers:
    """-1 for a cluster in none."""
    frame = np.full(len(clusters.compact), -1)
    for number, (first, count) in enumerate(clusters.frames[["first", "count"]].tolist()):
        frame[first : first + count] = number
    return frame


def _keys(clusters: Clusters, rof: Integers) -> Integers:
    """A cluster in no frame, or in none of the sample's, has a negative key."""
    frame = np.append(rof, -1)[frames_of_clusters(clusters)]
    row, column, _ = cluster_fields(clusters.compact["data"])
    return pixel_keys(frame, clusters.compact["chip"], column, row)


def _nearest(keys: Integers, known: Integers) -> Integers:
    """For each key, the index of the nearest known one of its frame and chip, or -1."""
    order = np.argsort(known, kind="stable")
    known, order = np.append(known[order], np.iinfo(np.int64).max), np.append(order, -1)
    place = np.searchsorted(known, keys)
    nearest = np.where(known[place] == keys, order[place], -1)
    moved = np.flatnonzero(nearest < 0)
    first, end = (np.searchsorted(known, (keys[moved] >> CHIP_SHIFT) + step << CHIP_SHIFT) for step in (0, 1))
    owner, candidate = expand(end - first, first)
    (*_, column, row), (*_, its_column, its_row) = pixel_fields(keys[moved[owner]]), pixel_fields(known[candidate])
    by_distance = np.lexsort(((column - its_column) ** 2 + (row - its_row) ** 2, owner))
    best = by_distance[np.diff(owner, prepend=-1) != 0]
    nearest[moved[owner[best]]] = order[candidate[best]]
    return nearest


def check_clusters(layers: Records, track_clusters: Records, timeframe: int) -> None:
    """`layers` has those of the timeframe's clusters."""
    track, layer = np.nonzero(track_clusters >= 0)
    cluster = track_clusters[track, layer]
    if (cluster >= len(layers)).any() or (layers[cluster] != layer).any():
        raise UserError(
            f"the tracks of timeframe {timeframe} use clusters that the sample does not have. "
            "If those were made anew, their file must be named, or lie beside the tracks"
        )


def with_clusters(
    truth: Truth | None, tracks: Path, named: Path | None = None, tree_name: str = "o2sim"
) -> Iterator[tuple[TrackEntry, Clusters | None]]:
    """A track file's entries. If the sample has digits, their clusters come from the named file, or the one beside."""
    may_be_new = truth is not None and has_places(truth)
    return (
        (entry, clusters) for entry, clusters, _ in with_their_clusters(tracks, named, tree_name, may_be_new, False)
    )


def with_their_clusters(
    tracks: Path, named: Path | None, tree_name: str, takes_clusters: bool, needs_labels: bool
) -> Iterator[tuple[TrackEntry, Clusters | None, ClusterLabels | None]]:
    if named and not takes_clusters:
        raise UserError(f"{named} is of use only with O2's kinematics, or the truth of a sample that has digits")
    path = named or tracks.parent / CLUSTER_FILE_NAME
    if needs_labels and not named and not path.exists():
        raise UserError(f"O2's kinematics need the MC labels of the clusters: name their file, since {path} is missing")
    with ClusterFile(path) if named or (takes_clusters and path.exists()) else nullcontext() as file:
        for number, entry in enumerate(read_tracks(tracks, tree_name)):
            if file is None:
                yield entry, None, None
                continue
            place, clusters = _clusters_of(entry, number, file)
            yield entry, clusters, file.read_labels(place) if needs_labels else None


def _clusters_of(entry: TrackEntry, number: int, file: ClusterFile) -> tuple[int, Clusters]:
    """A file that was written with the tracks has their order. One that was read has their timeframes' counters."""
    times = frame_times(entry.reconstruction.track_frames)
    for candidate in (number % len(file), entry.tf_counter % len(file)) if len(file) else ():
        if np.array_equal(frame_times((clusters := file.read(candidate)).frames), times):
            return candidate, clusters
    raise UserError(
        f"{file.path} does not have the readout frames of the tracks of timeframe {entry.tf_counter}: "
        "name the file of the clusters that they were made from"
    )
