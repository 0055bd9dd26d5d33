"""The counters of a compressed timeframe, and the arrays that they announce."""

from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.numbers import converted
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.geometry import ROWS

MAX_CLUSTERS = 250_000_000  # So that a timeframe's longest branch fits a ROOT basket of 1 GiB.


# O2's members in O2's order, with their types. The misspelling is O2's.
FIELDS = {
    "nTracks": "<u4",
    "nAttachedClusters": "<u4",
    "nUnattachedClusters": "<u4",
    "nAttachedClustersReduced": "<u4",
    "nSliceRows": "<u4",
    "nComppressionModes": "u1",
    "solenoidBz": "<f4",
    "maxTimeBin": "<i4",
}
# Each array's type, and the counter that gives its length.
ARRAYS = {
    "qTotA": ("<u2", "nAttachedClusters"),
    "qMaxA": ("<u2", "nAttachedClusters"),
    "flagsA": ("u1", "nAttachedClusters"),
    "rowDiffA": ("u1", "nAttachedClustersReduced"),
    "sliceLegDiffA": ("u1", "nAttachedClustersReduced"),
    "padResA": ("<u2", "nAttachedClustersReduced"),
    "timeResA": ("<u4", "nAttachedClustersReduced"),
    "sigmaPadA": ("u1", "nAttachedClusters"),
    "sigmaTimeA": ("u1", "nAttachedClusters"),
    "qPtA": ("u1", "nTracks"),
    "rowA": ("u1", "nTracks"),
    "sliceA": ("u1", "nTracks"),
    "timeA": ("<u4", "nTracks"),
    "padA": ("<u2", "nTracks"),
    "qTotU": ("<u2", "nUnattachedClusters"),
    "qMaxU": ("<u2", "nUnattachedClusters"),
    "flagsU": ("u1", "nUnattachedClusters"),
    "padDiffU": ("<u2", "nUnattachedClusters"),
    "timeDiffU": ("<u4", "nUnattachedClusters"),
    "sigmaPadU": ("u1", "nUnattachedClusters"),
    "sigmaTimeU": ("u1", "nUnattachedClusters"),
    "nTrackClusters": ("<u2", "nTracks"),
    "nSliceRowClusters": ("<u4", "nSliceRows"),
}

# The arrays as the structs of kernels/records.h group and name them.
_PROPERTIES = {"q_tot": "qTot", "q_max": "qMax", "flags": "flags", "sigma_pad": "sigmaPad", "sigma_time": "sigmaTime"}
_STRUCTS = {
    "starts": {"q2pt_code": "qPtA", "row": "rowA", "sector": "sliceA", "time": "timeA", "pad": "padA"},
    "residuals": {"row": "rowDiffA", "sector_and_leg": "sliceLegDiffA", "pad": "padResA", "time": "timeResA"},
    "attached": {member: name + "A" for member, name in _PROPERTIES.items()},
    "steps": {"pad": "padDiffU", "time": "timeDiffU"},
    "unattached": {member: name + "U" for member, name in _PROPERTIES.items()},
}


def structs_of(array: Callable[[str], Any]) -> SimpleNamespace:
    structs = {struct: {member: array(name) for member, name in names.items()} for struct, names in _STRUCTS.items()}
    return SimpleNamespace(**structs)


def check_members(names: Container[str]) -> None:
    if missing := [name for name in (*FIELDS, *ARRAYS) if name not in names]:
        raise FormatError(f"it lacks {', '.join(missing[:4])}{' and more' * (len(missing) > 4)}")


def check_size(clusters: int) -> None:
    if clusters > MAX_CLUSTERS:
        raise FormatError(f"it has {clusters:,} clusters, and the limit for a timeframe is {MAX_CLUSTERS:,}")


@dataclass(frozen=True)
class Header:
    tracks: int
    attached: int
    unattached: int
    rows: int
    modes: int
    conditions: Conditions

    @classmethod
    def from_fields(cls, fields: Mapping[str, Any]) -> Self:
        """Refuses counters that cannot be, before anything is allocated for them."""
        tracks, attached, unattached, reduced, rows, modes, bz, max_time_bin = (
            np.asarray(fields[name]).item() for name in FIELDS
        )
        check_size(attached + unattached)
        if reduced != attached - tracks:
            raise FormatError(
                f"nAttachedClustersReduced is {reduced}, but nAttachedClusters - nTracks is {attached - tracks}"
            )
        if rows > ROWS:
            raise FormatError(f"nSliceRows is {rows}, but the TPC has {ROWS} rows")
        return cls(tracks, attached, unattached, rows, modes, Conditions(bz, max_time_bin))

    @classmethod
    def from_members(cls, member: Callable[[str], NDArray[Any]]) -> Self:
        fields = {name: member(name) for name in FIELDS}
        for name, values in fields.items():
            if values.size != 1:
                raise FormatError(f"{name} has {values.size} values, not one")
        return cls.from_fields({name: converted(name, fields[name], dtype) for name, dtype in FIELDS.items()})

    @property
    def clusters(self) -> int:
        return self.attached + self.unattached

    def fields(self) -> dict[str, Any]:
        counters = (self.tracks, self.attached, self.unattached, self.attached - self.tracks, self.rows)
        values = (*counters, self.modes, self.conditions.bz, self.conditions.max_time_bin)
        return {name: np.array(value, dtype) for (name, dtype), value in zip(FIELDS.items(), values, strict=True)}

    def lengths(self) -> dict[str, int]:
        fields = self.fields()
        return {name: int(fields[counter]) for name, (_, counter) in ARRAYS.items()}

    def sizes(self) -> dict[str, int]:
        """In bytes."""
        return {name: length * np.dtype(ARRAYS[name][0]).itemsize for name, length in self.lengths().items()}
