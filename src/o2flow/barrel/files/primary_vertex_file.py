"""o2_primary_vertex.root: the collisions of each timeframe, and how each track passes its own."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.barrel.checks import check_collisions
from o2flow.barrel.files.columns import TREE_NAME, Collection, CollectionReader, VertexFile, VertexWriter
from o2flow.barrel.files.o2_vertices import primary_vertex_vectors
from o2flow.barrel.records import ASSOCIATION, BEAM, PRIMARY_VERTEX, AssociationFlag
from o2flow.errors import FormatError
from o2flow.io.formats import Format
from o2flow.io.labels import ClusterLabels, Labels, split_labels
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.reading import find_tree, root_directory, stored_format
from o2flow.io.root.vector_reader import Columns
from o2flow.io.root.writer import Branches, Lists
from o2flow.io.root_layout import RootLayout
from o2flow.its.files.track_file import TRACK_FORMAT, TrackEntry
from o2flow.its.labels import label_vertices
from o2flow.its.records import MAX_FRAMES, Records
from o2flow.messages.table import Table

PRIMARY_VERTEX_FILE_NAME, PRIMARY_VERTEX_FORMAT = "o2_primary_vertex.root", Format("primary-vertices", 1)

_VERTICES = Collection(
    "PrimaryVertex", PRIMARY_VERTEX, {"time": "timeMUS", "time_error": "timeErrorMUS", "frame": "rof"}
)
_ASSOCIATIONS = Collection(
    "ITSTrack",
    ASSOCIATION,
    {"vertex": "collision", "flags": "collisionFlags", "dca_xy": "dcaXY", "dca_z": "dcaZ", "dca_cov": "dcaCov"}
    | {name: f"{name}AtVertex" for name in ("pt", "eta", "phi")},
    small=("flags",),
)
_BEAM = Collection("Beam", BEAM, {"variance_x": "varianceX", "variance_y": "varianceY"})


@dataclass(frozen=True)
class PrimaryVertexEntry:
    tf_counter: int
    first_orbit: int
    run_number: int
    vertices: Table  # PRIMARY_VERTEX
    associations: Table  # ASSOCIATION, one for each track
    beam: Records  # One BEAM.
    track_labels: Labels | None = None  # The vertices' labels are made from them, so no file gives them back.
    why_dropped: str | None = None


def with_collisions(tracks: TrackEntry, collisions: PrimaryVertexEntry) -> TrackEntry:
    """For a track file that has all that the vertex file has."""
    return replace(tracks, further=_collections(replace(collisions, track_labels=tracks.labels)))


def has_collisions(path: str | Path, tree_name: str = TREE_NAME) -> bool:
    with root_directory(Path(path)) as directory:
        return f"n{_VERTICES.name}" in find_tree(directory, tree_name)


def _collections(entry: PrimaryVertexEntry) -> dict[str, Columns]:
    vertices, links = _VERTICES.stored(entry.vertices), entry.associations
    if (labels := entry.track_labels) is not None:
        if len(labels) != len(links):
            raise FormatError(f"{len(labels)} labels do not fit {len(links)} tracks")
        voters = np.flatnonzero(links["flags"] & AssociationFlag.CONTRIBUTOR).astype(np.int32)
        by_track = ClusterLabels(np.arange(len(labels) + 1, dtype=np.uint32), labels)
        own, purities = label_vertices(len(entry.vertices), links["vertex"][voters], voters, by_track)
        _, events, sources = split_labels(own)
        vertices |= {"mcEvent": events, "mcSource": sources, "mcPurity": purities}
    return {
        _VERTICES.name: vertices,
        _ASSOCIATIONS.name: _ASSOCIATIONS.stored(links),
        _BEAM.name: _BEAM.stored(Table.of(entry.beam)),
    }


class PrimaryVertexWriter(VertexWriter):
    def __init__(
        self, path: str | Path, provenance: Provenance = VERSION_ONLY, root_layout: str = RootLayout.COLUMNS
    ) -> None:
        super().__init__(path, PRIMARY_VERTEX_FORMAT, provenance, root_layout)

    def write(self, entry: PrimaryVertexEntry) -> None:
        """Keeps no reference to it."""
        self._add(entry, lambda: self._branches(entry))

    def _branches(self, entry: PrimaryVertexEntry) -> Branches:
        collections = _collections(entry)
        branches: dict[str, Any] = {name: Lists.of(columns) for name, columns in collections.items()}
        if not self._has_classes:
            return branches
        # O2's vector has the name of the collection, which itself names no branch.
        vectors = primary_vertex_vectors(entry.first_orbit, collections[_VERTICES.name], entry.associations)
        return vectors | {f"{name}_": columns for name, columns in branches.items()}

    def _blank(self) -> Branches:
        tables = Table.empty(0, PRIMARY_VERTEX), Table.empty(0, ASSOCIATION)
        return self._branches(PrimaryVertexEntry(0, 0, 0, *tables, np.zeros(1, BEAM)))


class PrimaryVertexFile(VertexFile):
    """Also a track file that `has_collisions`."""

    def __init__(self, path: str | Path, tree_name: str = TREE_NAME) -> None:
        with root_directory(Path(path)) as directory:
            is_of_tracks = str(stored_format(directory)).startswith(TRACK_FORMAT.name)
        super().__init__(path, TRACK_FORMAT if is_of_tracks else PRIMARY_VERTEX_FORMAT, tree_name)

    def _find_branches(self, tree: Any) -> None:
        super()._find_branches(tree)
        self._readers = [CollectionReader(tree, each) for each in (_VERTICES, _ASSOCIATIONS, _BEAM)]

    def read(self, entry: int) -> PrimaryVertexEntry:
        with self._reading(entry):
            vertices, associations, beam = (reader.read(entry) for reader in self._readers)
            self._check(check_collisions, vertices, associations, np.asarray(beam), len(associations), MAX_FRAMES)
            tables = vertices, associations, np.asarray(beam)
            return PrimaryVertexEntry(*self._timing(entry), *tables, why_dropped=self._why_dropped(entry))
