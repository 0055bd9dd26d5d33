"""Tells a stdin that a shell has piped into this command from one that the command has merely inherited."""

import os
import sys
from enum import Enum, auto
from pathlib import Path

import psutil

_SHELLS = {"sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "mksh", "csh", "tcsh", "fish"}


class Origin(Enum):
    PIPELINE = auto()  # a shell has set it up for this command
    PROGRAM = auto()  # another program has, such as cron or Python
    INHERITED = auto()  # it is that of a script which runs this command


def stdin_origin() -> Origin:
    try:
        for ancestor in psutil.Process().parents():
            is_shell = Path(ancestor.exe()).name in _SHELLS
            if not os.path.samestat(os.fstat(0), Path(f"/proc/{ancestor.pid}/fd/0").stat()):
                return Origin.PIPELINE if is_shell else Origin.PROGRAM
            # A wrapper, such as time or timeout, has this command among its arguments.
            if is_shell or Path(sys.argv[0]).name not in [Path(word).name for word in ancestor.cmdline()]:
                return Origin.INHERITED
    except (psutil.Error, OSError):  # another user's process, or one without a stdin
        pass
    return Origin.PROGRAM
