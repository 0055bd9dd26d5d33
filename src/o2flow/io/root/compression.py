"""The content of ROOT's records: raw, or a row of frames that are compressed each by itself."""

from enum import IntEnum
from functools import cache, lru_cache

import cramjam

_ZSTD, _FRAME_BYTES = b"ZS\x01", 2 << 20
_LEAST_BYTES = 256  # as in ROOT, which leaves shorter records raw
_MOST_DOUBLINGS = 17


class Compression(IntEnum):
    """The values are ROOT's settings: 100 times the method, plus the level. LZ4 is done in native/library.cpp."""

    NONE = 100
    LZ4 = 401
    ZSTD = 501


def zstd_frames(content: bytes) -> bytes:
    """A content that does not shrink stays raw."""
    if len(content) <= _LEAST_BYTES:
        return content
    parts = (content[first : first + _FRAME_BYTES] for first in range(0, len(content), _FRAME_BYTES))
    return min(content, b"".join(map(_zstd_frame, parts)), key=len)


@lru_cache(16)
def repeated(value: bytes, count: int) -> bytes:
    """The content of so many equal values. It is put together from frames that are compressed only once."""
    if len(value) * count <= 4 * _LEAST_BYTES:
        return value * count
    whole, rest = divmod(count, 1 << _MOST_DOUBLINGS)
    doublings = [_MOST_DOUBLINGS] * whole + [bit for bit in range(_MOST_DOUBLINGS) if rest >> bit & 1]
    return b"".join([_doubled(value, each) for each in doublings])


@cache
def _doubled(value: bytes, times: int) -> bytes:
    return _zstd_frame(value * 2**times)


def _zstd_frame(content: bytes) -> bytes:
    packed = bytes(cramjam.zstd.compress(content, level=1))
    return _ZSTD + len(packed).to_bytes(3, "little") + len(content).to_bytes(3, "little") + packed
