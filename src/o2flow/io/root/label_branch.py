"""A branch with one of O2's two containers of MC labels in each entry."""

from typing import Any

import numpy as np

from o2flow.io.labels import VIEW_PARTS, ClusterLabels, parse_flat_labels, parse_labels
from o2flow.io.root.reading import find_branch, raw_bytes
from o2flow.io.root.vector_reader import ListReader


class LabelBranch:
    def __init__(self, tree: Any, name: str) -> None:
        parts = [f"{name}/{part}" for part in VIEW_PARTS]
        self._parts = [
            ListReader(find_branch(tree, each), raw_bytes()) for each in (parts if parts[0] in tree else [name])
        ]

    def read(self, entry: int) -> ClusterLabels:
        parts = [part[entry] for part in self._parts]
        if len(parts) == 1:
            return parse_labels(parts[0].data)
        flat = b"".join(part[1:].data for part in parts)  # Each begins with ROOT's mark of a pointer that is set.
        return parse_flat_labels(flat) if flat else ClusterLabels(np.zeros(1, np.uint32), np.zeros(0, np.uint64))
