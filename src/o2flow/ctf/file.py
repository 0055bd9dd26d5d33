"""A CTF file: the tree `ctf`, with one entry for each timeframe. A branch is read only when it is needed."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from o2flow.compute.host_memory import TakeMemory, take_arrays
from o2flow.ctf.blocks import WORD, Metadata, Storage, naming, naming_column, parse_metadata
from o2flow.ctf.branch_entries import BranchEntries, Filler
from o2flow.ctf.detectors import detectors_in, mask_of
from o2flow.ctf.encoded import Encoded, Fields, Layout
from o2flow.errors import FormatError
from o2flow.io.access import explained, open_regular_file, reading
from o2flow.io.names import for_log, is_url
from o2flow.io.numbers import converted
from o2flow.io.root.reading import find_tree, open_root
from o2flow.io.root.tree_file import OpenFile
from o2flow.io.root.urls import open_root_url
from o2flow.messages.headers import Timing

TREE = "ctf"
ANS_VERSION = (1, 0)
TIMING_BRANCHES = {"tfCounter": "u4", "firstTForbit": "u4", "run": "u4", "creationTime": "i8"}  # as Timing has them
DETECTORS_BRANCH = "detectors.v"

_THREADS = 8  # They wait for the disk or the server.

Result = TypeVar("Result")


class CtfFile(OpenFile):
    def __init__(self, name: str, copy: Path | None = None) -> None:
        """`name` is a path or a URL. With a copy, that is read in its place."""
        self.name = for_log(name)
        with reading(self.name), ExitStack() as resources:
            if is_url(name) and not copy:
                descriptor, directory = None, resources.enter_context(open_root_url(name))
            else:
                stream = resources.enter_context(open_regular_file(copy or Path(name)))
                descriptor, directory = stream.fileno(), resources.enter_context(open_root(stream))
            self._threads = resources.enter_context(ThreadPoolExecutor(_THREADS, "reader"))
            tree = find_tree(directory, TREE)
            self._branches = branches = {branch.name: branch for branch in tree.itervalues()}
            self._all_numbers = cache(lambda name: _branch(branches, name).array(library="np"))
            self._branch_entries = cache(lambda name: BranchEntries(_branch(branches, name), descriptor))
            self._masks = self._all_numbers(DETECTORS_BRANCH)
            for branch in (DETECTORS_BRANCH, *TIMING_BRANCHES):
                if len(self._all_numbers(branch)) != tree.num_entries:
                    raise FormatError(f"branch {branch} does not have the {tree.num_entries} entries of its tree")
            self._resources = resources.pop_all()

    def __len__(self) -> int:
        return len(self._masks)

    def place_of(self, entry: int) -> str:
        return f"timeframe {entry} (tfCounter {self._all_numbers('tfCounter')[entry]}) of {self.name}"

    def timing(self, entry: int) -> Timing:
        with reading(self.place_of(entry)):
            return Timing(*(self._number(name, dtype, entry) for name, dtype in TIMING_BRANCHES.items()))

    def detectors(self, entry: int) -> list[str]:
        return detectors_in(int(self._masks[entry]))

    def metadata(self, detector: str, entry: int) -> list[Metadata]:
        """Of any detector that the timeframe holds."""
        with self._reading(detector, entry):
            return self._metadata(detector, self._own_entry(detector, entry))

    def describe(self, layout: Layout, entry: int) -> tuple[Fields, list[Metadata]]:
        """The header and the metadata of a detector that the timeframe holds."""
        wrapper, own_entry = f"{layout.detector}_wrapper", self._own_entry(layout.detector, entry)
        with self._reading(layout.detector, entry):
            major, minor = (
                self._number(f"{wrapper}.mANSHeader.{part}Version", "u1", own_entry) for part in ("major", "minor")
            )
            if (major, minor) != ANS_VERSION:
                raise FormatError(f"columns have ANS version {major}.{minor}, and o2flow reads only version 1.0")
            self._check_entries(layout.detector, f"{wrapper}.mANSHeader.majorVersion")
            fields = dict(layout.defaults)
            for name, dtype in layout.fields.items():
                if name not in fields or f"{wrapper}.mHeader.{name}" in self._branches:
                    fields[name] = self._number(f"{wrapper}.mHeader.{name}", dtype, own_entry)
            metadata = self._metadata(layout.detector, own_entry)
            layout.check(metadata)
            if stamp := self._number(f"{wrapper}.mHeader.dictTimeStamp", "u4", own_entry):
                _refuse_dictionary(layout, metadata, stamp)
            return fields, metadata

    def read(self, layouts: list[Layout], entry: int, take_memory: TakeMemory) -> list[Encoded]:
        """Memory is taken once, and only for words that the file has."""
        found = {layout.detector: self._locate(layout, entry) for layout in layouts}
        sizes = {name: [record.words for record in metadata] for name, (_, metadata, _) in found.items()}
        words = take_arrays(take_memory, {name: (sum(counts), WORD) for name, counts in sizes.items()})
        for name, (_, _, fillers) in found.items():
            targets = (part.view(np.uint8) for part in np.split(words[name], np.cumsum(sizes[name][:-1])))
            tasks = [task for filler, target in zip(fillers, targets, strict=True) for task in filler(target)]
            with self._reading(name, entry):
                self._run(tasks)
        origin = self.place_of(entry)
        return [Encoded(each, *found[each.detector][:2], words[each.detector], origin) for each in layouts]

    def _locate(self, layout: Layout, entry: int) -> tuple[Fields, list[Metadata], list[Filler]]:
        (fields, metadata), own_entry = self.describe(layout, entry), self._own_entry(layout.detector, entry)

        def locate(slot: int) -> Filler:
            with naming_column(layout.columns[slot].name), explained():
                payloads = self._branch_entries(f"{layout.detector}_block.{slot}.payload")
                return payloads.locate_payload(own_entry, WORD.itemsize * metadata[slot].words)

        with self._reading(layout.detector, entry):
            return fields, metadata, self._run([partial(locate, slot) for slot in range(len(metadata))])

    def _run(self, tasks: list[Callable[[], Result]]) -> list[Result]:
        """All end before an error is raised."""
        futures = [self._threads.submit(task) for task in tasks]
        wait(futures)
        return [future.result() for future in futures]

    @contextmanager
    def _reading(self, detector: str, entry: int) -> Iterator[None]:
        with reading(self.place_of(entry)), naming(detector, ", "), explained():
            yield

    def _own_entry(self, detector: str, entry: int) -> int:
        """A detector's branches have entries only for the timeframes that hold it."""
        return int(np.count_nonzero(self._masks[:entry] & mask_of([detector])))

    def _check_entries(self, detector: str, branch: str) -> None:
        """A wrong bit in one header would give all later timeframes their neighbour's data."""
        stored, announced = len(self._all_numbers(branch)), self._own_entry(detector, len(self))
        if stored not in (announced, len(self)):  # uproot fills up the branches that it writes
            raise FormatError(f"branches have {stored} entries, but {announced} timeframes announce this detector")

    def _metadata(self, detector: str, own_entry: int) -> list[Metadata]:
        prefix = f"{detector}_wrapper.mMetadata["
        name = next((name for name in self._branches if name.startswith(prefix)), f"{prefix}]")
        return parse_metadata(self._branch_entries(name).read(own_entry).tobytes())

    def _number(self, name: str, dtype: str, entry: int) -> Any:
        if entry >= len(values := self._all_numbers(name)):
            raise FormatError(f"branch {name} has {len(values)} entries, and lacks number {entry}")
        return converted(name, values[entry : entry + 1], dtype).item()


def _branch(branches: Mapping[str, Any], name: str) -> Any:
    if name not in branches:
        raise FormatError(f"the tree {TREE!r} has no branch {name}")
    return branches[name]


def _refuse_dictionary(layout: Layout, metadata: list[Metadata], stamp: int) -> None:
    slots = (slot for slot, record in enumerate(metadata) if record.storage == Storage.RANS and not record.table_words)
    place = next((f"column {layout.columns[slot].name}" for slot in slots), "header")
    raise FormatError(
        f"{place}: it needs an external dictionary (dictTimeStamp {stamp}), "
        "and o2flow reads only tables inside the blocks"
    )
