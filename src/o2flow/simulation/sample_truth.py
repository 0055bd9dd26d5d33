"""A truth.npz as a source of truth."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod.mc import MC_COLLISION, MC_PARTICLE, Generated, ParticleFlag
from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.errors import UserError
from o2flow.io.access import reading
from o2flow.io.labels import NOISE, ClusterLabels, Labels, make_labels, split_labels
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.frames import BC_PER_ORBIT, frame_times
from o2flow.its.labels import label_tracks
from o2flow.its.records import Clusters, Records
from o2flow.simulation.ancestry import DECAY, FINAL_STATE, PAIR_PRODUCTION, UNKNOWN_PROCESS
from o2flow.simulation.collisions import PHOTON, POSITRON, Indices
from o2flow.simulation.matching import check_clusters, has_places, in_terms_of_truth
from o2flow.simulation.pdg import masses
from o2flow.simulation.tpc_truth import TpcTruth, checked_tpc_truth, tpc_truth_of
from o2flow.simulation.truth import AT_BIRTH, Truth, columns_of, read_any_truth, read_tpc_arrays, rows_of_timeframe
from o2flow.simulation.truth_source import Comparison, TruthSource, foreign_layers

_LIGHT_SPEED = 29.9792  # cm/ns


class SampleTruth(TruthSource):
    needs_labels = False

    def __init__(self, path: Path) -> None:
        stored, self._labels_are_rows = read_any_truth(path)
        self._stored = stored
        self._truth = truth = _with_unseen(stored)
        self.files, self.takes_clusters = (path,), has_places(truth)
        self.has_kinematics = all(f"particle_{name}" in truth for name in (*AT_BIRTH, "pdg"))
        self.has_kinematics &= {"event_x", "event_y"} <= truth.keys()
        self._length = 1 + max(int(truth[f"{of}_tf"].max(initial=0)) for of in ("cluster", "event"))
        self._events = _Groups(truth["event_tf"])
        self._particles = _Groups(truth["event_tf"][truth["particle_event"]])

    def compare(
        self, entry: TrackEntry, clusters: Clusters | None = None, labels: ClusterLabels | None = None
    ) -> Comparison:
        timeframe, truth, _ = self._timeframe(entry)
        return Comparison(truth, timeframe, in_terms_of_truth(truth, timeframe, clusters, entry.reconstruction))

    def generated(self, entry: TrackEntry, clusters: Clusters | None = None) -> Generated:
        if not self.has_kinematics:
            raise UserError(f"{self.files[0]} has no directions and birthplaces of particles, which MC tables need")
        timeframe, truth, rows = self._timeframe(entry)
        if self._labels_are_rows and entry.labels is not None:
            labels, layers = entry.labels, entry.annotations.labelled_layers
            track_particles = self._labelled(labels, rows, timeframe)
        else:
            used = in_terms_of_truth(truth, timeframe, clusters, entry.reconstruction).track_clusters
            check_clusters(truth["cluster_layer"], used, timeframe)
            made_by = truth["cluster_particle"]
            of_clusters = np.where(made_by < 0, NOISE, make_labels(made_by, 0))
            labels, layers = label_tracks(
                used, ClusterLabels(np.arange(len(made_by) + 1, dtype=np.uint32), of_clusters)
            )
            track_particles = split_labels(labels)[0]
        collisions = _collisions(truth, entry)
        by_time = np.argsort(collisions["bc"], kind="stable")
        collision = _places_in(by_time)[truth["particle_event"]]
        mother = truth.get("particle_mother", np.full(len(collision), -1))
        order = np.lexsort((mother, collision))  # Daughters must be neighbours.
        places = _places_in(order)
        ordered = {name: values[order] for name, values in columns_of(truth, "particle").items()}
        particles = _particles(ordered | {"event": collision[order], "mother": places[mother[order]]})
        particles["time"] = _birth_times(particles, collisions[by_time])
        return Generated(collisions[by_time], particles, places[track_particles], labels, foreign_layers(entry, layers))

    def tpc(self, tf_counter: int) -> TpcTruth | None:
        if (truth := self._with_tpc) is None:
            return None
        with reading(self.files[0]):
            return tpc_truth_of(truth, tf_counter % self._length)

    @cached_property
    def _with_tpc(self) -> Truth | None:
        arrays = read_tpc_arrays(self.files[0])
        with reading(self.files[0]):
            return checked_tpc_truth(self._stored | arrays) if arrays else None

    def _timeframe(self, entry: TrackEntry) -> tuple[int, Truth, Indices]:
        """Its number, its truth, and the sample's rows of its particles."""
        whole, timeframe = self._truth, entry.tf_counter % self._length  # --loop counts on
        clusters = rows_of_timeframe(whole, timeframe)
        particles = _joined(self._particles[timeframe], whole["cluster_particle"][clusters])
        events = _joined(self._events[timeframe], whole["particle_event"][particles])
        truth = {
            f"{table}_{name}": values[rows]
            for table, rows in (("cluster", clusters), ("particle", particles), ("event", events))
            for name, values in columns_of(whole, table).items()
        }
        for name, rows in ("cluster_particle", particles), ("particle_mother", particles), ("particle_event", events):
            if name in truth:
                truth[name] = _rows_among(rows, truth[name])
        if "event_rof" not in truth:
            starts = frame_times(entry.reconstruction.track_frames)
            truth["event_rof"] = np.maximum(np.searchsorted(starts, _crossings(truth, entry), "right") - 1, 0)
            frames = np.append(truth["event_rof"][truth["particle_event"]], 0)
            truth["cluster_rof"] = frames[truth["cluster_particle"]]
        return timeframe, truth, particles

    def _labelled(self, labels: Labels, rows: Indices, timeframe: int) -> NDArray[np.int32]:
        track, event, _ = split_labels(labels)
        particles, is_named = _rows_among(rows, track), track >= 0
        if (particles[is_named] < 0).any() or (self._truth["particle_event"][track[is_named]] != event[is_named]).any():
            raise UserError(f"the MC labels name particles that timeframe {timeframe} of {self.files[0]} does not have")
        return particles


class _Groups:
    """The rising rows that have each key."""

    def __init__(self, keys: NDArray[Any]) -> None:
        self._order = np.argsort(keys, kind="stable")
        self._keys = keys[self._order].astype(np.int64)

    def __getitem__(self, key: int) -> Indices:
        return self._order[slice(*np.searchsorted(self._keys, [key, key + 1]))]


def _with_unseen(truth: Truth) -> Truth:
    """They go behind the other particles."""
    unseen = columns_of(truth, "unseen")
    if not unseen:
        return truth
    absent = np.zeros(len(unseen["pt"]), np.uint8)
    joined = {
        name: np.append(values, unseen.get(name, absent)) for name, values in columns_of(truth, "particle").items()
    }
    joined["mother"][joined["mother"] >= 0] += len(truth["particle_pt"])
    others = {name: values for name, values in truth.items() if not name.startswith("unseen_")}
    return others | {f"particle_{name}": values for name, values in joined.items()}


def _rows_among(rows: Indices, wanted: NDArray[Any]) -> NDArray[np.int32]:
    """Where each lies in these rising rows, or -1."""
    places = np.searchsorted(rows, wanted)
    return np.where(np.append(rows, -2)[places] == wanted, places, -1).astype(np.int32)


def _joined(rows: Indices, named: NDArray[Any]) -> Indices:
    """A late cluster may lie in the timeframe after its collision's."""
    return np.union1d(rows, named[(_rows_among(rows, named) < 0) & (named >= 0)])


def _places_in(order: Indices) -> NDArray[np.int32]:
    """The inverse, with a last -1 that leaves an index of -1 as it is."""
    places = np.full(len(order) + 1, -1, np.int32)
    places[order] = np.arange(len(order))
    return places


def _crossings(truth: Truth, entry: TrackEntry) -> Indices:
    """Of the collisions, from orbit 0. Without their times, it is the start of their frames."""
    start = entry.first_orbit * BC_PER_ORBIT
    if "event_time" in truth:
        return np.asarray(start + np.rint(truth["event_time"] / BC_MICROSECONDS).astype(np.int64))
    return np.append(frame_times(entry.reconstruction.track_frames), start).take(truth["event_rof"], mode="clip")


def _collisions(truth: Truth, entry: TrackEntry) -> Records:
    collisions = np.zeros(len(truth["event_z"]), MC_COLLISION)
    collisions["bc"], collisions["weight"] = _crossings(truth, entry), 1
    for axis in "xyz":
        collisions[axis] = truth[f"event_{axis}"]
    return collisions


def _particles(columns: Truth) -> Records:
    """From columns in their final order."""
    pt, pdg, mother = columns["pt"].astype(np.float64), columns["pdg"], columns["mother"]
    particles = np.zeros(len(pt), MC_PARTICLE)
    for name in "pdg", "x", "y", "z":
        particles[name] = columns[name]
    phi, pz = columns["phi"].astype(np.float64), pt * columns["tgl"]
    particles["px"], particles["py"], particles["pz"] = pt * np.cos(phi), pt * np.sin(phi), pz
    particles["e"] = np.sqrt(pt**2 + pz**2 + masses(pdg) ** 2)
    particles["collision"], particles["weight"] = columns["event"], 1
    particles["mothers"] = particles["daughters"] = -1
    particles["mothers"][:, 0] = mother
    children = np.flatnonzero(mother >= 0)
    parents, first, count = np.unique(mother[children], return_index=True, return_counts=True)
    particles["daughters"][parents] = children[np.stack([first, first + count - 1], axis=1)]

    of_photon = (mother >= 0) & (pdg[mother] == PHOTON.pdg)
    is_pair = of_photon & np.isin(mother, mother[pdg == POSITRON.pdg])
    from_decay = columns.get("from_decay", (mother >= 0) & ~of_photon)
    cases = [columns["primary"], from_decay, is_pair]
    particles["status"] = np.select(cases, [FINAL_STATE, DECAY, PAIR_PRODUCTION], UNKNOWN_PROCESS)
    kind = np.where(columns["primary"], ParticleFlag.PHYSICAL_PRIMARY, ParticleFlag.MADE_IN_TRANSPORT)
    particles["flags"] = kind | ParticleFlag.OF_BACKGROUND
    return particles


def _birth_times(particles: Records, collisions: Records) -> NDArray[np.float64]:
    """The straight flight from the collision, at the mother's speed if there is one."""
    origin, mother = collisions[particles["collision"]], particles["mothers"][:, 0]
    flight = np.sqrt(sum((particles[axis] - origin[axis]) ** 2 for axis in "xyz"))
    momentum = np.sqrt(sum(particles[f"p{axis}"] ** 2 for axis in "xyz"))
    slowness = np.divide(particles["e"], momentum, out=np.ones_like(momentum), where=momentum > 0)
    return np.asarray(flight * np.append(slowness, 1)[mother] / _LIGHT_SPEED)
