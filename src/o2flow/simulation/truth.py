"""truth.npz: which particle made each cluster, and what the particles and collisions were."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import FormatError
from o2flow.io.access import open_regular_file, reading, writing
from o2flow.io.formats import FORMAT_KEY, PROVENANCE_KEY, Format
from o2flow.io.labels import NOISE, ClusterLabels, make_labels
from o2flow.io.npz_file import open_npz
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.simulation.truth_names import TRUTH_FILE_NAME as TRUTH_FILE_NAME

TRUTH_FORMAT = Format("truth", 1)

# Arrays by their names in the file. Those with one prefix (cluster, particle, unseen, event, tpc, shared) are a table.
Truth = dict[str, NDArray[Any]]

# What scoring needs, with the kinds of dtype that may hold it. Truth made with O2 has these too, and no version.
_REQUIRED = {
    "cluster": {"tf": "i", "rof": "i", "layer": "i", "particle": "i"},
    "particle": {"event": "i", "pt": "f", "charge": "i", "primary": "b"},
    "event": {"z": "f", "tf": "i", "rof": "i"},
}
AT_BIRTH = ("x", "y", "z", "phi", "tgl")  # truth that was made with O2 may lack these
_OPTIONAL = {"lost_layers": "iu", "pdg": "i", "mother": "i", "from_decay": "b", "time": "f"}
_OPTIONAL |= dict.fromkeys(AT_BIRTH, "iuf")
# Of the clusters of a sample with digits: the start of the frame, counted from orbit 0, and the stored pixel.
PLACE = ("bc", "chip", "column", "row")

# One timeframe of the whole barrel may come under other names, with its mothers among its particles.
_OF_BARREL_SAMPLES = {
    "cluster_particle": "its_particle",
    "cluster_layer": "its_layer",
    "particle_event": "particle_collision",
    **{f"event_{name}": f"collision_{name}" for name in ("x", "y", "z", "time")},
    **{
        f"particle_{name}": f"particle_{name}"
        for name in ("pdg", "charge", "primary", "from_decay", "mother", "x", "y", "z", "px", "py", "pz")
    },
}
_OF_TPC = ("tpc_", "shared_", "particle_tpc_")
_LEAST_PT = 1e-12  # GeV/c: gives a slope to a particle along the beam
_LATEST_TIME = 1e9  # µs


def columns_of(truth: Truth, table: str) -> Truth:
    return {name.removeprefix(f"{table}_"): values for name, values in truth.items() if name.startswith(f"{table}_")}


def directions(px: NDArray[Any], py: NDArray[Any], pz: NDArray[Any]) -> Truth:
    pt = np.maximum(np.hypot(px, py, dtype=np.float64), _LEAST_PT)
    return {"particle_pt": pt, "particle_phi": np.arctan2(py, px, dtype=np.float64), "particle_tgl": pz / pt}


def rows_of_timeframe(truth: Truth, timeframe: int) -> slice:
    """Of its clusters."""
    return slice(*(np.searchsorted(truth["cluster_tf"], timeframe, side) for side in ("left", "right")))


def labels_of(first: NDArray[Any], particles: NDArray[Any], events: NDArray[Any], first_particle: int) -> ClusterLabels:
    """Of clusters. Their particles are rows of `events`, which begin at this row of the sample."""
    of_particle = make_labels(first_particle + np.arange(len(events)), events)
    # Noise is -1, and so picks the last element.
    return ClusterLabels(first.astype(np.uint32), np.append(of_particle, NOISE)[particles])


def join_truth(parts: Sequence[Truth]) -> Truth:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def write_truth(path: Path, truth: Truth, provenance: Provenance = VERSION_ONLY) -> None:
    arrays: dict[str, Any] = {**TRUTH_FORMAT.labels(provenance), **truth}
    with writing(path), path.open("wb") as stream:
        np.savez(stream, **arrays)


def read_truth(path: Path) -> Truth:
    """As it is stored."""
    with reading(path):
        return _checked(_read_arrays(path)[0], _REQUIRED)


def read_any_truth(path: Path) -> tuple[Truth, bool]:
    """Also that of a barrel sample, which has no frames; and whether it is of our simulator."""
    with reading(path):
        truth, is_own = _read_arrays(path)
        if "its_particle" not in truth:
            return _checked(truth, _REQUIRED), is_own
        if missing := sorted(set(_OF_BARREL_SAMPLES.values()) - truth.keys()):
            raise FormatError(f"its array {missing[0]} is missing")
        required = {table: {c: kind for c, kind in kinds.items() if c != "rof"} for table, kinds in _REQUIRED.items()}
        return _checked(_from_barrel_sample(truth), required), False


def read_tpc_arrays(path: Path) -> Truth:
    """Unchecked. They are large, so the other readers leave them out."""
    with reading(path):
        return _read_arrays(path, of_tpc=True)[0]


def _read_arrays(path: Path, of_tpc: bool = False) -> tuple[Truth, bool]:
    with open_regular_file(path) as stream, open_npz(stream, TRUTH_FORMAT) as archive:
        names = [
            name for name in archive if name not in (FORMAT_KEY, PROVENANCE_KEY) and name.startswith(_OF_TPC) == of_tpc
        ]
        return {name: archive[name] for name in names}, FORMAT_KEY in archive


def _from_barrel_sample(stored: Truth) -> Truth:
    truth = {name: stored[source] for name, source in _OF_BARREL_SAMPLES.items()}
    truth |= directions(*(truth.pop(f"particle_p{axis}") for axis in "xyz"))
    return truth | {
        "cluster_layer": truth["cluster_layer"].astype(np.int8),
        "cluster_tf": np.zeros(len(truth["cluster_layer"]), np.int16),
        "event_tf": np.zeros(len(truth["event_z"]), np.int16),
    }


def _checked(truth: Truth, required: dict[str, dict[str, str]]) -> Truth:
    _check_tables(truth, required)
    _check_references(truth)
    return truth


def _check_tables(truth: Truth, required: dict[str, dict[str, str]]) -> None:
    if any(f"cluster_{name}" in truth for name in PLACE):
        required = required | {"cluster": required["cluster"] | dict.fromkeys(PLACE, "i")}
    if columns_of(truth, "unseen"):
        full = required["particle"] | {"pdg": "i", "mother": "i"} | dict.fromkeys(AT_BIRTH, "f")
        required = required | {"particle": full, "unseen": full}
    for table, kinds in required.items():
        for column, kind in kinds.items():
            values = truth.get(f"{table}_{column}")
            if values is None or values.ndim != 1 or values.dtype.kind != kind:
                raise FormatError(f"its array {table}_{column} is missing or has the wrong type")
        shapes = {truth[f"{table}_{column}"].shape for column in kinds}
        if len(shapes) > 1:
            raise FormatError(f"its {table} arrays differ in length")
        for column, values in columns_of(truth, table).items():
            if values.shape not in shapes or values.dtype.kind not in _OPTIONAL.get(column, values.dtype.kind):
                raise FormatError(f"its array {table}_{column} has the wrong length or type")


def _check_references(truth: Truth) -> None:
    events, mothers = (0, len(truth["event_z"])), (-1, len(truth.get("unseen_pt", truth["particle_pt"])))
    ranges = {
        "cluster_particle": (-1, len(truth["particle_pt"])),
        "cluster_layer": (0, 32),
        **{f"{table}_event": events for table in ("particle", "unseen")},
        **{f"{table}_mother": mothers for table in ("particle", "unseen")},
        "event_time": (0, _LATEST_TIME),
    }
    for name, (lowest, end) in ranges.items():
        if name in truth and not ((truth[name] >= lowest) & (truth[name] < end)).all():
            raise FormatError(f"its array {name} has values out of range")
    if (np.diff(truth["cluster_tf"]) < 0).any():
        raise FormatError("its clusters are not in order of timeframe")
