"""o2_secondary_vertex.root: the V0s of each timeframe. Their indices are rows of the vertex file and the track file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.barrel.checks import check_v0s
from o2flow.barrel.files.columns import TREE_NAME, Collection, CollectionReader, VertexFile, VertexWriter
from o2flow.barrel.files.o2_vertices import v0_vectors
from o2flow.barrel.v0.records import V0
from o2flow.errors import FormatError
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.writer import Branches, Lists
from o2flow.io.root_layout import RootLayout
from o2flow.its.records import MAX_CLUSTERS
from o2flow.messages.table import Table

SECONDARY_VERTEX_FILE_NAME, SECONDARY_VERTEX_FORMAT = "o2_secondary_vertex.root", Format("v0s", 1)

_V0S = Collection(
    "V0",
    V0,
    {"positive": "posTrack", "negative": "negTrack", "fitted_as": "fittedAs"}
    | {f"{side}_p{axis}": f"{side[:3]}P{axis}" for side in ("positive", "negative") for axis in "xyz"}
    | {"daughter_distance": "daughterDistance", "cos_pointing": "cosPointing", "pointing_chi2": "pointingChi2"}
    | {"decay_length": "decayLength", "armenteros_alpha": "armenterosAlpha", "armenteros_qt": "armenterosQt"}
    | {f"mass_{name.lower()}": f"mass{name}" for name in ("K0S", "Lambda", "AntiLambda", "Photon")},
    small=("type", "hypotheses", "fitted_as"),
)


@dataclass(frozen=True)
class V0Entry:
    tf_counter: int
    first_orbit: int
    run_number: int
    v0s: Table  # V0
    why_dropped: str | None = None


class V0Writer(VertexWriter):
    def __init__(
        self, path: str | Path, provenance: Provenance = VERSION_ONLY, root_layout: str = RootLayout.COLUMNS
    ) -> None:
        super().__init__(path, SECONDARY_VERTEX_FORMAT, provenance, root_layout)

    def write(self, entry: V0Entry, vertices: int) -> None:
        """With the number of primary vertices. Keeps no reference to it."""
        self._add(entry, lambda: self._branches(entry.v0s, vertices))

    def _branches(self, v0s: Table, vertices: int) -> Branches:
        return {**(v0_vectors(v0s, vertices) if self._has_classes else {}), _V0S.name: Lists.of(_V0S.stored(v0s))}

    def _blank(self) -> Branches:
        return self._branches(Table.empty(0, V0), 0)


class V0File(VertexFile):
    def __init__(self, path: str | Path) -> None:
        super().__init__(path, SECONDARY_VERTEX_FORMAT, TREE_NAME)

    def _find_branches(self, tree: Any) -> None:
        super()._find_branches(tree)
        self._reader = CollectionReader(tree, _V0S)

    def read(self, entry: int) -> V0Entry:
        with self._reading(entry):
            v0s = self._reader.read(entry)
            if (np.diff(v0s["vertex"].astype(np.int64), prepend=0) < 0).any():
                raise FormatError("its V0s are not in the order of their primary vertices")
            self._check(check_v0s, v0s, MAX_CLUSTERS, MAX_CLUSTERS)
            return V0Entry(*self._timing(entry), v0s, self._why_dropped(entry))
