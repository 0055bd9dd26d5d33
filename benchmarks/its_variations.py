"""Scores the default keys on simulated samples of other fields, beams and defects, and prints Markdown tables."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import click
import numpy as np
from tables import print_table

from o2flow.compute.cpu import CpuBackend
from o2flow.configs.loader import load_detector
from o2flow.its.files.pixel_maps import PixelMap
from o2flow.its.records import Points, Records, with_ranges
from o2flow.its.settings import make_settings
from o2flow.its.tracker import Tracker
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.scoring import Score, score_tracks

EVENTS = {"pp": 1400, "PbPb": 20}
VARIATIONS = {"+5 kG": {"bz": 5}, "+2 kG": {"bz": 2}, "beam 1 cm off": {"beam_x": 0.6, "beam_y": -0.8}}
SYSTEMATICS = {f"ITSCATrackerParam.sysErr{axis}2[{layer}]": "4e-6" for axis in "YZ" for layer in range(7)}
DeadPart = Callable[[Records], Records]
DEAD_PARTS: dict[str, DeadPart] = {
    "nothing": lambda points: points["layer"] < 0,
    **{f"layer {layer}": lambda points, layer=layer: points["layer"] == layer for layer in (0, 1, 2, 3, 6)},
    "the upper half of layer 0": lambda points: (points["layer"] == 0) & (points["y"] > 0),
    "layer 1 at z > 0": lambda points: (points["layer"] == 1) & (points["z"] > 0),
    "layers 0 and 1": lambda points: points["layer"] < 2,
    "layers 0, 1 and 2": lambda points: points["layer"] < 3,
}


def score(beam_type: str, keys: dict[str, str], dead: DeadPart = DEAD_PARTS["nothing"], **options: float) -> Score:
    sample = simulate(SimulationOptions(beam_type=beam_type, events=EVENTS[beam_type], seed=5, **options))
    tracker, clusters = Tracker(CpuBackend(), make_settings("async", beam_type, keys)), sample.timeframes[0].clusters
    tracker.set_conditions(sample.conditions)
    points = tracker.space_points(clusters)
    kept = np.flatnonzero(~dead(points))
    frames = with_ranges(clusters.frames, np.bincount(points["frame"][kept], minlength=len(clusters.frames)))
    result, _ = tracker.run(Points(points[kept], frames))
    in_sample = np.where(result.track_clusters < 0, -1, kept[result.track_clusters])
    return score_tracks(sample.truth, [replace(result, track_clusters=in_sample)])


def variation_rows() -> Iterator[list[str]]:
    for beam_type in EVENTS:
        for name, options in VARIATIONS.items():
            ours = score(beam_type, {}, **options)
            rates = (f"{value:.2f}" for value in (100 * ours.efficiency, 100 * ours.fake_rate, ours.q2pt_pull_width))
            yield [f"{beam_type}, {name}", f"{ours.good_tracks:,}", *rates]


def defect_rows() -> Iterator[list[str]]:
    late = {f"ITS{part}Param.deltaRof": "1" for part in ("CATracker", "Vertexer")}
    rows = {
        "no defect": ({}, {}, "efficiency"),
        "chips misaligned by 20 µm": ({}, {"misalignment": 20}, "efficiency"),
        "the same, with `sysErrY2` and `sysErrZ2` at 4e-6": (SYSTEMATICS, {"misalignment": 20}, "efficiency"),
        "2% of the chips dead: particles that lose one layer": ({}, {"dead_chips": 0.02}, "one_layer_lost_efficiency"),
        "3% of the clusters late, `deltaRof=1`: particles in two frames, with every layer": (
            late,
            {"late_clusters": 0.03},
            "two_frame_efficiency",
        ),
    }
    for name, (keys, options, figure) in rows.items():
        yield [name, *(f"{100 * getattr(score(beam_type, keys, **options), figure):.1f}" for beam_type in EVENTS)]


def dead_part_rows() -> Iterator[list[str]]:
    scores = {name: [score(beam_type, {}, dead) for beam_type in EVENTS] for name, dead in DEAD_PARTS.items()}
    for name, of_beams in scores.items():
        figures = (
            (one.tracks / healthy.tracks, one.efficiency, one.fake_rate, one.vertex_efficiency)
            for one, healthy in zip(of_beams, scores["nothing"], strict=True)
        )
        yield [name, *(" / ".join(f"{100 * rate:.1f}" for rate in rates) for rates in zip(*figures, strict=True))]


def recorded_rows() -> Iterator[list[str]]:
    """The sample's faults, and whether the tracker is told of them or looks for them."""
    cases = {
        "no fault": ({"digits": True}, True),
        "60% repeats": ({"repeats": 0.6}, True),
        "the same, with `dropRepeats=false`": ({"repeats": 0.6}, False),
        **{
            f"{share:.0%} of the chips dead, {'with' if has_map else 'without'} their map": (
                {"dead_chips": share},
                has_map,
            )
            for share in (0.03, 0.1)
            for has_map in (False, True)
        },
    }
    for name, (options, is_handled) in cases.items():
        figures = []
        for beam_type, events in EVENTS.items():
            sample = simulate(SimulationOptions(beam_type=beam_type, events=events, seed=5, **options))
            dead_chips = np.flatnonzero(sample.defects.dead & is_handled).astype(np.uint16)
            keys = {"ITSCATrackerParam.dropRepeats": str(is_handled)}
            tracker = Tracker(CpuBackend(), make_settings("async", beam_type, keys))
            tracker.set_conditions(replace(sample.conditions, dead_map=PixelMap(np.zeros(0, np.uint64), dead_chips)))
            ours = score_tracks(sample.truth, [tracker.run(sample.timeframes[0].clusters)[0]])
            rates = (ours.efficiency, ours.fake_rate, ours.duplicate_rate)
            figures.append([f"{ours.good_tracks:,}", *(f"{100 * rate:.1f}" for rate in rates)])
        yield [name, *map(" / ".join, zip(*figures, strict=True))]


def pile_up_rows() -> Iterator[list[str]]:
    detector = load_detector("alice3")
    for events in (12, 100, 400, 800):
        sample = simulate(SimulationOptions(events=events, frames=1, seed=5, detector=detector))
        tracker = Tracker(CpuBackend(), make_settings("async", "pp", {}, detector))
        tracker.set_field(sample.conditions.bz)
        result, _ = tracker.run(sample.timeframes[0].points)
        ours = score_tracks(sample.truth, [result])
        yield [str(events), f"{100 * ours.efficiency:.1f}", f"{100 * ours.fake_rate:.1f}", str(len(result.vertices))]


@click.command(help=__doc__)
def main() -> None:
    rates = ["Efficiency, %", "Fake rate, %"]
    print_table(["Sample", "Good tracks", *rates, "q/pT pull width"], variation_rows())
    print_table(["Efficiency, %", *EVENTS], defect_rows())
    print_table(["Dead: pp / Pb-Pb", "Tracks, %", *rates, "Vertex efficiency, %"], dead_part_rows())
    print_table(["pp / Pb-Pb", "Good tracks", *rates, "Duplicates, %"], recorded_rows())
    print_table(["pp collisions in a frame of ALICE 3", *rates, "Vertices"], pile_up_rows())


if __name__ == "__main__":
    main()
