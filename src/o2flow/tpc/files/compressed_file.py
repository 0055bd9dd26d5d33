"""Compressed timeframes: any number in a ROOT file, O2's or ours, or one as a flat message or an .npz of members."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, UserError
from o2flow.io.access import open_regular_file, reading, writing
from o2flow.io.formats import Format
from o2flow.io.npz_file import open_npz
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.layouts import stored_layouts
from o2flow.io.root.objects import read_object
from o2flow.io.root.reading import find_branch, raw_bytes
from o2flow.io.root.tree_file import OpenFile, TreeFile
from o2flow.io.root.vector_reader import ListReader
from o2flow.io.root.writer import Branches, Lists, Objects, RootWriter
from o2flow.io.root_layout import RootLayout
from o2flow.io.sidecars import check_by_sidecar
from o2flow.tpc.clusters import CONDITIONS
from o2flow.tpc.codec.compressed import FLAT_HEADER, CompressedClusters, read_flat_header
from o2flow.tpc.codec.conditions import NOT_RECORDED
from o2flow.tpc.codec.header import ARRAYS, FIELDS, Header, check_members

COMPRESSED_FILE_NAME = "tpc-compclusters.root"
COMPRESSED_FORMAT = Format("tpc-compressed-clusters", 1, also_read=(2,))
O2_COMPRESSED_FORMAT = Format(COMPRESSED_FORMAT.name, 2)

_SUFFIXES = {b"root": ".root", b"PK\x03\x04": ".npz"}
_O2_CLASS = "o2::tpc::CompressedClustersROOT"
_O2_BRANCH_NAME = "TPCCompClusters"
_FLATDATA_ORDER = [list(ARRAYS)[at] for at in (0, 1, 2, 7, 8, *range(14, 21), *range(3, 7), *range(9, 14), 21, 22)]
_MOST_FLATDATA_BYTES = (1 << 30) - 1024  # with room for the counters and the basket's own header
_NPY_HEADER_BYTES, _WIDEST_NUMBER_BYTES = 4096, 8


def open_compressed(
    path: str | Path, tree_name: str = "tpcrec", branch_name: str | None = None
) -> "CompressedTree | CompressedTimeframe":
    """The first bytes tell the kind of file. A flat message has none of its own, so there the name decides."""
    path = Path(path)
    with reading(path), open_regular_file(path) as stream:
        kind = _SUFFIXES.get(stream.read(4), path.suffix.lower())
        if kind == ".root":
            return CompressedTree(path, tree_name, branch_name)
        if branch_name:
            raise FormatError(f"it is no ROOT file, so it has no branch {branch_name!r}")
        check_by_sidecar(path)
        compressed = _read_npz(stream) if kind == ".npz" else _read_flat(stream)
        compressed.check()
        return CompressedTimeframe(compressed)


class CompressedTimeframe(OpenFile):
    """A file of one timeframe, already read."""

    def __init__(self, compressed: CompressedClusters) -> None:
        self._entries, self._resources = [compressed], ExitStack()
        self._resources.callback(self._entries.clear)

    def __len__(self) -> int:
        return len(self._entries)

    def read(self, entry: int) -> CompressedClusters:
        return self._entries[entry]


class CompressedTree(TreeFile):
    """O2's layout has an object in each entry. That of columns has a branch for each of the object's members."""

    def __init__(self, path: Path, tree_name: str, branch_name: str | None) -> None:
        self._object_name, self._may_be_ours = f"{branch_name or _O2_BRANCH_NAME}_0", not branch_name
        super().__init__(path, COMPRESSED_FORMAT, tree_name)

    def _find_branches(self, tree: Any) -> None:
        if self._may_be_ours and "nTracks" in tree:
            self._branches = {name: ListReader(find_branch(tree, name)) for name in (*FIELDS, *ARRAYS)}
            return
        objects = find_branch(tree, self._object_name)
        if objects.typename != _O2_CLASS:
            raise FormatError(f"branch {self._object_name!r} holds {objects.typename}, not {_O2_CLASS}")
        self._branches = {self._object_name: ListReader(objects, raw_bytes())}
        self._layouts = (*stored_layouts(tree.file), *O2_CLASSES)

    def read(self, entry: int) -> CompressedClusters:
        with self._reading(entry):
            compressed = self._read_object(entry) if len(self._branches) == 1 else self._read_columns(entry)
            compressed.check()
            return compressed

    def _read_columns(self, entry: int) -> CompressedClusters:
        header = Header.from_members(lambda name: self._branches[name][entry])
        return CompressedClusters.gather(header, lambda name: self._branches[name][entry])

    def _read_object(self, entry: int) -> CompressedClusters:
        data = self._branches[self._object_name][entry].data
        version = Cursor(data, _O2_CLASS).sized(_O2_CLASS).integer(2)
        if version != 3:  # No streamer tells the order of the arrays inside flatdata.
            raise FormatError(f"its {_O2_CLASS} has class version {version}, and o2flow reads version 3")
        stored = read_object(data, _O2_CLASS, self._layouts)
        lacking = {name: NOT_RECORDED for name in CONDITIONS.names or () if name not in stored}  # before December 2022
        header = Header.from_fields(lacking | {name: stored.number(name) for name in FIELDS if name not in lacking})
        flatdata, sizes, names = stored.numbers("flatdata"), header.sizes(), _FLATDATA_ORDER
        if len(flatdata) != sum(sizes.values()):
            raise FormatError(f"its flatdata has {len(flatdata)} bytes, but its counters need {sum(sizes.values())}")
        parts = dict(zip(names, np.split(flatdata, np.cumsum([sizes[name] for name in names])[:-1]), strict=True))
        return CompressedClusters.gather(header, lambda name: parts[name].view(ARRAYS[name][0]))


def _read_flat(stream: BinaryIO) -> CompressedClusters:
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    head = np.fromfile(stream, np.uint8, FLAT_HEADER.itemsize)
    read_flat_header(head, size)  # Refuses another kind of file before all of it is read.
    stream.seek(0)
    total = int(head.view(FLAT_HEADER)["totalDataSize"][0])
    return CompressedClusters(np.fromfile(stream, np.uint8, max(total, len(head))))


def _read_npz(stream: BinaryIO) -> CompressedClusters:
    with open_npz(stream, COMPRESSED_FORMAT) as archive:
        check_members(archive)

        def member(name: str, length: int, counter: str) -> NDArray[Any]:
            """An archive can unpack to a thousand times its size."""
            unpacked = archive.zip.getinfo(f"{name}.npy").file_size
            if unpacked > _NPY_HEADER_BYTES + _WIDEST_NUMBER_BYTES * length:
                raise FormatError(f"{name} has {unpacked} bytes, but {counter} is {length}")
            return np.asarray(archive[name])

        header = Header.from_members(lambda name: member(name, 1, "its number of values"))
        lengths = header.lengths()
        return CompressedClusters.gather(header, lambda name: member(name, lengths[name], ARRAYS[name][1]))


class CompressedTreeWriter(RootWriter):
    def __init__(
        self,
        path: Path,
        tree_name: str = "tpcrec",
        provenance: Provenance = VERSION_ONLY,
        layout: RootLayout = RootLayout.COLUMNS,
    ) -> None:
        super().__init__(path, O2_COMPRESSED_FORMAT if layout == RootLayout.O2 else COMPRESSED_FORMAT, provenance)
        self._tree_name, self._entry = tree_name, object_branches if layout == RootLayout.O2 else _column_branches
        self.declare(tree_name, self._entry(CompressedClusters(np.zeros(FLAT_HEADER.itemsize, np.uint8))))

    def write(self, compressed: CompressedClusters) -> None:
        self.extend(self._tree_name, self._entry(compressed))


def _column_branches(compressed: CompressedClusters) -> Branches:
    fields = {name: value.reshape(1) for name, value in compressed.header.fields().items()}
    return fields | {name: Lists([len(values)], values) for name, values in compressed.arrays.items()}


def object_branches(compressed: CompressedClusters) -> Branches:
    header = compressed.header
    if (size := sum(header.sizes().values())) > _MOST_FLATDATA_BYTES:
        raise UserError(
            f"{header.clusters:,} compressed clusters take {size:,} bytes, and O2's layout has them in one ROOT "
            "object, which holds 1 GiB. Write a CTF, or give --root-layout columns"
        )
    members = header.fields() | {
        "flatdataSize": size,
        "flatdata": [compressed.arrays[name] for name in _FLATDATA_ORDER],
    }
    return {f"{_O2_BRANCH_NAME}_0": Objects(_O2_CLASS, [members], O2_CLASSES, is_split=False)}


def write_flat(path: Path, compressed: CompressedClusters) -> None:
    with writing(path):
        path.write_bytes(compressed.message.data)


def write_npz(path: Path, compressed: CompressedClusters, provenance: Provenance = VERSION_ONLY) -> None:
    members: dict[str, Any] = {**COMPRESSED_FORMAT.labels(provenance), **compressed.members()}
    with writing(path), path.open("wb") as stream:
        np.savez(stream, **members)
