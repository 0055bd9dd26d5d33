"""Which frames' times are believed, and how long a frame is."""

import numpy as np
import pytest

from o2flow.configs.keys import Keys
from o2flow.its.frames import BC_PER_ORBIT, Readout, first_good_orbit, frame_length, frame_times, stray_frames
from o2flow.its.records import FRAME, FrameFlag
from o2flow.its.settings import readout_keys

COPY, WILD = FrameFlag.REPEATED, FrameFlag.IMPOSSIBLE_TIME
FIRST_ORBIT, FAR = 5000, 30_000  # The latter in frames.


def frames_at(numbers, length=198):
    frames = np.zeros(len(numbers), FRAME)
    frames["orbit"], frames["bc"] = np.divmod(FIRST_ORBIT * BC_PER_ORBIT + length * np.array(numbers), BC_PER_ORBIT)
    return frames


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ([], {}),
        ([0, 1, 5, 900], {}),
        ([0, 1, 1, 2], {2: COPY}),
        ([0, 1, 2, 0, 1, 2, 3], {3: COPY, 4: COPY, 5: COPY}),
        ([0, 1, 700, 2, 3], {2: WILD}),
        ([0, 1, 4, 2, 3, 4], {2: COPY}),
        ([5, 6, 2, 7], {2: WILD}),
        ([-FAR, 0, 1], {0: WILD}),
        ([FAR, 0, 1], {0: WILD}),
        ([0, 1, FAR, FAR], {2: WILD, 3: WILD}),
        ([0, 1, FAR, FAR + 1], {}),
    ],
)
def test_only_the_stray_frames_are_flagged(numbers, expected):
    assert {place: flag for place, flag in enumerate(stray_frames(frames_at(numbers))) if flag} == expected


def test_the_fuller_copy_stays_and_no_frame_precedes_its_timeframe_or_passes_its_orbit():
    frames = frames_at([-1, 0, 1, 1, 2, 3])
    frames["count"], frames["bc"][4] = [1, 1, 1, 2, 1, 1], BC_PER_ORBIT
    assert stray_frames(frames, FIRST_ORBIT).tolist() == [WILD, 0, COPY, 0, WILD, 0]
    assert not stray_frames(frames[:3], FIRST_ORBIT + 1).any()
    assert not stray_frames(np.zeros(5, FRAME), FIRST_ORBIT).any()


def test_staggered_layers_are_judged_one_by_one():
    frames, layer_starts = frames_at([-FAR, 18, 19, 0, 1, 1]), np.array([0, 3, 3, 6])
    assert stray_frames(frames, None, layer_starts).tolist() == [WILD, 0, 0, 0, 0, COPY]
    assert (first_good_orbit(frames, layer_starts), first_good_orbit(frames[:0])) == (FIRST_ORBIT, None)


def test_a_damaged_time_costs_at_most_one_frame_and_the_rest_rise():
    rng = np.random.default_rng(1)
    for _ in range(200):
        frames, damaged = frames_at(range(40)), rng.choice(40, rng.integers(5), replace=False)
        frames["orbit"][damaged] ^= (1 << rng.integers(32, size=len(damaged))).astype(np.uint32)
        is_good = stray_frames(frames) == 0
        assert is_good.sum() >= 40 - len(damaged)
        assert (np.diff(frame_times(frames)[is_good]) > 0).all()
        assert frame_length(frames) == 198


@pytest.mark.parametrize("length", [198, 594, 891, 200])
def test_the_frame_length_shows_in_spite_of_gaps(length):
    assert frame_length(frames_at([0, 1, 2, 4, 4, 5, 9, 10], length)) == length
    assert frame_length(frames_at([3], length)) is None


def test_keys_go_before_the_conditions_and_those_before_the_data():
    frames, stored = frames_at(range(3)), {"roFrameLengthInBC": 594, "roFrameLayerLengthInBC": [99, 0, 66]}
    keys = Keys({"ITSAlpideParam.roFrameLengthInBC": "297", "ITSAlpideParam.roFrameLayerLengthInBC[2]": "0"})
    readouts = Readout(), Readout(stored=stored), Readout(readout_keys(keys), stored)
    lengths = [[readout.frame_length(frames, layer).bc for layer in (None, 0, 1, 2)] for readout in readouts]
    assert lengths == [[198] * 4, [594, 99, 594, 66], [297, 99, 297, 297]]
    assert [readout.frame_length(frames).source.split()[1] for readout in readouts] == ["data", "conditions", "key"]
