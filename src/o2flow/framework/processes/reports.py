"""What a device tells the driver besides its log: JSON lines on a pipe of its own."""

import json
from dataclasses import asdict, dataclass
from typing import get_args


@dataclass(frozen=True)
class Staged:
    temporary: str
    final: str
    kind: str


@dataclass(frozen=True)
class Reads:
    paths: list[str]


@dataclass(frozen=True)
class Ready:
    """The device is made, and has named the files that it knows of."""


@dataclass(frozen=True)
class Dropped:
    """A last device has got word of a timeframe in place of its data."""

    timeslice: int
    tf_counter: int
    reason: str


@dataclass(frozen=True)
class Failed:
    message: str
    stack: list[str]  # innermost frame first; empty for bad input, which is no fault of the code
    monotonic_time: float


@dataclass(frozen=True)
class Finished:
    """The stream has ended. An exit without this is a crash, whatever its status."""

    outlasts_publishing: bool = False  # it has business with another workflow once the outputs have their names


Report = Staged | Reads | Ready | Dropped | Failed | Finished

_KINDS: dict[str, type[Report]] = {kind.__name__: kind for kind in get_args(Report)}


def send_report(pipe: int, report: Report) -> None:
    with open(pipe, "w", closefd=False) as stream:
        print(json.dumps([type(report).__name__, asdict(report)]), file=stream)


def parse_report(line: str) -> Report:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields)
