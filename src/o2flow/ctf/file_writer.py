"""Writes CTF files for tests and benchmarks. They have O2's branch names as plain branches, so O2 cannot read them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import awkward
import numpy as np
import uproot
from numpy.typing import NDArray

from o2flow.ctf.blocks import Block, Coder, Metadata, Storage, stream_metadata
from o2flow.ctf.column_encoder import counts_of, dense_counts
from o2flow.ctf.containers import STAMP_FIELDS
from o2flow.ctf.detectors import DETECTORS_BRANCH, mask_of
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.dictionary_file import FILE_TREE
from o2flow.ctf.encoded import DictionaryStamp, Encoded, Fields, Layout, Share
from o2flow.ctf.file import TIMING_BRANCHES, TREE
from o2flow.messages.headers import Timing

Entry = dict[str, NDArray[Any]]  # by branch: a number, or a list of bytes


class CtfTimeframe(NamedTuple):
    timing: Timing
    detectors: Sequence[Share]


def file_name(first: Timing, host: str) -> str:
    return f"o2_ctf_run{first.run_number:08}_orbit{first.first_orbit:010}_tf{first.tf_counter:010}_{host}.root"


def stored_bytes(share: Share) -> int:
    """With each column's metadata and counters."""
    return share.words.nbytes + 73 * sum(len(part.metadata) for part in share.parts)


class CtfWriter:
    def __init__(self, path: Path, provenance: Any = None) -> None:
        self._path, self._entries = path, list[Entry]()

    def takes(self, timeframe: CtfTimeframe) -> bool:
        return not self._entries or self._entries[0].keys() == entry_of(timeframe).keys()

    def write(self, timeframe: CtfTimeframe) -> None:
        self._entries.append(entry_of(timeframe))

    def close(self) -> None:
        write_entries(self._path, self._entries)


def entry_of(timeframe: CtfTimeframe) -> Entry:
    timing = zip(TIMING_BRANCHES.items(), timeframe.timing, strict=True)
    entry = {name: np.array(value, dtype) for (name, dtype), value in timing}
    entry[DETECTORS_BRANCH] = np.array(mask_of(each.parts[0].layout.detector for each in timeframe.detectors), "u4")
    for share in timeframe.detectors:
        for layer, part in enumerate(share.parts):
            entry |= _container(part.layout.detector + (f"_{layer}" if len(share.parts) > 1 else ""), part)
    return entry


def _container(name: str, encoded: Encoded) -> Entry:
    entry, wrapper, blocks = {}, f"{name}_wrapper", encoded.blocks()
    for part, number in zip(("major", "minor"), encoded.coder.version, strict=True):
        entry[f"{wrapper}.mANSHeader.{part}Version"] = np.array(number, "u1")
    fields = {**dict(zip(STAMP_FIELDS, encoded.stamp, strict=True)), **encoded.fields}
    for field, dtype in {**STAMP_FIELDS, **encoded.layout.fields}.items():
        entry[f"{wrapper}.mHeader.{field}"] = np.array(fields[field], dtype)
    streamed = stream_metadata(encoded.metadata, 2 if encoded.coder == Coder.OLD_ANS_0_1 else 3)
    entry[f"{wrapper}.mMetadata[{len(blocks)}]"] = np.frombuffer(streamed, "u1")
    for slot, block in enumerate(blocks):
        marker = np.array([len(block.words) > 0], "u1")
        entry[f"{name}_block.{slot}.payload"] = np.concatenate([marker, block.words.view("u1")])
    return entry


def make_dictionary(layout: Layout, fields: Fields, columns: Mapping[str, NDArray[Any]], seconds: int) -> Dictionary:
    """From the columns of a timeframe, but for the TPC's triggers."""
    counts = list(map(counts_of, columns.values()))[: layout.older_slots or None]
    return Dictionary(DictionaryStamp(seconds), fields.get("flags", 0), counts)


def dictionary_entry(dictionaries: Sequence[tuple[Layout, Dictionary]]) -> Entry:
    parts = []
    for layout, dictionary in dictionaries:
        blocks = [
            Block(Metadata(opt=Storage.PLAIN, min=least, table_words=len(words)), words)
            for least, words in map(dense_counts, dictionary.counts)
        ]
        counted = replace(layout, columns=layout.columns[: len(blocks)])
        parts.append(replace(Encoded.of_blocks(counted, {"flags": dictionary.flags}, blocks), stamp=dictionary.stamp))
    return entry_of(CtfTimeframe(Timing(0), parts))


def write_dictionary(path: Path, dictionaries: Sequence[tuple[Layout, Dictionary]], tree: str = FILE_TREE) -> None:
    write_entries(path, [dictionary_entry(dictionaries)], compression=uproot.ZSTD(1), tree_name=tree)


def write_entries(
    path: Path, entries: Sequence[Entry], per_basket: int = 1, compression: Any = None, tree_name: str = TREE
) -> None:
    """As in O2's files, a branch's entries are those of the timeframes that have it. Filler makes up the rest."""
    examples = {name: values for entry in entries for name, values in entry.items()}
    branches = {name: [entry[name] for entry in entries if name in entry] for name in examples}
    for name, values in branches.items():
        values += [examples[name][:0] if examples[name].ndim else examples[name]] * (len(entries) - len(values))
    types = {name: f"var * {values.dtype.name}" if values.ndim else values.dtype for name, values in examples.items()}
    counters = {name: f"size{number}" for number, name in enumerate(examples)}
    with path.open("w+b") as stream, uproot.recreate(stream, compression=compression) as directory:
        tree = directory.mktree(tree_name, types, counter_name=counters.get)
        for first in range(0, len(entries), per_basket):
            tree.extend({name: _column(values[first : first + per_basket]) for name, values in branches.items()})


def write_ctf(path: Path, timeframes: Sequence[CtfTimeframe]) -> None:
    write_entries(path, list(map(entry_of, timeframes)))


def _column(values: list[NDArray[Any]]) -> Any:
    return awkward.unflatten(np.concatenate(values), list(map(len, values))) if values[0].ndim else np.array(values)
