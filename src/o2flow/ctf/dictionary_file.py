"""Reads a dictionary's tree. Its counts are dense and nearly all 0, so they are thinned out piece by piece."""

from collections.abc import Callable, Iterable
from typing import BinaryIO

import numpy as np

from o2flow.ctf.blocks import WORD, Metadata, Refusal, naming, naming_column
from o2flow.ctf.containers import Containers
from o2flow.ctf.detectors import DETECTORS_BRANCH, mask_of
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Layout
from o2flow.ctf.tables import MAX_SYMBOLS, Counts
from o2flow.errors import FormatError
from o2flow.io.access import explained, reading
from o2flow.io.root.reading import open_stored
from o2flow.io.root.stored_tree import StoredTree

FILE_TREE, CONDITIONS_TREE = "ctf_dictionary", "ccdb_object"

_STEP_BYTES = 1 << 20


def read_dictionary(stream: BinaryIO, layout: Layout, name: str) -> Dictionary | None:
    """None if it is one for other detectors."""
    origin = f"the dictionary {name}"
    with reading(origin):
        file = open_stored(stream)
        classes = {name: key.class_name for name, key in file.keys.items()}
        if classes.get(CONDITIONS_TREE) == "vector<char>":
            raise Refusal(
                f"{origin} has the flat form, a memory image that changes with O2's release. "
                "O2's macro Detectors/CTF/utils/convCTFDict.C makes a tree of it"
            )
        if not (trees := [tree for tree in (FILE_TREE, CONDITIONS_TREE) if classes.get(tree) == "TTree"]):
            held = ", ".join(classes) or "nothing"
            raise FormatError(f"it has no TTree {FILE_TREE!r} or {CONDITIONS_TREE!r} (it holds: {held})")
        containers, detector = Containers(StoredTree(file, trees[0])), layout.detector
        if not containers.number(DETECTORS_BRANCH, "u4", 0) & mask_of([detector]):
            return None
        with naming(origin, ": ", Refusal), naming(detector, ", "):
            metadata = containers.checked_metadata(detector, layout, 0)[: containers.count_slots(detector, layout)]
            counts = []
            for slot, record in enumerate(metadata):
                with naming_column(layout.columns[slot].name), explained():
                    counts.append(_counts(containers.payloads(detector, slot).payload_pieces, record))
            flags = containers.field(detector, "flags", "u4", 0, default=0)
            return Dictionary(containers.stamp(detector, 0), flags, counts, origin)


def _counts(payload_pieces: Callable[[int, int], Iterable[memoryview]], record: Metadata) -> Counts:
    if record.words != record.table_words:
        raise FormatError("it holds data, and not only counts")
    parts, rest, first, symbols = [Counts.of_words(np.zeros(0, WORD), 0)], np.zeros(0, np.uint8), record.min, 0
    for piece in payload_pieces(0, WORD.itemsize * record.words):
        for start in range(0, len(piece), _STEP_BYTES):
            step = np.concatenate([rest, np.frombuffer(piece[start : start + _STEP_BYTES], np.uint8)])
            words, rest = np.split(step, [len(step) - len(step) % WORD.itemsize])
            parts.append(Counts.of_words(words.view(WORD), first))
            first += len(words) // WORD.itemsize
            if (symbols := symbols + len(parts[-1].symbols)) > MAX_SYMBOLS:
                raise FormatError(f"it counts more than the limit of {MAX_SYMBOLS:,} symbols")
    return Counts(*map(np.concatenate, zip(*parts, strict=True)))
