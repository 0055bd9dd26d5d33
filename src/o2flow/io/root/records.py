"""A ROOT file as a row of records, each a key and its content: the header, directories, and lists of keys.

All places have 64 bits, which ROOT reads in a file of any size.
"""

import struct
import time
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from o2flow.io.root.compression import Compression, zstd_frames
from o2flow.io.root.cursor import text_bytes
from o2flow.io.root.disk import Disk, Record
from o2flow.io.root.pieces import Piece, raw_piece, size_of

_FILE_VERSION = 1_062_400  # as of ROOT 6.24, plus a million for the wide places
# It holds only for what ROOT may add. With any other, a plain hadd warns, and compresses every basket anew.
_FILE_COMPRESSION = 101
_BEGIN = 100
# Magic, version, first record, end, the free list's place, bytes and count, bytes before the top directory,
# bytes of a place, compression, the streamers' place and bytes.
_HEADER = struct.Struct(">4siiqqiiibiqi")
# Bytes in the file, version, bytes of content, date, bytes of the key, cycle, its own place, its directory's.
_KEY = struct.Struct(">ihiIhhqq")
# Version, two dates, bytes of the list of keys, bytes before this, its place, its parent's, that of the list of keys.
_DIRECTORY = struct.Struct(">hIIiiqqq")
_FREE_RANGE = struct.Struct(">hqq")
_KEY_VERSION, _DIRECTORY_VERSION, _FREE_VERSION = 1004, 1005, 1001
_UUID_BYTES = 18
_FREE_BYTES = 2_000_000_000


def key_names(class_name: str, name: str, title: str) -> bytes:
    return text_bytes(class_name) + text_bytes(name) + text_bytes(title)


def key_length(names: bytes) -> int:
    return _KEY.size + len(names)


def _identity() -> bytes:
    return (1).to_bytes(2) + uuid.uuid4().bytes


@dataclass
class Directory:
    names: bytes
    place: int
    parent_place: int
    header_bytes: int  # from its place to its own fields
    keys: dict[str, bytes] = field(default_factory=dict)


class Packed(NamedTuple):
    """An object whose content is as the file will have it."""

    names: bytes
    size: int  # before compression
    content: bytes


class RecordFile:
    """Records only ever go to the end. Closing writes the few places that were not known before."""

    def __init__(self, path: Path) -> None:
        self.disk = Disk(path)
        now = time.localtime()
        self._date = (now.tm_year - 1995) << 26 | now.tm_mon << 22 | now.tm_mday << 17
        self._date |= now.tm_hour << 12 | now.tm_min << 6 | now.tm_sec
        self.disk.append([(b"", (), bytes(_BEGIN))])
        names, own_names = key_names("TFile", "", ""), text_bytes("") * 2
        self._directories = {"": Directory(names, _BEGIN, 0, key_length(names) + len(own_names))}
        self._add_plain(names, own_names + bytes(_DIRECTORY.size + _UUID_BYTES), 0)

    def directory(self, path: str) -> Directory:
        """It is made if it is not there."""
        if path not in self._directories:
            parent_path, _, name = path.rpartition("/")
            parent, names = self.directory(parent_path), key_names("TDirectory", name, name)
            self._directories[path] = Directory(names, self.disk.end, parent.place, key_length(names))
            parent.keys[name] = self._add_plain(names, bytes(_DIRECTORY.size + _UUID_BYTES), parent.place)
        return self._directories[path]

    def add_directory(self, name: str, objects: Sequence[Packed]) -> None:
        """At the top, with all that it will ever hold, so that it needs no memory and no second visit."""
        top, names, place = self._directories[""], key_names("TDirectory", name, name), self.disk.end
        header_bytes = key_length(names)
        keys_place = place + header_bytes + _DIRECTORY.size + _UUID_BYTES
        list_bytes = 4 + sum([key_length(each.names) for each in objects])
        end, keys = keys_place + header_bytes + list_bytes, []
        for own_names, size, content in objects:
            keys.append(self.key(own_names, size, place, 1, end, end := end + key_length(own_names) + len(content)))
        fields = self._fields(Directory(names, place, top.place, header_bytes), keys_place, header_bytes + list_bytes)
        top.keys[name] = self.key(names, len(fields), top.place, 1, place, keys_place)
        listed = self.key(names, list_bytes, place, 1, keys_place, keys_place + header_bytes + list_bytes)
        parts = [top.keys[name], fields, listed, len(keys).to_bytes(4), *keys]
        for key, each in zip(keys, objects, strict=True):
            parts += key, each.content
        self.disk.append_later(b"", b"".join(parts))

    def key(self, names: bytes, size: int, directory_place: int, cycle: int, place: int = 0, end: int = 0) -> bytes:
        """`size` is that before compression. The disk fills in where a new record lies."""
        length = _KEY.size + len(names)
        return _KEY.pack(end - place, _KEY_VERSION, size, self._date, length, cycle, place, directory_place) + names

    def add_all(self, records: Sequence[Record], compression: Compression) -> list[int]:
        """Returns where each of them ends."""
        if compression == Compression.ZSTD:
            records = [
                (key, (), zstd_frames(b"".join([*(piece.to_bytes() for piece in pieces), tail])))
                for key, pieces, tail in records
            ]
        return self.disk.append(records, compression == Compression.LZ4)

    def add(self, names: bytes, pieces: Sequence[Piece], directory_place: int, compression: Compression) -> bytes:
        """Returns the key."""
        fields, place = (names, size_of(pieces), directory_place, 1), self.disk.end
        (end,) = self.add_all([(self.key(*fields), pieces, b"")], compression)
        return self.key(*fields, place, end)

    def finish(self, streamers_place: int) -> None:
        """The streamers must be the last record so far."""
        streamers_bytes, rewritten = self.disk.end - streamers_place, {}
        for each in self._directories.values():
            keys_place = self.disk.end
            self._add_plain(each.names, len(each.keys).to_bytes(4) + b"".join(each.keys.values()), each.place)
            rewritten[each.place + each.header_bytes] = self._fields(each, keys_place, self.disk.end - keys_place)
        top, free_place = self._directories[""], self.disk.end
        end = free_place + key_length(top.names) + _FREE_RANGE.size
        self._add_plain(top.names, _FREE_RANGE.pack(_FREE_VERSION, end, end + _FREE_BYTES), top.place)
        free, streamers = (free_place, end - free_place, 1), (streamers_place, streamers_bytes)
        header = _HEADER.pack(
            b"root", _FILE_VERSION, _BEGIN, end, *free, top.header_bytes, 8, _FILE_COMPRESSION, *streamers
        )
        self.disk.finish(rewritten | {0: header + _identity()})

    def _fields(self, directory: Directory, keys_place: int, keys_bytes: int) -> bytes:
        sizes, places = (keys_bytes, directory.header_bytes), (directory.place, directory.parent_place, keys_place)
        return _DIRECTORY.pack(_DIRECTORY_VERSION, self._date, self._date, *sizes, *places) + _identity()

    def _add_plain(self, names: bytes, content: bytes, directory_place: int) -> bytes:
        return self.add(names, [raw_piece(content)], directory_place, Compression.NONE)
