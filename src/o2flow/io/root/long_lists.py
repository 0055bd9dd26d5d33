"""Lists of hundreds of megabytes. uproot would read, check and unpack one on a single thread, with several copies."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.root.pieces import Bytes
from o2flow.io.root.seal import BoundedStream
from o2flow.io.root.stored_file import FRAME_HEADER_BYTES, decompress_into, frame_sizes
from o2flow.io.root.stored_tree import basket_head
from o2flow.io.root.vector_reader import ListReader
from o2flow.threads import workers

TASK_BYTES = 2 << 20


class LongListReader(ListReader):
    """For a file that `open_root` has opened on disk. It waits for the workers, so none of their tasks may use it."""

    def _view_alone(self, number: int) -> NDArray[Any]:
        import uproot

        branch, kind = self._branch, self._interpretation or self._branch.interpretation
        place, size = (int(branch.member(name)[number]) for name in ("fBasketSeek", "fBasketBytes"))
        if size < TASK_BYTES // 8 or not isinstance(kind, uproot.AsJagged) or type(kind.content) is not uproot.AsDtype:
            return super()._view_alone(number)
        record = _read(branch.file.file_path, place, size)
        key, entries, data_bytes = basket_head(record[: 1 << 16].tobytes(), 0, place)
        if key.stored_bytes != size or entries != 1 or not kind.header_bytes <= data_bytes <= key.content_bytes:
            raise FormatError(f"it is damaged (basket {number} of {branch.name} does not fit its branch)")
        stored = record[key.key_bytes :]
        content = _unpacked(stored, key.content_bytes) if key.is_compressed else stored
        return np.frombuffer(content[kind.header_bytes : data_bytes], kind.content.from_dtype)


def _read(stream: BoundedStream, place: int, size: int) -> Bytes:
    stream.check_inside(place, size)
    record = np.empty(size, np.uint8)
    starts = range(0, size, TASK_BYTES)
    list(workers().map(lambda start: stream.read_into(place + start, record[start : start + TASK_BYTES].data), starts))
    return record


def _unpacked(stored: Bytes, size: int) -> Bytes:
    tasks: dict[int, list[tuple[bytes, memoryview, slice]]] = {}
    rest, end = stored.data, 0
    while len(rest) > FRAME_HEADER_BYTES and end < size:
        header, rest = bytes(rest[:FRAME_HEADER_BYTES]), rest[FRAME_HEADER_BYTES:]
        packed, plain = frame_sizes(header)
        tasks.setdefault(end // TASK_BYTES, []).append((header[:2], rest[:packed], slice(end, end + plain)))
        rest, end = rest[packed:], end + plain
    if end != size:
        raise FormatError(f"it is damaged (a record does not unpack to its {size} bytes)")
    content = np.empty(size, np.uint8)

    def unpack(frames: list[tuple[bytes, memoryview, slice]]) -> None:
        for method, frame, place in frames:
            decompress_into(method, frame, content[place].data)

    list(workers().map(unpack, tasks.values()))
    return content
