"""Warnings of skipped tasks that might come out differently today.

They are not redone: that may cost days, and only the user knows whether the change concerns them.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from o2flow.farm.records import RECORD_FILE, TaskRecord
from o2flow.framework.log import log
from o2flow.version import __version__

_ADVICE = "To redo them, give another --output-dir."


def warn_of_stale_tasks(directory: Path, skipped: Sequence[TaskRecord], snapshot_folders: Sequence[Path]) -> None:
    for version, count in Counter(task.o2flow for task in skipped if task.o2flow != __version__).items():
        log.warning("%d skipped task(s) are of o2flow %s, and this is %s. %s", count, version, __version__, _ADVICE)
    starts = [(directory / task.folder / RECORD_FILE).stat().st_mtime - task.seconds for task in skipped]
    for folder in snapshot_folders:
        changed = max(map(_last_change, folder.glob("*.root")), default=0)
        if count := sum(start < changed for start in starts):
            log.warning("%d skipped task(s) ran before the conditions in %s were changed. %s", count, folder, _ADVICE)


def _last_change(file: Path) -> float:
    """A copy may keep an old modification time, and a link may be turned to an old file."""
    with suppress(OSError):  # a task that needs the file says what is wrong with it
        return max(file.lstat().st_ctime, file.stat().st_ctime)
    return 0
