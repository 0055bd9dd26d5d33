"""What the farm stores of a task: the entries of task.json and of the manifest."""

from dataclasses import dataclass

RECORD_VERSION = 1
RECORD_FILE, REPORT_FILE, LOG_FILE = "task.json", "report.json", "workflow.log"


@dataclass(frozen=True)
class InputRecord:
    file: str
    id: str
    bytes: int | None
    modified_ns: int | None
    timeframes: int


@dataclass(frozen=True)
class TaskRecord:
    folder: str  # inside the output directory
    o2flow: str
    host: str
    seconds: float
    attempts: int
    inputs: tuple[InputRecord, ...]
    outputs: dict[str, int]  # their bytes, by name
    counts: dict[str, int]
    dropped: tuple[str, ...]  # why, for each such timeframe


@dataclass(frozen=True)
class Failure:
    file: str
    cause: str
    attempts: int = 0
    log: str | None = None  # inside the output directory
