"""A command's place in a shell pipe."""

import ctypes
import fcntl
import os
import select
import stat
import sys
import termios
import time
from contextlib import suppress
from itertools import takewhile

from o2flow.errors import UserError
from o2flow.framework.declaring.stdin_origin import stdin_origin
from o2flow.framework.processes.whole_files import lock

MAX_WORKFLOW_BYTES = 16 << 20

_STDIN, _STDOUT = 0, 1
_GREETING = "\t\n"  # to JSON it is white space
_FAILURE = "\t \t\n"  # in place of a workflow: the cause has gone to stderr
_PEEK_BYTES = 4096
_QUIET_SECONDS, _PATIENT_SECONDS = 2, 3
_LOOK_MS = 5
_ADVICE = "If this is the first command of its pipe, give it < /dev/null."


class UpstreamError(Exception):
    """An earlier command has failed, and has said why."""


def prepare_standard_streams() -> None:
    """The number of a closed one would go to the next file that is opened, and a non-blocking one loses text."""
    for descriptor, name, mode in ((0, "stdin", "r"), (1, "stdout", "w"), (2, "stderr", "w")):
        if getattr(sys, name) is None:
            os.dup2(os.open(os.devnull, os.O_RDWR), descriptor)
            setattr(sys, name, os.fdopen(descriptor, mode, closefd=False))
        if not os.isatty(descriptor):
            os.set_blocking(descriptor, True)
    if stat.S_ISFIFO(os.fstat(_STDIN).st_mode):
        with suppress(OSError):
            fcntl.flock(_STDIN, fcntl.LOCK_SH)  # shows the command ahead of this one that it is not the last


def stdout_is_pipe() -> bool:
    return stat.S_ISFIFO(os.fstat(_STDOUT).st_mode)


def greet_downstream() -> None:
    """Tells the next command that there is one ahead of it, which it then waits for and whose death it notices."""
    print(end=_GREETING, flush=True)


def fail_downstream() -> None:
    """The next command then fails too, and adds no message of its own."""
    if stdout_is_pipe():
        with suppress(OSError):
            print(end=_FAILURE, flush=True)


def is_read_by_another_program() -> bool:
    """Whether something has taken what this command has printed, and it was none of o2flow's commands."""
    deadline, reader = time.monotonic() + _QUIET_SECONDS, select.poll()
    reader.register(_STDOUT, 0)
    while True:
        is_taken = not any(fcntl.ioctl(_STDOUT, termios.FIONREAD, bytes(4)))  # a command locks before it reads
        if not lock(_STDOUT):
            return False
        with suppress(OSError):
            fcntl.flock(_STDOUT, fcntl.LOCK_UN)
        if is_taken or reader.poll(_LOOK_MS) or time.monotonic() > deadline:
            return is_taken


def read_upstream(executable: str, can_run_alone: bool) -> str | None:
    """The JSON of the commands to the left. Their log lines are passed on."""
    mode = os.fstat(_STDIN).st_mode
    is_pipe = stat.S_ISFIFO(mode)
    if not (_wait_for_input(executable, can_run_alone) if is_pipe else stat.S_ISREG(mode)):
        return None
    start = _peek(is_pipe)
    is_ours = _GREETING.encode() in start or start.lstrip().startswith((b"{", b"["))
    if start and not is_ours and stdin_origin() == "inherited":
        return None  # the rest of a script, or of a loop's list, which must stay unread
    content = sys.stdin.buffer.read(MAX_WORKFLOW_BYTES + 1)
    if len(content) > MAX_WORKFLOW_BYTES:
        raise UserError(f"stdin holds no workflow: it has more than {MAX_WORKFLOW_BYTES} bytes")
    lines = content.decode("utf-8-sig", errors="replace").strip().splitlines()
    if content.endswith(_FAILURE.encode()):
        sys.stderr.writelines(f"{line}\n" for line in lines)  # its stderr may have come this way too
        raise UpstreamError
    if lines:
        return _without_preamble(lines)
    if is_pipe and (is_ours or stdin_origin() == "pipeline"):
        raise UserError(f"No workflow came through stdin: an earlier command has failed, or is misspelt. {_ADVICE}")
    return None


def _wait_for_input(executable: str, can_run_alone: bool) -> bool:
    """False if stdin is open only because nobody has closed it, as under ssh or a CI runner."""
    if select.select([_STDIN], [], [], _QUIET_SECONDS)[0]:
        return True
    print(
        f"[WARN] {executable} is waiting for a workflow on stdin, a pipe that is open and silent. {_ADVICE}",
        file=sys.stderr,
    )
    if not can_run_alone or stdin_origin() == "pipeline" or select.select([_STDIN], [], [], _PATIENT_SECONDS)[0]:
        return True
    print(f"[WARN] No command seems to write to stdin, so {executable} goes on as the first.", file=sys.stderr)
    return False


def _peek(is_pipe: bool) -> bytes:
    """The first bytes of stdin, which stay there."""
    if not is_pipe:
        return os.pread(_STDIN, _PEEK_BYTES, os.lseek(_STDIN, 0, os.SEEK_CUR))
    read_end, write_end = os.pipe()
    ctypes.CDLL(None).tee(_STDIN, write_end, ctypes.c_size_t(_PEEK_BYTES), 0)
    os.close(write_end)
    with os.fdopen(read_end, "rb") as copy:
        return copy.read()


def _without_preamble(lines: list[str]) -> str:
    preamble = list(takewhile(lambda line: not line.startswith("{"), lines))
    body = lines[len(preamble) :]
    if not body:
        raise UserError(f"stdin holds no workflow: it starts with {preamble[0][:60]!r}. {_ADVICE}")
    for line in filter(str.strip, preamble):
        print(line if line.startswith("[") else f"[WARN] Stray text ahead of the workflow: {line}")
    return "\n".join(body)
