"""A set of clusters that ranks its members (kernels/marks.h)."""

import numpy as np

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant
from o2flow.compute.memory import Array
from o2flow.compute.primitives import exclusive_scan

_PER_WORD = constant("its::Marks::kPerWord")


class Marks:
    """The struct of that name. It begins empty, and can also rank the item behind the last."""

    def __init__(self, backend: Backend, items: int) -> None:
        self._backend = backend
        self.words = backend.zeros(items // _PER_WORD + 1, np.uint32)
        self.before = backend.empty(self.words.size + 1, np.int32)

    def count(self, total: Array | None = None) -> Array:
        """After the last has been set. Returns their number, as an array of one element."""
        self._backend.kernels("its").count_marks(self.words.size, self)
        return exclusive_scan(self._backend, self.before, self.words.size, total)
