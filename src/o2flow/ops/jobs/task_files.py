"""What a task leaves beside its log: `<log>_done`, which lets a rerun skip it, and `<log>_time`."""

import hashlib
import json
import os
import shlex
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import astuple, dataclass
from pathlib import Path

import xxhash

from o2flow.errors import UserError, without_passwords
from o2flow.framework.processes.whole_files import write_whole
from o2flow.io.kinds import TASK_DONE, TASK_TIME

TASK_FILES_VERSION = 1
_LARGEST_HASHED_BYTES = 256 << 20
_RECORD_PREFIX = "o2flow: "
_USAGE_NAMES = ("#walltime", "#cputime", "#maxmem", "#avgmem")


def beside(log: Path, suffix: str) -> Path:
    return Path(f"{log}_{suffix}")


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_memory_mb: float
    mean_memory_mb: float

    def write(self, log: Path) -> None:
        rows = [f"{name} {value:.2f}\n" for name, value in zip(_USAGE_NAMES, astuple(self), strict=True)]
        write_whole(beside(log, "time"), f"{''.join(rows)}#version {TASK_FILES_VERSION}\n", TASK_TIME)

    @classmethod
    def read(cls, log: Path) -> "Usage | None":
        with suppress(OSError, KeyError, ValueError):
            values = dict(row.split() for row in beside(log, "time").read_text().splitlines())
            return cls(*(float(values[name]) for name in _USAGE_NAMES))
        return None


class DoneFile:
    """Besides O2's lines it has the task's inputs, so that a change of one is noticed."""

    def __init__(self, log: Path, command: str, inputs: Sequence[Path], outputs: Sequence[Path]) -> None:
        self.path, self._command, self._inputs, self._outputs = beside(log, "done"), command, inputs, outputs
        self._heading = f'Command "{without_passwords(command)}" successfully finished.\n'
        self._fingerprints: dict[str, str | None] = {}
        self._named: dict[Path, tuple[int, ...] | None] = {}

    def why_outdated(self) -> str | None:
        """One that O2 has written, or that a user has touched, has no record of inputs, and stands as it is."""
        text = os.fsdecode(self.path.read_bytes())
        if text.startswith('Command "') and not text.startswith(self._heading):
            return "the command has changed"
        for name, fingerprint in self._recorded_inputs(text.removeprefix(self._heading)).items():
            if _fingerprint(Path(name)) not in (fingerprint, None):  # one that has been cleared away is no news
                return f"{name} has changed"
        return next((f"{path} is missing" for path in self._outputs if not path.exists()), None)

    def note_inputs(self) -> None:
        """Ahead of the task."""
        self._fingerprints = {str(path): _fingerprint(path) for path in self._inputs}
        self._named = {path: _stamp(path) for path in _named_files(self._command) - {*self._inputs, *self._outputs}}

    def write(self) -> None:
        """A file that the command names, and that the task has left alone, is taken for an input."""
        untouched = {str(path): _fingerprint(path) for path, stamp in self._named.items() if _stamp(path) == stamp}
        record = json.dumps({"version": TASK_FILES_VERSION, "inputs": untouched | self._fingerprints})
        write_whole(
            self.path,
            os.fsencode(f"{self._heading}Delete this file to run it again.\n{_RECORD_PREFIX}{record}\n"),
            TASK_DONE,
        )

    def _recorded_inputs(self, text: str) -> dict[str, str | None]:
        if not (record := text.partition(f"\n{_RECORD_PREFIX}")[2]):
            return {}
        with suppress(ValueError, TypeError, KeyError):
            if (content := json.loads(record))["version"] == TASK_FILES_VERSION:
                return dict(content["inputs"])
        raise UserError(
            f"{self.path} is damaged, or not of version {TASK_FILES_VERSION}. Delete it to run the task again"
        )


def _named_files(command: str) -> set[Path]:
    words: Iterable[str] = command.split()
    with suppress(ValueError):
        lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words = list(lexer)
    names = {name for word in words for name in (word, word.partition("=")[2])}
    return {Path(name) for name in names if os.path.isfile(name) and not name.startswith(("/proc/", "/sys/", "/dev/"))}  # noqa: PTH113 (a word may be too long for a name)


def _stamp(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def _fingerprint(path: Path) -> str | None:
    """Of the content, but for a large file of its size and time. None if it cannot be read."""
    with suppress(OSError):
        if path.is_dir():
            files = sorted(file for file in path.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
            return xxhash.xxh3_128_hexdigest(json.dumps([(str(file), _fingerprint(file)) for file in files]).encode())
        if not path.is_file() or path.stat().st_size > _LARGEST_HASHED_BYTES:
            return str(stamp) if (stamp := _stamp(path)) else None
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, xxhash.xxh3_128).hexdigest()
    return None
