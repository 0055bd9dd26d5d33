"""The TPC's checks behind the verdict. `repeats` is how often each timeframe has come."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from o2flow.qc import changes
from o2flow.qc.checks import LEAST_TRACKS, NAMED_PARTS, SIGMAS, Finding, Findings, Grade, counted, when
from o2flow.qc.curves import CURVES, FEWEST_FOR_A_WIDTH, Floats, median_of
from o2flow.qc.run import Run
from o2flow.qc.tpc.measures import MIP, Bell, velocity_error
from o2flow.qc.tpc.occupancy import Occupancy, names_of, sector_name
from o2flow.tpc.geometry import DRIFT_LENGTH

_BAD_DEAD = 0.25  # of the rows
_BAD_BARREN = 0.1  # of the timeframes
_LEAST_CLUSTERS, _DOUBTFUL_USE, _BAD_USE, _USE_DROP = 50_000, 0.3, 0.15, 0.85
_LEAST_FITS, _DOUBTFUL_CHI2, _BAD_CHI2 = 200, 1.5, 2.5
_DOUBTFUL_DCA, _BAD_DCA = 0.4, 1.5  # cm
_FEWEST_DCA_BINS = 12  # of the 18 in φ
_LEAST_STEEP_TRACKS, _DOUBTFUL_VELOCITY, _BAD_VELOCITY = 10, 0.005, 0.03
_DOUBTFUL_GAIN, _WIDE_MIP, _LEAST_MIPS = 0.1, 0.1, 100
_ROUGH = "as from rough distortions or misplaced chambers"
_DISTORTED = "as from distortions that no map, or a wrong one, has corrected"


def rows(found: Occupancy | None) -> Findings:
    if not found:
        yield Finding(Grade.OPEN, "The numbers of clusters have not come with the tracks.")
        return
    if found.is_dead.any():
        grade = Grade.BAD if found.is_dead.mean() > _BAD_DEAD else Grade.DOUBTFUL
        yield Finding(grade, f"Dead in the TPC: {_listed(names_of(found.is_dead))}.")
    if found.is_weak.any():
        names = names_of(found.is_weak)
        yield Finding(
            Grade.DOUBTFUL, f"Short of clusters in the TPC, as if dead in places or at times: {_listed(names)}."
        )
    if found.is_hot.any():
        yield Finding(Grade.DOUBTFUL, f"Hot in the TPC: {_listed(names_of(found.is_hot))}.")
    if untold := np.count_nonzero(~found.is_told):
        yield Finding(Grade.OPEN, f"The clusters are too few to tell for {counted(untold, 'pad row')}.")
    if found.is_told.any() and not found.is_dead.any():
        yield Finding(Grade.GOOD, f"The {found.is_told.sum():,} pad rows that can be told are alive.")


def tracks(run: Run, repeats: float) -> Findings:
    sums = run.facts.trend.columns()
    total, barren = run.exposure("TPC timeframes with tracking"), run.exposure("those with clusters and no tracks")
    clusters, used, count = run.exposure("their clusters"), run.exposure("those on tracks"), run.entries("tpc_pt")
    if barren:
        text = f"The TPC's clusters have given hardly any tracks in {barren:,} of {counted(total, 'timeframe')}."
        yield Finding(Grade.BAD if barren > _BAD_BARREN * total else Grade.DOUBTFUL, text)
    elif not run.entries("tpc_clusters") and not count and run.entries("pt") >= LEAST_TRACKS:
        yield Finding(Grade.BAD, f"The TPC has nothing, though the ITS has {run.entries('pt'):,} tracks.")
    elif clusters < repeats * _LEAST_CLUSTERS:
        reason = "the clusters are too few to say" if run.facts.tpc_timeframes else "only the clusters could tell"
        yield Finding(Grade.OPEN, f"The TPC has {counted(count, 'track')}, and {reason} whether that is enough.")
    elif (share := used / clusters) < _DOUBTFUL_USE:
        text = f"Only {share:.0%} of the TPC's clusters lie on tracks: it is noisy, or tracks are lost."
        yield Finding(Grade.BAD if share < _BAD_USE else Grade.DOUBTFUL, text)
    elif drop := changes.find_drop(sums, changes.tpc_share_on_tracks(sums), _USE_DROP):
        text = f"The share of the TPC's clusters on tracks drops to {drop.inside / drop.outside:.0%} of the usual"
        yield Finding(Grade.DOUBTFUL, f"{text} {when(sums, drop)}.")
    else:
        yield Finding(Grade.GOOD, f"{share:.0%} of the clusters lie on {counted(count, 'track')}.")


def fits(run: Run, repeats: float) -> Findings:
    if run.entries("tpc_chi2_sector") < repeats * _LEAST_FITS:
        yield Finding(Grade.OPEN, "There are too few long tracks.")
        return
    (overall, _), (medians, errors) = median_of(run, "tpc_chi2_sector"), _curve(run, "tpc_median_chi2", repeats)
    is_high = medians - SIGMAS * errors > _DOUBTFUL_CHI2
    if overall > _DOUBTFUL_CHI2:
        text = f"The TPC's tracks have a median χ² of {overall:.1f} per degree of freedom, {_ROUGH}."
        yield Finding(Grade.BAD if overall > _BAD_CHI2 else Grade.DOUBTFUL, text)
    elif is_high.any():
        text = f"The TPC's tracks have a median χ² of up to {medians[is_high].max():.1f} per degree of freedom"
        yield Finding(Grade.DOUBTFUL, f"{text} in {_sectors(is_high)}, {_ROUGH}.")
    else:
        yield Finding(Grade.GOOD, f"The median χ² is {overall:.2f} per degree of freedom.")


def pointing(run: Run, repeats: float) -> Findings:
    """Smooth distortions leave a track a helix, with a good χ², but one that misses the beam."""
    misses = {side: miss for side in "AC" if (miss := _miss(run, side.lower(), repeats))}
    if large := {side: miss for side, miss in misses.items() if miss[0] > _DOUBTFUL_DCA}:
        places = " and ".join(f"{size:.1f} cm on side {side}{place}" for side, (size, place) in large.items())
        grade = Grade.BAD if max(large.values())[0] > _BAD_DCA else Grade.DOUBTFUL
        yield Finding(grade, f"The TPC's tracks miss the beam by {places}, {_DISTORTED}.")
    elif misses:
        yield Finding(Grade.GOOD, "The tracks point to the beam.")
    else:
        yield Finding(Grade.OPEN, "There are too few stiff tracks from the beam.")


def _miss(run: Run, side: str, repeats: float) -> tuple[float, str] | None:
    """The side's DCA, or else that at its worst φ, or 0 if neither is certain. A displaced beam's sine is taken out."""
    name, (medians, errors) = f"tpc_dca_phi_{side}", _curve(run, f"tpc_dca_median_{side}", repeats)
    if np.count_nonzero(is_known := np.isfinite(medians)) < _FEWEST_DCA_BINS:
        median, error = median_of(run, name)
        least = SIGMAS * error * repeats**0.5
        is_told = run.entries(name) >= repeats * FEWEST_FOR_A_WIDTH and least < _BAD_DCA
        return (abs(median) * (abs(median) > least), "") if is_told else None
    phi, medians, errors = (each[is_known] for each in (run.histograms[name].axes[0].centers, medians, errors))
    terms = np.transpose([np.ones_like(phi), np.cos(phi), np.sin(phi)])
    solution = np.linalg.pinv(terms / errors[:, None])
    mean, *beam = solution @ (medians / errors)
    if abs(mean) > max(_DOUBTFUL_DCA, SIGMAS * np.linalg.norm(solution[0])):
        return abs(mean), ""
    offsets = np.abs(medians - terms[:, 1:] @ beam)
    offsets *= offsets > SIGMAS * errors
    return offsets.max(), f" at φ = {phi[offsets.argmax()]:.1f}"


def drift(length: Bell | None, repeats: float) -> Findings:
    if not length or length.entries < repeats * _LEAST_STEEP_TRACKS:
        yield Finding(Grade.OPEN, "Too few tracks from the beam leave through the end plates.")
        return
    off, error = velocity_error(length), length.error * repeats**0.5 / DRIFT_LENGTH
    text = f"The TPC's tracks give a drift length of {length.position:.1f} ± {length.error:.1f} cm"
    if abs(off) <= max(_DOUBTFUL_VELOCITY + 2 * error, SIGMAS * error):
        yield Finding(Grade.GOOD, f"{text}, near enough to the true {DRIFT_LENGTH:.0f}.")
    else:
        text += f" in place of {DRIFT_LENGTH:.0f}: the assumed drift velocity is {abs(off):.1%} too "
        text += f"{'high' if off > 0 else 'low'}, unless distortions along z are the cause."
        yield Finding(Grade.BAD if abs(off) > _BAD_VELOCITY else Grade.DOUBTFUL, text)


def ionisation(run: Run, mip: Bell | None, repeats: float) -> Findings:
    if not mip or mip.entries < repeats * _LEAST_MIPS:
        if run.entries("tpc_chi2_sector") >= repeats * _LEAST_FITS and not run.entries("tpc_dedx_p"):
            yield Finding(Grade.DOUBTFUL, "The TPC's tracks have no dE/dx.")
        elif run.entries("tpc_pt") and not run.histograms["tpc_pt"].values().any():
            yield Finding(Grade.OPEN, "Without a field, no track is known to be minimum-ionising.")
        else:
            yield Finding(Grade.OPEN, "There are too few minimum-ionising pions.")
        return
    text = f"Minimum-ionising pions have a dE/dx of {mip.position:.1f}, with a resolution of {mip.width:.1%}."
    faults = []
    if abs(off := mip.position / MIP - 1) > _DOUBTFUL_GAIN:
        faults.append(
            f"It should be {MIP:.0f}, so the TPC's gain is {abs(off):.0%} too {'high' if off > 0 else 'low'}."
        )
    positions, errors = _curve(run, "tpc_mip_position", repeats)
    if names := _sectors(np.abs(positions - mip.position) > _DOUBTFUL_GAIN * mip.position + SIGMAS * errors):
        faults.append(f"The TPC's gain differs by over {_DOUBTFUL_GAIN:.0%} in {names}.")
    if mip.width * (1 - SIGMAS * np.sqrt(repeats / mip.entries)) > _WIDE_MIP:
        faults.append("That is too wide, as from an uneven gain or a wrong field value.")
    yield Finding(Grade.DOUBTFUL if faults else Grade.GOOD, " ".join([text, *faults]))


def _curve(run: Run, name: str, repeats: float) -> tuple[Floats, Floats]:
    """Its values, or NaN where only repeats have made the entries enough, and their errors."""
    curve = CURVES[name](run)
    values = np.where(curve.entries >= repeats * FEWEST_FOR_A_WIDTH, curve.values, np.nan)
    return values, (curve.high - values) * repeats**0.5


def _sectors(are_named: NDArray[np.bool_]) -> str:
    return _listed(list(map(sector_name, np.flatnonzero(are_named).tolist())))


def _listed(names: Sequence[str]) -> str:
    return "; ".join(names[:NAMED_PARTS]) + f"; and {len(names) - NAMED_PARTS:,} more" * (len(names) > NAMED_PARTS)
