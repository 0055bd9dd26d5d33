"""States as files of tracks have them: in plain columns, or as the members of O2's class."""

from typing import Any

import numpy as np

from o2flow.io.root.branches import Columns
from o2flow.messages.table import Rows, Table

O2_STATE_MEMBERS = ("mX", "mAlpha", "mP", "mC")

_PARAMETERS = ("y", "z", "snp", "tgl", "q2pt")
_TURN = np.float32(2 * np.pi)


def state_views(states: Table) -> Columns:
    parameters = {name: states[name] for name in ("x", "alpha", *_PARAMETERS)}
    return parameters | {f"cov{index}": column for index, column in enumerate(states["cov"].T)}


def outer_views(states: Table) -> Columns:
    return {f"out{name.capitalize()}": column for name, column in state_views(states).items()}


class Momenta:
    """It keeps its memory, because fresh pages cost more than filling them."""

    def __init__(self) -> None:
        self._room = np.empty((4, 0), np.float32)

    def columns(self, states: Table, has_field: bool) -> Columns:
        """They hold until the next call."""
        if len(states) > self._room.shape[1]:
            self._room = np.empty((4, len(states) * 5 // 4), np.float32)
        pt, eta, phi, turns = self._room[:, : len(states)]
        with np.errstate(all="ignore"):
            np.divide(1 if has_field else np.nan, np.abs(states["q2pt"], out=pt), out=pt)
            np.arcsinh(states["tgl"], out=eta)
            np.add(np.arcsin(states["snp"], out=phi), states["alpha"], out=phi)
            np.floor(np.multiply(phi, 1 / _TURN, out=turns), out=turns)
            phi -= np.multiply(turns, _TURN, out=turns)
        return {"pt": pt, "eta": eta, "phi": phi}


def o2_state_members(states: Table, prefix: str, hypothesis: Any, charge: Any) -> dict[str, Any]:
    """The last two are arrays, or one number for all."""
    (x, alpha), parameters, covariance = np.split(next(states.blocks()).view(np.float32), [2, 2 + len(_PARAMETERS)])
    members = {"mX": x, "mAlpha": alpha, "mP": parameters.T, "mC": covariance.T}
    members |= {"mAbsCharge": charge, "mPID.mID": hypothesis, "mUserField": 0}
    return {prefix + name: values for name, values in members.items()}


def fill_from_o2(states: Rows, stored: Columns, prefix: str) -> None:
    states["x"], states["alpha"], parameters, states["cov"] = (stored[prefix + name] for name in O2_STATE_MEMBERS)
    for name, column in zip(_PARAMETERS, parameters.T, strict=True):
        states[name] = column
