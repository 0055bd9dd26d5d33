"""What the author of a built-in device writes against."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from o2flow.framework.declaring.specs import DeviceSpec
from o2flow.framework.planning.run_clock import RunClock
from o2flow.framework.processes.overview import Overview
from o2flow.io.kinds import DEVICE_OUTPUT
from o2flow.io.provenance import Provenance
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Timing


class Drop(Exception):
    """Why a timeframe is dropped. The run goes on, and its end counts and lists these.

    A Source yields it in place of the arrays, and `Processor.process` raises it. Outputs that come with it stand in for
    the timeframe: later devices work on them, and count it as dropped all the same.
    """

    def __init__(self, reason: str, stand_in: Mapping[str, Array] | None = None) -> None:
        super().__init__(reason)
        self.stand_in = stand_in or {}


SERIES_TEMPORARIES = ".series.*.partial"  # how a folder shows the open files of all runs' series

Arrays = Mapping[str, Any]  # by binding: NumPy arrays, and column tables (messages/table.py)
Timeframes = Iterator[tuple[Timing, Arrays | Drop]]


class FileSeries(Protocol):
    """Files that get their names one after the other, and stay if the run fails later. None replaces anything."""

    done_timeslices: int  # So many are in the closed files of the run that this one resumes.

    def begin(self, path: Path) -> Path:
        """A temporary path to write to, from the timeframe in hand on. Until `close`, these count as not written."""

    def close(self, last_timeslice: int, companions: Mapping[Path, str]) -> None:
        """Names the file, and then adds the companions with their texts."""


class Context(Protocol):
    """The one argument of a device's constructor."""

    spec: DeviceSpec
    consumers: tuple[DeviceSpec, ...]
    options: Mapping[str, Any]
    key_values: Mapping[str, str]
    clock: RunClock
    use_mc: bool
    lane: int
    lanes: int
    shm_limit: int
    keeps_checkpoint: bool
    may_overlap: bool  # whether an OverlappingProcessor is ever given a further timeframe
    why_dropped: str | None  # in `process`, if an earlier device has dropped the timeframe and its inputs stand in

    @property
    def is_draining(self) -> bool:
        """Whether the user has asked the run to stop reading."""

    @property
    def timeslice(self) -> int:
        """The number of the timeframe in hand."""

    def is_consumed(self, binding: str) -> bool:
        """Whether any device takes this output. If none does, it may be left out."""

    def file_series(self) -> FileSeries:
        """Called once, by a SeriesWriter."""

    def condition(self, binding: str, timing: Timing) -> bytes | None:
        """An object that is declared `on_demand`, or None if it is absent. It is the same `bytes` until it changes."""

    def orbit_reset(self, timing: Timing) -> int | None:
        """When orbit 0 was, in µs since 1970, if the conditions say so and the timeframe's creation time agrees."""

    def stage_output(self, path: Path, kind: str = DEVICE_OUTPUT) -> Path:
        """A temporary path to write to. It is renamed to `path` if the whole workflow succeeds, and else removed."""

    def output_memory(self, nbytes: int) -> Array:
        """Bytes in which to build this timeframe's largest output, which is then sent without a copy."""

    def note_stage_times(self, milliseconds: Mapping[str, float]) -> None:
        """Of one timeframe. A device has up to 64 stages, with names of up to 24 bytes."""

    def note_counts(self, numbers: Mapping[str, int]) -> None:
        """Of one timeframe, for the run's summary. A device has up to 12, with names such as `ITS tracks`."""

    def note_progress(self, share_read: float) -> None:
        """By a source: which share of all that it will send it has read, with the timeframe in hand."""

    def overview(self) -> Overview:
        """The workflow's graph, and the times of all its devices so far."""

    def provenance(self) -> Provenance:
        """For an output to record. After the last timeframe, it also says whether the stream was cut."""

    def note_cut(self, why_cut: str) -> None:
        """By a source whose data ends early, in up to 128 bytes."""

    def note_confirmed(self, timeframes: int) -> None:
        """By a last device that hands its timeframes on. From its first call, only so many count as written."""

    def note_input(self, *paths: Path) -> None:
        """Called once, with the files that no output may replace, and that must not change before a resumption."""

    def pause(self, seconds: float) -> None:
        """Unlike a sleep, this is no stall, and ends when the run drains."""

    def wait_for_network(self, poll: Callable[[], object], what: str) -> None:
        """Calls `poll`, which should block for a twentieth of a second, until its result is true."""


class Handover(ABC):
    """A device with a peer in another workflow, which it settles with when this run's outputs have their names."""

    @abstractmethod
    def settle(self) -> None:
        """Called unless the run has failed."""


class Source(ABC):
    """A device without inputs."""

    @abstractmethod
    def timeframes(self) -> Timeframes: ...

    def timeframes_from(self, first: int) -> Timeframes:
        """For a resumed run."""
        return itertools.islice(self.timeframes(), first, None)

    def finish(self) -> None:  # noqa: B027
        """Called when the timeframes have ended or the run drains, unless it has failed."""


class Processor(ABC):
    """A device with inputs. It gets the timeframes in the order of their source."""

    def update_condition(self, binding: str, content: bytes) -> None:
        """Called ahead of the first timeframe that the object is valid for."""
        raise NotImplementedError(f"{type(self).__name__} declares the condition {binding}, but does not take it")

    def drop_condition(self, binding: str) -> None:  # noqa: B027
        """Called ahead of a timeframe for whose time an optional object, which this has been given, is absent."""

    @abstractmethod
    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        """The inputs are read-only, and their memory is reused after this call: copy what must last."""

    def finish(self) -> None:  # noqa: B027
        """Called after the last timeframe, unless the run has failed."""


class SeriesWriter(Processor):
    """One that keeps its timeframes in a FileSeries. It gets no stand-ins, and nothing again from a journal."""


class OverlappingProcessor(Processor):
    """One that can start further timeframes before it finishes the first. Conditions change only while it has none."""

    @abstractmethod
    def has_room(self) -> bool:
        """Whether it can start another timeframe now."""

    @abstractmethod
    def start(self, timing: Timing, inputs: Arrays) -> Callable[[], Arrays]:
        """Returns what finishes the timeframe. Only that may take output memory, and the inputs last until it ends."""

    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        return self.start(timing, inputs)()


def by_data_type(inputs: Arrays, binding: str | None = None) -> dict[str, Array]:
    """The arrays of an input that takes many, or of all such inputs."""
    keys = {key: key.partition(":") for key in inputs}
    return {text: inputs[key] for key, (name, _, text) in keys.items() if text and binding in (None, name)}
