"""The vertexer's search for lines finds what trying every triplet of hits finds."""

import numpy as np
import pytest
from its_runs import TRACKER, points_of, run, settings_of, simulated, tracker_of

from o2flow.its.records import MeanVertex
from o2flow.its.seeding.vertexer import line_cuts


def tried_by_all(points, beam, cuts):
    """The pairs of layers 0 and 1 in one frame, and the hits of layer 1 that have a line."""
    inner, middles, outer = (points[points["layer"] == layer] for layer in range(3))
    pairs = lines = 0
    for middle in middles:
        here = complex(middle["x"], middle["y"]) - beam

        def seen(hits, here=here, z=middle["z"]):
            step = (hits["x"] + 1j * hits["y"].astype(float) - beam - here) * abs(here) / here
            return step.real, step.imag / step.real, (hits["z"] - z) / step.real

        (back, angles, slopes), (ahead, *onward) = seen(inner), seen(outer)
        is_pair = (back < 0) & (np.abs(angles * back) < cuts["max_turn"] * (abs(here) + back))
        is_pair &= np.abs(middle["z"] - slopes * abs(here)) < cuts["max_z"]
        bends, tilts = (
            np.abs(own[ahead > 0, None] - of[is_pair]) for own, of in zip(onward, (angles, slopes), strict=True)
        )
        pairs += is_pair.sum()
        lines += ((bends < cuts["max_bend"]) & (tilts < cuts["max_tilt"])).any()
    return pairs, lines


@pytest.mark.parametrize(("beam_type", "events", "beam"), [("pp", 25, 0j), ("pp", 25, 0.6 - 0.8j), ("PbPb", 120, 0.1j)])
def test_no_window_loses_a_pair_or_a_line(backend, beam_type, events, beam):
    sample = simulated(events=events, frames=1, seed=7, beam_x=beam.real, beam_y=beam.imag)
    keys = {"mode": "sync", TRACKER + "overrideBeamEstimation": "true", TRACKER + "nIterations": 1}
    cuts = line_cuts(settings_of(keys, beam_type), tracker_of(sample, keys).model)
    mean_vertex = MeanVertex(beam.real, beam.imag, 0, 0.005, 0.005, 5)

    counts = run(sample, keys, backend=backend, beam_type=beam_type, mean_vertex=mean_vertex)[1].overall.counts

    pairs, lines = tried_by_all(points_of(sample).points, beam, cuts)
    assert lines > 500
    assert counts["lines"] == pytest.approx(lines, abs=1)  # A hit may lie within rounding of a cut.
    assert counts["tracklets"] == pytest.approx(pairs, abs=2)
