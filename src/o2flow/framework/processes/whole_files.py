"""Files that appear whole or not at all."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from o2flow.framework.processes.janitor import remove_after_run
from o2flow.io.access import writing
from o2flow.io.outputs import Outputs
from o2flow.io.provenance import VERSION_ONLY, Provenance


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


@contextmanager
def whole_file(
    path: Path, kind: str | None, provenance: Provenance = VERSION_ONLY, predecessor: Path | None = None
) -> Iterator[Path]:
    """Yield a temporary path, which is renamed if the block ends well. io/outputs.py says what it may replace."""
    with Outputs(announce=remove_after_run) as outputs, writing(path):
        yield outputs.stage(path, kind, predecessor)
        outputs.publish(provenance)


def write_whole(path: Path, content: str | bytes, kind: str | None) -> None:
    with whole_file(path, kind) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
