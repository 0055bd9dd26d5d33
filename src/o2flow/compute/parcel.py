"""Small arrays that come down in one copy, since each copy costs the host more than their bytes do."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.host_memory import aligned_places
from o2flow.compute.memory import Array


class Parcel:
    def __init__(self, backend: Backend, *parts: Array) -> None:
        """Asks for their present values to be packed on the device. That can be recorded."""
        places, size = aligned_places({str(number): part.nbytes for number, part in enumerate(parts)}, 8)
        self._backend, self._bytes = backend, backend.zeros(size, np.uint8)
        self._places = [(place, part.dtype) for place, part in zip(places.values(), parts, strict=True)]
        for place, part in zip(places.values(), parts, strict=True):
            backend.upload_into(self._bytes[place], part)

    def download(self) -> list[NDArray[Any]]:
        values = self._backend.download(self._bytes)
        return [values[place].view(dtype) for place, dtype in self._places]
