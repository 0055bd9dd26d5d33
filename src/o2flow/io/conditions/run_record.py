"""GLO/Config/GRPECS: the experiment control system's record of a run."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.layouts import part_of

RUN_RECORD = Kind("GLO/Config/GRPECS", Format("run-record", 1), "o2::parameters::GRPECSObject")

_MEMBERS = part_of(
    RUN_RECORD.o2_class, "int mRun; unsigned long mTimeStart; unsigned long mTimeEnd; unsigned int mNHBFPerTF"
)
_MOST_ORBITS = 1 << 16


class RunRecord(NamedTuple):
    run: int
    start: int  # in ms since 1970
    end: int  # 0 while the run lasts
    orbits_per_timeframe: int


def parse_run_record(content: bytes) -> RunRecord:
    """From a whole snapshot file."""
    with RUN_RECORD.reading():
        stored = RUN_RECORD.object_in(content)
        record = RunRecord(*(int(stored.number(member.name)) for member in _MEMBERS.members))
        if not 0 < record.orbits_per_timeframe <= _MOST_ORBITS:
            raise FormatError(f"its timeframes have {record.orbits_per_timeframe} orbits")
        return record


def write_run_record(directory: Path, record: RunRecord, provenance: Provenance = VERSION_ONLY) -> None:
    members = {member.name: value for member, value in zip(_MEMBERS.members, record, strict=True)}
    replace(RUN_RECORD, layouts=(_MEMBERS,)).write_object(directory, members, provenance)
