"""The fields of tracks, vertices and V0s, which are the same from every file and call."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.api.arrays import Columns
from o2flow.barrel.records import AssociationFlag
from o2flow.barrel.v0.records import V0Hypothesis
from o2flow.io.labels import FAKE_FLAG, Labels, split_labels
from o2flow.its.plain_results import vertex_positions
from o2flow.messages.table import Rows
from o2flow.track.helix import direction, position, wrapped
from o2flow.track.state import HYPOTHESES, TRACK_STATE, WEAKEST_FIELD

PION = HYPOTHESES["pion"]
STATE_NAMES = TRACK_STATE.names or ()
DISTANCES = ("dca_xy", "dca_z", "sigma_dca_xy", "sigma_dca_z")
SIZE_BITS = 4

_OF_V0S: tuple[str, ...] = ("pt", "eta", "phi", "radius", "decay_length")
_OF_V0S += ("mass_k0s", "mass_lambda", "mass_antilambda", "mass_photon")
_OF_V0S += ("cos_pointing", "pointing_chi2", "daughter_distance", "chi2", "armenteros_alpha", "armenteros_qt")


def state_columns(states: Rows, field: str = "state") -> Columns:
    """Copies, since a view would keep the whole table."""
    return {f"{field}.{name}": np.array(states[name], order="C") for name in STATE_NAMES}


def states_in(columns: Columns, field: str = "state") -> NDArray[Any]:
    states = np.empty(len(columns[f"{field}.x"]), TRACK_STATE)
    for name in STATE_NAMES:
        states[name] = columns[f"{field}.{name}"]
    return states


def momentum_columns(states: Rows, bz: Any, particle: tuple[Any, Any] = PION) -> Columns:
    """Where the states lie. Without a field, pT is NaN and the charge is 0. The particle is a mass and a charge."""
    mass, charge = particle
    q2pt = np.where(np.abs(bz) >= WEAKEST_FIELD, states["q2pt"], np.float32(np.nan))
    with np.errstate(divide="ignore"):
        pt = charge / np.abs(q2pt)
    return {
        "pt": pt,
        "eta": np.arcsinh(states["tgl"]),
        "phi": _azimuth(direction(states)),
        "mass": np.full(len(q2pt), mass, np.float32),
        "charge": (charge * np.sign(np.nan_to_num(q2pt))).astype(np.int8),
    }


def position_columns(states: Rows) -> Columns:
    places = (*position(states), states["z"])
    return {f"position.{axis}": values.astype(np.float32) for axis, values in zip("xyz", places, strict=True)}


def distance_columns(passings: Rows) -> Columns:
    """From dca_xy, dca_z and dca_cov."""
    errors = np.sqrt(passings["dca_cov"][:, [0, 2]].T)
    return dict(zip(DISTANCES, map(np.array, (passings["dca_xy"], passings["dca_z"], *errors)), strict=True))


def association_columns(associations: Rows) -> Columns:
    """A track without a collision has no distances, so that no cut on them lets it pass."""
    is_alone, flags = associations["vertex"] < 0, associations["flags"]
    return {
        "pt": np.array(associations["pt"]),
        "eta": np.array(associations["eta"]),
        "phi": _azimuth(associations["phi"]),
        **{name: np.where(is_alone, np.nan, values) for name, values in distance_columns(associations).items()},
        "is_contributor": flags & AssociationFlag.CONTRIBUTOR != 0,
        "is_ambiguous": flags & AssociationFlag.AMBIGUOUS != 0,
    }


def track_columns(states: Rows, associations: Rows, bz: float) -> Columns:
    columns = momentum_columns(states, bz) | association_columns(associations)
    columns["pt"][columns["charge"] == 0] = np.nan
    return columns | {"bz": np.full(len(states), bz, np.float32)} | state_columns(states)


def label_fields(labels: Labels | None) -> Columns:
    if labels is None:
        return {}
    mc_track, mc_event, _ = split_labels(labels)
    return {"mc_track": mc_track, "mc_event": mc_event, "mc_fake": labels >= FAKE_FLAG}


def cluster_sizes(words: NDArray[Any], layers: int) -> NDArray[np.uint8]:
    """[track, layer]"""
    sizes = np.empty((len(words), layers), np.uint8)
    for layer in range(layers):
        sizes[:, layer] = words >> SIZE_BITS * layer & 2**SIZE_BITS - 1
    return sizes


def vertex_columns(vertices: Rows, *further: str) -> Columns:
    own = vertex_positions(vertices) | {name: vertices[name] for name in ("cov", *further)}
    return {name: np.array(values, order="C") for name, values in own.items()}


def primary_vertex_columns(vertices: Rows) -> Columns:
    return vertex_columns(vertices, "chi2", "time", "time_error", "frame")


def collision_columns(vertices: Rows, bcs: NDArray[Any], runs: NDArray[Any]) -> Columns:
    """The vertices' times count from these bunch crossings."""
    columns = vertex_columns(vertices, "chi2", "time", "time_error")
    columns["time_after_bc"] = columns.pop("time")
    return columns | {"bc": bcs.astype(np.int64), "run_number": runs.astype(np.int32)}


def v0_columns(v0s: Rows, pairs: Rows, owner: str) -> Columns:
    names = {name: name for name in _OF_V0S}
    names |= {f"position.{name}": name for name in ("x", "y", "z", "cov")}
    names |= {f"{side}_momentum.p{axis}": f"{side}_p{axis}" for side in ("positive", "negative") for axis in "xyz"}
    columns = {name: np.array(v0s[member], order="C") for name, member in names.items()}
    links = {owner: "vertex", "positive_index": "positive", "negative_index": "negative"}
    columns |= {name: pairs[member].astype(np.int64) for name, member in links.items()}
    columns |= {
        f"may_be_{name.lower()}": v0s["hypotheses"] & bit != 0 for name, bit in V0Hypothesis.__members__.items()
    }
    columns |= {"fitted_as": v0s["fitted_as"].astype(np.uint8), "v0_type": v0s["type"].astype(np.uint8)}
    return columns | {"phi": _azimuth(columns["phi"])}


def _azimuth(phi: NDArray[Any]) -> NDArray[np.float32]:
    """Within ±π, as `vector` has it."""
    return wrapped(phi.astype(np.float64)).astype(np.float32)
