"""The conditions objects that say how large the TPC's distortions are at a time. Times are in ms since 1970."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError, UserError
from o2flow.io.conditions.snapshots import Kind
from o2flow.io.formats import Format
from o2flow.io.root.cursor import Cursor
from o2flow.io.root.stored_tree import StoredTree
from o2flow.tpc.tracking.correction_settings import (
    LUMI_DEFAULTS,
    M_SHAPE_PATH,
    PARAMETERS_PATH,
    SCALER_PATH,
    WEIGHTS_PATH,
)

PARAMETERS = Kind(PARAMETERS_PATH, Format("tpc-map-parameters", 1), "o2::tpc::CorrMapParam")
SCALER = Kind(SCALER_PATH, Format("tpc-scaler", 1), "TTree")
WEIGHTS = Kind(WEIGHTS_PATH, Format("tpc-scaler-weights", 1), "o2::tpc::TPCScalerWeights")
M_SHAPE = Kind(M_SHAPE_PATH, Format("tpc-m-shape", 1), "TTree")

_LONGEST_WEIGHTED_MS = 500
_FARTHEST_MS = 600_000  # From a scaler's record. O2 lets an object hold for a minute or so beyond it.


@dataclass(frozen=True, eq=False)
class Weights:
    """What the currents of so many ms ago add to the space charge."""

    first: float  # Negative.
    step: float
    values: NDArray[Any]

    def at(self, delays: NDArray[Any]) -> NDArray[Any]:
        places = (delays - self.first) / self.step
        inside = np.interp(places, np.arange(len(self.values)), self.values)
        return np.where((places > -1) & (places < len(self.values)), inside, 1)


@dataclass(frozen=True, eq=False)
class Scaler:
    """The currents on the pads, about once in a ms. They measure how many ions enter the gas."""

    start: float
    step: float
    ion_drift: float  # ms
    sides: tuple[NDArray[Any], ...]

    def mean_before(self, time: float, weights: Weights | None) -> float:
        """Over the time in which ions cross the gas, and over both sides."""
        span = min(abs(weights.first), _LONGEST_WEIGHTED_MS) if weights and weights.first else self.ion_drift
        count, means = int(span / self.step + 0.5), []
        for currents in self.sides:
            if not 0 < count <= len(currents):
                raise UserError(f"{SCALER_PATH} has {len(currents)} currents, and a mean over {span:g} ms needs more")
            if not -_FARTHEST_MS < time - self.start < len(currents) * self.step + _FARTHEST_MS:
                raise UserError(f"{SCALER_PATH} has the currents from {self.start:.0f} on, and none near {time:.0f}")
            end = min(max(int((time - self.start) / self.step + 0.5), count), len(currents))
            taken = np.arange(end - count, end)
            shares = weights.at(self.start - time + taken * self.step) if weights else np.ones(count)
            means.append(float(currents[taken] @ shares / shares.sum()) if shares.sum() else 0.0)
        return sum(means) / len(means)


@dataclass(frozen=True, eq=False)
class Episodes:
    """The times of M-shaped distortions, which a discharge at the inner field cage causes."""

    times: NDArray[Any]
    reach: float

    def has_one_at(self, time: float) -> bool:
        return bool((abs(self.times - time) < self.reach).any())


def parse_parameters(content: bytes) -> dict[str, float]:
    with PARAMETERS.reading():
        stored = PARAMETERS.object_in(content)
        return {name: _finite(name, stored.number(name)) for name in LUMI_DEFAULTS if name in stored}


def parse_scaler(content: bytes) -> Scaler:
    with SCALER.reading():
        tree = SCALER.tree_in(content)
        start, step, span = (_number(tree, f"m{name}MS") for name in ("TimeStamp", "IntegrationTime", "IonDriftTime"))
        if not step > 1e-6:
            raise FormatError(f"its mIntegrationTimeMS is {step:g}")
        return Scaler(start, step, span, tuple(_vector(tree, f"mScaler{side}", ">f4") for side in "AC"))


def parse_weights(content: bytes) -> Weights | None:
    """None if it is empty."""
    with WEIGHTS.reading():
        stored = WEIGHTS.object_in(content)
        first, step = (_finite(name, stored.number(name)) for name in ("mFirstTimeStampMS", "mSamplingTimeMS"))
        values = _all_finite("mWeights", stored.numbers("mWeights"))
        return Weights(first, step, values) if step > 0 and len(values) else None


def parse_episodes(content: bytes) -> Episodes:
    with M_SHAPE.reading():
        tree = M_SHAPE.tree_in(content)
        return Episodes(_vector(tree, "mMShapes.mTimeMS", ">f8"), _number(tree, "mMaxDeltaTimeMS"))


def _number(tree: StoredTree, name: str) -> float:
    stored, dtype, _ = tree.branch(name).numbers()
    if not stored:
        raise FormatError("its tree has no entry")
    return _finite(name, np.frombuffer(stored, dtype)[0].item())


def _vector(tree: StoredTree, name: str, dtype: str) -> NDArray[Any]:
    if len((branch := tree.branch(name)).starts) < 2:
        raise FormatError("its tree has no entry")
    entry = Cursor(branch.content(branch.basket(0)), name).sized(name)
    entry.take(2)  # Its version.
    return _all_finite(name, entry.counted(dtype))


def _finite(name: str, value: float) -> float:
    if not math.isfinite(value):
        raise FormatError(f"its {name} is not finite")
    return value


def _all_finite(name: str, values: NDArray[Any]) -> NDArray[Any]:
    if not np.isfinite(values).all():
        raise FormatError(f"its {name} has a value that is not finite")
    return values.astype(float)
