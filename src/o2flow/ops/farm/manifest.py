"""manifest.json: what has become of each file. docs/reference/files.md describes the keys."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal

from o2flow.errors import FormatError, without_passwords
from o2flow.framework.driver.warning_lines import wording
from o2flow.framework.processes.whole_files import write_whole
from o2flow.io.access import reading
from o2flow.io.provenance import Provenance
from o2flow.ops.farm.inputs import InputFile
from o2flow.ops.farm.records import BrokenWorker, Failure, TaskRecord

MANIFEST_FILE, MANIFEST_VERSION = "manifest.json", 1

Ending = Literal["running", "finished", "failed", "interrupted"]


class Manifest:
    def __init__(self, directory: Path, files: Sequence[InputFile], provenance: Provenance) -> None:
        self.path, self._provenance = directory / MANIFEST_FILE, provenance
        self._places = {file.id: place for place, file in enumerate(files)}
        self.pending = {file.id: file for file in files}
        self.counts = Counter(files=len(files), files_finished=0, files_skipped=0, files_failed=0)
        self.failures: list[Failure] = []
        self.broken_workers: list[BrokenWorker] = []
        self.merged: dict[str, list[str]] = {}  # the tasks' folders, by the merged file's name
        self.error: str | None = None  # what has gone wrong apart from any file
        self.timeframes_skipped = 0  # written by the tasks of earlier runs
        self._tasks: list[TaskRecord] = []

    @property
    def tasks(self) -> list[TaskRecord]:
        """In the order of the list."""
        return sorted(self._tasks, key=lambda task: self._places[task.inputs[0].id])

    def warnings(self) -> list[tuple[str, int]]:
        """One of each wording, with the number of tasks that have given such."""
        examples: dict[str, str] = {}
        tasks: Counter[str] = Counter()
        for task in self.tasks:
            own = {warning_wording(text): text for text in reversed(task.warnings)}
            examples = own | examples
            tasks.update(own.keys())
        return [(examples[words], count) for words, count in tasks.most_common()]

    def add_task(self, task: TaskRecord, is_skipped: bool = False) -> None:
        self._tasks.append(task)
        self.timeframes_skipped += task.counts.get("timeframes_written", 0) * is_skipped
        for each in task.inputs:
            del self.pending[each.id]
        self.counts.update(task.counts, files_finished=len(task.inputs), files_skipped=len(task.inputs) * is_skipped)

    def add_failure(self, file: InputFile, failure: Failure) -> None:
        del self.pending[file.id]
        self.failures.append(failure)
        self.counts["files_failed"] += 1

    def exit_code(self, interruption: int | None) -> int:
        return 128 + interruption if interruption else int(bool(self.failures or self.error))

    def write(self, ending: Ending) -> None:
        content = {
            "version": MANIFEST_VERSION,
            "ending": ending,
            "error": self.error,
            "counts": self.counts,
            "failures": list(map(asdict, self.failures)),
            "broken_workers": list(map(asdict, self.broken_workers)),
            "warnings": [{"text": text, "tasks": tasks} for text, tasks in self.warnings()],
            "pending": list(map(str, self.pending.values())),
            "provenance": self._provenance.as_dict(),
            "merged": self.merged,
            "tasks": list(map(asdict, self.tasks)),
        }
        write_whole(self.path, without_passwords(json.dumps(content, indent=1)) + "\n", kind=None)


def warning_wording(text: str) -> str:
    return wording(text).removesuffix(" (N times)")


def check_manifest(path: Path) -> set[str]:
    """Before it is replaced. Returns the names of its merged files. The tasks' own records say what is finished."""
    with reading(path):
        stored = json.loads(path.read_bytes())
        if not isinstance(stored, dict) or not {"tasks", "provenance"} <= stored.keys():
            raise FormatError("no farm has written it: give another --output-dir")
        if stored["version"] != MANIFEST_VERSION:
            raise FormatError(f"it has version {stored['version']}, and this o2flow reads version {MANIFEST_VERSION}")
        return set(stored["merged"])
