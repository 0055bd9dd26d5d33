"""Output files, which get their final name from the driver when the whole workflow has succeeded."""

from pathlib import Path

from o2flow.framework.processes.janitor import remove_after_run
from o2flow.framework.processes.reports import Staged, send_report
from o2flow.io.access import writing
from o2flow.io.outputs import Output, create_temporary, final_path, temporary_beside

_final_names: dict[str, str] = {}  # of this process, by their temporary ones


def stage_output(report_pipe: int, path: Path, kind: str) -> Path:
    """The temporary file is announced before it exists, so no kill can leave it behind."""
    final = final_path(path)
    temporary = temporary_beside(final)
    call_by_final_name(temporary, final)
    remove_after_run(temporary)
    send_report(report_pipe, Staged(str(temporary), str(final), kind))
    with writing(path):
        create_temporary(Output(final, kind, temporary))
    return temporary


def call_by_final_name(temporary: Path, final: Path) -> None:
    _final_names[str(temporary)] = str(final)


def last_output() -> str | None:
    return next(reversed(_final_names.values()), None)


def with_final_names(message: str) -> str:
    """Users know an output by the name that they gave it."""
    for temporary, final in _final_names.items():
        message = message.replace(temporary, final)
    return message
