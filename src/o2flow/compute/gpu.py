"""The CUDA and HIP back end. The only place that imports CuPy."""

import ctypes
import mmap
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.arguments import Signature
from o2flow.compute.backend import Backend, Launcher, OnStream, Values
from o2flow.compute.gpu_source import compiler_options, module_source
from o2flow.compute.host_memory import map_of
from o2flow.compute.launches import DEFAULT_STREAMS, MOST_IN_FLIGHT, LaunchShape
from o2flow.compute.memory import Array, Block, Lease, OutOfMemoryError, Result
from o2flow.errors import UserError

_INSTALL_HINTS = {
    "cuda": "install o2flow's extra cuda12 or cuda13, whichever matches the driver",
    "hip": "install a ROCm build of CuPy",
}
_MOST_STAGED_BYTES = 2**24  # CuPy never gives pinned memory back.
_DECLARED_TEAM_BYTES = 6144  # A kernel may declare so much local memory in an exclusive launch.
_EVENT_RECORD_EXTERNAL = 1
_SEEN_MAPS: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def _import_cupy(platform: str) -> Any:
    missing = f"a {platform.upper()} GPU was asked for, but"
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        raise UserError(f"{missing} CuPy {cause}: {_INSTALL_HINTS[platform]}") from error
    if cupy.cuda.runtime.is_hip != (platform == "hip"):
        raise UserError(f"{missing} CuPy was built for another kind of GPU: {_INSTALL_HINTS[platform]}")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        raise UserError(f"{missing} none can be used ({error})") from error
    return cupy


def count_gpus(platform: str) -> int:
    return int(_import_cupy(platform).cuda.runtime.getDeviceCount())


class _Graph(NamedTuple):
    executable: Any
    events: list[Any]  # They must live as long.


class GpuChoice(NamedTuple):
    """The lanes of a device take the visible GPUs in turn, unless the user names one."""

    lane: int = 0
    number: int | None = None

    def among(self, count: int) -> int:
        if self.number is not None and self.number >= count:
            raise UserError(f"GPU {self.number} was asked for, but the visible ones are numbered 0 to {count - 1}")
        return self.lane % count if self.number is None else self.number


FIRST_GPU = GpuChoice()


class GpuBackend(Backend):
    """One GPU. Block sizes are multiples of 64, and never change a result."""

    kind = "GPU"
    most_in_flight = MOST_IN_FLIGHT

    def __init__(
        self,
        platform: str,
        memory_limit: int | None = None,
        block_size: int = 128,
        team_size: int = 256,
        gpu: GpuChoice = FIRST_GPU,
        streams: int = DEFAULT_STREAMS,
    ) -> None:
        self._cupy = _import_cupy(platform)
        self._runtime = self._cupy.cuda.runtime
        count = self._runtime.getDeviceCount()
        self._runtime.setDevice(gpu.among(count))
        self._platform, self.can_record = platform, platform == "cuda"
        self._recorded_events: list[Any] | None = None
        self._team_size, self.streams = team_size, streams
        self._modules: dict[str, Any] = {}  # Shared with its twins.
        self._open_streams()
        properties = self._runtime.getDeviceProperties(self._runtime.getDevice())
        self._warp_size = properties["warpSize"]
        self._local_bytes = max(properties["sharedMemPerBlock"], properties.get("sharedMemPerBlockOptin", 0))
        self.most_team_bytes = self._local_bytes - _DECLARED_TEAM_BYTES
        # Enough blocks to even out their costs. Kernels loop over the items beyond them.
        self.default_shape = LaunchShape(64 * properties["multiProcessorCount"], block_size)
        number = f" {gpu.among(count)}" if count > 1 else ""
        self.description = f"{platform.upper()} GPU{number} ({properties['name'].decode()})"
        super().__init__(memory_limit)

    def twin(self) -> Self:
        twin = super().twin()
        twin._open_streams()
        return twin

    def _open_streams(self) -> None:
        self._streams = [self._cupy.cuda.Stream(non_blocking=True) for _ in range(self.streams)]
        self._stream = self._streams[0]
        self._in_transit: list[Values] = []  # Memory that must live until the streams have passed it.

    def free_memory(self) -> int:
        return int(self._runtime.memGetInfo()[0])

    def host_bytes(self, nbytes: int) -> NDArray[np.uint8]:
        # CuPy pools pinned memory, which takes a copy five times as fast as fresh pageable memory.
        return np.frombuffer(self._cupy.cuda.alloc_pinned_memory(max(nbytes, 1)), np.uint8, nbytes)

    def library_for(self, *arrays: Any) -> ModuleType:
        devices = [each.device.id for each in arrays if isinstance(each, self._cupy.ndarray)]
        return self._cupy if devices and self._runtime.getDevice() in devices else np

    def in_place(self, values: Values) -> Array | None:
        if isinstance(values, np.ndarray) or self.library_for(values) is np:
            return super().in_place(values)
        values = self._cupy.ascontiguousarray(values)
        self._stream.wait_event(self._event_after(self._cupy.cuda.get_current_stream()))  # CuPy may still be writing.
        self._in_transit.append(values)
        return Array(values.data.ptr, values.size, values.dtype, Lease([Block(values.data.ptr, values)]))

    @contextmanager
    def side_by_side(self, streams: int) -> Iterator[OnStream]:
        main, *others = in_use = self._streams[:streams]
        for stream in others:
            stream.wait_event(self._event_after(main))
        try:
            yield lambda number: self._on_stream(in_use[number % len(in_use)])
        finally:
            for stream in others:
                main.wait_event(self._event_after(stream))

    @contextmanager
    def _on_stream(self, stream: Any) -> Iterator[None]:
        self._stream = stream
        try:
            yield
        finally:
            self._stream = self._streams[0]

    def _event_after(self, stream: Any) -> Any:
        return stream.record(self._cupy.cuda.Event(disable_timing=True))

    def fetch_into(self, array: Array, target: NDArray[Any]) -> None:
        self._lock(target)
        self._copy(target.ctypes.data, array.checked_address(), array.nbytes, self._runtime.memcpyDeviceToHost)

    def _fetch_columns(self, source: Array, target: NDArray[Any], columns: int, pitches: tuple[int, int]) -> None:
        self._lock(target)
        sides = (target.ctypes.data, pitches[1], source.checked_address(), pitches[0])
        self._runtime.memcpy2DAsync(*sides, source.size, columns, self._runtime.memcpyDeviceToHost, self._stream.ptr)

    def wait(self) -> None:
        self._stream.synchronize()
        self._in_transit.clear()

    def record(self, work: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """As a CUDA graph."""
        stream, events = self._stream, list[Any]()
        stream.begin_capture()
        self._recorded_events = events
        try:
            result = work()
        finally:
            self._recorded_events = None
            graph = _Graph(stream.end_capture(), events)
        return lambda: graph.executable.launch(stream), result

    def mark_time(self) -> Any:
        if self._recorded_events is None:
            return self._stream.record()
        self._recorded_events.append(event := self._cupy.cuda.Event())
        # CuPy lacks the flag that makes a graph note the time.
        handles = ctypes.c_void_p(event.ptr), ctypes.c_void_p(self._stream.ptr)
        if code := ctypes.CDLL("libcuda.so.1").cuEventRecordWithFlags(*handles, _EVENT_RECORD_EXTERNAL):
            raise RuntimeError(f"CUDA cannot put an event into a graph: error {code}")
        return event

    def milliseconds_between(self, earlier: Any, later: Any) -> float:
        return float(self._cupy.cuda.get_elapsed_time(earlier, later))

    def _allocate(self, nbytes: int) -> Block:
        try:
            memory = self._cupy.cuda.Memory(nbytes)
        except self._runtime.CUDARuntimeError as error:
            raise OutOfMemoryError(f"cannot allocate {nbytes} bytes on the {self.description}: {error}") from error
        return Block(memory.ptr, memory)

    def clear(self, array: Array) -> None:
        self._runtime.memsetAsync(array.address, 0, array.nbytes, self._stream.ptr)

    def _copy_in(self, array: Array, values: NDArray[Any]) -> None:
        if map_of(values) is None and values.nbytes <= _MOST_STAGED_BYTES:
            # A copy from pageable memory may hold the host until the stream has done its earlier work.
            pageable, values = values, self.host_bytes(values.nbytes)
            values[:] = pageable.reshape(-1).view(np.uint8)
        self._lock(values)
        self._copy(array.address, values.ctypes.data, array.nbytes, self._runtime.memcpyHostToDevice)

    def _copy_within(self, source: Array, target: Array) -> None:
        self._copy(target.address, source.checked_address(), source.nbytes, self._runtime.memcpyDeviceToDevice)

    def _lock(self, values: NDArray[Any]) -> None:
        """Keeps them until the next wait, and locks the pages of the whole map that they lie in while that lives."""
        self._in_transit.append(values)
        memory = map_of(values)
        if memory is None or memory in _SEEN_MAPS:
            return
        _SEEN_MAPS.add(memory)
        address = np.frombuffer(memory, np.uint8).ctypes.data
        try:
            self._runtime.hostRegister(address, len(memory), 0)
        except self._runtime.CUDARuntimeError as error:
            warnings.warn(f"cannot lock {len(memory)} bytes, so copies to the GPU are slow: {error}", stacklevel=1)
        else:
            weakref.finalize(memory, self._runtime.hostUnregister, address).atexit = False

    def _copy(self, target: int, source: int, nbytes: int, direction: int) -> None:
        if nbytes:
            self._runtime.memcpyAsync(target, source, nbytes, direction, self._stream.ptr)

    def _load(self, folder: str, library: ctypes.CDLL) -> Callable[[Signature], Launcher]:
        if (module := self._modules.get(folder)) is None:
            module = self._cupy.RawModule(code=module_source(folder), options=compiler_options(self._platform))
            module.compile()
            self._modules[folder] = module

        def find(signature: Signature) -> Launcher:
            function = module.get_function(signature.name)
            most_threads = function.max_threads_per_block
            # The items of a plain kernel cost alike, so a wave of blocks that fills the GPU does as well as four.
            most_blocks = self.default_shape.blocks // (1 if signature.runs_on_teams or signature.runs_on_lanes else 4)

            def launch(items: int, packed: bytes) -> None:
                threads = self._team_size if signature.runs_on_teams else self._threads(signature.name, most_threads)
                if signature.runs_on_lanes:
                    threads += -threads % self._warp_size
                needed = items if signature.runs_on_teams else -(-items // threads)
                blocks = self._shape.blocks or min(needed, most_blocks)
                team_bytes = self._local_bytes - function.shared_size_bytes if self._shape.is_exclusive else 0
                if team_bytes and self._platform == "cuda":
                    function.max_dynamic_shared_size_bytes = team_bytes
                with self._stream:  # CuPy passes a one-element array by value.
                    function((blocks,), (threads,), (np.frombuffer(packed, f"V{len(packed)}"),), shared_mem=team_bytes)

            return launch

        return find

    def _threads(self, kernel: str, most: int) -> int:
        threads = self._shape.threads or self.default_shape.threads
        if threads > most:
            warnings.warn(f"{kernel} has registers for {most} threads per block, not for {threads}", stacklevel=1)
        return min(threads, most)
