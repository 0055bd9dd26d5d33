"""What the farm stores of a task: the entries of task.json and of the manifest."""

from dataclasses import dataclass

RECORD_VERSION = 2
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
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Failure:
    file: str
    cause: str
    attempts: int = 0
    log: str | None = None  # inside the output directory


@dataclass(frozen=True)
class BrokenWorker:
    host: str
    worker: str
    gpu: int | None  # among those of a worker that has several
    cause: str
    log: str | None
