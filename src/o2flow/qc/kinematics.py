"""What the tracks' own bending tells: the field, and how far they miss their particles."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from o2flow.configs.detector import MAX_FIELD, Detector
from o2flow.its.files.track_file import TrackEntry
from o2flow.messages.table import Rows, Table
from o2flow.qc.facts import DrawnTracks
from o2flow.simulation.collisions import PION
from o2flow.track.helix import Floats, arcs, wrapped
from o2flow.track.material import scattering_of
from o2flow.track.state import CURVATURE_PER_Q2PT_AND_KG

_LOWER = np.tril_indices(5)
_TRACKS_FOR_FIELD, _LEAST_MEASURED_FIELD = 4096, 0.3  # kG


def field_of(entry: TrackEntry) -> float | None:
    """In kG. Files of O2 and of o2flow 0.2 do not say it, so it is measured there, if there are tracks."""
    if (stated := entry.annotations.bz) is not None and stated.size == 1 and np.isfinite(stated).all():
        return float(stated.item())
    return measured_field(entry.reconstruction.tracks)


@np.errstate(all="ignore")
def measured_field(tracks: Table) -> float | None:
    tracks = tracks[:_TRACKS_FOR_FIELD]
    tracks = tracks[np.argsort(np.abs(tracks["inner"]["q2pt"]))[: (len(tracks) + 1) // 2]]  # These lose least energy.
    fields = arcs(tracks["inner"], tracks["outer"])[0].curvature / tracks["inner"]["q2pt"] / CURVATURE_PER_Q2PT_AND_KG
    if not (is_sound := np.abs(fields) < MAX_FIELD).any():
        return None
    bz = round(float(np.median(fields[is_sound])), 2)
    return bz if abs(bz) >= _LEAST_MEASURED_FIELD else 0.0


def pt_of(tracks: Table) -> Floats:
    return np.asarray(1 / np.abs(tracks["inner"]["q2pt"]))


def drawn_tracks(tracks: Table, rows: NDArray[np.intp], most: int) -> DrawnTracks:
    """So many of these rows, taken at random."""
    tracks = tracks[np.random.default_rng(0).permutation(rows)[:most]]
    helices, lengths = arcs(tracks["inner"], tracks["outer"])
    columns = vars(helices) | {"length": lengths, "pt": pt_of(tracks)}
    return {name: tuple(values.tolist()) for name, values in columns.items()}


def errors_at_birth(tracks: Rows, born: dict[str, Floats], detector: Detector) -> dict[str, tuple[Floats, Floats]]:
    """By parameter, the fitted less the true value and its standard deviation, where the particle was born.

    The tracks start on the innermost layer. Their covariance holds at that cluster, so the scattering of a pion in the
    beam pipe and in the first half of that layer is added on the way in.
    """
    inner, (helices, _) = tracks["inner"], arcs(tracks["inner"], tracks["outer"])
    q2pt = inner["q2pt"].astype(np.float64)
    bending = np.median(helices.curvature / q2pt)  # of all tracks, since scattering blurs that of one
    helices = replace(helices, curvature=bending * q2pt)
    path = -helices.along_and_across(born)[0]
    there = helices.advanced(path)
    secant2 = 1 + there.tgl**2
    snp = inner["snp"].astype(np.float64)
    csp, zero, one = np.sqrt(1 - snp**2), np.zeros_like(path), np.ones_like(path)
    # By y, z, snp, tgl and q2pt.
    slopes = {
        "dxy": (csp, zero, path / csp, zero, bending * path**2 / 2),
        "dz": (-there.tgl * snp, one, zero, path, zero),
        "phi": (zero, zero, 1 / csp, zero, bending * path),
        "tgl": (zero, zero, zero, one, zero),
    }
    momentum2 = secant2 / q2pt**2
    per_scattering = np.sqrt(secant2) * (momentum2 + PION.mass**2) / momentum2**2
    pipe, layer = (
        per_scattering * scattering_of(detector.beam_pipe.x_over_x0),
        per_scattering * scattering_of(detector.layers[0].x_over_x0) / 2,
    )
    angle2, shift2 = pipe + layer, pipe * detector.beam_pipe.radius**2 + layer * path**2
    added = {"dxy": shift2 * secant2, "dz": shift2 * secant2**2, "phi": angle2 * secant2, "tgl": angle2 * secant2**2}
    errors = {
        "dxy": there.along_and_across(born)[1],
        "dz": there.z - born["z"],
        "phi": wrapped(there.phi - born["phi"]),
        "tgl": there.tgl - born["tgl"],
    }
    return {name: (errors[name], np.sqrt(_variance(inner["cov"], slopes[name]) + added[name])) for name in errors}


def _variance(lower: Floats, slopes: tuple[Floats, ...]) -> Floats:
    terms = enumerate(zip(*_LOWER, strict=True))
    return np.asarray(np.sum([(1 + (i != j)) * slopes[i] * slopes[j] * lower[:, at] for at, (i, j) in terms], axis=0))
