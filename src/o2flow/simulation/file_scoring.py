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
from o2flow.simulation.truth_source import TruthSource
from o2flow.simulation.vertex_scoring import VertexScore, score_vertexing, tally_vertexing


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
