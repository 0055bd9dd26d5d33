"""Output files that get their names one after the other, while the run goes on. They outlast its failure."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.processes.board import NONE, Row
from o2flow.framework.processes.checkpoint import Checkpoint
from o2flow.framework.processes.janitor import remove_after_run
from o2flow.framework.processes.launch import Launch
from o2flow.framework.processes.reports import Closed, Scratch, send_report
from o2flow.framework.processes.series_record import FileState
from o2flow.framework.runtime.staging import call_by_final_name
from o2flow.io.access import writing
from o2flow.io.outputs import TakenNameError, check_free, give_free_name, temporary_beside, unused_name


class OpenFileSeries:
    """framework/device.py describes it, as FileSeries."""

    def __init__(self, launch: Launch, row: Row) -> None:
        self._launch, self._row = launch, row
        self._checkpoint = Checkpoint(launch.plan) if launch.plan.keeps_journal(launch.seat.device) else None
        self._record = self._checkpoint.series(launch.id) if self._checkpoint else None
        closed = self._record.closed if self._record else {}
        self.done_timeslices = max(closed.values(), default=0)
        self._temporary = cache(self._announced_temporary)
        self._state = FileState("", 0)
        for name in closed:
            send_report(launch.report_pipe, Closed(name))

    def begin(self, path: Path) -> Path:
        final = path.parent.resolve() / path.name
        check_free(final)
        self._row.confirmed = self._row.tally.handled
        self._note(FileState(str(final), self._row.timeslice))
        return self._create_temporary(final, "series")

    def close(self, last_timeslice: int, companions: Mapping[Path, str]) -> None:
        final = Path(self._state.path)
        temporary = self._temporary(final.parent, "series")
        texts = {path: self._create_temporary(path, "companion") for path in companions}
        for path, text in companions.items():
            with writing(path):
                texts[path].write_text(text, encoding="utf-8", errors="surrogateescape")
        with writing(final):
            self._note(self._state._replace(end_timeslice=last_timeslice + 1, modified_ns=temporary.stat().st_mtime_ns))
        try:
            give_free_name(temporary, final)
        except TakenNameError as error:  # it has come about since the file was begun, and the work is not lost for it
            give_free_name(temporary, other := unused_name(final, "new"))
            send_report(self._launch.report_pipe, Closed(str(other)))
            raise UserError(f"{error}. Its timeframes are in {other}") from None
        self._row.confirmed = NONE
        send_report(self._launch.report_pipe, Closed(str(final)))
        for path, written in texts.items():
            give_free_name(written, path)
        self._note(self._state._replace(is_named=True))

    def _note(self, state: FileState) -> None:
        self._state = state
        if self._record:
            self._record.note(state)

    def _create_temporary(self, final: Path, mark: str) -> Path:
        temporary = self._temporary(final.parent, mark)
        call_by_final_name(temporary, final)
        with writing(final):
            temporary.touch(exist_ok=False)
        return temporary

    def _announced_temporary(self, folder: Path, mark: str) -> Path:
        """One name serves all files of a folder, so that nobody has to remember thousands."""
        temporary = temporary_beside(folder.resolve() / mark)
        remove_after_run(temporary)
        send_report(self._launch.report_pipe, Scratch(str(temporary)))
        if self._checkpoint:
            self._checkpoint.note_temporary(temporary)
        return temporary
