"""Local ROOT files through uproot: opening them, and finding and reading their branches.

uproot gets file objects and never a path, because it would read a colon or a URL scheme in a name as an instruction.
It takes half a second to import, so that waits until it is used: writers and most other devices never do.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import DTypeLike

from o2flow.errors import FormatError, UserError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.cut_files import warn_if_cut
from o2flow.io.formats import CUT_KEY, FORMAT_KEY, PROVENANCE_KEY
from o2flow.io.root.seal import CheckedStream, checked
from o2flow.io.root.stored_file import StoredFile


def raw_bytes() -> Any:
    """The interpretation that reads a branch's entries as they are stored."""
    import uproot

    return uproot.AsJagged(uproot.AsDtype("u1"))


def open_root(stream: BinaryIO) -> Any:
    """The top directory of a complete ROOT file. Nothing that is read from it is cached."""
    import uproot

    return uproot.open(checked(stream, check_whole_root(stream)), object_cache=None, array_cache=None)


def open_stored(stream: BinaryIO) -> StoredFile:
    """The same without uproot."""
    return StoredFile.of_stream(checked(stream, check_whole_root(stream)))


def check_seal(stream: BinaryIO) -> bool:
    """Reads the whole file. False if it has no seal."""
    source = checked(stream, check_whole_root(stream))
    if is_sealed := isinstance(source, CheckedStream):
        source.seek(0)
        while source.read(1 << 24):
            pass
    return is_sealed


def check_whole_root(stream: BinaryIO) -> int:
    """Returns its size, as its header has it."""
    size = stream.seek(0, os.SEEK_END)
    stream.seek(0)
    header = stream.read(20)
    if not header:
        raise FormatError("it is empty")
    if not header.startswith(b"root"):
        raise FormatError("it is not a ROOT file")
    has_wide_offsets = int.from_bytes(header[4:8]) >= 1_000_000
    full_size = int.from_bytes(header[12:20] if has_wide_offsets else header[12:16])
    if len(header) < 20 or size < full_size:
        raise FormatError(f"it is cut short after {size} bytes")
    return full_size


def stored_format(directory: Any) -> str | None:
    """None for a file that o2flow did not write."""
    return str(directory[FORMAT_KEY]) if FORMAT_KEY in directory else None


@contextmanager
def root_directory(path: Path) -> Iterator[Any]:
    """Whatever goes wrong inside is an error that names the file."""
    with reading(path), open_regular_file(path) as stream, open_root(stream) as directory:
        warn_if_cut(path, directory.get(CUT_KEY))
        yield directory


def is_root_file(path: Path) -> bool:
    with reading(path), open_regular_file(path) as stream:
        return stream.read(5) == b"root\0"


def find_tree(directory: Any, name: str) -> Any:
    classes = directory.classnames(recursive=False, cycle=False)
    if classes.get(name) != "TTree":
        raise FormatError(f"it has no TTree {name!r} (it holds: {', '.join(classes) or 'nothing'})")
    return directory[name]


def find_branch(tree: Any, name: str) -> Any:
    branch = tree.get(name)
    if branch is None:
        raise FormatError(f"its tree {tree.name!r} has no branch {name!r}")
    if not branch.num_entries == branch.entry_offsets[-1] == tree.num_entries:
        raise FormatError(f"branch {name!r} does not have the {tree.num_entries} entries of its tree")
    return branch


def find_list_branch(tree: Any, name: str, dtype: DTypeLike) -> Any:
    import uproot

    branch = find_branch(tree, name)
    stored = branch.interpretation
    if not isinstance(stored, uproot.AsJagged) or stored.content.to_dtype != np.dtype(dtype):
        raise FormatError(f"branch {name!r} holds {branch.typename}, not a list of {np.dtype(dtype)}")
    return branch


def check_tree_name(name: str) -> None:
    if not re.fullmatch(r"[\w.-]+", name, re.ASCII) or name in (FORMAT_KEY, PROVENANCE_KEY, CUT_KEY):
        raise UserError(f"--treename takes letters, digits and _.- (but not the other keys of the file), not '{name}'")
