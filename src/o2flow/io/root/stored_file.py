"""The keys and records of a ROOT file, for the readers that a run waits for: those of CTFs, conditions and AO2D.

uproot takes half a second to import, and a tenth to open a CTF. This needs neither it nor numpy. Damage raises nearly
any type, so use it inside `reading`.
"""

import copy
import struct
import zlib
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol, Self

from o2flow.errors import FormatError

MAGIC = b"root\0"
_WIDE_FILE, _WIDE_RECORD = 1_000_000, 1000  # from these versions on, places have 64 bits
_HEADER_BYTES, _DIRECTORY_BYTES, _LZ4_CHECKSUM_BYTES = 64, 42, 8
FRAME_HEADER_BYTES = 9  # the method, then the sizes after and before compression, in three bytes each
_PLAIN_PIECE_BYTES = 8 << 20
_BYTE_COUNT, _CLASS_TAG, _NEW_CLASS, _TAG_OFFSET = 1 << 30, 1 << 31, 2**32 - 1, 2
_IS_REFERENCED = 1 << 4
_LONG_TEXT = 255


class Record:
    """A place in the bytes that ROOT has streamed. A block is a byte count, a class version and the members."""

    def __init__(self, content: bytes, at: int = 0, key_bytes: int = 0) -> None:
        """Tags count from the start of the key, which lies ahead of the content."""
        self.content, self.at, self.key_bytes = content, at, key_bytes

    def moved(self, at: int) -> "Record":
        if at < 0:
            raise FormatError("it is damaged (an object refers to a place outside its record)")
        return Record(self.content, at, self.key_bytes)

    def numbers(self, layout: str) -> tuple[Any, ...]:
        values = struct.unpack_from(f">{layout}", self.content, self.at)
        self.at += struct.calcsize(f">{layout}")
        return values

    def text(self) -> str:
        size, self.at = self.content[self.at], self.at + 1
        (size,) = self.numbers("I") if size == _LONG_TEXT else (size,)
        self.at += size
        if self.at > len(self.content):
            raise FormatError("it is damaged (a text leaves its record)")
        return self.content[self.at - size : self.at].decode(errors="replace")

    def enter(self) -> tuple[int, int]:
        """A block's class version, and its end."""
        size, version = self.numbers("IH")
        return version, self.at - 2 + (size & _BYTE_COUNT - 1)

    def skip(self, blocks: int = 1) -> Self:
        for _ in range(blocks):
            self.at = self.enter()[1]
        return self

    def skip_tobject(self) -> Self:
        (bits,) = self.numbers("6xI")
        self.at += 2 * bool(bits & _IS_REFERENCED)
        return self

    def name(self) -> str:
        """Of a TNamed."""
        _, end = self.enter()
        name, self.at = self.skip_tobject().text(), end
        return name

    def pointed(self) -> "Pointed | None":
        """Steps over a pointer, which holds its object or refers to an earlier one."""
        (word,) = self.numbers("I")
        if not word:
            return None
        if word & _BYTE_COUNT:
            own, self.at = self.moved(self.at), self.at + (word & _BYTE_COUNT - 1)
            end = self.at
        else:
            own = self.moved(word - _TAG_OFFSET - self.key_bytes)
            end = own.at + 4 + (own.numbers("I")[0] & _BYTE_COUNT - 1)
        (tag,) = own.numbers("I")
        start = own.at if tag == _NEW_CLASS else (tag & _CLASS_TAG - 1) - _TAG_OFFSET - self.key_bytes + 4
        stop = self.content.index(0, start, start + 1000)
        own.at = stop + 1 if tag == _NEW_CLASS else own.at
        return Pointed(self.content[start:stop].decode(errors="replace"), own, end)

    def members(self, is_list: bool = False) -> list["Pointed"]:
        """Of a TObjArray or a TList, without its gaps."""
        _, end = self.enter()
        self.skip_tobject().text()
        found = []
        for _ in range(self.numbers("i" if is_list else "i4x")[0]):
            found.append(self.pointed())
            if is_list:
                self.text()
        self.at = end
        return [each for each in found if each]


class Pointed(NamedTuple):
    class_name: str
    record: Record
    end: int


class Key(NamedTuple):
    cycle: int
    place: int
    stored_bytes: int  # with the key
    key_bytes: int
    content_bytes: int
    class_name: str
    name: str

    @classmethod
    def at(cls, record: Record) -> Self:
        stored, version, content, length, cycle = record.numbers("ihi4xhh")
        place, _ = record.numbers("qq" if version > _WIDE_RECORD else "ii")
        class_name, name, _ = record.text(), record.text(), record.text()
        return cls(cycle, place, stored, length, content, class_name, name)

    @property
    def is_compressed(self) -> bool:
        return self.stored_bytes - self.key_bytes != self.content_bytes


class Stream(Protocol):
    def seek(self, place: int, /) -> object: ...

    def read(self, count: int, /) -> bytes: ...


class StoredFile:
    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        """`read` takes a place and a size. Threads may use this if they may call that."""
        self._read = read
        if not (start := read(0, _HEADER_BYTES)).startswith(MAGIC):
            raise FormatError("it is not a ROOT file")
        header = Record(start, 4)
        version, begin = header.numbers("ii")
        layout = "qqiiiBiqi" if version >= _WIDE_FILE else "iiiiiBiii"
        self._end, _, _, _, name_bytes, _, _, *self._streamers = header.numbers(layout)
        self.keys = self._keys_of(begin + name_bytes)

    def _keys_of(self, place: int) -> dict[str, Key]:
        """Each in its last cycle."""
        directory = Record(self.read(place, _DIRECTORY_BYTES))
        version, list_bytes = directory.numbers("h8xi4x")
        *_, list_place = directory.numbers("qqq" if version > _WIDE_RECORD else "iii")
        if not list_place:
            return {}
        listed = Record(self.read(list_place, list_bytes))
        listed.at = Key.at(listed).key_bytes
        return {key.name: key for key in sorted(Key.at(listed) for _ in range(listed.numbers("i")[0]))}

    def directory(self, name: str) -> Self:
        """The same file, with the keys of this directory."""
        if self.class_of(name) not in ("TDirectory", "TDirectoryFile"):
            raise FormatError(f"it has no directory {name!r}")
        inner = copy.copy(self)
        inner.keys = self._keys_of(self.keys[name].place + self.keys[name].key_bytes)
        return inner

    @classmethod
    def of_stream(cls, stream: Stream) -> Self:
        def read(place: int, size: int) -> bytes:
            stream.seek(place)
            return stream.read(size)

        return cls(read)

    def class_of(self, name: str) -> str | None:
        return self.keys[name].class_name if name in self.keys else None

    def record(self, name: str) -> Record:
        return Record(self.unpacked(self.keys[name]), 0, self.keys[name].key_bytes)

    def text(self, name: str) -> str | None:
        """Of a TObjString."""
        if name not in self.keys:
            return None
        if self.class_of(name) != "TObjString":
            raise FormatError(f"its key {name!r} holds a {self.class_of(name)}, and no text")
        (record := self.record(name)).enter()
        return record.skip_tobject().text()

    def texts(self, name: str) -> dict[str, str]:
        """Of a map<string,string>, or of a TMap of TObjStrings. Empty if there is no such key."""
        if name not in self.keys:
            return {}
        record = self.record(name)
        if self.class_of(name) == "TMap":
            record.enter()
            record.skip_tobject().text()
            return {_text_of(record.pointed()): _text_of(record.pointed()) for _ in range(record.numbers("I")[0])}
        return {record.text(): record.text() for _ in range(record.numbers("I")[0])}

    def streamers(self) -> list[Pointed]:
        if not self._streamers[0]:
            return []
        key = Key.at(Record(self.read(*self._streamers)))._replace(place=self._streamers[0])
        listed = Record(self.unpacked(key), 0, key.key_bytes).members(is_list=True)
        return [each for each in listed if each.class_name == "TStreamerInfo"]

    def read(self, place: int, size: int) -> bytes:
        self.check_inside(place, size)
        if len(content := self._read(place, size) if size else b"") != size:
            raise FormatError("the file was cut short while it was read")
        return content

    def check_inside(self, place: int, size: int) -> None:
        if not 0 <= place <= place + size <= self._end:
            raise FormatError(f"it is damaged (it has no {size} bytes from byte {place} on)")

    def unpacked(self, key: Key) -> bytes:
        return b"".join(self.pieces(key))

    def pieces(self, key: Key) -> Iterator[bytes | bytearray]:
        """Of a record that may be too large to hold at once. ROOT compresses in frames of up to 16 MB."""
        place, end, left = key.place + key.key_bytes, key.place + key.stored_bytes, key.content_bytes
        while left > 0 and place < end:
            if key.is_compressed:
                header = self.read(place, FRAME_HEADER_BYTES)
                size, unpacked = frame_sizes(header)
                place += FRAME_HEADER_BYTES
                piece: bytes | bytearray = bytearray(unpacked)
                decompress_into(header[:2], self.read(place, size), memoryview(piece))
            else:
                piece = self.read(place, size := min(_PLAIN_PIECE_BYTES, left))
            place, left = place + size, left - len(piece)
            yield piece
        if left:
            raise FormatError(f"it is damaged (a record does not unpack to its {key.content_bytes} bytes)")


def _text_of(pointed: Pointed | None) -> str:
    if not pointed or pointed.class_name != "TObjString":
        raise FormatError("it has a TMap with something other than texts")
    pointed.record.enter()
    return pointed.record.skip_tobject().text()


def frame_sizes(header: bytes) -> tuple[int, int]:
    """After and before compression."""
    return int.from_bytes(header[3:6], "little"), int.from_bytes(header[6:9], "little")


def decompress_into(method: bytes, frame: Any, room: Any) -> None:
    """Both are bytes, or views of them. The codecs' libraries take long to import, and most files need none."""
    if method in (b"ZL", b"XZ"):
        import lzma

        unpacker = zlib.decompressobj() if method == b"ZL" else lzma.LZMADecompressor()
        content = unpacker.decompress(frame, len(room) + 1)
        if is_whole := unpacker.eof and len(content) == len(room):
            room[:] = content
    elif method == b"ZS":
        import cramjam

        is_whole = cramjam.zstd.decompress_into(frame, room) == len(room)
    elif method == b"L4":
        import cramjam
        import xxhash

        checksum, block = frame[:_LZ4_CHECKSUM_BYTES], frame[_LZ4_CHECKSUM_BYTES:]
        is_whole = cramjam.lz4.decompress_block_into(block, room, len(room)) == len(room)
        is_whole = is_whole and xxhash.xxh64_digest(block) == checksum
    else:
        raise FormatError("it is damaged (a record has no known compression)")
    if not is_whole:
        raise FormatError("it is damaged (a compressed record does not unpack to what it announces)")
