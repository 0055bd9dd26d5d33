"""The QC page: one HTML file, with its pictures inside and no script."""

from collections.abc import Iterator, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple

import jinja2
from matplotlib.figure import Figure

from o2flow.io.junit import FAILED, Case
from o2flow.io.provenance import VERSION_ONLY, Provenance
from o2flow.qc import pictures, plots
from o2flow.qc.curves import key_figures
from o2flow.qc.drawing import COLOURS, WIDTH, as_data_url, page_style
from o2flow.qc.run import PULLS, Run
from o2flow.qc.run_file import read_run

_TEMPLATE = Path(__file__).with_name("page.html")
_LACKS = {
    "vertex_z": "there are no vertices",
    "findable_pt": "there is no truth, so no efficiency, resolutions or pulls",
    "judged_pt": "there are no tracks with MC labels, so no fake rate",
}

_Plots = Iterator[tuple[str, Figure | None]]


class _Picture(NamedTuple):
    caption: str
    url: str
    columns: int


class _TimeRow(NamedTuple):
    name: str
    is_stage: bool
    milliseconds: list[float | None]  # by run


def render_page(runs: Sequence[Run], cases: Sequence[Case] = (), provenance: Provenance = VERSION_ONLY) -> str:
    """The first run is the subject, and a second its overlay. The cases are those of a full system test."""
    sections = {
        "tracks": _tracks,
        "vertices": _vertices,
        "truth": _truth,
        "pulls": _pulls,
        "display": _display,
        "tpc": _tpc,
    }
    with page_style():
        shown = {name: _gallery(section(runs)) for name, section in sections.items()}
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    by_run, overview = [key_figures(run) for run in runs], runs[0].facts.overview
    return environment.from_string(_TEMPLATE.read_text(encoding="utf-8")).render(
        runs=[run.facts for run in runs],
        colours=COLOURS,
        caveats=list(_caveats(runs)),
        figures={name: row for name in by_run[0] if any(row := [each[name] for each in by_run])},
        pictures=shown,
        times=_time_rows(runs),
        overview=overview,
        cases=cases,
        provenance=provenance,
        failures=[case for case in cases if case.outcome == FAILED],
    )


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
    figures = ((caption, figure) for caption, figure in section if figure)
    return [_Picture(caption, as_data_url(each), round(each.get_figwidth() / WIDTH)) for caption, each in figures]


def _tracks(runs: Sequence[Run]) -> _Plots:
    yield "Transverse momentum", plots.distribution(runs, "pt", "tracks", log_x=True, log_y=True)
    yield "Pseudorapidity", plots.distribution(runs, "eta", "tracks")
    yield "Azimuth, at the innermost cluster", plots.distribution(runs, "phi", "tracks")
    yield "Clusters per track", plots.distribution(runs, "clusters", "tracks")
    yield "Tracks with a cluster on the layer", plots.distribution(runs, "layers", "tracks")
    yield "χ² per degree of freedom", plots.distribution(runs, "chi2", "tracks", log_y=True)
    yield "Charge and curvature", plots.distribution(runs, "q2pt", "tracks")
    yield "Tracks in the frames that have any", plots.distribution(runs, "tracks_per_frame", "frames", log_x=True)
    yield "η and φ, where a dead area leaves a hole", pictures.eta_phi(runs[0])


def _vertices(runs: Sequence[Run]) -> _Plots:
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


def _display(runs: Sequence[Run]) -> _Plots:
    if display := runs[0].facts.display:
        shown, total = len(display.tracks["pt"]), display.tracks_in_frame
        drawn = f"{shown:,} of its {total:,} tracks" if shown < total else f"its {total:,} tracks"
        place = f"frame {display.frame} of timeframe {display.tf_counter}"
        caption = f"The fullest readout frame in xy and rz ({place}): {drawn}, and its vertices"
        yield caption, pictures.event_display(display)


def _tpc(runs: Sequence[Run]) -> _Plots:
    caption = "Clusters per pad and timeframe, by sector and pad row; white rows have none"
    yield caption, pictures.tpc_end_plates(runs[0])
    yield "The same, averaged over the sectors", plots.tpc_rows(runs)


def _time_rows(runs: Sequence[Run]) -> list[_TimeRow]:
    rows: dict[str, dict[str | None, _TimeRow]] = {}
    for number, run in enumerate(runs):
        for device in run.facts.overview.devices if run.facts.overview else ():
            times = [(None, device.milliseconds), *device.stages.items()] if device.timeframes else []
            for stage, milliseconds in times:
                blank = _TimeRow(stage or device.name, bool(stage), [None] * len(runs))
                rows.setdefault(device.name, {}).setdefault(stage, blank).milliseconds[number] = milliseconds
    return [row for of_device in rows.values() for row in of_device.values()]


def merge_pages(parts: Sequence[Path], target: Path, provenance: Provenance) -> None:
    """One page from any number of histogram files, as if one run had had all their timeframes."""
    run = reduce(Run.joined_with, map(read_run, parts))
    target.write_bytes(render_page([run], provenance=provenance).encode(errors="replace"))
