"""Where ctf-writer puts its next file, and its wait for free space there."""

import os
import shutil
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from o2flow.devices.common.options import in_directory
from o2flow.devices.ctf.writer_specs import NOWHERE
from o2flow.errors import UserError
from o2flow.framework.device import SERIES_TEMPORARIES, Context
from o2flow.framework.log import SEVERITIES, log
from o2flow.io.access import writing

_OVERSHOOT = 1.1  # A file is closed only when it has passed --min-file-size.
_OPEN_FILES = (SERIES_TEMPORARIES, "o2_ctf_run*.root.part")  # o2flow's and O2's
_SHORTEST_WAIT_SECONDS = 0.05
_FIRST_ALARMS, _LATER_ALARM_STEP = 10, 50


def folder_of(options: Mapping[str, Any], name: str) -> Path | None:
    """It is checked at the start, and not when a long run first needs it."""
    if options[name] == NOWHERE:
        return None
    folder = in_directory(options[name], ".")
    if not folder.is_dir():
        raise UserError(f"--{name}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise UserError(f"--{name}: the folder {folder} is read-only")
    return folder.resolve()


class Disks:
    def __init__(self, context: Context, first: Path) -> None:
        self._context, self._options = context, context.options
        self._first, self._second = first, folder_of(self._options, "output-dir-alt")
        self._room = max(int(_OVERSHOOT * self._options["min-file-size"]), self._options["max-file-size"])
        self.is_on_second = False
        if self._second and not self._room:
            log.warning("--output-dir-alt has no effect without --min-file-size or --max-file-size")

    def choose_folder(self) -> Path:
        self.is_on_second = False
        if self._second and self._room and (free := self._unclaimed_bytes()) < self._room:
            log.warning(
                "A file goes to --output-dir-alt, since %d bytes are left, and it may need %d", free, self._room
            )
            self.is_on_second = True
            return self._second
        return self._first

    def await_space(self, folder: Path) -> str | None:
        """Returns what is lacking if the wait was in vain. As in O2, only the last resort needs a margin."""
        if not self._options["require-free-disk"] or (self._second and self._room and not self.is_on_second):
            return None
        start, looks, limit = time.monotonic(), 0, self._options["max-wait-for-free-disk"]
        while lack := self._lack(folder):
            waited = time.monotonic() - start
            if 0 < limit <= waited or self._context.is_draining:
                return f"{lack}, after a wait of {waited:.0f} s"
            if (looks := looks + 1) <= _FIRST_ALARMS or not looks % _LATER_ALARM_STEP:
                log.log(SEVERITIES["alarm"], "Waiting, since %s", lack)
            seconds = min(self._options["wait-for-free-disk"], limit - waited if limit > 0 else float("inf"))
            self._context.pause(max(seconds, _SHORTEST_WAIT_SECONDS))
        return None

    def _lack(self, folder: Path) -> str | None:
        with writing(folder):
            total, _, free = shutil.disk_usage(folder)
        margin = self._options["require-free-disk"]
        if free >= (needed := margin if margin > 0 else -margin * total):
            return None
        return f"the disk of {folder} has {free / 1e6:.0f} MB free, and --require-free-disk asks for {needed / 1e6:.0f}"

    def _unclaimed_bytes(self) -> int:
        """The open files of other writers will grow to their full size."""
        with writing(self._first):
            free = shutil.disk_usage(self._first).free
        for path in (path for pattern in _OPEN_FILES for path in self._first.glob(pattern)):
            with suppress(FileNotFoundError):  # it has just been closed
                free -= max(self._room - path.stat().st_size, 0)
        return max(free, 0)
