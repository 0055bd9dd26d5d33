"""O2's kinematics as a source of truth. MC labels say which particle made what, and only their events are read."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.barrel.aod.mc import MC_COLLISION, MC_PARTICLE, Generated, ParticleFlag
from o2flow.barrel.its_tracks import BC_MICROSECONDS
from o2flow.configs.loader import load_detector
from o2flow.errors import UserError
from o2flow.io.labels import EVENT_SHIFT, IDENTITY_MASK, SOURCE_SHIFT, ClusterLabels, Labels, is_particle
from o2flow.its.files.cluster_file import CLUSTER_FILE_NAME
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.frames import BC_PER_ORBIT, frame_times
from o2flow.its.records import Clusters, Records
from o2flow.simulation.collisions import Indices
from o2flow.simulation.digitizer import expand
from o2flow.simulation.matching import frames_of_clusters
from o2flow.simulation.o2_context import PART, read_context
from o2flow.simulation.o2_kinematics import check_kinematics, read_events
from o2flow.simulation.pdg import charges
from o2flow.simulation.truth import Truth, directions
from o2flow.simulation.truth_names import CONTEXT_FILE_NAME, KINEMATICS_SUFFIX
from o2flow.simulation.truth_source import Comparison, TruthSource, foreign_layers

_EVENT_BITS = SOURCE_SHIFT - EVENT_SHIFT  # A key has an event's source above these.
_TIME_BITS = 35  # of bunch crossings, within which the uses of one event are told apart: 14 minutes


class _Read(NamedTuple):
    collisions: Records  # MC_COLLISION
    particles: Records  # MC_PARTICLE
    named: NDArray[np.int32]  # each label's particle, or -1


class O2Truth(TruthSource):
    has_kinematics = takes_clusters = needs_labels = True

    def __init__(self, path: Path, thinned: bool = True) -> None:
        """From a kinematics file or a context. The context beside the former names its signals' files too."""
        context, self._thinned = path.parent / CONTEXT_FILE_NAME, thinned
        self._parts, self._sources = None, [path]
        if context.exists():
            self._parts, prefixes = read_context(context)
            self._sources = [_source_file(path.parent, prefix) for prefix in prefixes]
            if path.name not in {file.name for file in (context, *self._sources)}:
                raise UserError(f"{context} belongs to {', '.join(map(str, self._sources))}, and not to {path}")
        for file in self._sources:
            check_kinematics(file)
        self.files = (*self._sources, *([context] if context.exists() else []))

    def compare(
        self, entry: TrackEntry, clusters: Clusters | None = None, labels: ClusterLabels | None = None
    ) -> Comparison:
        if clusters is None or labels is None or len(labels.first) != len(clusters.compact) + 1:
            raise UserError(f"a comparison with {self.files[0]} needs the clusters and their MC labels")
        frame, starts = np.maximum(frames_of_clusters(clusters), 0), frame_times(clusters.frames)
        owner, at = expand(np.diff(labels.first).astype(np.int64), labels.first[:-1].astype(np.int64))
        collisions, particles, named = self._read(entry, labels.labels[at], starts[frame[owner]], thinned=True)
        truth = _tables(collisions, particles, entry)
        # Of several particles, a cluster counts for a primary, and then for the hardest.
        merit = np.append(truth["particle_primary"] - 1 / (2 + truth["particle_pt"]), -1)[named]
        best = np.lexsort((merit, owner))[np.diff(owner, append=-1) != 0]
        made_by = np.full(len(frame), -1, np.int32)
        made_by[owner[best]] = named[best]
        chip_ends = np.cumsum([layer.chips for layer in load_detector().layers])
        by_time = np.maximum(np.searchsorted(starts, collisions["bc"], "right") - 1, 0)
        seen = _means(particles["collision"][named[named >= 0]], frame[owner[named >= 0]], len(collisions))
        truth |= {
            "cluster_tf": np.full(len(frame), entry.tf_counter),
            "cluster_rof": frame,
            "cluster_layer": np.searchsorted(chip_ends, clusters.compact["chip"], "right"),
            "cluster_particle": made_by,
            "event_rof": np.where(seen >= 0, seen, by_time),  # Frames are a little later than their times say.
        }
        if self._parts is None:
            del truth["event_time"]
        return Comparison(truth, entry.tf_counter, entry.reconstruction)

    def generated(self, entry: TrackEntry, clusters: Clusters | None = None) -> Generated:
        if entry.labels is None:
            raise UserError(f"the tracks have no MC labels, which would tie them to {self.files[0]}")
        result = entry.reconstruction
        crossings = frame_times(result.track_frames)[result.tracks["frame"]]
        foreign = foreign_layers(entry, entry.annotations.labelled_layers)
        return Generated(*self._read(entry, entry.labels, crossings, self._thinned), entry.labels, foreign)

    def entries(
        self, tracks: Path, cluster_file: Path | None = None, tree_name: str = "o2sim"
    ) -> Iterator[tuple[TrackEntry, Clusters | None, ClusterLabels | None]]:
        """Unless there are clusters beside the tracks, they are those beside the kinematics."""
        beside = (file.parent / CLUSTER_FILE_NAME for file in (tracks, self.files[-1]))
        return super().entries(tracks, cluster_file or next(filter(Path.exists, beside), None), tree_name)

    def _read(self, entry: TrackEntry, labels: Labels, crossings: Indices, thinned: bool) -> _Read:
        """`crossings` says roughly when each label was made."""
        is_named = is_particle(labels)
        wanted = labels[is_named] & IDENTITY_MASK
        parts, part_of_label = self._parts_of(entry, (wanted >> EVENT_SHIFT).astype(np.int64), crossings[is_named])
        events, event_of_part = np.unique(_keys(parts), return_inverse=True)
        headers, stored, stored_labels = self._events(events, np.unique(wanted) if thinned else None)
        place = np.searchsorted(stored_labels, wanted)
        if (np.append(stored_labels, ~np.uint64(0))[place] != wanted).any():
            raise UserError(f"the MC labels of timeframe {entry.tf_counter} name particles that {self.files[0]} lacks")

        # A background event that is used several times has its particles in each collision.
        first, end = (
            np.searchsorted(stored_labels >> EVENT_SHIFT, events.view("u8"), side) for side in ("left", "right")
        )
        first, counts = first[event_of_part], (end - first)[event_of_part]
        part, rows = expand(counts, first)
        particles, starts = stored[rows], np.cumsum(counts) - counts
        for links in particles["mothers"], particles["daughters"]:
            links += np.where(links >= 0, starts[part, None], 0)
        is_leading = np.diff(parts["collision"], prepend=-1) != 0
        particles["collision"] = (np.cumsum(is_leading) - 1)[part]
        collisions = headers[event_of_part[is_leading]]
        collisions["bc"], collisions["time"] = parts["bc"][is_leading], parts["time"][is_leading]
        named = np.full(len(labels), -1, np.int32)
        named[is_named] = place + (starts - first)[part_of_label]
        return _Read(collisions, particles, named)

    def _parts_of(self, entry: TrackEntry, keys: Indices, crossings: Indices) -> tuple[Records, Indices]:
        """Those of the collisions in the timeframe's orbits or with a label, and the one that each label means."""
        if self._parts is None:
            if (keys >> _EVENT_BITS).any():
                raise UserError(
                    f"the MC labels name several sources, which takes {CONTEXT_FILE_NAME} beside {self.files[0]}"
                )
            parts = _parts_from_labels(keys, crossings)
            return parts, _nearest_use(parts, keys, crossings)
        parts, orbits = self._parts, entry.reconstruction.track_frames["orbit"]
        uses = _nearest_use(parts, keys, crossings)
        if (uses < 0).any():
            raise UserError(f"the MC labels of timeframe {entry.tf_counter} name events that {self.files[-1]} lacks")
        orbit = parts["bc"] // BC_PER_ORBIT
        is_inside = (orbit >= entry.first_orbit) & (orbit <= orbits.astype(np.int64).max(initial=-1))
        rows = np.flatnonzero(is_inside | np.isin(parts["collision"], parts["collision"][uses]))
        return parts[rows], np.searchsorted(rows, uses)

    def _events(self, keys: Indices, wanted: Labels | None) -> tuple[Records, Records, Labels]:
        sources, events = np.divmod(keys, 1 << _EVENT_BITS)
        read = [(np.empty(0, MC_COLLISION), np.empty(0, MC_PARTICLE), np.empty(0, np.uint64))]
        read += [read_events(self._sources[n], n, events[sources == n], wanted) for n in np.unique(sources).tolist()]
        headers, particles, labels = map(np.concatenate, zip(*read, strict=True))
        return headers, particles, labels


def _source_file(folder: Path, prefix: str) -> Path:
    """A prefix may be a path of the machine that simulated."""
    named = folder / f"{prefix}{KINEMATICS_SUFFIX}"
    return beside if (beside := folder / named.name).exists() else named


def _keys(parts: Records) -> Indices:
    return np.asarray(parts["source"] << _EVENT_BITS | parts["event"])


def _means(groups: NDArray[np.integer], values: Indices, count: int) -> Indices:
    """Rounded, and -1 for an empty group."""
    sizes = np.bincount(groups, minlength=count)
    return np.where(sizes, np.rint(np.bincount(groups, values, count) / np.maximum(sizes, 1)), -1).astype(np.int64)


def _parts_from_labels(events: Indices, crossings: Indices) -> Records:
    """Every event from the lowest to the highest, at the mean time of its labels, or at that of the one before."""
    if not len(events):
        return np.empty(0, PART)
    parts = np.zeros(np.ptp(events) + 1, PART)
    parts["event"] = parts["collision"] = events.min() + np.arange(len(parts))
    means = _means(events - events.min(), crossings - crossings.min(), len(parts))
    parts["bc"] = crossings.min() + means[np.maximum.accumulate(np.where(means >= 0, np.arange(len(parts)), 0))]
    return parts[np.argsort(parts["bc"], kind="stable")]


def _nearest_use(parts: Records, keys: Indices, crossings: Indices) -> Indices:
    """For each key, the row of its part that is nearest in time, or -1."""
    if not len(parts):
        return np.full(len(keys), -1)

    def places(keys: Indices, crossings: Indices) -> Indices:
        return np.asarray(keys << _TIME_BITS + 1 | np.clip(crossings - parts["bc"][0], 0, (1 << _TIME_BITS) - 1))

    order = np.argsort(known := places(_keys(parts), parts["bc"]), kind="stable")
    known = known[order]
    nearest = order[np.searchsorted(known[:-1] + np.diff(known) // 2, places(keys, crossings))]
    return np.where(_keys(parts)[nearest] == keys, nearest, -1)


def _tables(collisions: Records, particles: Records, entry: TrackEntry) -> Truth:
    return {
        **{f"event_{axis}": collisions[axis] for axis in "xyz"},
        "event_tf": np.full(len(collisions), entry.tf_counter),
        "event_time": (collisions["bc"] - entry.first_orbit * BC_PER_ORBIT) * BC_MICROSECONDS
        + collisions["time"] / 1e3,
        **{f"particle_{name}": particles[name] for name in ("pdg", "x", "y", "z")},
        **directions(*(particles[f"p{axis}"] for axis in "xyz")),
        "particle_event": particles["collision"],
        "particle_mother": particles["mothers"][:, 0],
        "particle_charge": charges(particles["pdg"]),
        "particle_primary": particles["flags"] & ParticleFlag.PHYSICAL_PRIMARY > 0,
    }
