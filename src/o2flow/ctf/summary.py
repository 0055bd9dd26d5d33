"""What a CTF file holds, from its headers and metadata, and whether its checksums match."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from o2flow.compute.host_memory import HostBuffer, TakeMemory
from o2flow.ctf.blocks import WORD, Storage
from o2flow.ctf.detectors import DETECTORS
from o2flow.ctf.encoded import Layout
from o2flow.ctf.file import TIMING_BRANCHES, CtfFile
from o2flow.ctf.its import ITS
from o2flow.ctf.tpc import TPC
from o2flow.errors import UserError
from o2flow.io.access import open_regular_file, reading
from o2flow.io.names import for_log, is_url
from o2flow.io.root.reading import check_seal

Summary = dict[str, Any]

_LAYOUTS = {layout.detector: layout for layout in (ITS, TPC)}
# By detector and name: the fields of its header that add up to a count.
_COUNTS = {
    "ITS": {"frames": ["nROFs"], "clusters": ["nClusters"], "pattern_bytes": ["nPatternBytes"]},
    "TPC": {
        "clusters": ["nAttachedClusters", "nUnattachedClusters"],
        "tracks": ["nTracks"],
        "triggers": ["nTriggers"],
    },
}
_STORAGE_NAMES = {Storage.RANS: "rANS", Storage.PACKED: "packed", Storage.EMPTY: "empty"}


def summarise_file(name: str, verifies: bool = False) -> Summary:
    """What cannot be read has the key `error`."""
    summary: Summary = {"file": for_log(name), "timeframes": []}
    try:
        with CtfFile(name) as file:
            memory = HostBuffer().take if verifies and file.coverage == "all" else None
            timeframes = [_timeframe(file, entry, memory) for entry in range(len(file))]
        summary |= {"checksums": file.coverage, "timeframes": timeframes}
        if verifies and not memory:
            raise UserError(f"cannot verify {file.name}: it has no checksums, or not for all its timeframes")
        if verifies and not errors_in(summary):
            _check_seal(name)
            summary["verified"] = True
    except UserError as error:
        summary["error"] = str(error)
    return summary


def errors_in(summary: Summary) -> list[str]:
    timeframes = summary["timeframes"]
    parts = (summary, *timeframes, *(each for timeframe in timeframes for each in timeframe["detectors"].values()))
    return [part["error"] for part in parts if "error" in part]


def _check_seal(name: str) -> None:
    """It also covers ROOT's own records, until hadd leaves it behind."""
    if not is_url(name):
        with reading(name), open_regular_file(Path(name)) as stream:
            check_seal(stream)


def _timeframe(file: CtfFile, entry: int, memory: TakeMemory | None) -> Summary:
    """With memory, its words are read and verified."""
    try:
        timing = dict(zip(TIMING_BRANCHES, file.timing(entry), strict=True))
    except UserError as error:
        return {"entry": entry, "detectors": {}, "error": str(error)}
    detectors = {
        name: _decoded(file, _LAYOUTS[name], entry, memory) if name in _LAYOUTS else _other(file, name, entry)
        for name in file.detectors(entry)
    }
    return {"entry": entry, **timing, "detectors": detectors}


def _decoded(file: CtfFile, layout: Layout, entry: int, memory: TakeMemory | None) -> Summary:
    try:
        parts = file.describe(layout, entry)
        if memory:
            file.verify(layout, entry, memory)
    except UserError as error:
        return {"error": str(error)}
    columns = {
        column.name + name.removeprefix(layout.detector): {
            "storage": _STORAGE_NAMES.get(record.storage, "plain"),
            "values": record.length,
            "bytes": WORD.itemsize * record.words,
        }
        for name, part in parts.items()
        for column, record in zip(layout.columns, part.metadata, strict=True)
    }
    counts = {
        name: sum(part.fields[field] for part in parts.values() for field in fields)
        for name, fields in _COUNTS[layout.detector].items()
    }
    coding = {
        "ansVersion": "{}.{}".format(*next(iter(parts.values())).coder.version),
        "dictTimeStamp": next((part.stamp.seconds for part in parts.values() if part.needs_dictionary), 0),
        "staggered": len(parts) > 1,
    }
    return {"counts": counts, "bytes": sum(each["bytes"] for each in columns.values()), **coding, "columns": columns}


def _other(file: CtfFile, detector: str, entry: int) -> Summary:
    """o2flow does not decode it, so it is no error if even its size cannot be told."""
    with suppress(UserError):
        if detector in DETECTORS:
            return {"bytes": WORD.itemsize * sum(record.words for record in file.metadata(detector, entry))}
    return {}
