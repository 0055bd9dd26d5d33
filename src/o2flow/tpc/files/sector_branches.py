"""O2's layout of decoded clusters: CLUSTERNATIVE messages as bytes, one for all sectors or one for each."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.host_memory import TakeMemory
from o2flow.errors import FormatError
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.long_lists import LongListReader
from o2flow.io.root.reading import find_branch, find_list_branch, raw_bytes
from o2flow.io.root.vector_reader import ListReader
from o2flow.io.root.writer import Branches, Vectors
from o2flow.threads import copy_in_parts
from o2flow.tpc.clusters import CLUSTER, COUNTS_BYTES, NativeClusters, message_size, starts_of
from o2flow.tpc.codec.header import check_size
from o2flow.tpc.geometry import ROWS, ROWS_PER_SECTOR, SECTORS

O2_BRANCH_NAME = "TPCClusterNative"


def sector_branches(native: NativeClusters) -> Branches:
    """One branch for all sectors would end at 89 million clusters, since a ROOT object holds at most 1 GiB."""
    counts = native.counts.reshape(SECTORS, ROWS_PER_SECTOR)
    starts = starts_of(counts.sum(axis=1)).tolist()
    branches: dict[str, Any] = {}
    for sector in range(SECTORS):
        own_counts = np.zeros_like(counts)
        own_counts[sector] = counts[sector]
        clusters = native.clusters[starts[sector] : starts[sector + 1]]
        name, size = f"{O2_BRANCH_NAME}_{sector}", message_size(len(clusters))
        branches[f"{name}Size"] = np.array([size], np.uint32)
        branches[name] = Vectors("char", [size], [own_counts, clusters])
    return branches


def find_message_branches(tree: Any, name: str) -> list["MessageBranch"]:
    """As for O2's reader, the plain name wins, and a sector without a branch has no clusters."""
    names = set(tree.keys(recursive=False))
    if name in names:
        return [MessageBranch(tree, name, None)]
    return [MessageBranch(tree, f"{name}_{sector}", sector) for sector in range(SECTORS) if f"{name}_{sector}" in names]


def join_messages(branches: list["MessageBranch"], entry: int, take_memory: TakeMemory) -> NDArray[np.uint8]:
    """Only one branch's bytes are held beside the result."""
    room = sum(max(branch.size(entry) - COUNTS_BYTES, 0) // CLUSTER.itemsize for branch in branches)
    check_size(room)
    message, end = take_memory(message_size(room)), COUNTS_BYTES
    all_counts = NativeClusters(message).counts
    all_counts[:] = 0
    for branch in branches:
        counts, clusters = branch.read(entry)
        all_counts += counts
        copy_in_parts((message[end : end + len(clusters)], clusters))
        end += len(clusters)
    return message[:end]


class MessageBranch:
    def __init__(self, tree: Any, name: str, sector: int | None) -> None:
        self._name, self._sector = name, sector
        self._bytes = LongListReader(find_list_branch(tree, name, np.int8), raw_bytes())
        self._sizes = ListReader(find_branch(tree, f"{name}Size"))

    def size(self, entry: int) -> int:
        return int(self._sizes[entry])

    def read(self, entry: int) -> tuple[NDArray[np.uint32], NDArray[np.uint8]]:
        """The counts of all rows, and the clusters' bytes. O2 may leave a message empty, or longer than it needs."""
        vector = Cursor(self._bytes[entry].data, self._name).sized(self._name)
        vector.take(2)
        message = vector.counted(np.uint8)
        vector.finish()
        if len(message) != (size := self.size(entry)):
            raise FormatError(f"{self._name} has {len(message)} bytes, but {self._name}Size is {size}")
        if not size:
            return np.zeros(ROWS, np.uint32), message
        content = Cursor(message.data, self._name)
        counts = content.array("<u4", ROWS)
        sectors = np.flatnonzero(counts) // ROWS_PER_SECTOR
        if self._sector is not None and (strangers := sectors[sectors != self._sector]).size:
            raise FormatError(f"{self._name} has clusters of sector {strangers[0]}")
        return counts, content.array(np.uint8, int(counts.sum()) * CLUSTER.itemsize)
