"""The content of ROOT's records: raw, or a row of frames that are compressed each by itself."""

from enum import IntEnum

import cramjam

_ZSTD, _FRAME_BYTES = b"ZS\x01", 2 << 20
_LEAST_BYTES = 256  # as in ROOT, which leaves shorter records raw


class Compression(IntEnum):
    """The values are ROOT's settings: 100 times the method, plus the level. LZ4 is done in native/library.cpp."""

    NONE = 100
    LZ4 = 401
    ZSTD = 501


def zstd_frames(content: bytes) -> bytes:
    """A content that does not shrink stays raw."""
    frames = []
    for first in range(0, len(content), _FRAME_BYTES):
        packed = cramjam.zstd.compress(part := content[first : first + _FRAME_BYTES], level=1)
        frames += [_ZSTD, len(packed).to_bytes(3, "little"), len(part).to_bytes(3, "little"), bytes(packed)]
    return content if len(content) <= _LEAST_BYTES else min(content, b"".join(frames), key=len)
