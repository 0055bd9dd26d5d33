"""The one way by which a command's outputs get their names, so that nothing of the user's is destroyed.

An output appears whole or not at all. It replaces only an empty file, or a writable one that o2flow has written as the
same kind, and never an input or another output of its run. What it replaces passes on its permissions.
"""

import itertools
import os
import stat
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from o2flow.errors import UserError
from o2flow.io import kinds
from o2flow.io.access import writing
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.sidecars import sidecar, sidecar_text

_NAME_CHARACTERS = 50  # of the final name, so that the temporary one is never too long
_ACCESS_LIST = "system.posix_acl_access"

_Identity = tuple[int, int]


class TakenNameError(UserError):
    def __init__(self, path: Path, cause: str) -> None:
        super().__init__(f"cannot write {path}: {cause}")
        self.path = path


@dataclass(frozen=True)
class Output:
    final: Path
    kind: str | None  # None for a file that o2flow names itself, in a folder that it keeps
    temporary: Path
    predecessor: Path | None = None  # the file whose permissions it gets, if that has another name

    @property
    def older(self) -> Path:
        return self.predecessor if self.predecessor and not self.final.exists() else self.final


class Outputs:
    """All that one run reads and writes. Leaving it removes what has not been published."""

    def __init__(self, inputs: Iterable[Path] = (), announce: Callable[[Path], object] = lambda _: None) -> None:
        """`announce` gets each temporary file before it exists."""
        self._announce = announce
        self._names: set[Path] = set()
        self._existing: dict[_Identity, Path] = {}  # the files that have those names now
        self._inputs: dict[_Identity, Path] = {}
        self._unseen_inputs = list(inputs)  # a list may name a million, which matter only to an output that exists
        self._staged: list[Output] = []
        self.published: list[Path] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for output in self._staged:
            with suppress(OSError):
                output.temporary.unlink()

    def protect(self, inputs: Iterable[Path]) -> None:
        self._unseen_inputs += inputs
        self._check_inputs()

    def reserve(self, path: Path, kind: str | None) -> Path:
        """Raises UserError if the output must not have this name. Returns it without links."""
        final = final_path(path)
        if not final.parent.is_dir():
            raise UserError(f"cannot write {path}: No such file or directory (there is no folder {final.parent})")
        for name, its_kind in _with_sidecar(final, kind):
            identity = _identity(name)
            if name in self._names or identity in self._existing:
                raise TakenNameError(name, "two outputs have this name")
            self._names.add(name)
            self._existing |= {identity: name} if identity else {}
            self._check_inputs()
            check_replaceable(name, its_kind)
        return final

    def add(self, output: Output) -> None:
        """One whose temporary file another process writes."""
        self.reserve(output.final, output.kind)
        self._staged.append(output)

    def stage(self, path: Path, kind: str | None, predecessor: Path | None = None) -> Path:
        """The temporary file to write to."""
        final = self.reserve(path, kind)
        self._staged.append(output := Output(final, kind, temporary_beside(final), predecessor))
        self._announce(output.temporary)
        with writing(path):
            create_temporary(output)
        return output.temporary

    def publish(self, provenance: Provenance = VERSION_ONLY) -> None:
        """For the sidecars. Outputs that it calls cut replace nothing, and take other names where they must."""
        refusal = None
        if not provenance.cut:
            try:
                for output in self._staged:
                    _check_names(output)
            except UserError as error:  # it has come about since the start, and the work is not lost for it
                refusal = error
        is_displaced = provenance.cut or refusal
        for output in self._staged:
            self._rename(output, self._free_name(output, provenance) if is_displaced else output.final, provenance)
        if refusal:
            raise UserError(f"{refusal}. The results are in {', '.join(map(str, self.published))}")

    def _free_name(self, output: Output, provenance: Provenance) -> Path:
        if not _holds_something(output.final):
            with suppress(UserError):
                _check_names(output)
                return output.final
        return unused_name(output.final, "cut" if provenance.cut else "new", self._names)

    def _rename(self, output: Output, target: Path, provenance: Provenance) -> None:
        with writing(target):
            if output.kind in kinds.WITH_SIDECAR:
                checked = output.temporary if output.kind in kinds.KNOWN_BY_SIDECAR else None
                record = Output(sidecar(target), kinds.SIDECAR, temporary_beside(sidecar(target)), output.older)
                self._announce(record.temporary)
                try:
                    create_temporary(record)
                    record.temporary.write_text(sidecar_text(provenance, output.kind, checked), encoding="utf-8")
                    self._rename(record, sidecar(target), provenance)
                finally:
                    record.temporary.unlink(missing_ok=True)
            _copy_permissions(output.older, output.temporary)
            output.temporary.replace(target)
        self.published.append(target)

    def _check_inputs(self) -> None:
        if self._existing:
            self._inputs |= {identity: path for path in self._unseen_inputs if (identity := _identity(path))}
            self._unseen_inputs = []
        for identity in self._existing.keys() & self._inputs.keys():
            output, source = self._existing[identity], self._inputs[identity]
            alias = "" if source.absolute() == output else f", as {source}"
            raise TakenNameError(output, f"it is an input of this run{alias}. Give the output another name")


def final_path(path: Path) -> Path:
    """A rename would replace a link or a device such as /dev/null, and not write to it."""
    with writing(path):
        final = Path(os.path.realpath(path))
        if os.path.lexists(final) and not final.is_file():
            raise UserError(f"cannot write {path}: it exists and is not a regular file")
    return final


def check_replaceable(path: Path, kind: str | None) -> None:
    with writing(path):
        if not final_path(path).exists():
            return
        # The system lets root write to anything, and anybody rename over what is in their folder.
        if not path.stat().st_mode & stat.S_IWUSR or not os.access(path, os.W_OK):
            raise UserError(f"cannot write {path}: it is read-only")
        if kind and _holds_something(path) and not kinds.is_own_file(path, kind):
            raise UserError(
                f"cannot write {path}: it exists, and o2flow has not written it, or not as this kind of output "
                f"({kind}). Remove it, or give the output another name"
            )


def check_free(path: Path) -> None:
    """For an output that replaces nothing at all."""
    if os.path.lexists(path):
        raise TakenNameError(path, "it exists, and a file of this kind is never replaced")


def give_free_name(temporary: Path, final: Path) -> None:
    """Unlike a rename, a link fails on a name that another process has just taken."""
    with writing(final):
        try:
            final.hardlink_to(temporary)
        except OSError:  # which is also the answer of a file system without links
            check_free(final)
            temporary.rename(final)
        else:
            temporary.unlink()


def temporary_beside(final: Path) -> Path:
    return final.parent / f".{final.name[:_NAME_CHARACTERS]}.{os.urandom(6).hex()}.partial"


def create_temporary(output: Output) -> None:
    """Beside an older file, whose permissions it gets later, it is for its owner alone."""
    output.temporary.touch(0o600 if output.older.exists() else 0o666, exist_ok=False)


def unused_name(path: Path, mark: str, reserved: Iterable[Path] = ()) -> Path:
    """NAME.MARK.EXT, then NAME.MARK-2.EXT and so on."""
    marks = itertools.chain([mark], (f"{mark}-{number}" for number in itertools.count(2)))
    names = (path.with_suffix(f".{each}{path.suffix}") for each in marks)
    return next(name for name in names if name not in reserved and not any(map(os.path.lexists, (name, sidecar(name)))))


def _with_sidecar(final: Path, kind: str | None) -> list[tuple[Path, str | None]]:
    return [(final, kind), *[(sidecar(final), kinds.SIDECAR)] * (kind in kinds.WITH_SIDECAR)]


def _check_names(output: Output) -> None:
    for name, kind in _with_sidecar(output.final, output.kind):
        check_replaceable(name, kind)


def _holds_something(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _identity(path: Path) -> _Identity | None:
    """The same for all names of a file, through symbolic and hard links."""
    with suppress(OSError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def _copy_permissions(older: Path, newer: Path) -> None:
    if not older.is_file():
        return
    status = older.stat()
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):  # as far as this user may
            os.chown(newer, owner, group)
    with suppress(OSError):  # most files have none
        os.setxattr(newer, _ACCESS_LIST, os.getxattr(older, _ACCESS_LIST))
    withheld = 0 if newer.stat().st_gid == status.st_gid else stat.S_IRWXG
    with suppress(PermissionError):  # a file system without modes
        newer.chmod(stat.S_IMODE(status.st_mode) & ~withheld)
