"""--copy-cmd: remote CTF files are fetched a few ahead, each by a process of its own and without a shell."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from o2flow.devices.ctf.specs import DEFAULT_REMOTE_REGEX, NO_COPY
from o2flow.errors import UserError
from o2flow.framework.device import Context
from o2flow.framework.log import log
from o2flow.framework.processes.janitor import remove, remove_after_run
from o2flow.framework.processes.parent_death import die_with_parent
from o2flow.io.input_lists import compile_regex
from o2flow.io.names import for_log

_PLACEHOLDER = re.compile(r"\?src|\?dst")
_SHELL_SYNTAX = re.compile(r"[\s;|<>`$]|&&")
_SHELL_OPERATOR = re.compile(r"[;&|]+|\d?[<>].*")
_ASSIGNMENT = re.compile(r"\w+=")
_POLL_SECONDS, _QUIET_SECONDS = 0.05, 5
_SHOWN_BYTES = 500


class FetchError(UserError):
    """--copy-cmd has failed on a file."""


class CopyCommand:
    def __init__(self, options: Mapping[str, Any]) -> None:
        text = options["copy-cmd"]
        self._remote = compile_regex("--remote-regex", options["remote-regex"] or DEFAULT_REMOTE_REGEX)
        self.is_given = text != NO_COPY
        self._words = _parse(text) if self.is_given else []

    def takes(self, name: str) -> bool:
        return self.is_given and bool(self._remote.match(name))

    def arguments(self, name: str, destination: Path) -> list[str]:
        names = {"?src": f"./{name}" if name.startswith("-") else name, "?dst": str(destination)}
        return [_PLACEHOLDER.sub(lambda found: names[found[0]], word) for word in self._words]


def _parse(text: str) -> list[str]:
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise UserError(f"--copy-cmd: {error}") from None
    if set(_PLACEHOLDER.findall(text)) != {"?src", "?dst"}:
        raise UserError(f'--copy-cmd needs ?src and ?dst, as in "xrdcp ?src ?dst", or is {NO_COPY}')
    for word in words:
        if _SHELL_OPERATOR.fullmatch(word) or (_PLACEHOLDER.search(word) and _SHELL_SYNTAX.search(word)):
            raise UserError(
                f"--copy-cmd has '{word}', but it runs without a shell, and gives no file name to one. "
                """Pass the names as arguments, as in: sh -c 'cat "$0" > "$1"' ?src ?dst"""
            )
    program = next((word for word in words if not _ASSIGNMENT.match(word)), "")
    if not shutil.which(program):
        raise UserError(f"--copy-cmd: there is no program '{program}'")
    return words if program == words[0] else ["env", *words]


class Copy:
    """It starts at once, in a directory of its own under $TMPDIR."""

    def __init__(self, command: CopyCommand, name: str) -> None:
        self._name = for_log(name)
        self._folder = Path(tempfile.gettempdir(), f"o2flow-ctf-{uuid.uuid4().hex}")
        self._path, self._log = self._folder / "ctf.root", self._folder / "log"
        remove_after_run(self._folder)
        log.info("Fetching %s", self._name)
        try:
            self._folder.mkdir(0o700)
            with self._log.open("wb") as output:
                self._process = subprocess.Popen(
                    command.arguments(name, self._path),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    preexec_fn=partial(die_with_parent, os.getpid()),
                )
        except OSError as error:
            raise UserError(f"cannot fetch {self._name}: {error}") from None

    def wait(self, context: Context) -> Path | None:
        """None if the run drains first. Only a copy that does not grow counts towards a stall."""
        size, grown_at = 0, time.monotonic()

        def has_news() -> bool:
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(_POLL_SECONDS)
            return self._process.returncode is not None or context.is_draining or self._size() != size

        while self._process.poll() is None:
            if context.is_draining:
                return None
            if size != (size := self._size()):
                grown_at = time.monotonic()
            if time.monotonic() - grown_at < _QUIET_SECONDS:
                context.pause(_POLL_SECONDS)
            else:
                context.wait_for_network(has_news, f"the copy of {self._name}")
        if self._process.returncode or not self._path.exists():
            ending = f"has ended with {self._process.returncode}" if self._process.returncode else "has made no file"
            raise FetchError(f"cannot fetch {self._name}: --copy-cmd {ending}. {self._last_words()}".strip())
        return self._path

    def remove(self) -> None:
        self._process.kill()
        self._process.wait()
        remove(self._folder)

    def _size(self) -> int:
        """Some programs write under another name at first."""
        with suppress(FileNotFoundError):
            return sum(path.stat().st_size for path in self._folder.iterdir() if path != self._log)
        return 0

    def _last_words(self) -> str:
        with self._log.open("rb") as output:
            output.seek(max(0, self._log.stat().st_size - _SHOWN_BYTES))
            return for_log(" ".join(output.read().decode(errors="replace").split()))
