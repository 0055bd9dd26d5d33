"""Scores a track file, with the vertices and V0s that belong to it."""

from contextlib import ExitStack
from pathlib import Path

from o2flow.barrel.files.primary_vertex_file import PRIMARY_VERTEX_FILE_NAME, PrimaryVertexFile, has_collisions
from o2flow.barrel.files.secondary_vertex_file import SECONDARY_VERTEX_FILE_NAME, V0File
from o2flow.errors import UserError
from o2flow.io.root.reading import root_directory, stored_format
from o2flow.its.files.track_file import TrackEntry
from o2flow.messages.table import Table
from o2flow.simulation.scoring import Score, score_tallies, tally_tracks
from o2flow.simulation.tpc_scoring import TpcScore, score_tpc, tally_tpc
from o2flow.simulation.truth_source import TruthSource
from o2flow.simulation.vertex_scoring import VertexScore, score_vertexing, tally_vertexing
from o2flow.tpc.files import track_file as tpc_tracks


def score_files(
    truth: TruthSource, tracks: Path, clusters: Path | None = None, min_pt: float | None = None
) -> tuple[Score, VertexScore | None]:
    """The vertices are in the track file or beside it, and the V0s beside it. Those of O2 lack what a score needs."""
    of_tracks, of_vertices = [], []
    with ExitStack() as files:
        own = tracks if has_collisions(tracks) else _beside(tracks, PRIMARY_VERTEX_FILE_NAME)
        vertices = files.enter_context(PrimaryVertexFile(own)) if own else None
        secondary = vertices is not None and _beside(tracks, SECONDARY_VERTEX_FILE_NAME)
        v0s = files.enter_context(V0File(secondary)) if secondary else None
        for number, (entry, its_clusters, labels) in enumerate(truth.entries(tracks, clusters)):
            if entry.tf_counter != number:
                raise UserError(
                    f"{tracks} has timeframe {entry.tf_counter} where {number} is due: scoring needs no gaps"
                )
            comparison = truth.compare(entry, its_clusters, labels)
            of_tracks.append(tally_tracks(comparison.truth, [(comparison.timeframe, comparison.result)], min_pt))
            if vertices is not None:
                pairs = None if v0s is None else _v0s_of(entry, v0s)
                of_vertices.append(tally_vertexing(comparison, *_vertices_of(entry, vertices), pairs))
    return score_tallies(of_tracks), score_vertexing(of_vertices) if own else None


def has_tpc_tracks(path: Path) -> bool:
    with root_directory(path) as directory:
        return tpc_tracks.TREE_NAME in directory


def score_tpc_file(truth: TruthSource, tracks: Path, min_pt: float | None = None) -> TpcScore:
    tallies = []
    with tpc_tracks.TrackFile(tracks) as file:
        for entry in map(file.read, range(len(file))):
            if (known := truth.tpc(counter := entry.timing.tf_counter)) is None:
                raise UserError(f"{truth.files[0]} has no truth of TPC clusters: `o2flow-sim --tpc` makes one that has")
            if entry.row_counts is None:
                raise UserError(f"{tracks} does not say how many clusters each row has, as the files of o2flow do")
            if (used := entry.row_counts.sum()) != (made := len(known.labels.first) - 1):
                raise UserError(
                    f"timeframe {counter} of {tracks} was made from {used:,} clusters, and the truth has {made:,}"
                )
            tallies.append(tally_tpc(known, entry.tracks, min_pt))
    return score_tpc(tallies)


def _beside(tracks: Path, name: str) -> Path | None:
    """If o2flow has written it, and the tracks too."""
    path = tracks.parent / name
    return path if path.exists() and _is_own(path) and _is_own(tracks) else None


def _is_own(path: Path) -> bool:
    with root_directory(path) as directory:
        return stored_format(directory) is not None


def _vertices_of(tracks: TrackEntry, file: PrimaryVertexFile) -> tuple[Table, Table]:
    entry = file.read(tracks.tf_counter) if tracks.tf_counter < len(file) else None
    if not entry or (entry.tf_counter, len(entry.associations)) != (
        tracks.tf_counter,
        len(tracks.reconstruction.tracks),
    ):
        raise _of_another_run(tracks, file.path)
    return entry.vertices, entry.associations


def _v0s_of(tracks: TrackEntry, file: V0File) -> Table:
    entry = file.read(tracks.tf_counter) if tracks.tf_counter < len(file) else None
    if not entry or entry.tf_counter != tracks.tf_counter:
        raise _of_another_run(tracks, file.path)
    if any((entry.v0s[side] >= len(tracks.reconstruction.tracks)).any() for side in ("positive", "negative")):
        raise _of_another_run(tracks, file.path)
    return entry.v0s


def _of_another_run(tracks: TrackEntry, path: Path) -> UserError:
    return UserError(f"{path} was not made from the tracks of timeframe {tracks.tf_counter}: move it away from them")
