"""tpctriggers.root, which O2's workflows open whenever they read the TPC's clusters. It has only O2's layout."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.io.formats import Format
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.layouts import member_types
from o2flow.io.root.tree_file import TreeFile
from o2flow.io.root.vector_reader import VectorReader
from o2flow.io.root.writer import Branches, RootWriter, Vectors
from o2flow.tpc.triggers import NO_TRIGGERS, TRIGGER

TRIGGER_FORMAT = Format("tpc-triggers", 1)

_TREE, _BRANCH, _CLASS = "triggers", "Triggers", "o2::tpc::TriggerInfoDLBZS"
_MEMBERS = {"words": "triggerWord.triggerEntries", "orbit": "orbit"}


class TriggerFile(TreeFile):
    def __init__(self, path: Path) -> None:
        super().__init__(path, TRIGGER_FORMAT, _TREE)

    def _find_branches(self, tree: Any) -> None:
        self._triggers = VectorReader(tree, _BRANCH, member_types(_CLASS, O2_CLASSES))

    def read(self, entry: int) -> NDArray[np.void]:
        with self._reading(entry):
            members = self._triggers.read(entry)
        triggers = np.empty(len(members["orbit"]), TRIGGER)
        for field, member in _MEMBERS.items():
            triggers[field] = members[member]
        return triggers


class TriggerWriter(RootWriter):
    def __init__(self, path: Path, provenance: Provenance = VERSION_ONLY) -> None:
        super().__init__(path, TRIGGER_FORMAT, provenance)
        self.declare(_TREE, _entry(NO_TRIGGERS))

    def write(self, triggers: NDArray[np.void]) -> None:
        self.extend(_TREE, _entry(triggers))


def _entry(triggers: NDArray[np.void]) -> Branches:
    members = {member: triggers[field] for field, member in _MEMBERS.items()}
    return {_BRANCH: Vectors(_CLASS, [len(triggers)], members, O2_CLASSES)}
