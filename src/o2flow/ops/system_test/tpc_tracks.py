"""The checks of the TPC's tracks."""

from collections.abc import Iterator
from pathlib import Path

from o2flow.io.junit import Case
from o2flow.ops.system_test.stages import NOGPU, Pass
from o2flow.ops.system_test.verdicts import Arrays, judged, same_timeframes
from o2flow.simulation.scoring import wilson_interval
from o2flow.simulation.tpc_scoring import score_tpc, tally_tpc
from o2flow.simulation.truth_files import open_truth
from o2flow.tpc.files.track_file import TrackEntry, TrackFile

_LOWEST_EFFICIENCY = 0.93


def _entries(this: Pass) -> Iterator[TrackEntry]:
    with TrackFile(this.tpc_tracks) as file:
        yield from map(file.read, range(len(file)))


def efficiency(this: Pass, sigmas: int) -> Case:
    truth = open_truth(Path())
    pairs = ((truth.tpc(entry.timing.tf_counter), entry.tracks) for entry in _entries(this))
    score = score_tpc(tally_tpc(own, tracks) for own, tracks in pairs if own)
    if not score.findable:
        return judged(False, "no particle could have been found: raise NEvents")
    _, at_best = wilson_interval(round(score.efficiency * score.findable), score.findable, sigmas)
    message = f"{score.efficiency:.2%} of {score.findable:,} particles; the bound is {_LOWEST_EFFICIENCY:.0%}"
    return judged(at_best >= _LOWEST_EFFICIENCY, message, tpctracks=score.tracks, tpcefficiency=score.efficiency)


def as_in_the_first_pass(this: Pass) -> Case:
    """Every pass has the same clusters, on whichever way and back end."""

    def arrays(of: Pass) -> Iterator[Arrays]:
        return (vars(entry.tracks) for entry in _entries(of))

    return same_timeframes(arrays(this), arrays(NOGPU))
