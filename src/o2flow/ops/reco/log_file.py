"""The file that keeps O2's lines of a run."""

import os
import re
from contextlib import suppress
from pathlib import Path

from o2flow.errors import UserError
from o2flow.io.access import writing
from o2flow.io.outputs import check_replaceable, final_path
from o2flow.version import __version__

LOG_FILE = "o2flow-reco.log"
_BEGINNING = "[INFO] o2flow reco "
QC_REASON = " QC reason: "
_VERDICT, _REASON = re.compile(r"\] (?:ITS|TPC) QC verdict: (.+)"), re.compile(rf"\] ((?:ITS|TPC){QC_REASON}.+)")


class LogFile:
    """It holds its lines back until it is opened."""

    def __init__(self, folder: Path, opening_lines: list[str]) -> None:
        self.path = folder / LOG_FILE
        self.verdict: str | None = None  # of the QC, once that has logged it
        self.reasons: list[str] = []
        self._descriptor: int | None = None
        self._waiting = [f"{_BEGINNING}{__version__}\n", *(f"[INFO] {line}\n" for line in opening_lines)]

    def open(self, continues: bool) -> None:
        """It replaces only an earlier log, and by a new file, so that two runs never write into one."""
        check_replaceable(final := final_path(self.path), kind=None)
        with writing(self.path):
            if final.exists():
                _check_is_earlier_log(final)
                if not continues:
                    final.unlink()
            self._descriptor = os.open(final, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            self.write("".join(self._waiting))

    def write(self, text: str) -> None:
        if found := _VERDICT.search(text):
            self.verdict = found[1]
        self.reasons += _REASON.findall(text)
        if self._descriptor is None:
            self._waiting.append(text)
            return
        rest = text.encode(errors="replace")
        while rest:
            rest = rest[os.write(self._descriptor, rest) :]

    def write_if_possible(self, text: str) -> None:
        with suppress(OSError):
            self.write(text)


def _check_is_earlier_log(path: Path) -> None:
    if any(os.path.samestat(os.fstat(descriptor), path.stat()) for descriptor in (1, 2)):
        raise UserError(f"cannot write {path}: this command's own output goes there. Give that another name")
    with path.open("rb") as file:
        if not _BEGINNING.encode().startswith(file.read(len(_BEGINNING))):
            raise UserError(f"cannot write {path}: it exists, and is no log of o2flow reco. Remove it, or give -o")
