"""Timeframe files: any messages, as the records of messages/records.py. docs/reference/files.md has the layout."""

import array
import os
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from o2flow.errors import FormatError, UserError
from o2flow.io.access import open_regular_file, writing
from o2flow.io.cut_files import warn_if_cut
from o2flow.io.kinds import TIMEFRAME_MAGIC
from o2flow.messages.arrays import Array
from o2flow.messages.records import (
    MAX_HEADER_BYTES,
    RecordHeader,
    Timeframe,
    decode_header,
    decode_timeframe,
    encode_record,
)

FILE_VERSION = 1
SUFFIX = ".o2tf"
JOURNAL_SUFFIX = f".journal{SUFFIX}"  # of a checkpoint; such a file has no last record

_UINT32 = struct.Struct("<I")
_START = len(TIMEFRAME_MAGIC) + _UINT32.size
_ALIGNMENT = 256  # of payloads in memory; the file has no padding


class TimeframeWriter:
    def __init__(self, path: Path, keep: int = 0) -> None:
        """Goes on behind the first `keep` timeframes of an existing file."""
        self._path, self._count = path, keep
        with writing(path):
            if keep:
                with TimeframeFile(path, may_be_cut=True) as kept:
                    os.truncate(path, kept.offset_of(keep))
            self._stream = path.open("ab" if keep else "wb")
            if not keep:
                self._stream.write(TIMEFRAME_MAGIC + _UINT32.pack(FILE_VERSION))
                self._stream.flush()

    def write(self, timeframe: Timeframe) -> None:
        """When this returns, no kill of the process loses the timeframe."""
        self._write_record(timeframe)
        self._count += 1

    def close(self, why_cut: str | None = None) -> None:
        self._write_record(None, why_cut)
        with writing(self._path):
            self._stream.close()

    def _write_record(self, timeframe: Timeframe | None, why_cut: str | None = None) -> None:
        header, payloads = encode_record(self._count, timeframe, why_cut)
        with writing(self._path):
            self._stream.writelines([_UINT32.pack(len(header)), header, *(payload.data for payload in payloads)])
            self._stream.flush()


class TimeframeFile:
    """Opening checks every header, and reading checks the payloads."""

    def __init__(self, path: Path, may_be_cut: bool = False) -> None:
        """A file that may be cut, as a killed run leaves it, has the timeframes up to the first bad header."""
        self.path = path
        self._offsets = array.array("q", [_START])
        self.tf_counters = range(0)  # from the lowest to the highest
        with self._reading():
            self._stream = open_regular_file(path)
            try:
                self._check_version()
                with suppress(*([UserError] if may_be_cut else [])):
                    self._scan()
            except BaseException:
                self._stream.close()
                raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def offset_of(self, entry: int) -> int:
        return self._offsets[entry]

    def read(self, entry: int, take_memory: Callable[[int], Array] | None = None) -> Timeframe:
        with self._reading(entry):
            header = self._read_header(entry)
            sizes = [part.nbytes + -part.nbytes % _ALIGNMENT for part in header.parts]
            memory = take_memory(sum(sizes)) if take_memory else np.empty(sum(sizes), np.uint8)
            payloads: list[Any] = []
            start = 0
            for part, size in zip(header.parts, sizes, strict=True):
                room = memory[start : start + part.nbytes].data
                payloads.append(room[: self._stream.readinto(room)])
                start += size
            return decode_timeframe(header, payloads)

    def _check_version(self) -> None:
        start = self._stream.read(_START)
        if len(start) < _START or not start.startswith(TIMEFRAME_MAGIC):
            raise FormatError("it is no o2flow timeframe file" if start else "it is empty")
        if (version := _UINT32.unpack_from(start, len(TIMEFRAME_MAGIC))[0]) != FILE_VERSION:
            raise FormatError(f"it has timeframe file version {version}, and this o2flow reads version {FILE_VERSION}")

    def _scan(self) -> None:
        size = os.fstat(self._stream.fileno()).st_size
        while True:
            with self._reading(len(self)):
                header = self._read_header(len(self))
                end = self._stream.tell() + sum(part.nbytes for part in header.parts)
                if end > size:
                    raise FormatError("the file is cut short")
            if header.timing is None:
                break
            counter, known = header.timing.tf_counter, self.tf_counters
            self.tf_counters = range(min(counter, known.start) if known else counter, max(counter + 1, known.stop))
            self._offsets.append(end)
        if end < size:
            raise FormatError(f"{size - end} bytes follow its end")
        warn_if_cut(self.path, header.why_dropped)

    def _read_header(self, entry: int) -> RecordHeader:
        self._stream.seek(self._offsets[entry])
        (length,) = _UINT32.unpack(self._read_exactly(_UINT32.size))
        if length > MAX_HEADER_BYTES:
            raise FormatError(f"its header claims {length} bytes, and the limit is {MAX_HEADER_BYTES}")
        return decode_header(self._read_exactly(length), entry)

    def _read_exactly(self, nbytes: int) -> bytes:
        if len(content := self._stream.read(nbytes)) < nbytes:
            raise FormatError("the file is cut short")
        return content

    @contextmanager
    def _reading(self, entry: int | None = None) -> Iterator[None]:
        try:
            yield
        except (FormatError, OSError) as error:
            place = self.path if entry is None else f"entry {entry} of {self.path}"
            raise UserError(f"cannot read {place}: {getattr(error, 'strerror', error)}") from None
