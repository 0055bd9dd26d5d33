"""A command's place in a shell pipe."""

import os
import stat
import sys
from itertools import takewhile

from o2flow.errors import UserError
from o2flow.framework.workflow import Workflow, from_json

_STDIN, _STDOUT = 0, 1
_FAILURE_MARKS = ("[ERROR]", "[FATAL]")


class UpstreamError(Exception):
    """An earlier command has failed, and its message has been passed on."""


def stdin_is_pipe() -> bool:
    return stat.S_ISFIFO(_file_mode(_STDIN))


def stdout_is_pipe() -> bool:
    return stat.S_ISFIFO(_file_mode(_STDOUT))


def read_upstream() -> Workflow:
    """The workflow of the commands to the left. Their log lines are passed on."""
    if not stdin_is_pipe() and not stat.S_ISREG(_file_mode(_STDIN)):
        return Workflow()
    lines = sys.stdin.buffer.read().decode(errors="replace").strip().splitlines()
    preamble = list(takewhile(lambda line: not line.startswith("{"), lines))
    body = lines[len(preamble) :]
    if any(line.startswith(_FAILURE_MARKS) for line in preamble):
        print(*preamble, sep="\n")
        raise UpstreamError
    if preamble and not body:
        raise UserError(f"stdin holds no workflow: it starts with {preamble[0][:60]!r}")
    for line in filter(None, preamble):
        print(line if line.startswith("[") else f"[WARN] Stray text ahead of the workflow: {line}")
    return from_json("\n".join(body)) if body else Workflow()


def _file_mode(descriptor: int) -> int:
    try:
        return os.fstat(descriptor).st_mode
    except OSError:  # closed, as by `<&-`
        return 0
