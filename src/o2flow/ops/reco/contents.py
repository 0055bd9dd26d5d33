"""What an input file holds, by its content and not by its name. A sound local one needs neither numpy nor uproot."""

import struct
import textwrap
from enum import Enum
from pathlib import Path
from typing import NamedTuple

from o2flow.ctf.detectors import DETECTORS_BRANCH, detectors_in
from o2flow.errors import UserError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.formats import PROVENANCE_KEY
from o2flow.io.names import for_log, is_url
from o2flow.io.root.stored_file import StoredFile
from o2flow.io.root.stored_tree import StoredTree


class Kind(Enum):
    CTF = "CTFs"
    ITS_CLUSTERS = "ITS clusters"
    ITS_DIGITS = "ITS digits"
    TPC_COMPRESSED = "compressed TPC clusters"
    TPC_CLUSTERS = "decoded TPC clusters"


_COMPRESSED_SUFFIXES = (".flat", ".npz")
_CTF_TREE = "ctf"
# By tree, and by a branch of O2's layout or of the columns.
_KINDS = {
    ("o2sim", b"ITSClusterComp"): Kind.ITS_CLUSTERS,
    ("o2sim", b"ITSDigit"): Kind.ITS_DIGITS,
    ("tpcrec", b"TPCCompClusters"): Kind.TPC_COMPRESSED,
    ("tpcrec", b"nAttachedClusters"): Kind.TPC_COMPRESSED,
    ("tpcrec", b"TPCClusterNative"): Kind.TPC_CLUSTERS,
    ("tpcrec", b"TPCCluster_"): Kind.TPC_CLUSTERS,
}
_TRACKS = {("o2sim", b"ITSTrack"): "ITS tracks", ("tpcrec", b"TPCTrack"): "TPC tracks"}


class Contents(NamedTuple):
    kind: Kind
    runs: frozenset[int] = frozenset()  # of a CTF
    detectors: frozenset[tuple[str, ...]] = frozenset()  # each set that a timeframe of a CTF has


def contents_of(name: str) -> Contents:
    """Raises UserError for a file that is damaged, or of no use."""
    if is_url(name):
        return _of_opened_ctf(name)
    if name.lower().endswith(_COMPRESSED_SUFFIXES):
        return Contents(Kind.TPC_COMPRESSED)
    try:
        with reading(name), open_regular_file(Path(name)) as stream:
            file = StoredFile.of_stream(stream)
            if file.class_of(_CTF_TREE) == "TTree":
                ctf = StoredTree(file, _CTF_TREE)
                runs, masks = _values(ctf, "run"), _values(ctf, DETECTORS_BRANCH)
                return Contents(Kind.CTF, runs, frozenset(tuple(detectors_in(mask)) for mask in masks))
            trees = {tree: file.record(tree).content for tree, _ in _KINDS if file.class_of(tree) == "TTree"}
    except UserError:
        return _of_opened_ctf(name)  # It checks more, and so names the damage better.
    for (tree, branch), kind in _KINDS.items():
        if branch in trees.get(tree, b""):
            return Contents(kind)
    tracks = (name for (tree, branch), name in _TRACKS.items() if branch in trees.get(tree, b""))
    held = next(tracks, None) or textwrap.shorten(", ".join(file.keys), 80) or "nothing"
    raise UserError(f"{for_log(name)} is no CTF, and has no clusters or digits: it holds {held}")


def is_ctf(path: Path) -> bool:
    try:
        return contents_of(str(path)).kind == Kind.CTF
    except UserError:
        return False


def is_derived(path: Path) -> bool:
    """Whether a workflow of o2flow has made this cluster file of digits or CTFs."""
    try:
        with reading(path), open_regular_file(path) as stream:
            return '"its-clusterer"' in (StoredFile.of_stream(stream).text(PROVENANCE_KEY) or "")
    except UserError:
        return False


def _values(tree: StoredTree, branch: str) -> frozenset[int]:
    stored, layout, _ = tree.branch(branch).numbers()
    return frozenset(value for (value,) in struct.iter_unpack(layout, stored))


def _of_opened_ctf(name: str) -> Contents:
    from o2flow.ctf.file import CtfFile  # needs numpy

    with CtfFile(name) as file:
        entries = range(len(file))
        runs = frozenset(file.timing(entry).run_number for entry in entries)
        return Contents(Kind.CTF, runs, frozenset(tuple(file.detectors(entry)) for entry in entries))
