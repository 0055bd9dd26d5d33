"""What an algorithm may ask of a back end. Work runs in the order in which it is asked for."""

import copy
import ctypes
import functools
import importlib.util
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from types import ModuleType
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from o2flow.compute.arguments import Argument, Signature
from o2flow.compute.launches import LaunchShape
from o2flow.compute.memory import Array, Block, Count, Pool, Result
from o2flow.messages.arrays import on_host
from o2flow.messages.table import Table, runs_of

# A flat NumPy or CuPy array, or an Array of this back end.
Values = Any
# Runs a kernel: takes the most items there can be, and the packed arguments.
Launcher = Callable[[int, bytes], None]
# Sends the work asked for inside it to the stream of this number, modulo the number in use.
OnStream = Callable[[int], AbstractContextManager[None]]

_signature = functools.cache(Signature)  # Each twin asks for them again.


class Backend(ABC):
    kind: str  # "CPU" or "GPU", as O2 logs it.
    description: str
    threads = streams = 1
    instructions = "baseline"  # Of the CPU build, which also tells a GPU the parameters of the kernels.
    most_in_flight = 1  # How many timeframes it pays to work on at a time, each on a twin.
    default_shape = LaunchShape()
    most_team_bytes = sys.maxsize  # Of local memory, in an exclusive launch.
    can_record = False

    def __init__(self, memory_limit: int | None) -> None:
        self.pool = Pool(self._allocate, memory_limit)
        self._kernels: dict[str, Kernels] = {}
        self._shape = LaunchShape()
        self.chores: list[Callable[[], object]] = []  # Shared with its twins.

    def twin(self) -> Self:
        """The same device and limit, with a pool and an order of work of its own."""
        twin = copy.copy(self)
        Backend.__init__(twin, self.pool.limit)
        twin.chores = self.chores
        return twin

    def free_memory(self) -> int:
        """In bytes. Only a GPU's is looked at."""
        return sys.maxsize

    def most_pool_bytes(self) -> int:
        """The pool's limit, or what it can grow to."""
        return self.pool.limit or self.pool.capacity + self.free_memory()

    @property
    def is_serial(self) -> bool:
        """Whether a kernel's items run one after the other."""
        return self.kind == "CPU" and self.threads == 1

    def kernels(self, folder: str) -> "Kernels":
        """The kernels of FOLDER/kernels/module.cpp."""
        if folder not in self._kernels:
            spec = importlib.util.find_spec(f"o2flow.{folder}._kernels_{self.instructions}")
            if spec is None or spec.origin is None:
                raise ImportError(f"o2flow.{folder} has no compiled kernels: install o2flow with pip")
            library = ctypes.CDLL(spec.origin)
            self._kernels[folder] = Kernels(library, self._load(folder, library))
        return self._kernels[folder]

    def empty(self, size: int, dtype: DTypeLike) -> Array:
        """An array that lasts until the present level of the pool is popped."""
        return self.pool.take(int(size), np.dtype(dtype))

    def empty_table(self, rows: int, dtype: DTypeLike) -> Table:
        return Table.empty(rows, dtype, lambda nbytes: self.empty(nbytes, np.uint8))

    def zeros(self, size: int, dtype: DTypeLike) -> Array:
        array = self.empty(size, dtype)
        self.clear(array)
        return array

    def upload(self, values: Values) -> Array:
        array = self.empty(values.size, values.dtype)
        self.upload_into(array, values)
        return array

    def upload_into(self, array: Array, values: Values) -> None:
        """Values in a memory map are copied in the background, and must stay as they are until the next wait."""
        array.checked_address()
        if source := self.in_place(values):
            self._copy_within(source, array)
        else:
            self._copy_in(array, np.ascontiguousarray(on_host(values)))

    def upload_lasting(self, values: NDArray[Any]) -> Array:
        """A copy beside the stack, which lasts as long as it is referenced."""
        array = self.pool.take_lasting(values.size, values.dtype)
        self.upload_into(array, values)
        return array

    def lend(self, values: Values) -> Array:
        """Like upload, for values that kernels only read: those that the device can reach stay where they are."""
        return self.in_place(values) or self.upload(values)

    def lend_in_room(self, values: Values, room: int) -> Array:
        """With a room other than 0, they are copied to the front of an array of that size, which recordings can use."""
        if not room:
            return self.lend(values)
        array = self.empty(room, values.dtype)
        self.upload_into(array[: values.size], values)
        return array

    def library_for(self, *arrays: Any) -> ModuleType:
        """CuPy if one of them is its array on this back end's GPU, where work on them should stay, and else NumPy."""
        return np

    def in_place(self, values: Values) -> Array | None:
        """If they lie on the device: an earlier stage's, or on a GPU those of a CuPy array."""
        return values if isinstance(values, Array) else None

    def to_host(self, values: Values) -> NDArray[Any]:
        return self.download(values) if isinstance(values, Array) else on_host(values)

    def stand_in(self, target: NDArray[Any]) -> Array:
        """Room for a result that will be downloaded into `target`: the CPU writes it there at once."""
        return self.empty(target.size, target.dtype)

    def host_bytes(self, nbytes: int) -> NDArray[np.uint8]:
        """Room on the host that takes a download at full speed."""
        return np.empty(nbytes, np.uint8)

    def download(self, array: Array) -> NDArray[Any]:
        """Wait for all earlier work, and return a copy."""
        values = self.fetch(array)
        self.wait()
        return values

    def download_into(self, array: Array, target: NDArray[Any]) -> None:
        self.fetch_into(array, target)
        self.wait()

    def fetch(self, array: Array) -> NDArray[Any]:
        """A download in the background. The copy holds its values after the next wait."""
        values = self.host_bytes(array.nbytes).view(array.dtype)
        self.fetch_into(array, values)
        return values

    def fetch_rows(self, table: Table, target: Table) -> None:
        """Like fetch_into, from a table on the device into the first rows of one on the host."""
        for offset, size, columns in runs_of(table.dtype) if table.size else ():
            start, place = offset * table.pitch + table.first * size, offset * target.pitch + target.first * size
            pitches = table.pitch * size, target.pitch * size
            self._fetch_columns(
                table.memory[start : start + table.size * size], target.memory[place:], columns, pitches
            )

    def wait(self) -> None:  # noqa: B027
        """For all earlier work."""

    def do_chores(self) -> None:
        """The host's work for other timeframes, which has been put off until it would wait for a long copy."""
        while self.chores:
            self.chores.pop(0)()

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Nothing that `work` asks for is done now, but at each call of the function returned."""
        raise NotImplementedError(f"the {self.description} cannot record work")

    @contextmanager
    def side_by_side(self, streams: int) -> Iterator[OnStream]:
        """Work on up to so many streams may overlap. It all follows earlier work, and precedes later work.

        Nothing inside may wait or pop a level of the pool, since that frees memory which another stream still uses.
        """
        yield lambda _: nullcontext()

    @contextmanager
    def launching(self, shape: LaunchShape) -> Iterator[None]:
        """A GPU launches the kernels inside with this shape. It never changes a result."""
        earlier, self._shape = self._shape, shape
        try:
            yield
        finally:
            self._shape = earlier

    @abstractmethod
    def fetch_into(self, array: Array, target: NDArray[Any]) -> None:
        """Like fetch. The target is contiguous, and at least as large."""

    @abstractmethod
    def clear(self, array: Array) -> None: ...

    @abstractmethod
    def mark_time(self) -> Any:
        """Note when the work asked for so far ends, without waiting for it."""

    @abstractmethod
    def milliseconds_between(self, earlier: Any, later: Any) -> float:
        """Only after a wait that has followed both marks."""

    @abstractmethod
    def _allocate(self, nbytes: int) -> Block: ...

    @abstractmethod
    def _copy_in(self, array: Array, values: NDArray[Any]) -> None: ...

    @abstractmethod
    def _copy_within(self, source: Array, target: Array) -> None: ...

    @abstractmethod
    def _fetch_columns(self, source: Array, target: NDArray[Any], columns: int, pitches: tuple[int, int]) -> None:
        """`source` is the bytes of the first column. The pitches are in bytes, on the device and on the host."""

    @abstractmethod
    def _load(self, folder: str, library: ctypes.CDLL) -> Callable[[Signature], Launcher]: ...


class Kernels:
    """A module's kernels, as attributes: `kernels.name(items, *arguments)`."""

    def __init__(self, library: ctypes.CDLL, find: Callable[[Signature], Launcher]) -> None:
        self._library = library
        self._find = find

    def __getattr__(self, name: str) -> Callable[..., None]:
        parameters = self._library[f"{name}_parameters"]
        parameters.restype = ctypes.c_char_p
        signature = _signature(name, parameters().decode())
        launch = self._find(signature)

        def kernel(items: int | Count, *arguments: Argument) -> None:
            packed = signature.pack(items, arguments)
            if limit := most_items(items):
                launch(limit, packed)

        setattr(self, name, kernel)
        return kernel


def most_items(items: int | Count) -> int:
    return items.limit if isinstance(items, Count) else items
