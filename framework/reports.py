"""What a device tells the driver besides its log: JSON lines on a pipe of its own."""

import json
import os
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Staged:
    temporary: str
    final: str


@dataclass(frozen=True)
class Finished:
    """The stream has ended. An exit without this is a crash, whatever its status."""


Report = Staged | Finished

_KINDS: dict[str, type[Report]] = {kind.__name__: kind for kind in (Staged, Finished)}


def send_report(pipe: int, report: Report) -> None:
    os.write(pipe, json.dumps([type(report).__name__, asdict(report)]).encode() + b"\n")


def parse_report(line: str) -> Report:
    kind, fields = json.loads(line)
    return _KINDS[kind](**fields)
