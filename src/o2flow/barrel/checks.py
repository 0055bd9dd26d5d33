"""Tables from a file, a proxy or a user must pass these before a kernel or a writer sees them."""

from collections.abc import Iterable

import numpy as np

from o2flow.barrel.aod.records import AodRows
from o2flow.barrel.records import AssociationFlag
from o2flow.compute.slices import TooDenseError
from o2flow.configs.detector import MAX_LAYERS
from o2flow.errors import UserError
from o2flow.its.records import MAX_FRAMES, Records, misplaced_frames
from o2flow.messages.table import Rows

MAX_TRACKS_PER_FRAME = 500_000
_FURTHEST, _LARGEST = 1e4, 1e12  # A position in cm or a slope, and any other number.


def check_tracks(tracks: Rows, clusters: Records, frames: Records) -> None:
    if clusters.dtype != np.int32 or clusters.shape[:1] != tracks.shape or clusters.ndim != 2:
        raise UserError(
            f"{len(tracks)} tracks need as many rows of int32 clusters, not {clusters.dtype}{clusters.shape}"
        )
    if not 0 < clusters.shape[1] <= MAX_LAYERS or len(frames) > MAX_FRAMES:
        raise UserError(
            f"its tracks have {clusters.shape[1]} layers and {len(frames)} readout frames; "
            f"the limits are 1 to {MAX_LAYERS}, and {MAX_FRAMES}"
        )
    if len(misplaced_frames(frames)) or frames["count"].sum(dtype=np.int64) != len(tracks):
        raise UserError(f"its readout frames do not list the {len(tracks)} tracks one after the other")
    if (most := frames["count"].max(initial=0)) > MAX_TRACKS_PER_FRAME:
        raise TooDenseError(f"a readout frame has {most} tracks; the limit is {MAX_TRACKS_PER_FRAME}")
    _refuse(
        "track", tracks["frame"] != np.repeat(np.arange(len(frames)), frames["count"]), "is listed by another frame"
    )
    _check_numbers("track", tracks["inner"], ("x", "alpha", "y", "z", "tgl"), _FURTHEST)
    _check_numbers("track", tracks["inner"], ("snp",), 1)
    _check_numbers("track", tracks["inner"], ("q2pt", "cov"), _LARGEST)


def check_collisions(collisions: Rows, associations: Rows, beam: Records, tracks: int, frames: int) -> None:
    if len(associations) != tracks:
        raise UserError(
            f"it has {tracks} tracks, but its primary vertices were found in {len(associations)}: "
            "are they from another run?"
        )
    if len(beam) != 1:
        raise UserError(f"its primary vertices come with {len(beam)} beams, not one")
    _check_numbers("beam", beam, beam.dtype.names or (), _FURTHEST)
    _check_rows("primary vertex", "frame", collisions["frame"], 0, frames)
    _refuse("primary vertex", np.diff(collisions["frame"], prepend=0) < 0, "is out of the order of the frames")
    _check_numbers("primary vertex", collisions, "xyz", _FURTHEST)
    _check_numbers("primary vertex", collisions, ("cov", "time", "time_error"), _LARGEST)
    _check_rows("track", "primary vertex", associations["vertex"], -1, len(collisions))
    _check_rows("track", "flags", associations["flags"], 0, 2 * max(AssociationFlag))


def check_v0s(v0s: Rows, tracks: int, collisions: int) -> None:
    _check_rows("V0", "primary vertex", v0s["vertex"], 0, collisions)
    for sign in ("positive", "negative"):
        _check_rows("V0", f"{sign} track", v0s[sign], 0, tracks)


def check_origins(v0s: Rows, tracks: Rows, collisions: Rows) -> None:
    """After check_v0s. It shows V0s that were found with other tracks or primary vertices, whose rows differ."""
    q2pt = tracks["inner"]["q2pt"]
    is_wrong = (q2pt[v0s["positive"]] < 0) | (q2pt[v0s["negative"]] > 0)
    _refuse("V0", is_wrong, "has a daughter of the wrong charge: are the V0s from another run?")
    flights = np.sqrt(sum((v0s[axis] - collisions[axis][v0s["vertex"]].astype(float)) ** 2 for axis in "xyz"))
    is_wrong = ~np.isclose(flights, v0s["decay_length"], rtol=1e-5, atol=1e-5)
    _refuse("V0", is_wrong, "was found with another primary vertex: find the V0s anew whenever the vertices change")


def check_aod_rows(rows: AodRows) -> None:
    _check_rows("track", "collision", rows.tracks["collision"], -1, len(rows.collisions))
    _check_rows("track", "row", rows.tracks["row"], 0, len(rows.tracks))
    _refuse("track", rows.tracks["collision"][1:] < rows.tracks["collision"][:-1], "is out of the collisions' order")
    check_v0s(rows.v0s, len(rows.tracks), len(rows.collisions))


def _check_rows(what: str, name: str, rows: Records, first: int, end: int) -> None:
    _refuse(what, (rows < first) | (rows >= end), f"has a {name} outside {first} to {end - 1}")


def _check_numbers(what: str, table: Rows, names: Iterable[str], limit: float) -> None:
    for name in names:
        values = table[name]
        if not -limit <= values.min(initial=0) <= values.max(initial=0) <= limit:
            is_wrong = ~(np.abs(values) <= limit).reshape(len(values), -1).all(axis=1)
            _refuse(what, is_wrong, f"has a {name} that is no number from {-limit:g} to {limit:g}")


def _refuse(what: str, is_wrong: Records, fault: str) -> None:
    if is_wrong.any():
        raise UserError(f"{what} {is_wrong.argmax()} {fault}")
