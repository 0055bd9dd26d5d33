"""How far the farm has got: a line for each task, and on a terminal a bar below them."""

import sys
import time
from collections import Counter
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn
from rich.progress import Progress as Bar

from o2flow.framework.log import log
from o2flow.ops.farm.manifest import Manifest, warning_wording
from o2flow.ops.farm.records import Failure, TaskRecord

_TASKS_PER_WORDING = 3  # the end has the count of all


class Progress:
    def __init__(self, manifest: Manifest) -> None:
        self._manifest, self._start, self._pending_at_start = manifest, time.monotonic(), len(manifest.pending)
        self.workers = 0
        self._shown: Counter[str] = Counter()
        columns = ("files", BarColumn(), MofNCompleteColumn(), "{task.description}")
        self.bar = Bar(*columns, console=Console(soft_wrap=True), transient=True, disable=not sys.stdout.isatty())
        self._row = self.bar.add_task("", total=manifest.counts["files"])
        self._move_bar()

    def task_finished(self, task: TaskRecord) -> None:
        files = task.inputs[0].file + (f" and {len(task.inputs) - 1} more" if task.inputs[1:] else "")
        log.info("Finished %s in %.1f s. %s", files, task.seconds, self._advance())
        for reason in task.dropped:
            log.warning("A timeframe of %s is dropped, %s", files, reason)
        for text in task.warnings:
            if self._shown[warning_wording(text)] < _TASKS_PER_WORDING:
                log.warning("%s: %s", files, text)
        self._shown.update(set(map(warning_wording, task.warnings)))

    def file_failed(self, failure: Failure) -> None:
        log.error("Failed %s. %s", failure.file, self._advance())

    def _move_bar(self) -> None:
        self.bar.update(self._row, completed=self._manifest.counts["files"] - len(self._manifest.pending))

    def _advance(self) -> str:
        self._move_bar()
        counts, pending = self._manifest.counts, len(self._manifest.pending)
        left = timedelta(seconds=round((time.monotonic() - self._start) * pending / (self._pending_at_start - pending)))
        self.bar.update(self._row, description=f"{left} left")
        return (
            f"Progress: {counts['files_finished']} of {counts['files']} files, {counts['files_failed']} failed, "
            f"{counts['timeframes_written']} timeframes, {self.workers} workers, about {left} left"
        )
