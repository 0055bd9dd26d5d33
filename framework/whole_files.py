"""Files that appear whole or not at all."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from o2flow.errors import UserError
from o2flow.files.access import writing
from o2flow.framework.janitor import remove, remove_after_run

_NAME_CHARACTERS = 50  # of the final name, so that the temporary one is never too long


def temporary_beside(final: Path) -> Path:
    return final.parent / f".{final.name[:_NAME_CHARACTERS]}.{os.urandom(6).hex()}.partial"


def claim_directory(path: Path) -> bool:
    """Makes it if need be, and locks it until this process ends. False if another process has done so."""
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        return lock(os.open(path, os.O_RDONLY))


def lock(descriptor: int) -> bool:
    """Until it is closed. False if another process holds the lock."""
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # network file systems may have no locks
        return not isinstance(error, BlockingIOError)
    return True


def final_path(path: Path) -> Path:
    """A rename would replace a link or a device such as /dev/null, and not write to it."""
    with writing(path):
        final = path.resolve()
        if final.exists() and not final.is_file():
            raise UserError(f"cannot write {path}: it exists and is not a regular file")
    return final


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which is renamed if the block ends well."""
    final = final_path(path)
    temporary = temporary_beside(final)
    remove_after_run(temporary)
    try:
        with writing(path):
            yield temporary
            temporary.replace(final)
    finally:
        remove(temporary)


def write_whole(path: Path, content: str | bytes) -> None:
    with whole_file(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
