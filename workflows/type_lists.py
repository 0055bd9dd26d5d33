"""--input-type and --output-type, the comma lists of O2's TPC and GPU commands."""

from collections.abc import Collection

from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.typed import Typed

_RAW, _NO_TRD = "o2flow starts from the TPC's clusters", "o2flow does not read the TRD"
_REFUSED = {
    "input": {
        **dict.fromkeys(("digits", "digitizer", "zsraw", "zsonthefly", "clustershardware"), _RAW),
        "trd-tracklets": _NO_TRD,
    },
    "output": {
        **dict.fromkeys(("digits", "zsraw", "clustershardware"), _RAW),
        "trd-tracks": _NO_TRD,
        **dict.fromkeys(("qa", "error-qa"), "o2flow-its-qc-workflow makes the histograms of TPC tracks"),
        "tpc-triggers": "o2flow finds no triggers; o2flow-tpc-reco-workflow writes those of a CTF",
    },
}
# All sectors travel in one message, and no map of shared clusters is sent.
_ACCEPTED = {"input": (), "output": ("send-clusters-per-sector", "no-shared-cluster-map")}


def parse_types(options: Typed, direction: str, supported: Collection[str]) -> set[str]:
    """The supported ones. O2's others are noted in `options`."""
    option = f"--{direction}-type"
    choices = f"{option} takes {', '.join(supported)}."
    types = list(filter(None, map(str.strip, (options[f"{direction}-type"] or "").split(","))))
    if not types:
        why = "is required, because O2's default is not supported" if direction == "input" else "names no type"
        raise UserError(f"{option} {why}. {choices}")
    for name in (name for name in types if name not in supported):
        if name in _ACCEPTED[direction]:
            options.accepted.append(f"{option} {name}")
        elif name in _REFUSED[direction]:
            options.refuse(f"{option} {name}", _REFUSED[direction][name])
        else:
            raise UserError(f"invalid {direction} type: {name}. {choices}{did_you_mean(name, supported)}")
    return set(types).intersection(supported)
