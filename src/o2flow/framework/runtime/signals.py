"""How a device meets signals: stacks for the fatal ones, and patience with those meant for the whole job."""

import ctypes
import faulthandler
import signal
import time
from functools import partial
from importlib.util import find_spec

from o2flow.framework.processes.board import Board, Phase

SHOW_STACK = signal.SIGUSR1
_SECONDS_FOR_THE_DRIVER = 0.5


def handle_signals(board: Board) -> None:
    faulthandler.enable()
    faulthandler.register(SHOW_STACK)
    library = find_spec("o2flow.framework._crash_stack")
    assert library, "install o2flow with pip, which compiles this"
    ctypes.CDLL(library.origin).o2flow_print_stack_on_crash()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, partial(_drain_or_die, board))


def _drain_or_die(board: Board, number: int, _: object) -> None:
    """A batch system signals every process of a job. If the driver has been signalled too, the run drains."""
    deadline = time.monotonic() + _SECONDS_FOR_THE_DRIVER
    while board.phase == Phase.RUNNING and time.monotonic() < deadline:
        time.sleep(0.01)
    if board.phase in (Phase.RUNNING, Phase.ABORTING):
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)
