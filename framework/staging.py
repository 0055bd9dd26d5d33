"""Output files get their final name only when the whole workflow has succeeded."""

import os
from collections.abc import Sequence
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.janitor import remove_after_run
from o2flow.framework.launch import Launch
from o2flow.framework.reports import Staged, send_report

_NAME_CHARACTERS = 50  # of the final name, so that the temporary one is never too long


def stage_output(launch: Launch, path: Path) -> Path:
    """In the device. The temporary file is announced before it exists, so no kill can leave it behind."""
    final = path.resolve()
    temporary = final.parent / f".{final.name[:_NAME_CHARACTERS]}.{os.urandom(6).hex()}.partial"
    try:
        if final.exists() and not final.is_file():
            raise UserError(f"Cannot write {path}: it exists and is not a regular file")
        remove_after_run(launch.janitor_pipe, temporary)
        send_report(launch.report_pipe, Staged(str(temporary), str(final)))
        temporary.touch(exist_ok=False)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror}") from None
    return temporary


def publish(outputs: Sequence[Staged]) -> None:
    """In the driver, when all devices have ended well."""
    finals = [output.final for output in outputs]
    for final in finals:
        if finals.count(final) > 1:
            raise UserError(f"Cannot write {final}: two outputs have this name")
    for output in outputs:
        try:
            Path(output.temporary).replace(output.final)
        except OSError as error:
            raise UserError(f"Cannot write {output.final}: {error.strerror}") from None
