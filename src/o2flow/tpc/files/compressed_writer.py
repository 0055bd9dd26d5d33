"""Writes compressed timeframes: any number to a ROOT file, or one to a flat message or an .npz."""

from pathlib import Path
from typing import Any

import numpy as np

from o2flow.io.access import writing
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.writer import Lists, RootWriter
from o2flow.tpc.codec.compressed import CompressedClusters
from o2flow.tpc.codec.header import ARRAYS, FIELDS
from o2flow.tpc.files.compressed_file import COMPRESSED_FORMAT


class CompressedTreeWriter(RootWriter):
    def __init__(self, path: Path, tree_name: str = "tpcrec", provenance: Provenance = VERSION_ONLY) -> None:
        super().__init__(path, COMPRESSED_FORMAT, provenance)
        self._tree_name = tree_name
        no_fields = {name: np.empty(0, dtype) for name, dtype in FIELDS.items()}
        self.declare(
            tree_name, no_fields | {name: Lists([], np.empty(0, dtype)) for name, (dtype, _) in ARRAYS.items()}
        )

    def write(self, compressed: CompressedClusters) -> None:
        fields = {name: value.reshape(1) for name, value in compressed.header.fields().items()}
        arrays = {name: Lists([len(values)], values) for name, values in compressed.arrays.items()}
        self.extend(self._tree_name, fields | arrays)


def write_flat(path: Path, compressed: CompressedClusters) -> None:
    with writing(path):
        path.write_bytes(compressed.message.data)


def write_npz(path: Path, compressed: CompressedClusters, provenance: Provenance = VERSION_ONLY) -> None:
    members: dict[str, Any] = {**COMPRESSED_FORMAT.labels(provenance), **compressed.members()}
    with writing(path), path.open("wb") as stream:
        np.savez(stream, **members)
