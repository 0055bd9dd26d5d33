"""What an algorithm may ask of a back end. Work runs in the order in which it is asked for."""

import ctypes
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.arguments import Argument, Signature
from o2flow.compute.memory import Array, Block, Count, Lease, Pool

# Runs a kernel: takes the most items there can be, and the packed arguments.
Launcher = Callable[[int, bytes], None]


class Backend(ABC):
    kind: str  # "CPU" or "GPU", as O2 logs it.
    description: str

    def __init__(self, memory_limit: int | None) -> None:
        self.pool = Pool(self._allocate, memory_limit)
        self._kernels: dict[str, Kernels] = {}

    def kernels(self, folder: str) -> "Kernels":
        """The kernels of FOLDER/kernels/module.cpp."""
        if folder not in self._kernels:
            spec = importlib.util.find_spec(f"o2flow.{folder}._cpu_kernels")
            if spec is None or spec.origin is None:
                raise ImportError(f"o2flow.{folder} has no compiled kernels: install o2flow with pip")
            library = ctypes.CDLL(spec.origin)
            self._kernels[folder] = Kernels(library, self._load(folder, library))
        return self._kernels[folder]

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        """An array that lasts until the present level of the pool is popped."""
        return self.pool.take(int(size), np.dtype(dtype))

    def zeros(self, size: int, dtype: DTypeLike) -> Array:
        array = self.empty(size, dtype)
        self._clear(array)
        return array

    def upload(self, values: NDArray[Any]) -> Array:
        """Values in a memory map are copied in the background, and must stay as they are until the next download."""
        array = self.empty(values.size, values.dtype)
        self._copy_in(array, np.ascontiguousarray(values))
        return array

    def upload_lasting(self, values: NDArray[Any]) -> Array:
        """A copy outside the pool, which lasts as long as it is referenced."""
        block = self._allocate(max(values.nbytes, 1))
        array = Array(block.address, values.size, values.dtype, Lease([block]))
        self._copy_in(array, np.ascontiguousarray(values))
        return array

    def lend(self, values: NDArray[Any]) -> Array:
        """Like upload, for values that kernels only read: the CPU reads them where they are."""
        return self.upload(values)

    def stand_in(self, target: NDArray[Any]) -> Array:
        """Room for a result that will be downloaded into `target`: the CPU writes it there at once."""
        return self.empty(target.size, target.dtype)

    @abstractmethod
    def download(self, array: Array) -> NDArray[Any]:
        """Wait for all earlier work, and return a copy."""

    @abstractmethod
    def download_into(self, array: Array, target: NDArray[Any]) -> None:
        """Wait for all earlier work, and copy. The target is contiguous, and at least as large."""

    @abstractmethod
    def mark_time(self) -> Any:
        """Note when the work asked for so far ends, without waiting for it."""

    @abstractmethod
    def milliseconds_between(self, earlier: Any, later: Any) -> float: ...

    @abstractmethod
    def _allocate(self, nbytes: int) -> Block: ...

    @abstractmethod
    def _clear(self, array: Array) -> None: ...

    @abstractmethod
    def _copy_in(self, array: Array, values: NDArray[Any]) -> None: ...

    @abstractmethod
    def _load(self, folder: str, library: ctypes.CDLL) -> Callable[[Signature], Launcher]: ...


class Kernel:
    def __init__(self, signature: Signature, launch: Launcher) -> None:
        self._signature = signature
        self._launch = launch

    def __call__(self, items: int | Count, *arguments: Argument) -> None:
        packed = self._signature.pack(items, arguments)
        if limit := most_items(items):
            self._launch(limit, packed)


class Kernels:
    """A module's kernels, as attributes: `kernels.name(items, *arguments)`."""

    def __init__(self, library: ctypes.CDLL, find: Callable[[Signature], Launcher]) -> None:
        self._library = library
        self._find = find

    def __getattr__(self, name: str) -> Kernel:
        parameters = self._library[f"{name}_parameters"]
        parameters.restype = ctypes.c_char_p
        signature = Signature(name, parameters().decode())
        kernel = Kernel(signature, self._find(signature))
        setattr(self, name, kernel)
        return kernel

    def record(self, name: str) -> np.dtype[np.void]:
        """An opaque dtype of the size of the struct given to O2FLOW_RECORD."""
        return np.dtype((np.void, getattr(self._library, f"{name}_size")()))


def most_items(items: int | Count) -> int:
    return items.limit if isinstance(items, Count) else items
