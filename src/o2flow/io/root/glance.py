"""A quick look into a local ROOT file: what it holds, and a branch of plain numbers.

It takes a millisecond, where importing uproot takes half a second, so a command can choose its devices by it. It
checks no more than it reads, since those devices then open the file in earnest.
"""

import lzma
import re
import struct
import zlib
from typing import BinaryIO, NamedTuple

from o2flow.errors import FormatError

MAGIC = b"root\0"
_WIDE_FILE, _WIDE_RECORD = 1_000_000, 1000  # from these versions on, places have 64 bits
_MOST_BYTES = 64 << 20
_BYTE_COUNT = (1 << 30) - 1


class _Reader:
    def __init__(self, content: bytes, at: int = 0) -> None:
        self.content, self.at = content, at

    def numbers(self, layout: str) -> tuple[int, ...]:
        values = struct.unpack_from(f">{layout}", self.content, self.at)
        self.at += struct.calcsize(f">{layout}")
        return values

    def text(self) -> str:
        (size,) = self.numbers("B")
        (size,) = self.numbers("I") if size == 255 else (size,)
        self.at += size
        return self.content[self.at - size : self.at].decode(errors="replace")

    def skip_object(self) -> None:
        (size,) = self.numbers("I")
        self.at += size & _BYTE_COUNT


class _Key(NamedTuple):
    cycle: int
    place: int
    stored_bytes: int  # with the key
    key_bytes: int
    content_bytes: int
    class_name: str
    name: str


def _read_key(reader: _Reader) -> _Key:
    stored, version, content, _, length, cycle = reader.numbers("ihiIhh")
    place, _ = reader.numbers("qq" if version > _WIDE_RECORD else "ii")
    class_name, name, _ = reader.text(), reader.text(), reader.text()
    return _Key(cycle, place, stored, length, content, class_name, name)


class Glance:
    """Damage raises nearly any type, so use it inside `reading`."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        if not (start := self._read(0, 64)).startswith(MAGIC):
            raise FormatError("it is not a ROOT file")
        header = _Reader(start)
        _, version, begin = header.numbers("iii")
        *_, name_bytes = header.numbers("qqiii" if version >= _WIDE_FILE else "iiiii")
        directory = _Reader(self._read(begin + name_bytes, 42))
        version, _, _, list_bytes, _ = directory.numbers("hIIii")
        *_, list_place = directory.numbers("qqq" if version > _WIDE_RECORD else "iii")
        listed = _Reader(self._read(list_place, list_bytes))
        listed.at = _read_key(listed).key_bytes
        self.keys = {key.name: key for key in sorted(_read_key(listed) for _ in range(listed.numbers("i")[0]))}

    @property
    def trees(self) -> list[str]:
        return [name for name, key in self.keys.items() if key.class_name == "TTree"]

    def content(self, name: str) -> bytes:
        """As the object was streamed."""
        return self._unpacked(self.keys[name])

    def numbers(self, tree: bytes, branch: str) -> list[int]:
        """`tree` is a tree's content. Its branch has one unsigned number an entry, and is found by its name and title."""
        name = re.escape(branch.encode())
        if not (found := re.search(rb"(%s%s).%s" % (re.escape(bytes([len(branch)])), name, name), tree, re.DOTALL)):
            raise FormatError(f"its tree has no branch {branch}")
        reader = _Reader(tree, found.end(1))
        reader.text()
        reader.skip_object()  # the fill attributes
        *_, baskets, _ = reader.numbers("iiiiq")
        reader.skip_object()  # the I/O features
        _, room, _, entries, *_ = reader.numbers("iiiqqqq")
        for _ in ("branches", "leaves", "baskets"):
            reader.skip_object()
        sizes, _, places = (reader.numbers(f"x{room}{kind}")[:baskets] for kind in "iqq")
        values = [value for basket in zip(places, sizes, strict=True) for value in self._basket(*basket, branch)]
        if len(values) != entries:
            raise FormatError(f"the baskets of {branch} hold {len(values)} of its {entries} entries")
        return values

    def _basket(self, place: int, size: int, branch: str) -> list[int]:
        reader = _Reader(self._read(place, size))
        if (key := _read_key(reader)).name != branch:
            raise FormatError(f"a basket of {branch} belongs to {key.name}")
        *_, entries, end = reader.numbers("hiiii")
        content = self._unpacked(key)[: end - key.key_bytes]
        width = len(content) // entries
        return [int.from_bytes(content[at : at + width]) for at in range(0, len(content), width)]

    def _unpacked(self, key: _Key) -> bytes:
        stored = self._read(key.place + key.key_bytes, key.stored_bytes - key.key_bytes)
        if len(stored) == key.content_bytes:
            return stored
        content, at = bytearray(), 0
        while len(content) < min(key.content_bytes, _MOST_BYTES):
            packed, size = (int.from_bytes(stored[at + start : at + start + 3], "little") for start in (3, 6))
            content += _decompressed(stored[at : at + 2], stored[at + 9 : at + 9 + packed], max(size, 1))
            at += 9 + packed
        return bytes(content)

    def _read(self, place: int, size: int) -> bytes:
        if not 0 <= size <= _MOST_BYTES:
            raise FormatError(f"it is damaged (a record has {size} bytes)")
        self._stream.seek(place)
        return self._stream.read(size)


def _decompressed(method: bytes, frame: bytes, size: int) -> bytes:
    if method == b"ZL":
        return zlib.decompressobj().decompress(frame, size)
    if method == b"XZ":
        return lzma.LZMADecompressor().decompress(frame, size)
    import cramjam

    content = bytearray(size)
    if method == b"ZS":
        cramjam.zstd.decompress_into(frame, content)
    elif method == b"L4":
        content[:] = cramjam.lz4.decompress_block(frame[8:], output_len=size)  # behind its checksum
    else:
        raise FormatError("it is damaged (a record has no known compression)")
    return bytes(content)
