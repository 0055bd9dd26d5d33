"""One directory of an AO2D file, as the tables of collisions.py. Every index is checked here."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.api.aod_fits import fitted_associations
from o2flow.api.arrays import Columns, Tables
from o2flow.api.columns import cluster_sizes, collision_columns, track_columns, v0_columns
from o2flow.barrel.aod import schema
from o2flow.barrel.aod.mc import ParticleFlag
from o2flow.barrel.aod.reader import AodFile
from o2flow.barrel.records import ASSOCIATION, PRIMARY_VERTEX, AssociationFlag
from o2flow.barrel.v0.fitter import fit_pairs
from o2flow.barrel.v0.records import V0, V0_PAIR, V0Type
from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant
from o2flow.configs.loader import load_detector
from o2flow.errors import FormatError, UserError
from o2flow.its.records import ITS_LAYERS, Records
from o2flow.messages.table import Rows, Table
from o2flow.simulation.pdg import charges
from o2flow.track.field import Field
from o2flow.track.state import TRACK_STATE

_PARTICLE = {"fPx": "px", "fPy": "py", "fPz": "pz", "fE": "energy", "fPdgCode": "pdg", "fWeight": "weight"}
_PARTICLE |= {f"fV{axis}": f"position.{axis}" for axis in "xyz"}
_MC_COLLISION = {"fPosX": "x", "fPosY": "y", "fPosZ": "z", "fImpactParameter": "impact_parameter", "fWeight": "weight"}
_HYPOTHESIS_SHIFT, _CORRELATION_UNIT = 28, 128


class DataFrame:
    def __init__(self, file: AodFile, name: str) -> None:
        self._file, self._name, self._trees = file, name, file.tables(name)

    def tables(self, bz: float | Mapping[int, float] | None, backend: Backend) -> Tables:
        bcs = self._read("O2bc", ["fRunNumber", "fGlobalBC"])
        vertices, own_bcs = self._vertices(len(bcs["fGlobalBC"]))
        states, owners = self._states(len(vertices))
        pairs, v0_types = self._pairs(len(vertices), len(states))
        is_ours = "O2flowtrack" in self._trees
        needed = ["fFlags", "fITSChi2NCl", "fITSClusterSizes"]
        extra = self._read("O2trackextra", needed if is_ours else None, len(states))
        sizes = _cluster_sizes(extra)
        collisions = collision_columns(vertices, bcs["fGlobalBC"][own_bcs], bcs["fRunNumber"][own_bcs])
        if is_ours:
            bz, collisions["tf_counter"] = self._timeframes(bz, own_bcs)
            associations, v0s, further = self._stored_fits(len(states), len(pairs))
        else:
            bz, flags = _given_field(bz, bcs["fRunNumber"]), extra["fFlags"]
            associations = fitted_associations(backend, bz, states, flags >> _HYPOTHESIS_SHIFT, vertices, owners)
            associations["flags"] = (flags & constant("barrel::kAodContributor") != 0) * AssociationFlag.CONTRIBUTOR
            layers = ((sizes > 0) << np.arange(ITS_LAYERS)).sum(axis=1) * (extra["fTPCNClsFindable"] == 0)
            v0s = fit_pairs(backend, load_detector(), bz, np.asarray(states), layers.astype("i4"), vertices, pairs)
            further = {f"extra.{name}": values for name, values in extra.items()}
        associations["vertex"], v0s["type"], count = owners, v0_types, np.count_nonzero(sizes, axis=1).astype(np.int8)
        tables = {
            "collisions": collisions,
            "tracks": track_columns(states, associations, bz)
            | {"chi2": extra["fITSChi2NCl"] * count, "n_clusters": count, "cluster_sizes": sizes}
            | {"collision": owners, **further},
            "v0s": v0_columns(v0s, pairs, "collision"),
        }
        return self._with_truth(tables) if "O2mcparticle" in self._trees else tables

    def _read(self, table: str, branches: Iterable[str] | None = None, rows: int | None = None) -> Columns:
        columns = self._file.read(self._name, table, branches)
        if rows not in (None, own := len(next(iter(columns.values())))):
            raise FormatError(f"{table} has {own} rows, and the table that it is joined to has {rows}")
        return columns

    def _vertices(self, bcs: int) -> tuple[Records, NDArray[np.int64]]:
        stored = self._read("O2collision")
        if self._trees["O2collision"] == "O2collision" and stored["fCovXZ"].sum() > stored["fCovYY"].sum():
            stored["fCovXZ"], stored["fCovYY"] = stored["fCovYY"], stored["fCovXZ"]  # Most of version 0 swap them.
        vertices = np.asarray(_table(PRIMARY_VERTEX, stored, schema.COLLISION, cov=schema.POSITION_COVARIANCE))
        for name in "time", "time_error":
            vertices[name] /= 1000
        return vertices, _links(stored, "fIndexBCs", bcs)

    def _states(self, collisions: int) -> tuple[Table, NDArray[np.int64]]:
        stored = self._read("O2track_iu", ["fIndexCollisions", *schema.PARAMETERS])
        states = _table(TRACK_STATE, stored, schema.PARAMETERS)
        errors = self._read("O2trackcov_iu", [*schema.SIGMAS, *schema.CORRELATIONS], len(states))
        sigmas, correlations = [errors[name] for name in schema.SIGMAS], iter(schema.CORRELATIONS)
        for entry, (i, j) in enumerate(zip(*np.tril_indices(5), strict=True)):
            correlation = 1 if i == j else errors[next(correlations)] / np.float32(_CORRELATION_UNIT)
            states["cov"][:, entry] = sigmas[i] * sigmas[j] * correlation
        return states, _links(stored, "fIndexCollisions", collisions, may_lack=True)

    def _pairs(self, collisions: int, tracks: int) -> tuple[Records, Any]:
        stored = self._read("O2v0")
        pairs = np.empty(len(stored["fIndexCollisions"]), V0_PAIR)
        pairs["vertex"] = _links(stored, "fIndexCollisions", collisions)
        pairs["positive"], pairs["negative"] = (
            _links(stored, f"fIndexTracks_{side}", tracks) for side in ("Pos", "Neg")
        )
        return pairs, stored.get("fV0Type", V0Type.STANDARD)

    def _timeframes(self, bz: float | Mapping[int, float] | None, bcs: NDArray[np.int64]) -> tuple[float, Records]:
        """The field, and the timeframe of each of these rows of the BCs. O2's merger joins several."""
        stored = self._read("O2flowtimeframe")
        if len(fields := np.unique(stored["fBz"])) != 1:
            raise FormatError(f"it has {len(fields)} values of the field, not one")
        if bz is not None:
            raise UserError(f"{self._file.path} has its own field, {fields[0]:g} kG, and its own fits: leave out bz")
        return float(fields[0]), stored["fTFCounter"][np.searchsorted(stored["fIndexBCs"], bcs, "right") - 1]

    def _stored_fits(self, tracks: int, pairs: int) -> tuple[Rows, Rows, Columns]:
        stored, names = self._read("O2flowtrack", rows=tracks), schema.TRACK_AT_VERTEX | {"fAssociation": "flags"}
        associations = _table(ASSOCIATION, stored, names, dca_cov=schema.DCA_COVARIANCE)
        v0s = _table(V0, self._read("O2flowv0", rows=pairs), schema.V0_RESULT, cov=schema.POSITION_COVARIANCE)
        return associations, v0s, {"row": stored["fTrackRow"]}

    def _with_truth(self, tables: Tables) -> Tables:
        collisions, tracks, v0s = tables.values()
        events = self._read("O2mccollision", _MC_COLLISION)
        mothers, counts = "fIndexArray_Mothers", "fIndexArray_Mothers_size"
        stored = self._read("O2mcparticle", [*_PARTICLE, "fIndexMcCollisions", "fFlags", mothers, counts])
        n_events, n_particles, pdg = len(events["fPosX"]), len(stored["fPdgCode"]), stored["fPdgCode"]
        firsts = np.where(stored[counts] > 0, stored[counts].cumsum() - stored[counts], -1)
        mother = np.append(_links(stored, mothers, n_particles, may_lack=True), -1)[firsts]
        labels = self._read("O2mctracklabel", rows=len(tracks["pt"]))
        tracks["mc_index"] = _links(labels, "fIndexMcParticles", n_particles, may_lack=True)
        tracks["mc_fake"] = labels["fMcMask"] >> schema.FAKE_BIT & 1 != 0
        labels = self._read("O2mccollisionlabel", rows=len(collisions["x"]))
        collisions["mc_index"] = _links(labels, "fIndexMcCollisions", n_events, may_lack=True)
        one, other = (tracks["mc_index"][v0s[f"{side}_index"]] for side in ("positive", "negative"))
        ones, others = (np.append(mother, -1)[daughters] for daughters in (one, other))
        v0s["mc_index"] = np.where((ones == others) & (one != other), ones, -1)
        return tables | {
            "mc_collisions": {name: events[branch] for branch, name in _MC_COLLISION.items()},
            "mc_particles": {name: stored[branch] for branch, name in _PARTICLE.items()}
            | {
                "charge": charges(pdg),
                "is_primary": stored["fFlags"] & ParticleFlag.PHYSICAL_PRIMARY != 0,
                "mother": mother,
                "mother_pdg": np.append(pdg, np.int32(0))[mother],
                "mc_collision": _links(stored, "fIndexMcCollisions", n_events),
            },
        }


def blank_tables() -> Tables:
    """For a file without a directory."""
    none, count = np.zeros(0, np.int64), np.zeros(0, np.int8)
    tracks = track_columns(np.zeros(0, TRACK_STATE), np.zeros(0, ASSOCIATION), 0)
    tracks |= {"chi2": tracks["pt"], "n_clusters": count, "cluster_sizes": cluster_sizes(none, ITS_LAYERS)}
    return {
        "collisions": collision_columns(np.zeros(0, PRIMARY_VERTEX), none, none) | {"tf_counter": none},
        "tracks": tracks | {"collision": none, "row": none},
        "v0s": v0_columns(np.zeros(0, V0), np.zeros(0, V0_PAIR), "collision"),
    }


def _table(dtype: np.dtype[Any], stored: Columns, members: Mapping[str, str], **arrays: list[str]) -> Table:
    table = Table.empty(len(stored[next(iter(members))]), dtype, lambda size: np.zeros(size, np.uint8))
    for branch, member in members.items():
        table[member] = stored[branch]
    for member, branches in arrays.items():
        table[member] = np.stack([stored[branch] for branch in branches], axis=1)
    return table


def _links(stored: Columns, branch: str, rows: int, may_lack: bool = False) -> NDArray[np.int64]:
    """Every negative index, which O2 has for none, becomes -1."""
    links = np.maximum(stored[branch].astype(np.int64), -1)
    if (is_wild := (links >= rows) | (links < -may_lack)).any():
        raise FormatError(f"{branch} has the index {stored[branch][is_wild][0]}, and its table has {rows} rows")
    return links


def _cluster_sizes(extra: Columns) -> NDArray[np.uint8]:
    """The first version of the table says only which layers have a cluster."""
    if "fITSClusterSizes" in extra:
        return cluster_sizes(extra["fITSClusterSizes"], ITS_LAYERS)
    return np.unpackbits(extra["fITSClusterMap"][:, None], axis=1, count=ITS_LAYERS, bitorder="little")


def _given_field(bz: float | Mapping[int, float] | None, runs: Records) -> float:
    run = int(runs[0]) if len(runs) else 0
    if (value := bz.get(run) if isinstance(bz, Mapping) else bz) is None:
        raise FormatError(f"it does not store the field of its run {run}: give bz in kG, such as bz=-5.007")
    return Field.uniform(value).central
