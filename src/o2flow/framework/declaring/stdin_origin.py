"""Tells a stdin that a shell has piped into this command from one that the command has merely inherited.

Nothing in the pipe does. A misspelt command leaves the same empty pipe as cron, and the list of a `while read` loop
looks like the output of a wrong command. They differ only in whether the shell has the same stdin. So /proc is asked
which file that is, and only when stdin is silent, empty or no workflow. Nothing is read from it.
"""

import os
import sys
from pathlib import Path
from typing import Literal

_SHELLS = {"sh", "bash", "dash", "ash", "busybox", "zsh", "ksh", "mksh", "csh", "tcsh", "fish"}


def stdin_origin() -> Literal["pipeline", "program", "inherited"]:
    """A shell has set it up for this command; another program has, such as cron; or it is the calling script's."""
    import psutil  # a healthy pipe never needs it

    try:
        for ancestor in psutil.Process().parents():
            is_shell = Path(ancestor.exe()).name in _SHELLS
            if not os.path.samestat(os.fstat(0), Path(f"/proc/{ancestor.pid}/fd/0").stat()):
                return "pipeline" if is_shell else "program"
            # A wrapper, such as time or timeout, has this command among its arguments.
            if is_shell or Path(sys.argv[0]).name not in [Path(word).name for word in ancestor.cmdline()]:
                return "inherited"
    except (psutil.Error, OSError):  # another user's process, or one without a stdin
        pass
    return "program"
