"""truth.npz: which particle made each cluster, and what the particles and collisions were."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading, writing
from o2flow.io.formats import FORMAT_KEY, PROVENANCE_KEY, Format
from o2flow.io.npz_file import open_npz
from o2flow.io.provenance import VERSION_ONLY, Provenance

TRUTH_FILE_NAME = "truth.npz"
TRUTH_FORMAT = Format("truth", 1)

# Arrays by their names in the file. Those with one prefix (cluster, particle, event) are the columns of one table.
Truth = dict[str, NDArray[Any]]

# What scoring needs, with the kinds of dtype that may hold it. Truth made with O2 has these too, and no version.
_REQUIRED = {
    "cluster": {"tf": "i", "rof": "i", "layer": "i", "particle": "i"},
    "particle": {"event": "i", "pt": "f", "charge": "i", "primary": "b"},
    "event": {"z": "f", "tf": "i", "rof": "i"},
}
AT_BIRTH = ("x", "y", "z", "phi", "tgl")  # truth that was made with O2 may lack these
_OPTIONAL_OF_PARTICLES = {"lost_layers": "iu", **dict.fromkeys(AT_BIRTH, "iuf")}
# Of the clusters of a sample with digits: the start of the frame, counted from orbit 0, and the stored pixel.
PLACE = ("bc", "chip", "column", "row")


def rows_of_timeframe(truth: Truth, timeframe: int) -> slice:
    """Of its clusters."""
    return slice(*(np.searchsorted(truth["cluster_tf"], timeframe, side) for side in ("left", "right")))


def join_truth(parts: Sequence[Truth]) -> Truth:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def write_truth(path: Path, truth: Truth, provenance: Provenance = VERSION_ONLY) -> None:
    arrays: dict[str, Any] = {**TRUTH_FORMAT.labels(provenance), **truth}
    with writing(path), path.open("wb") as stream:
        np.savez(stream, **arrays)


def read_truth(path: Path) -> Truth:
    with reading(path), open_regular_file(path) as stream:
        with open_npz(stream, TRUTH_FORMAT) as archive:
            truth = {name: archive[name] for name in archive if name not in (FORMAT_KEY, PROVENANCE_KEY)}
        _check_tables(truth)
        _check_references(truth)
        return truth


def _check_tables(truth: Truth) -> None:
    places = dict.fromkeys(PLACE, "i") if any(f"cluster_{name}" in truth for name in PLACE) else {}
    for table, kinds in (_REQUIRED | {"cluster": _REQUIRED["cluster"] | places}).items():
        for column, kind in kinds.items():
            values = truth.get(f"{table}_{column}")
            if values is None or values.ndim != 1 or values.dtype.kind != kind:
                raise FormatError(f"its array {table}_{column} is missing or has the wrong type")
        if len({len(truth[f"{table}_{column}"]) for column in kinds}) > 1:
            raise FormatError(f"its {table} arrays differ in length")
    for column, allowed in _OPTIONAL_OF_PARTICLES.items():
        values = truth.get(f"particle_{column}")
        if values is not None and (values.shape != truth["particle_pt"].shape or values.dtype.kind not in allowed):
            raise FormatError(f"its array particle_{column} has the wrong length or type")


def _check_references(truth: Truth) -> None:
    ranges = {
        "cluster_particle": (-1, len(truth["particle_pt"])),
        "particle_event": (0, len(truth["event_z"])),
        "cluster_layer": (0, 32),
    }
    for name, (lowest, end) in ranges.items():
        if ((truth[name] < lowest) | (truth[name] >= end)).any():
            raise FormatError(f"its array {name} has values out of range")
    if (np.diff(truth["cluster_tf"]) < 0).any():
        raise FormatError("its clusters are not in order of timeframe")
