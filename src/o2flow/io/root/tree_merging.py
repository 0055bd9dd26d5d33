"""Joins the trees of ROOT files, whatever their branches hold. Memory does not grow with the number of files."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from o2flow.errors import FormatError, UserError
from o2flow.io.formats import Format
from o2flow.io.provenance import Provenance
from o2flow.io.root.copied_branches import Copied, Kind
from o2flow.io.root.reading import root_directory, stored_format
from o2flow.io.root.writer import RootWriter


def merge_trees(file_format: Format, parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    """The result keeps the parts' version. O2's own files count as the newest, which has O2's classes.

    A part without entries has no say in that, or in the branches.
    """
    model = next((part for part in parts if _survey(part, file_format)[1]), parts[-1])
    version, _, kinds = _survey(model, file_format)
    with RootWriter(target, replace(file_format, version=version), provenance) as writer:
        for part in parts:
            with root_directory(part) as directory:
                _version(directory, file_format)
                if not any((trees := _trees(part, directory)).values()) and part != model:
                    continue
                if differing := kinds ^ _kinds(trees):
                    branch = min(each[0] for each in differing)
                    raise UserError(f"cannot merge {part} with {model}: they differ in the branch {branch}")
                for name, whole in trees.items():
                    for entries in whole.in_steps():
                        writer.extend(name, {name: entries})


def _survey(part: Path, file_format: Format) -> tuple[int, bool, frozenset[Kind]]:
    with root_directory(part) as directory:
        trees = _trees(part, directory)
        return _version(directory, file_format), any(trees.values()), _kinds(trees)


def _version(directory: Any, file_format: Format) -> int:
    stored = stored_format(directory)
    return max((file_format.version, *file_format.also_read)) if stored is None else file_format.check(stored)


def _trees(part: Path, directory: Any) -> dict[str, Copied]:
    if not (names := directory.keys(filter_classname="TTree", cycle=False)):
        raise FormatError("it has no TTree")
    return {name: Copied.of(part, directory[name]) for name in names}


def _kinds(trees: dict[str, Copied]) -> frozenset[Kind]:
    return frozenset((*kind, name) for name, tree in trees.items() for kind in tree.kind())
