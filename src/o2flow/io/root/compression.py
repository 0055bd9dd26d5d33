"""The content of ROOT's records: raw, or a row of frames that are compressed each by itself."""

from enum import IntEnum
from functools import cache, lru_cache

import cramjam
import xxhash

_ZSTD, _LZ4, _FRAME_BYTES = b"ZS\x01", b"L4\x01", 2 << 20
_LEAST_BYTES = 256  # as in ROOT, which leaves shorter records raw
_MOST_DOUBLINGS = 17


class Compression(IntEnum):
    """The values are ROOT's settings: 100 times the method, plus the level. Baskets get LZ4 in native/."""

    NONE = 100
    LZ4 = 401
    ZSTD = 501


def zstd_frames(content: bytes) -> bytes:
    """A content that does not shrink stays raw."""
    if len(content) <= _LEAST_BYTES:
        return content
    parts = (content[first : first + _FRAME_BYTES] for first in range(0, len(content), _FRAME_BYTES))
    return min(content, b"".join(map(_zstd_frame, parts)), key=len)


def lz4_frame(content: bytes) -> bytes:
    """For a content of some KiB that is sure to shrink. It takes a fifth of ZSTD's time."""
    block = bytes(cramjam.lz4.compress_block(content, store_size=False))
    return _framed(_LZ4, xxhash.xxh64_digest(block) + block, content)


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
    return _framed(_ZSTD, bytes(cramjam.zstd.compress(content, level=1)), content)


def _framed(method: bytes, packed: bytes, content: bytes) -> bytes:
    return method + len(packed).to_bytes(3, "little") + len(content).to_bytes(3, "little") + packed
