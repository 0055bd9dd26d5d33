"""A CTF file: the tree `ctf`, with one entry for each timeframe. A branch is read only when it is needed."""

import bisect
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import numpy as np
import xxhash

from o2flow.compute.host_memory import TakeMemory, take_arrays
from o2flow.ctf.blocks import WORD, Metadata, Refusal, Words, naming, naming_column
from o2flow.ctf.branch_entries import BranchEntries, Filler
from o2flow.ctf.checksums import (
    CHECKSUM_TREE,
    HEADER,
    Coverage,
    StoredChecksums,
    checksum_of_members,
    checksum_of_pieces,
    pieces_of,
)
from o2flow.ctf.containers import Containers
from o2flow.ctf.detectors import DETECTORS_BRANCH, detectors_in, mask_of
from o2flow.ctf.encoded import Encoded, Layout, Share, share_of
from o2flow.errors import FormatError
from o2flow.io.access import explained, open_regular_file, reading
from o2flow.io.formats import FORMAT_KEY, Format
from o2flow.io.names import for_log, is_url
from o2flow.io.root.reading import check_whole_root
from o2flow.io.root.stored_file import StoredFile
from o2flow.io.root.stored_tree import StoredTree
from o2flow.io.root.tree_file import OpenFile
from o2flow.machine import all_cores
from o2flow.messages.headers import NO_TIME, Timing

TREE, CTF_FORMAT = "ctf", Format("ctf", 1)
TIMING_BRANCHES = {"tfCounter": "u4", "firstTForbit": "u4", "run": "u4", "creationTime": "i8"}  # as Timing has them

_LATER_BRANCHES = ("tfCounter", "creationTime")
_MOST_ORBITS = 512  # of a timeframe
_FEWEST_THREADS, _MOST_THREADS = 8, 16  # Even on few cores, they wait for the disk or the server.
_CACHED_BYTES, _REQUEST_BYTES = 1 << 20, 4 << 20

Result = TypeVar("Result")


class CtfFile(OpenFile):
    def __init__(self, name: str, copy: Path | None = None) -> None:
        """`name` is a path or a URL. With a copy, that is read in its place."""
        self.name = for_log(name)
        with reading(self.name), ExitStack() as resources:
            if is_url(name) and not copy:
                descriptor, file = None, _open_url(name, resources)
            else:
                # Its seal would blame a changed bit on all timeframes near it, and the checksums say whose it is.
                stream = resources.enter_context(open_regular_file(copy or Path(name)))
                check_whole_root(stream)
                descriptor, file = stream.fileno(), StoredFile(lambda at, size: os.pread(stream.fileno(), size, at))
            self._thread_count = min(max(3 * all_cores() // 4, _FEWEST_THREADS), _MOST_THREADS)
            self._threads = resources.enter_context(ThreadPoolExecutor(self._thread_count, "reader"))
            self._step_bytes = _REQUEST_BYTES if descriptor is None else _CACHED_BYTES
            tree = StoredTree(file, TREE)
            self._checksums, self.coverage = _checksums_of(file, tree.entries)
            self._containers = containers = Containers(tree, descriptor)
            self._sound_header: int | None = None  # the entry that was checked last
            self._masks = containers.numbers(DETECTORS_BRANCH)
            self.has_counters = "tfCounter" in containers.branches  # Files before April 2022 have none.
            for branch in (DETECTORS_BRANCH, *TIMING_BRANCHES):
                is_there = branch in containers.branches or branch not in _LATER_BRANCHES
                if is_there and len(containers.numbers(branch)) != tree.entries:
                    raise FormatError(f"branch {branch} does not have the {tree.entries} entries of its tree")
            self._resources = resources.pop_all()

    def __len__(self) -> int:
        return len(self._masks)

    def place_of(self, entry: int) -> str:
        counter = f" (tfCounter {self._containers.numbers('tfCounter')[entry]})" if self.has_counters else ""
        return f"timeframe {entry}{counter} of {self.name}"

    def timing(self, entry: int) -> Timing:
        """Without a stored tfCounter, that is the entry."""
        number, defaults = self._containers.number, {"tfCounter": entry, "creationTime": NO_TIME}
        self._check_header(entry)
        with reading(self.place_of(entry)):
            return Timing(*(number(name, dtype, entry, defaults.get(name)) for name, dtype in TIMING_BRANCHES.items()))

    def orbits_per_timeframe(self, run: int) -> int | None:
        """If the headers of this run show it: each step of the counter must come with the same number of orbits."""
        if not self.has_counters:
            return None
        numbers = self._containers.numbers
        with reading(self.name):
            of_run = numbers("run") == run
            counters, orbits = (
                np.diff(numbers(name)[of_run].astype(np.int64)) for name in ("tfCounter", "firstTForbit")
            )
        lengths = set(orbits[counters != 0] / counters[counters != 0])
        return int(lengths.pop()) if len(lengths) == 1 and lengths <= set(range(1, _MOST_ORBITS + 1)) else None

    def detectors(self, entry: int) -> list[str]:
        self._check_header(entry)
        return detectors_in(int(self._masks[entry]))

    def metadata(self, detector: str, entry: int) -> list[Metadata]:
        """Of any detector that the timeframe holds."""
        containers, own_entry = self._containers, self._own_entry(detector, entry)
        with self.reading(detector, entry):
            return [record for name in containers.names_of(detector) for record in containers.metadata(name, own_entry)]

    def describe(self, layout: Layout, entry: int) -> dict[str, Encoded]:
        """All but the words of a detector that the timeframe holds: by container, of which each layer may have one."""
        with self.reading(layout.detector, entry):
            self._check_wrappers(layout.detector, entry)
            names = self._containers.checked_names(layout)
        parts, own_entry = {}, self._own_entry(layout.detector, entry)
        for name in names:
            with self.reading(name, entry):
                self._check_entries(layout.detector, f"{name}_wrapper.mANSHeader.majorVersion")
                parts[name] = replace(self._containers.describe(name, layout, own_entry), origin=self.place_of(entry))
        return parts

    def read(self, layouts: list[Layout], entry: int, take_memory: TakeMemory) -> list[Share]:
        """Memory is taken once, and only for words that the file has."""
        parts = {layout.detector: self.describe(layout, entry) for layout in layouts}
        payloads = {
            detector: [each for name, part in own.items() for each in self._locate(name, part, entry)]
            for detector, own in parts.items()
        }
        words = take_arrays(take_memory, {name: (sum(size for size, _ in own), WORD) for name, own in payloads.items()})
        for detector, own in payloads.items():
            with self.reading(detector, entry):
                self._fill(words[detector], own, f"{detector}_words", entry)
        return [share_of(list(own.values()), words[detector]) for detector, own in parts.items()]

    def verify(self, layout: Layout, entry: int, take_memory: TakeMemory) -> None:
        """Reads a detector of a file that has checksums, and also checks what only O2 reads of it."""
        (share,) = self.read([layout], entry, take_memory)
        with self.reading(layout.detector, entry):
            for name, part in zip(self._containers.names_of(layout.detector), share.parts, strict=True):
                self._containers.check_block_counters(name, part.metadata, entry)

    def _fill(self, words: Words, payloads: list[tuple[int, Filler]], checksum_branch: str, entry: int) -> None:
        """The thread that reads a piece takes its checksum too, step by step, while that is in its cache."""
        memory, pieces = words.view(np.uint8).data, pieces_of(words)
        borders = [0, *accumulate(WORD.itemsize * size for size, _ in payloads)]
        checksums, unread = [0] * len(pieces), iter(enumerate(pieces))

        def fill_pieces() -> None:
            for number, piece in unread:
                hasher, place = xxhash.xxh3_64(), piece.start
                while place < piece.stop:
                    slot = bisect.bisect_right(borders, place) - 1
                    step = memory[place : min(place + self._step_bytes, piece.stop, borders[slot + 1])]
                    payloads[slot][1](step, place - borders[slot])
                    if self._checksums:
                        hasher.update(step)
                    place += len(step)
                checksums[number] = hasher.intdigest()

        self._run([fill_pieces] * min(len(pieces), self._thread_count), is_quick=len(pieces) < 2)
        if self._checksums:
            self._checksums.check(checksum_branch, entry, checksum_of_pieces(checksums), "words")

    def _check_header(self, entry: int) -> None:
        if self._checksums and entry != self._sound_header:
            with self.reading(HEADER, entry):
                branches = (*TIMING_BRANCHES, DETECTORS_BRANCH)
                found = checksum_of_members({name: self._containers.numbers(name).item(entry) for name in branches})
                self._checksums.check(HEADER, entry, found, "numbers")
            self._sound_header = entry

    def _check_wrappers(self, detector: str, entry: int) -> None:
        """Ahead of their use, in which damage could pass for a format that o2flow does not know."""
        if self._checksums:
            wrappers = (self._containers.wrapper_members(name, entry) for name in self._containers.names_of(detector))
            found = checksum_of_members({name: value for members in wrappers for name, value in members.items()})
            self._checksums.check(f"{detector}_wrapper", entry, found, "header and metadata")

    def _locate(self, name: str, part: Encoded, entry: int) -> list[tuple[int, Filler]]:
        """Each payload, with its number of words."""
        own_entry = self._own_entry(part.layout.detector, entry)

        def locate(slot: int, payloads: BranchEntries) -> tuple[int, Filler]:
            size = part.metadata[slot].words
            try:
                return size, payloads.locate_payload(own_entry, WORD.itemsize * size)
            except Exception:
                with naming_column(part.layout.columns[slot].name), explained():
                    raise

        with self.reading(name, entry):
            slots = range(self._containers.count_slots(name, part.layout))
            branches = [self._containers.payloads(name, slot) for slot in slots]
            tasks = [partial(locate, *each) for each in enumerate(branches)]
            return self._run(tasks, all(branch.is_quick for branch in branches))

    def _run(self, tasks: Sequence[Callable[[], Result]], is_quick: bool) -> list[Result]:
        """All end before an error is raised. Quick ones are done before a thread would have woken."""
        if is_quick:
            return [task() for task in tasks]
        futures = [self._threads.submit(task) for task in tasks]
        wait(futures)
        return [future.result() for future in futures]

    @contextmanager
    def reading(self, detector: str, entry: int) -> Iterator[None]:
        """Whatever goes wrong inside is an error that names the file, the timeframe and the detector."""
        try:
            yield
        except Exception:
            place = self.place_of(entry)
            with reading(place), naming(f"cannot read {place}", ": ", Refusal), naming(detector, ", "), explained():
                raise

    def _own_entry(self, detector: str, entry: int) -> int:
        """A detector's branches have entries only for the timeframes that hold it. In o2flow's files, all do."""
        return entry if self._checksums else int(np.count_nonzero(self._masks[:entry] & mask_of([detector])))

    def _check_entries(self, detector: str, branch: str) -> None:
        """A wrong bit in one header would give all later timeframes their neighbour's data."""
        stored, announced = len(self._containers.numbers(branch)), self._own_entry(detector, len(self))
        if stored not in (announced, len(self)):  # release 0.2.0's simulator fills its branches up
            raise FormatError(f"branches have {stored} entries, but {announced} timeframes announce this detector")


def _open_url(url: str, resources: ExitStack) -> StoredFile:
    from o2flow.io.root.urls import open_root_url  # takes half a second

    source = resources.enter_context(open_root_url(url)).file.source
    return StoredFile(lambda place, size: bytes(source.chunk(place, place + size).raw_data))


def _checksums_of(file: StoredFile, entries: int) -> tuple[StoredChecksums | None, Coverage]:
    """After hadd has joined files with and without checksums, nothing tells which timeframes they belong to."""
    if (label := file.text(FORMAT_KEY)) is not None:
        CTF_FORMAT.check(label)
    if CHECKSUM_TREE not in file.keys:
        return None, "incomplete" if label else "none"
    tree = StoredTree(file, CHECKSUM_TREE)
    return (StoredChecksums(tree), "all") if tree.entries == entries else (None, "incomplete")
