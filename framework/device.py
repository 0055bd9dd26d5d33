"""What the author of a device writes against."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from o2flow.framework.run_clock import RunClock
from o2flow.messages.arrays import Array
from o2flow.messages.headers import Timing

Arrays = Mapping[str, Array]  # by binding


@dataclass(frozen=True)
class Context:
    """The one argument of a device's constructor.

    `stage_output(path)` returns a temporary path to write to. It is renamed to `path` if the whole workflow
    succeeds, and removed otherwise.
    """

    options: Mapping[str, Any]
    key_values: Mapping[str, str]
    clock: RunClock
    use_mc: bool
    stage_output: Callable[[Path], Path]


class Source(ABC):
    """A device without inputs."""

    @abstractmethod
    def timeframes(self) -> Iterator[tuple[Timing, Arrays]]: ...


class Processor(ABC):
    """A device with inputs. It gets the timeframes in the order of their source."""

    def update_condition(self, binding: str, content: bytes) -> None:
        """Called ahead of the first timeframe that the object is valid for."""
        raise NotImplementedError(f"{type(self).__name__} declares the condition {binding}, but does not take it")

    @abstractmethod
    def process(self, timing: Timing, inputs: Arrays) -> Arrays:
        """The inputs are read-only, and their memory is reused after this call: copy what must last."""

    def finish(self) -> None:  # noqa: B027
        """Called after the last timeframe, unless the run has failed."""
