"""The conditions objects that say how a run was taken: the ITS's readout, its clusterer's keys, and the beams."""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from o2flow.errors import FormatError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.io.root.layouts import layout, part_of

ALPIDE_PARAM_PATH = "ITS/Config/AlpideParam"
CLUSTERER_PARAM_PATH = "ITS/Config/ClustererParam"
BEAMS_PATH = "GLO/Config/GRPLHCIF"

_TIMED_NUMBER = layout("pair<long,int>", 0, "long first; int second")
ALPIDE_PARAM = Kind(ALPIDE_PARAM_PATH, Format("its-alpide-param", 1), "o2::itsmft::DPLAlpideParam<0>")
CLUSTERER_PARAM = Kind(CLUSTERER_PARAM_PATH, Format("its-clusterer-param", 1), "o2::itsmft::ClustererParam<0>")
BEAMS = Kind(BEAMS_PATH, Format("beams", 1), "o2::parameters::GRPLHCIFData", (_TIMED_NUMBER,))

_BUNCH_CROSSINGS_PER_ORBIT = 3564
_ATOMIC_NUMBERS = {"pp": 1, "PbPb": 82}
_NEON, _HEAVIEST_ELEMENT = 10, 118


def parse_alpide_param(content: bytes) -> dict[str, Any]:
    """The members that the stored class has, by O2's names. Arrays, with a value for each layer, are tuples."""
    with ALPIDE_PARAM.reading():
        members = _parameters(ALPIDE_PARAM, content, "roFrameLengthInBC")
        if not 0 < (length := members["roFrameLengthInBC"]) <= _BUNCH_CROSSINGS_PER_ORBIT:
            raise FormatError(f"its roFrameLengthInBC is {length}, and must be from 1 to {_BUNCH_CROSSINGS_PER_ORBIT}")
        return members


def parse_clusterer_param(content: bytes) -> dict[str, Any]:
    """As `parse_alpide_param`. An object from before squashing lacks those members."""
    with CLUSTERER_PARAM.reading():
        return _parameters(CLUSTERER_PARAM, content, "maxBCDiffToMaskBias")


def _parameters(kind: Kind, content: bytes, needed: str) -> dict[str, Any]:
    stored = kind.object_in(content)
    stored.number(needed)
    members = stored.plain_members()
    for name, value in members.items():
        if not all(map(math.isfinite, value if isinstance(value, tuple) else [value])):
            raise FormatError(f"its {name} is not finite")
    return members


def parse_beam_type(content: bytes) -> str | None:
    """'PbPb' if both beams are heavier than neon, 'pp' for all others, as in production, and None if a beam is off."""
    with BEAMS.reading():
        stored = BEAMS.object_in(content)
        charges = [stored.object(f"mAtomicNumberB{beam}").number("second") for beam in (1, 2)]
        if max(charges) > _HEAVIEST_ELEMENT:
            raise FormatError(f"a beam's atomic number is {max(charges)}")
        return None if min(charges) <= 0 else "PbPb" if min(charges) > _NEON else "pp"


def write_alpide_param(directory: Path, members: Mapping[str, Any], provenance: Provenance = VERSION_ONLY) -> None:
    """The object gets just these members: Python's ints and floats, and tuples of ints."""
    _write_parameters(ALPIDE_PARAM, directory, members, provenance)


def write_clusterer_param(directory: Path, members: Mapping[str, Any], provenance: Provenance = VERSION_ONLY) -> None:
    _write_parameters(CLUSTERER_PARAM, directory, members, provenance)


def _write_parameters(kind: Kind, directory: Path, members: Mapping[str, Any], provenance: Provenance) -> None:
    declared = ";".join(
        f"int {name}[{len(value)}]" if isinstance(value, tuple) else f"{type(value).__name__} {name}"
        for name, value in members.items()
    )
    replace(kind, layouts=(part_of(kind.o2_class, declared),)).write_object(directory, members, provenance)


def write_beam_type(directory: Path, beam_type: str, provenance: Provenance = VERSION_ONLY) -> None:
    members = {f"mAtomicNumberB{beam}": {"first": 0, "second": _ATOMIC_NUMBERS[beam_type]} for beam in (1, 2)}
    part = part_of(BEAMS.o2_class, ";".join(f"{_TIMED_NUMBER.name} {name}" for name in members))
    replace(BEAMS, layouts=(part, _TIMED_NUMBER)).write_object(directory, members, provenance)
