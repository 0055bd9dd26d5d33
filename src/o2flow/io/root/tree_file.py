"""A ROOT file that holds one timeframe in each entry of a tree."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.io.access import reading
from o2flow.io.formats import Format
from o2flow.io.root.reading import find_tree, root_directory, stored_format

TIMING_BRANCHES = ("tfCounter", "firstTForbit", "runNumber")


def timing_branches(*numbers: int) -> dict[str, NDArray[np.uint32]]:
    return {name: np.array([value], np.uint32) for name, value in zip(TIMING_BRANCHES, numbers, strict=True)}


class OpenFile:
    """Its constructor leaves what it has opened in `_resources`, unless it has a `close` of its own."""

    _resources: ExitStack

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._resources.close()


class TreeFile(OpenFile, ABC):
    """A file without a format version is taken to be another program's, and is judged by its branches."""

    def __init__(self, path: str | Path, own_format: Format, tree_name: str) -> None:
        self.path = Path(path)
        with reading(self.path), ExitStack() as resources:
            directory = resources.enter_context(root_directory(self.path))
            if (stored := stored_format(directory)) is not None:
                own_format.check(stored)
            tree = find_tree(directory, tree_name)
            self._entries = int(tree.num_entries)
            self._find_branches(tree)
            self._resources = resources.pop_all()

    def __len__(self) -> int:
        return self._entries

    @abstractmethod
    def _find_branches(self, tree: Any) -> None: ...

    def _reading(self, entry: int) -> AbstractContextManager[None]:
        if not 0 <= entry < self._entries:
            raise IndexError(f"{self.path} has no entry {entry}")
        return reading(f"entry {entry} of {self.path}")
