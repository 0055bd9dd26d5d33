"""--input-type and --output-type, the comma lists of O2's TPC and GPU commands."""

from collections.abc import Collection

from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.specs import lacking

LACKING_TPC_OPTIONS = (lacking("tpc-sectors", "all sectors are processed", but=("0-35",)),)

_RAW, _NO_TRACKING = "o2flow starts from clusters", "o2flow does not track in the TPC"
_LACKING = {
    "input": {"digits": _RAW, "digitizer": _RAW, "zsraw": _RAW, "zsonthefly": _RAW, "clustershardware": _RAW},
    "output": {
        "tracks": _NO_TRACKING,
        "qa": _NO_TRACKING,
        "digits": _RAW,
        "zsraw": _RAW,
        "clustershardware": _RAW,
        "send-clusters-per-sector": "all sectors travel in one message",
        "encoded-clusters": "o2flow writes no CTF data",
        "compressed-clusters-ctf": "o2flow writes no CTF data",
    },
}


def parse_types(direction: str, text: str | None, supported: Collection[str]) -> set[str]:
    choices = f"--{direction}-type takes {', '.join(supported)}."
    types = list(filter(None, map(str.strip, (text or "").split(","))))
    if not types:
        raise UserError(f"--{direction}-type is required, because O2's default is not supported. {choices}")
    for name in types:
        if name in _LACKING[direction]:
            raise UserError(f"--{direction}-type {name} is not supported: {_LACKING[direction][name]}. {choices}")
        if name not in supported:
            raise UserError(f"invalid {direction} type: {name}. {choices}{did_you_mean(name, supported)}")
    return set(types)
