"""A compressed timeframe, held as O2's flat message: a header, then the arrays at the offsets that it gives."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import TakeMemory, aligned_places
from o2flow.compute.memory import Array
from o2flow.errors import FormatError
from o2flow.io.numbers import converted
from o2flow.tpc.codec.header import ARRAYS, FIELDS, Header
from o2flow.tpc.geometry import ROWS_PER_SECTOR, SECTORS

Bytes = NDArray[np.uint8]

FLAT_HEADER = np.dtype(
    [*FIELDS.items(), ("offsets", "<u8", len(ARRAYS)), ("totalDataSize", "<u8"), ("pointer", "<u8")], align=True
)
COUNTS = ("nTrackClusters", "nSliceRowClusters")  # The host adds them up.
RESIDUAL_LIMITS = {"sliceLegDiffA": 2 * SECTORS, "rowDiffA": ROWS_PER_SECTOR}
_WITNESSES = ("flagsA", "flagsU")  # They confirm the counters, before memory is taken for all arrays.
_ALIGNMENT = 64
_O2_ORDER = (*range(14, 21), 22, *range(14), 21)


def flat_layout(header: Header) -> tuple[dict[str, slice], int]:
    """The bytes of each array in a message laid out as O2's, and the message's size."""
    names, sizes = list(ARRAYS), header.sizes()
    ordered = {names[number]: sizes[names[number]] for number in _O2_ORDER}
    return aligned_places(ordered, _ALIGNMENT, FLAT_HEADER.itemsize)


def write_flat_header(message: Bytes, header: Header) -> None:
    places, size = flat_layout(header)
    head = np.zeros(1, FLAT_HEADER)
    head[0] = (*header.fields().values(), [places[name].start for name in ARRAYS], size, 0)
    message[: head.nbytes] = head.view(np.uint8)


def read_flat_header(start: Bytes, available: int) -> tuple[Header, dict[str, slice]]:
    """The header of a message of `available` bytes, and the bytes of each array."""
    if available < FLAT_HEADER.itemsize:
        raise FormatError(f"it is cut short: {available} bytes, and a flat message's header has {FLAT_HEADER.itemsize}")
    head = start[: FLAT_HEADER.itemsize].view(FLAT_HEADER)[0]
    if head["pointer"]:
        raise FormatError("it is no flat message: the pointer at byte 224 is not 0")
    header, total = Header.from_fields({name: head[name] for name in FIELDS}), int(head["totalDataSize"])
    if available < total:
        raise FormatError(f"it is cut short: {available} bytes, and its totalDataSize is {total}")
    places = {}
    for (name, size), offset in zip(header.sizes().items(), head["offsets"].tolist(), strict=True):
        if size and not FLAT_HEADER.itemsize <= offset <= total - size:
            raise FormatError(
                f"the offset of {name} points outside the message: its {size} bytes begin at {offset}, "
                f"and the data lies between {FLAT_HEADER.itemsize} and totalDataSize, {total}"
            )
        places[name] = slice(offset, offset + size) if size else slice(0, 0)
    return header, places


def checked_array(name: str, values: NDArray[Any], length: int) -> NDArray[Any]:
    """In the array's own type, from any whose values fit."""
    values = converted(name, values, ARRAYS[name][0])
    if values.shape != (length,):
        held = f"{len(values)} values" if values.ndim == 1 else f"the shape {values.shape}"
        raise FormatError(f"{name} has {held}, but {ARRAYS[name][1]} is {length}")
    return values


def check_below(name: str, values: NDArray[Any], limit: int) -> None:
    if len(values) and values.max() >= limit:
        index = int((values >= limit).argmax())
        raise FormatError(f"{name}[{index}] is {values[index]}, and must be below {limit}")


class CompressedArrays:
    """The arrays have the lengths of their counters, and their values need `check`. All but COUNTS may be CuPy's."""

    def __init__(self, header: Header, arrays: dict[str, NDArray[Any]]) -> None:
        self.header, self.arrays = header, arrays

    def members(self) -> dict[str, NDArray[Any]]:
        return self.header.fields() | self.arrays

    def on_device(self, backend: Backend) -> Mapping[str, Array]:
        """Those that the kernels read, in the pool's present level."""
        return {name: backend.lend(values) for name, values in self.arrays.items() if name not in COUNTS}

    def check(self) -> None:
        self.check_for_kernels()
        self.check_residuals()

    def check_residuals(self) -> None:
        """It takes long, but can wait: the kernels cap these indices."""
        self._check_below(**RESIDUAL_LIMITS)

    def check_for_kernels(self) -> None:
        """After this, no kernel can leave its arrays."""
        arrays = self.arrays
        self._check_below(sliceA=SECTORS, rowA=ROWS_PER_SECTOR)
        if not arrays["nTrackClusters"].all():
            raise FormatError(f"nTrackClusters[{arrays['nTrackClusters'].argmin()}] is 0, and a track has a cluster")
        for name, counter, expected in (
            ("nTrackClusters", "nAttachedClusters", self.header.attached),
            ("nSliceRowClusters", "nUnattachedClusters", self.header.unattached),
        ):
            if (total := arrays[name].sum(dtype=np.int64)) != expected:
                raise FormatError(f"{name} adds up to {total}, but {counter} is {expected}")

    def _check_below(self, **limits: int) -> None:
        for name, limit in limits.items():
            if name in self.arrays:
                check_below(name, self.arrays[name], limit)


class CompressedClusters(CompressedArrays):
    """The arrays are views of the message."""

    def __init__(self, message: Bytes) -> None:
        self.message = message
        header, places = read_flat_header(message, len(message))
        super().__init__(header, {name: message[place].view(ARRAYS[name][0]) for name, place in places.items()})

    @classmethod
    def unfilled(cls, header: Header, take_memory: TakeMemory) -> Self:
        """All but the arrays is written, the gaps between them too."""
        places, size = flat_layout(header)
        message, end = take_memory(size), 0
        for place in places.values():
            message[end : place.start], end = 0, place.stop
        write_flat_header(message, header)
        return cls(message)

    @classmethod
    def gather(cls, header: Header, array: Callable[[str], NDArray[Any]]) -> Self:
        """Takes one array at a time, each of any type whose values fit."""
        for name in _WITNESSES:
            checked_array(name, array(name), header.lengths()[name])
        compressed = cls.unfilled(header, lambda size: np.empty(size, np.uint8))
        for name, target in compressed.arrays.items():
            target[:] = checked_array(name, array(name), len(target))
        return compressed
