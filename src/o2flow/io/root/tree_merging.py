"""Joins ROOT files that RootWriter has made, basket by basket, so that memory does not grow with their number."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from o2flow.errors import UserError
from o2flow.io.formats import Format
from o2flow.io.provenance import Provenance
from o2flow.io.root.reading import root_directory, stored_format
from o2flow.io.root.writer import Branches, Lists, RootWriter


def merge_trees(
    file_format: Format, parts: Sequence[Path], target: Path, provenance: Provenance, separator: str = "_"
) -> None:
    """Each part has one tree. One without entries has no say in the branches."""
    first: tuple[Path, dict[str, str]] | None = None
    with RootWriter(target, file_format, provenance) as writer:
        for part in parts:
            with root_directory(part) as directory:
                file_format.check(stored_format(directory))
                (tree,) = directory.values(filter_classname="TTree")
                if tree.num_entries:
                    first = first or (part, tree.typenames())
                    if differing := sorted(name for name, _ in first[1].items() ^ tree.typenames().items()):
                        raise UserError(
                            f"cannot merge {part} with {first[0]}: they differ in the branch {differing[0]}"
                        )
                    for start, stop in itertools.pairwise(tree.common_entry_offsets()):
                        writer.extend(tree.name, _branches(tree, start, stop), separator)
                elif not first and part == parts[-1]:
                    writer.declare(tree.name, _branches(tree, 0, 0), separator)


def _branches(tree: Any, start: int, stop: int) -> Branches:
    plain: dict[str, Any] = {}
    columns: dict[str, dict[str, Any]] = defaultdict(dict)  # by collection
    for branch in tree.branches:
        values = branch.array(None, start, stop, library="np")
        if branch.count_branch is None:
            plain[branch.name] = values
        else:
            name, dtype = branch.count_branch.name.removeprefix("n"), branch.interpretation.content.to_dtype
            columns[name][branch.name.removeprefix(name)[1:]] = np.concatenate([np.empty(0, dtype), *values])
    lists = {name: Lists(plain.pop(f"n{name}"), found.get("", found)) for name, found in columns.items()}
    return plain | lists
