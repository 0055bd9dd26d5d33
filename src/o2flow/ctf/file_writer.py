"""Writes CTF files for tests and benchmarks. They have O2's branch names as plain branches, so O2 cannot read them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import awkward
import numpy as np
import uproot
from numpy.typing import NDArray

from o2flow.ctf.blocks import stream_metadata
from o2flow.ctf.detectors import mask_of
from o2flow.ctf.encoded import Encoded
from o2flow.ctf.file import ANS_VERSION, DETECTORS_BRANCH, TIMING_BRANCHES, TREE
from o2flow.messages.headers import Timing

Entry = dict[str, NDArray[Any]]  # by branch: a number, or a list of bytes


class CtfTimeframe(NamedTuple):
    timing: Timing
    detectors: Sequence[Encoded]


def entry_of(timeframe: CtfTimeframe) -> Entry:
    timing = zip(TIMING_BRANCHES.items(), timeframe.timing, strict=True)
    entry = {name: np.array(value, dtype) for (name, dtype), value in timing}
    entry[DETECTORS_BRANCH] = np.array(mask_of(each.layout.detector for each in timeframe.detectors), "u4")
    for encoded in timeframe.detectors:
        layout, wrapper = encoded.layout, f"{encoded.layout.detector}_wrapper"
        for part, number in zip(("major", "minor"), ANS_VERSION, strict=True):
            entry[f"{wrapper}.mANSHeader.{part}Version"] = np.array(number, "u1")
        entry[f"{wrapper}.mHeader.dictTimeStamp"] = np.array(0, "u4")
        for name, dtype in layout.fields.items():
            entry[f"{wrapper}.mHeader.{name}"] = np.array(encoded.fields[name], dtype)
        entry[f"{wrapper}.mMetadata[{len(layout.columns)}]"] = np.frombuffer(stream_metadata(encoded.metadata), "u1")
        for slot, block in enumerate(encoded.blocks()):
            marker = np.array([len(block.words) > 0], "u1")
            entry[f"{layout.detector}_block.{slot}.payload"] = np.concatenate([marker, block.words.view("u1")])
    return entry


def write_entries(path: Path, entries: Sequence[Entry], per_basket: int = 1, compression: Any = None) -> None:
    """As in O2's files, a branch's entries are those of the timeframes that have it. Filler makes up the rest."""
    examples = {name: values for entry in entries for name, values in entry.items()}
    branches = {name: [entry[name] for entry in entries if name in entry] for name in examples}
    for name, values in branches.items():
        values += [examples[name][:0] if examples[name].ndim else examples[name]] * (len(entries) - len(values))
    types = {name: f"var * {values.dtype.name}" if values.ndim else values.dtype for name, values in examples.items()}
    counters = {name: f"size{number}" for number, name in enumerate(examples)}
    with path.open("w+b") as stream, uproot.recreate(stream, compression=compression) as directory:
        tree = directory.mktree(TREE, types, counter_name=counters.get)
        for first in range(0, len(entries), per_basket):
            tree.extend({name: _column(values[first : first + per_basket]) for name, values in branches.items()})


def write_ctf(path: Path, timeframes: Sequence[CtfTimeframe]) -> None:
    write_entries(path, list(map(entry_of, timeframes)))


def _column(values: list[NDArray[Any]]) -> Any:
    return awkward.unflatten(np.concatenate(values), list(map(len, values))) if values[0].ndim else np.array(values)
