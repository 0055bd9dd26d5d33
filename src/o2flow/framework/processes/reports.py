"""What a device tells the driver besides its log: JSON lines on a pipe of its own."""

import json

import msgspec


class Staged(msgspec.Struct, frozen=True, tag=True):
    temporary: str
    final: str
    kind: str


class Scratch(msgspec.Struct, frozen=True, tag=True):
    """A temporary file that the device names itself."""

    temporary: str


class Closed(msgspec.Struct, frozen=True, tag=True):
    """A file of a series has its name."""

    final: str


class Reads(msgspec.Struct, frozen=True, tag=True):
    paths: list[str]


class Ready(msgspec.Struct, frozen=True, tag=True):
    """The device is made, and has named the files that it knows of."""


class Dropped(msgspec.Struct, frozen=True, tag=True):
    """A last device has got word of a timeframe in place of its data."""

    timeslice: int
    tf_counter: int
    reason: str


class Failed(msgspec.Struct, frozen=True, tag=True):
    message: str
    stack: list[str]  # innermost frame first; empty for bad input, which is no fault of the code
    monotonic_time: float


class Finished(msgspec.Struct, frozen=True, tag=True):
    """The stream has ended. An exit without this is a crash, whatever its status."""

    outlasts_publishing: bool = False  # it has business with another workflow once the outputs have their names


Report = Staged | Scratch | Closed | Reads | Ready | Dropped | Failed | Finished


def send_report(pipe: int, report: Report) -> None:
    with open(pipe, "w", closefd=False) as stream:
        print(json.dumps(msgspec.to_builtins(report)), file=stream)


def parse_report(line: str) -> Report:
    report: Report = msgspec.convert(json.loads(line), Report)  # its own JSON refuses file names that are not UTF-8
    return report
