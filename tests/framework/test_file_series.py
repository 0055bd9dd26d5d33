"""The moments of a series of files that a run hits only by chance."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from o2flow.errors import UserError
from o2flow.framework.device import SERIES_TEMPORARIES
from o2flow.framework.processes.board import Row
from o2flow.framework.processes.series_record import FileState, SeriesRecord
from o2flow.framework.runtime.file_series import OpenFileSeries


def refuse_link(*_):
    raise PermissionError


@pytest.mark.parametrize("has_links", [True, False])
def test_a_name_that_is_taken_while_the_file_is_open_stays_the_others(tmp_path, monkeypatch, has_links):
    if not has_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    with Path(os.devnull).open("w") as reports:
        plan, seat = SimpleNamespace(keeps_journal=lambda _: False), SimpleNamespace(device="writer")
        series = OpenFileSeries(SimpleNamespace(plan=plan, seat=seat, report_pipe=reports.fileno()), Row())
        series.begin(tmp_path / "a.root").write_text("first")
        series.close(0, {})
        series.begin(tmp_path / "b.root").write_text("second")
        assert len(list(tmp_path.glob(SERIES_TEMPORARIES))) == 1
        (tmp_path / "b.root").write_text("theirs")

        with pytest.raises(UserError, match=r"b\.root: it exists.* Its timeframes are in .*b\.new\.root"):
            series.close(1, {})

    found = {path.name: path.read_text() for path in tmp_path.iterdir()}
    assert found == {"a.root": "first", "b.root": "theirs", "b.new.root": "second"}


def test_a_file_counts_as_closed_if_a_kill_has_come_just_after_its_naming(tmp_path):
    path, file = tmp_path / "record", tmp_path / "a.root"
    SeriesRecord(path).note(FileState(str(file), 3, 7, modified_ns=10**18))
    with path.open("a") as stream:
        stream.write('\n["cut sho')
    file.touch()
    another = SeriesRecord(path)
    os.utime(file, ns=(0, 10**18))
    named = SeriesRecord(path)

    assert (another.closed, another.safe_timeframes(6)) == ({}, 3)
    assert (named.closed, named.safe_timeframes(6)) == ({str(file): 7}, 6)
