"""Each CPU build has another number of lanes, and none changes a bit or a count."""

import numpy as np
import pytest
from its_runs import OPTION_SETS, differences, run, simulated, small_sample

from o2flow.its.records import FRAME, Clusters
from o2flow.messages.table import Table


def assert_all_agree(builds, *job, **how):
    plain, *others = (run(*job, backend=backend, **how) for backend in builds.values())
    for other in others:
        assert not differences(other, plain)
        assert counts_of(other[1]) == counts_of(plain[1])
    return plain


def counts_of(report):
    return [section.counts for section in (report.overall, *report.iterations)]


@pytest.mark.parametrize("name", OPTION_SETS)
def test_with_every_option(builds, name):
    result, _ = assert_all_agree(builds, small_sample(), OPTION_SETS[name])
    assert len(result.tracks) > 0


def test_in_a_crowd(builds, pbpb):
    result, report = assert_all_agree(builds, pbpb, {}, beam_type="PbPb")
    assert len(result.tracks) > 1000
    assert not report.warnings()


@pytest.mark.parametrize("bz", [-5, 0])
def test_for_cosmic_muons(builds, bz):
    sample = simulated(beam_type="cosmics", events=300, frames=60, seed=42, bz=bz)
    assert len(assert_all_agree(builds, sample, {"mode": "cosmics"})[0].tracks) > 100


def test_where_scores_tie_and_searches_are_cut_short(builds):
    track = next(row for row in run(small_sample(), {})[0].track_clusters if (row >= 0).all())
    compact = np.repeat(small_sample().timeframes[0].clusters.compact[track], [5, 5, 300, 5, 5, 5, 20])
    compact["data"] &= 2**19 - 1  # The commonest shape, which needs no pattern.
    pile = Clusters(Table.of(compact), np.zeros(0, np.uint8), np.array([(0, 0, 0, len(compact))], FRAME))
    result, report = assert_all_agree(builds, small_sample(), {}, pile)
    assert len(result.tracks) > 0
    assert report.warnings()
