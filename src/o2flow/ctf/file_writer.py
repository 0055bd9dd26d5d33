"""Writes a CTF file with O2's classes, one timeframe after the other."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from o2flow.ctf.blocks import KNOWN_MEMBERS, Block, Coder, stream_metadata
from o2flow.ctf.checksums import CHECKSUM_BRANCHES, CHECKSUM_TREE, HEADER, checksum_of_members, checksum_of_words
from o2flow.ctf.containers import METADATA_CLASS, STAMP_FIELDS, block_counters
from o2flow.ctf.detectors import DETECTORS, mask_of
from o2flow.ctf.encoded import Encoded, Share
from o2flow.ctf.file import CTF_FORMAT, TIMING_BRANCHES, TREE
from o2flow.errors import UserError
from o2flow.io.o2_classes import O2_CLASSES
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.layouts import Layouts, Member, named
from o2flow.io.root.tree_file import OpenFile
from o2flow.io.root.writer import Compression, Objects, RootWriter
from o2flow.messages.headers import Timing
from o2flow.threads import workers

_HEADER_CLASSES = {"ITS": "o2::itsmft::CTFHeader", "TPC": "o2::tpc::CTFHeader"}
_COLUMN_BYTES = 73  # of a column's metadata, counters and marker
# Of the ITS's header with maxStreams. With a version that O2 has not used, ROOT matches the members by their names.
_STAGGERED_VERSION = 100


class CtfTimeframe(NamedTuple):
    timing: Timing
    detectors: Sequence[Share]

    @property
    def names(self) -> list[str]:
        return [share.parts[0].layout.detector for share in self.detectors]


def file_name(first: Timing, host: str) -> str:
    return f"o2_ctf_run{first.run_number:08}_orbit{first.first_orbit:010}_tf{first.tf_counter:010}_{host}.root"


def stored_bytes(share: Share) -> int:
    return share.words.nbytes + _COLUMN_BYTES * sum(len(part.metadata) for part in share.parts)


class CtfWriter(OpenFile):
    """It keeps no reference to a timeframe."""

    def __init__(self, path: Path, provenance: Provenance = VERSION_ONLY) -> None:
        self._path, self._file = path, RootWriter(path, CTF_FORMAT, provenance, Compression.NONE)
        self._form: dict[str, int] | None = None

    def takes(self, timeframe: CtfTimeframe) -> bool:
        """O2 reads the same entry of every branch, so all timeframes of a file must fill the same branches."""
        return self._form in (None, _form_of(timeframe))

    def write(self, timeframe: CtfTimeframe) -> None:
        refusal = f"cannot write timeframe {timeframe.timing.tf_counter} to {self._path}"
        if not self.takes(timeframe):
            raise UserError(f"{refusal}: its detectors, their layers or their coders are not those of the first")
        if len(versions := set((form := _form_of(timeframe)).values())) > 1:
            raise UserError(f"{refusal}: only one detector has the coder of before September 2023. Encode both anew")
        if min(timeframe.timing) < 0 or max(timeframe.timing[:3]) >= 2**32:
            raise UserError(f"{refusal}: a CTF cannot hold its {timeframe.timing}")
        checksums = dict.fromkeys(CHECKSUM_BRANCHES, 0)
        classes = _classes(min(versions, default=max(KNOWN_MEMBERS)), form.keys() != set(timeframe.names))
        branches: dict[str, Objects] = {}
        for detector, share in zip(timeframe.names, timeframe.detectors, strict=True):
            members: dict[str, Any] = {}
            for name, part in containers_of(share).items():
                wrapper = wrapper_of(part, len(share.parts))
                members |= by_branch(wrapper, f"{name}_wrapper.")
                branches |= _container_branches(name, part, wrapper, classes)
            checksums[f"{detector}_wrapper"] = checksum_of_members(members)
            checksums[f"{detector}_words"] = checksum_of_words(share.words, workers())
        header = header_of(timeframe)
        checksums[HEADER] = checksum_of_members(dict(by_branch(header)))
        branches[HEADER] = Objects("o2::ctf::CTFHeader", [header], classes)
        if self._form is None:
            self._form = form
            self._file.declare(TREE, branches, title="O2 CTF tree")
        self._file.extend(TREE, branches)
        self._file.extend(CHECKSUM_TREE, {name: np.array([value], np.uint64) for name, value in checksums.items()})

    def close(self) -> None:
        self._file.close()


def write_ctf(path: Path, timeframes: Iterable[CtfTimeframe], provenance: Provenance = VERSION_ONLY) -> None:
    with CtfWriter(path, provenance) as writer:
        for timeframe in timeframes:
            writer.write(timeframe)


def containers_of(share: Share) -> dict[str, Encoded]:
    is_staggered = len(share.parts) > 1
    return {part.layout.detector + f"_{layer}" * is_staggered: part for layer, part in enumerate(share.parts)}


def header_of(timeframe: CtfTimeframe) -> dict[str, Any]:
    timing = dict(zip(TIMING_BRANCHES, map(int, timeframe.timing), strict=True))
    return {**timing, "detectors": {"v": mask_of(timeframe.names)}}


def wrapper_of(part: Encoded, layers: int) -> dict[str, Any]:
    """The members of O2's EncodedBlocks. Its reader works out the registry's size by itself."""
    return {
        "mRegistry": {"nFilledBlocks": len(part.metadata), "size": 0},
        "mANSHeader": dict(zip(("majorVersion", "minorVersion"), part.coder.version, strict=True)),
        "mHeader": {
            "det": {"mID": DETECTORS.index(part.layout.detector)},
            **dict(zip(STAMP_FIELDS, part.stamp, strict=True)),
            **part.layout.typed(part.fields),
            **({"maxStreams": layers} if layers > 1 else {}),
        },
        "mMetadata": stream_metadata(part.metadata, _metadata_version(part)),
    }


def by_branch(members: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in members.items():
        yield from by_branch(value, f"{prefix}{name}.") if isinstance(value, Mapping) else [(prefix + name, value)]


def _container_branches(name: str, part: Encoded, wrapper: Mapping[str, Any], classes: Layouts) -> dict[str, Objects]:
    blocks = part.blocks()
    wrapper_class = f"o2::ctf::EncodedBlocks<{_HEADER_CLASSES[part.layout.detector]},{len(blocks)},unsigned int>"
    return {f"{name}_wrapper.": Objects(wrapper_class, [wrapper], classes)} | {
        f"{name}_block.{slot}.": Objects("o2::ctf::Block<unsigned int>", [_block_members(block)], classes)
        for slot, block in enumerate(blocks)
    }


def _block_members(block: Block) -> dict[str, Any]:
    return {**block_counters(block.metadata), "payload": block.words}


def _metadata_version(part: Encoded) -> int:
    """Readers tell the old coder by it."""
    return min(KNOWN_MEMBERS) if part.coder == Coder.OLD_ANS_0_1 else max(KNOWN_MEMBERS)


def _form_of(timeframe: CtfTimeframe) -> dict[str, int]:
    """By container, the version of its metadata."""
    parts = (each for share in timeframe.detectors for each in containers_of(share).items())
    return {name: _metadata_version(part) for name, part in parts}


@cache
def _classes(metadata_version: int, is_staggered: bool) -> Layouts:
    metadata, header = named(METADATA_CLASS, O2_CLASSES), named(_HEADER_CLASSES["ITS"], O2_CLASSES)
    members = tuple(member for member in metadata.members if member.name in KNOWN_MEMBERS[metadata_version])
    if members != metadata.members:
        metadata = metadata._replace(version=metadata_version, members=members, checksum=0)
    if is_staggered:
        members = (*header.members, Member("maxStreams", "unsigned char", is_block=False))
        header = header._replace(version=_STAGGERED_VERSION, members=members, checksum=0)
    return (metadata, header, *O2_CLASSES)
