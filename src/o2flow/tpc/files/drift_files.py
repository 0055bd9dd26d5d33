"""The two conditions objects that calibrate the drift: from tracks matched with the ITS, and from laser tracks."""

from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.layouts import layout
from o2flow.io.root.objects import Streamed
from o2flow.tpc.tracking.correction_settings import LASER_PATH, TGL_PATH
from o2flow.tpc.tracking.drift import AFTER_PEAKING_US, PEAKING_US, TIME_BIN_US, Drift

_TGL = layout(
    "o2::tpc::VDriftCorrFact",
    2,
    "long firstTime; long lastTime; long creationTime; float corrFact; float corrFactErr; float refVDrift;"
    "float refTimeOffset; float timeOffsetCorr",
)
TGL = Kind(TGL_PATH, Format("tpc-drift", 1), _TGL.name, (_TGL,))
LASER = Kind(LASER_PATH, Format("tpc-laser-drift", 1), "o2::tpc::LtrCalibData")

_MOST_LASER_CORRECTION = 0.2  # Beyond it, a side's fit has failed.


class Calibration(NamedTuple):
    velocity: float  # cm/µs
    offset: float  # µs, without the shaping
    creation: int  # ms since 1970


def parse_tgl(content: bytes) -> Calibration:
    with TGL.reading():
        stored = TGL.object_in(content)
        offset = _or_zero(stored, "refTimeOffset") + _or_zero(stored, "timeOffsetCorr")
        return Calibration(_reference(stored) * stored.number("corrFact"), offset, stored.number("creationTime"))


def parse_laser(content: bytes) -> Calibration | None:
    """None if its fit has failed on both sides."""
    with LASER.reading():
        stored = LASER.object_in(content)
        sides = (stored.number(f"dvCorrection{side}") for side in "AC")
        if not (fitted := [divisor for divisor in sides if abs(divisor - 1) < _MOST_LASER_CORRECTION]):
            return None
        creation = _or_zero(stored, "creationTime")
        return Calibration(_reference(stored) / fmean(fitted), _or_zero(stored, "refTimeOffset"), creation)


def write_drift(directory: Path, drift: Drift, provenance: Provenance = VERSION_ONLY, creation: int = 1) -> None:
    offset = drift.offset * TIME_BIN_US - PEAKING_US - AFTER_PEAKING_US
    members = {member.name: 0 for member in _TGL.members}
    given = {"creationTime": creation, "corrFact": 1, "refVDrift": drift.velocity, "refTimeOffset": offset}
    TGL.write_object(directory, members | given, provenance)


def _or_zero(stored: Streamed, name: str) -> Any:
    """For a member that early versions of the class lack."""
    return stored.number(name) if name in stored else 0


def _reference(stored: Streamed) -> float:
    return _or_zero(stored, "refVDrift") or Drift.velocity
