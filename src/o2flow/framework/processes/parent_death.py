"""What becomes of a process when its parent dies."""

import ctypes
import os
import signal

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl


def die_with_parent(parent_pid: int, by: signal.Signals = signal.SIGKILL) -> None:
    """The kernel sends the signal, so it also ends a process that is deep in native code."""
    _prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(by))
    if os.getppid() != parent_pid:
        os._exit(1)


def adopt_orphans() -> None:
    """Descendants whose parent dies become children of this process, and not of init."""
    _prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
