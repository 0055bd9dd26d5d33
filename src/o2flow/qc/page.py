"""The QC page: one HTML file, with its pictures inside and no script."""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jinja2
import numpy as np
from markupsafe import Markup

from o2flow.io.junit import FAILED, Case
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.qc import changes, pictures, plots
from o2flow.qc.curves import key_figures
from o2flow.qc.drawing import ALARM, COLOURS, GREY, HOT, Chart
from o2flow.qc.run import MICRONS, PULLS, RESIDUAL_SAMPLE, SAMPLE, Run
from o2flow.qc.run_file import read_runs
from o2flow.qc.staves import INNER_LAYERS, LAYERS
from o2flow.qc.tpc import plots as tpc_plots
from o2flow.qc.tpc.measures import MIP
from o2flow.qc.verdict import Verdict, judge

_TEMPLATE = Path(__file__).with_name("page.html")
_LACKS = {
    "vertex_z": "there are no seeding vertices",
    "findable_pt": "there is no truth, so no efficiency, resolutions or pulls",
    "judged_pt": "there are no tracks with MC labels, so no fake rate",
    "tpc_pt": "there are no TPC tracks",
    "tpc_findable_pt": "the TPC's tracks have no truth, so no efficiency, clone rate or resolution",
}
_SECTION_OF_CHECK = {
    **dict.fromkeys(("dead chips", "hot chips"), "chips"),
    **dict.fromkeys(("K0S", "Lambda"), "peaks"),
    **dict.fromkeys(("beam", "yield", "timeframes"), "trends"),
    **{"alignment": "residuals", "field": "residuals", "tracks": "tracks", "vertices": "vertices"},
    **dict.fromkeys(("TPC fits", "TPC pointing", "TPC drift"), "calibration"),
    **{"TPC rows": "tpc", "TPC tracks": "tpc-tracks", "TPC dE/dx": "dedx"},
}
_BARRELS = {"inner": range(INNER_LAYERS), "outer": range(INNER_LAYERS, LAYERS)}

_Plots = Iterator[tuple[str, Chart | None]]


class _Picture(NamedTuple):
    caption: str
    svg: Markup
    columns: int


class _TimeRow(NamedTuple):
    name: str
    is_stage: bool
    milliseconds: list[float | None]  # by run


@np.errstate(all="ignore")  # What cannot be worked out is not drawn.
def render_page(
    runs: Sequence[Run],
    cases: Sequence[Case] = (),
    provenance: Provenance = VERSION_ONLY,
    verdict: Verdict | None = None,
) -> str:
    """The first run is the subject, and a second its overlay. The cases are those of a full system test."""
    verdict = verdict or judge(runs[0])
    sections = {
        "peaks": _peaks(runs, verdict),
        "trends": _trends(runs[0]),
        "chips": _chips(runs, verdict),
        "residuals": _residuals(runs),
        "vertices": _vertices(runs),
        "tracks": _tracks(runs),
        "seeding": _seeding(runs),
        "truth": _truth(runs),
        "pulls": _pulls(runs),
        "display": _display(runs[0]),
        "tpc": _tpc_rows(runs, verdict),
        "tpc-tracks": _tpc_tracks(runs),
        "dedx": _tpc_dedx(runs),
        "calibration": _tpc_calibration(runs),
        "tpc-truth": _tpc_truth(runs),
    }
    detectors = sorted({name for run in runs for name in run.detectors})
    return template().render(
        runs=[run.facts for run in runs],
        verdict=verdict,
        section_of_check=_SECTION_OF_CHECK | ({} if "ITS" in detectors else {"timeframes": "tpc"}),
        colours=COLOURS,
        marks={"dead, and not in the dead map": ALARM, "off in the dead map": GREY, "hot": HOT},
        tpc_marks={"dead": ALARM, "hot": HOT},
        samples={"impacts": f"{SAMPLE:,}", "residuals": f"{RESIDUAL_SAMPLE:,}"},
        caveats=list(_caveats(runs)),
        figures=_figures(runs, detectors),
        detectors=detectors,
        pictures={name: _gallery(section) for name, section in sections.items()},
        times=_time_rows(runs),
        overview=runs[0].facts.overview,
        cases=cases,
        provenance=provenance,
        failures=[case for case in cases if case.outcome == FAILED],
    )


def merge_pages(parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    """One page from any number of histogram files."""
    verdict = judge(run := read_runs(parts))
    verdict.log()
    target.write_bytes(render_page([run], (), provenance, verdict).encode(errors="replace"))


@cache
def template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(_TEMPLATE.read_text(encoding="utf-8"))


def _caveats(runs: Sequence[Run]) -> Iterator[str]:
    """What a reader would otherwise take for a difference between the runs."""
    for run in runs:
        label = run.facts.label
        if run.facts.has_o2s_tracks:
            yield (
                f"{label}: the track file has no run number, times or timeframe counters, and a timeframe that O2 "
                "has dropped looks like an empty one."
                + " Its entries are taken for the sample's timeframes, in order."
                * bool(run.entries("findable_pt"))
            )
        for name, lack in _LACKS.items():
            if not run.entries(name) and any(other.entries(name) for other in runs):
                yield f"{label}: {lack}."
    if len({run.facts.timeframes for run in runs}) > 1:
        yield "The runs differ in their number of timeframes, so they do not show just the same data."


def _gallery(section: _Plots) -> list[_Picture]:
    return [_Picture(caption, chart.svg(caption), chart.columns) for caption, chart in section if chart]


def _peaks(runs: Sequence[Run], verdict: Verdict) -> _Plots:
    for caption, (species, peak) in zip(("K0S", "Λ and anti-Λ"), verdict.peaks.items(), strict=True):
        yield caption, plots.mass(runs, species, peak)
    yield "Armenteros-Podolanski plot", pictures.counts_map(runs[0], "armenteros", "V0s")


def _trends(run: Run) -> _Plots:
    sums = run.facts.trend.columns()

    def rate(name: str, per: str, factor: float = 1) -> changes.Ratio:
        """With the error of a count."""
        count, none = factor * sums[name], np.zeros_like(sums[name])
        return changes.Ratio(none + np.inf, count, sums[per], factor * count, none, none)

    yield "Tracks per frame", plots.trend(sums, [changes.tracks_per_frame(sums)], "tracks per frame")
    yield "Tracks per cluster", plots.trend(sums, [changes.tracks_per_cluster(sums)], "tracks per cluster")
    shares, names = [changes.layer_share(sums, layer) for layer in range(LAYERS)], [f"L{n}" for n in range(LAYERS)]
    yield "Tracks with a cluster on each layer", plots.trend(sums, shares, "share of the tracks", 0.1, names)
    for axis, unit, microns, span in ("x", "µm", 1, 100), ("y", "µm", 1, 100), ("z", "cm", MICRONS, 2):
        mean = changes.mean_of(sums["beam_vertices"], sums[axis] / microns, sums[f"{axis}_{axis}"] / microns**2)
        yield f"The beam in {axis}", plots.trend(sums, [mean], f"mean {axis} ({unit})", span)
    if run.exposure("timeframes with vertexing"):
        yield "Primary vertices", plots.trend(sums, [rate("vertices", "frames")], "vertices per frame")
    if run.entries("mass_k0s"):
        yield "K0S candidates near the peak", plots.trend(sums, [rate("k0s", "tracks", 1000)], "per 1,000 tracks")
    if sums["clusters"].any():
        clusters = changes.mean_of(sums["frames"], sums["clusters"], sums["clusters_clusters"])
        yield "Clusters per frame", plots.trend(sums, [clusters], "clusters per frame")


def _chips(runs: Sequence[Run], verdict: Verdict) -> _Plots:
    for layer in verdict.layers:
        counts = {
            "dead": layer.is_dead,
            "off": layer.is_known,
            "hot": layer.is_hot,
            "untold": ~layer.is_told,
        }
        notes = ", ".join(f"{np.count_nonzero(chips):,} {name}" for name, chips in counts.items() if chips.any())
        yield f"Layer {layer.number}" + f": {notes}" * bool(notes), pictures.chip_map(layer, verdict.dispersion)
    yield "Sizes of the tracks' clusters", plots.by_layer(runs[0], "cluster_sizes", range(LAYERS))
    yield "Their mean size", plots.curve(runs, "mean_cluster_size", log_x=False)


def _residuals(runs: Sequence[Run]) -> _Plots:
    for axis, way in ("y", "rφ"), ("z", "z"):
        for name, layers in _BARRELS.items():
            yield f"Mean in {way} by stave, {name} layers", plots.staves(runs[0], axis, layers)
    for axis, way in ("y", "rφ"), ("z", "z"):
        for name, layers in _BARRELS.items():
            yield f"In {way}, {name} layers", plots.by_layer(runs[0], f"layer_residual_{axis}", layers, zoom=True)
        yield f"Width of the pulls in {way}", plots.curve(runs, f"layer_pull_width_{axis}", log_x=False, level=1)


def _vertices(runs: Sequence[Run]) -> _Plots:
    for axis in "xyz":
        yield f"Position in {axis}", plots.distribution(runs, f"primary_{axis}", "vertices", zoom=axis != "z")
    for name, way in ("xy", "across the beam"), ("z", "along the beam"):
        yield f"DCA {way}: width against pT", plots.curve(runs, f"dca_width_{name}")
        yield f"DCA {way}: median against φ", plots.curve(runs, f"dca_median_{name}", log_x=False, level=0)
        yield f"DCA {way}: pull", plots.errors(runs, f"dca_pull_{name}")
    yield "Contributors", plots.distribution(runs, "primary_contributors", "vertices", log_x=True)


def _tracks(runs: Sequence[Run]) -> _Plots:
    yield "Transverse momentum", plots.distribution(runs, "pt", "tracks", log_x=True, log_y=True)
    yield "Pseudorapidity", plots.distribution(runs, "eta", "tracks")
    yield "Azimuth, at the innermost cluster", plots.distribution(runs, "phi", "tracks")
    yield "Clusters per track", plots.distribution(runs, "clusters", "tracks")
    yield "Tracks with a cluster on the layer", plots.distribution(runs, "layers", "tracks")
    yield "χ² per degree of freedom", plots.distribution(runs, "chi2", "tracks", log_y=True)
    yield "Charge and curvature", plots.distribution(runs, "q2pt", "tracks")
    yield "Tracks in the frames that have any", plots.distribution(runs, "tracks_per_frame", "frames", log_x=True)
    yield "η and φ, where a dead area leaves a hole", pictures.counts_map(runs[0], "eta_phi", "tracks")


def _seeding(runs: Sequence[Run]) -> _Plots:
    for axis in "xyz":
        yield f"Position in {axis}", plots.distribution(runs, f"vertex_{axis}", "vertices", zoom=axis != "z")
    yield "Contributors", plots.distribution(runs, "contributors", "vertices", log_x=True)
    yield "Pile-up", plots.distribution(runs, "vertices_per_frame", "frames")
    yield "Distance in z from the nearest collision", plots.errors(runs, "residual_vertex_z", is_pull=False)


def _truth(runs: Sequence[Run]) -> _Plots:
    yield "Efficiency against pT", plots.curve(runs, "efficiency_pt")
    yield "Efficiency against η", plots.curve(runs, "efficiency_eta", log_x=False)
    yield "Fake rate against pT", plots.curve(runs, "fake_rate_pt")
    yield "Momentum resolution", plots.curve(runs, "resolution_pt")
    yield "Impact-parameter resolution, across the beam", plots.curve(runs, "resolution_dxy")
    yield "Impact-parameter resolution, along the beam", plots.curve(runs, "resolution_dz")


def _pulls(runs: Sequence[Run]) -> _Plots:
    for name, symbol in PULLS.items():
        yield f"Pull of {symbol.replace('d_', 'the impact parameter in ')}", plots.errors(runs, f"pull_{name}")


def _display(run: Run) -> _Plots:
    if not (display := run.facts.display):
        return
    tracks = [("ITS", display.tracks, display.tracks_in_frame)] * bool(display.tracks_in_frame)
    tracks += [("TPC", display.tpc.tracks, display.tpc.tracks_in_time)] if display.tpc else []
    drawn = [
        f"{len(shown['pt']):,} of " * (len(shown["pt"]) < total) + f"its {total:,} {name} tracks"
        for name, shown, total in tracks
    ]
    if display.tpc:
        place = "time0 from {:,.0f} to {:,.0f}".format(*display.tpc.times)
        captions = (
            f"The fullest {'readout frame' if display.tracks_in_frame else 'moment'} in xy: {' and '.join(drawn)}",
            f"The same in rz (timeframe {display.tf_counter}, {place})",
        )
        yield from zip(captions, pictures.event_display(display, with_tpc=True), strict=True)
    if display.tracks_in_frame:
        place = f"frame {display.frame} of timeframe {display.tf_counter}"
        captions = (
            "Its ITS alone, in xy" if display.tpc else "The fullest readout frame in xy",
            f"The same in rz ({place}): {drawn[0]}, and its seeding vertices",
        )
        yield from zip(captions, pictures.event_display(display, with_tpc=False), strict=True)


def _tpc_rows(runs: Sequence[Run], verdict: Verdict) -> _Plots:
    for side, name in enumerate("AC"):
        yield f"{name} side: clusters per pad and timeframe", tpc_plots.end_plate(runs[0], side, verdict.tpc.rows)
    yield "The same, averaged over the sectors", tpc_plots.rows(runs)
    yield "Clusters per timeframe, by sector and row", tpc_plots.row_map(runs[0], verdict.tpc.rows)
    yield "Clusters per track, by the sector of the first", plots.curve(runs, "tpc_mean_length", log_x=False)


def _tpc_tracks(runs: Sequence[Run]) -> _Plots:
    if any(run.histograms["tpc_pt"].values().any() for run in runs):
        yield "Transverse momentum", plots.distribution(runs, "tpc_pt", "tracks", log_x=True, log_y=True)
        yield "Charge and curvature", plots.distribution(runs, "tpc_q2pt", "tracks")
    yield "Pseudorapidity", plots.distribution(runs, "tpc_eta_phi", "tracks")
    for side in "ac":
        yield (
            f"Azimuth of the first cluster, side {side.upper()}",
            plots.distribution(runs, f"tpc_phi_{side}", "tracks"),
        )
    yield "η and that azimuth", pictures.counts_map(runs[0], "tpc_eta_phi", "tracks")
    yield "Clusters per track", plots.distribution(runs, "tpc_length_sector", "tracks", along=1)
    yield "χ² per degree of freedom", plots.distribution(runs, "tpc_chi2_sector", "tracks", log_y=True, along=1)
    yield "The collision's time that a track assumes", tpc_plots.times(runs)
    sums = runs[0].facts.trend.columns()
    yield "Tracks per timeframe", plots.trend(sums, [changes.tpc_tracks_per_timeframe(sums)], "tracks")
    yield "Clusters on tracks", plots.trend(sums, [changes.tpc_share_on_tracks(sums)], "share of the clusters")


def _tpc_dedx(runs: Sequence[Run]) -> _Plots:
    yield "dE/dx against momentum, with the expected curves", tpc_plots.dedx_map(runs[0])
    yield "Near the minimum", tpc_plots.mip(runs)
    yield "Its peak, by the sector of the first cluster", plots.curve(runs, "tpc_mip_position", log_x=False, level=MIP)
    yield "At all momenta", plots.distribution(runs, "tpc_dedx_p", "tracks", log_x=True, log_y=True, along=1)


def _tpc_calibration(runs: Sequence[Run]) -> _Plots:
    yield "χ² by the sector of the first cluster", plots.curve(runs, "tpc_median_chi2", log_x=False, level=1)
    for side in "ac":
        curve = plots.curve(runs, f"tpc_dca_median_{side}", log_x=False, level=0, reach=0.5)
        yield f"DCA across the beam line, side {side.upper()}", curve
    yield "Drift length of steep tracks", tpc_plots.drift(runs[0])


def _tpc_truth(runs: Sequence[Run]) -> _Plots:
    yield "Efficiency against pT", plots.curve(runs, "tpc_efficiency_pt")
    yield "Efficiency against η", plots.curve(runs, "tpc_efficiency_eta", log_x=False)
    yield "Fake rate against pT", plots.curve(runs, "tpc_fake_rate_pt")
    yield "Clone rate against pT", plots.curve(runs, "tpc_clone_rate_pt")
    yield "Momentum resolution, at the first row", plots.curve(runs, "tpc_resolution_pt")
    yield "Pull of q/pT", plots.errors(runs, "tpc_pull_q2pt")


def _figures(runs: Sequence[Run], detectors: Sequence[str]) -> dict[str, list[str]]:
    """By name, one for each run. Beside the TPC's, those of the ITS say whose they are."""
    by_run, common = [key_figures(run) for run in runs], ("timeframes", "dropped", "TPC")
    rows = {name: row for name in by_run[0] if any(row := [each[name] for each in by_run])}
    return {"ITS " * (len(detectors) > 1 and not name.startswith(common)) + name: row for name, row in rows.items()}


def _time_rows(runs: Sequence[Run]) -> list[_TimeRow]:
    rows: dict[str, dict[str | None, _TimeRow]] = {}
    for number, run in enumerate(runs):
        for device in run.facts.overview.devices if run.facts.overview else ():
            times = [(None, device.milliseconds), *device.stages.items()] if device.timeframes else []
            for stage, milliseconds in times:
                blank = _TimeRow(stage or device.name, bool(stage), [None] * len(runs))
                rows.setdefault(device.name, {}).setdefault(stage, blank).milliseconds[number] = milliseconds
    return [row for of_device in rows.values() for row in of_device.values()]
