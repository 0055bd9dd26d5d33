"""When a timeframe's readout frames were open, whatever faults their records have."""

from typing import NamedTuple

import numpy as np

from o2flow.barrel.its_tracks import FrameClock
from o2flow.compute.slices import RefusedTimeframeError
from o2flow.its.frame_spans import bias_of
from o2flow.its.frames import BC_PER_ORBIT, LONGEST_TIMEFRAME, Readout, frame_times, stray_frames
from o2flow.its.records import FRAME, ITS_LAYERS, Records

MAX_CROSSINGS = 2_000_000_000  # Of one timeframe, which is 50 s. AO2D's rows count them in int32.
_CLOCK_LAYERS = (1, 0, *range(2, ITS_LAYERS))  # Of staggered layers with equally short frames, the first is the clock.


class TimedFrames(NamedTuple):
    clock: FrameClock
    frames: Records  # Only their times count, which never fall.


def timed_frames(frames: Records, first_orbit: int | None, readout: Readout, length: int | None = None) -> TimedFrames:
    """Frames without times follow each other, and a stray one gets the time of the last good one.

    Times count from the first orbit. If that is not the frames' own, they count from the orbit of the first frame.
    """
    length = length or readout.frame_length(frames, _CLOCK_LAYERS[0]).bc
    times, origin = frame_times(frames), (first_orbit or 0) * BC_PER_ORBIT
    if not times.any():
        times = origin + length * np.arange(len(frames))
    elif (is_stray := stray_frames(frames, first_orbit) != 0).all():
        times = np.full(len(frames), origin)
    elif is_stray.any():
        times = times[~is_stray][np.maximum(np.cumsum(~is_stray) - 1, 0)]
    if len(times) and (first_orbit is None or not 0 <= times[0] - origin <= LONGEST_TIMEFRAME):
        origin = int(times[0] - times[0] % BC_PER_ORBIT)
    if len(times) and times[-1] - origin > MAX_CROSSINGS:
        raise RefusedTimeframeError(
            f"its readout frames span {times[-1] - origin} bunch crossings; the limit for vertexing is {MAX_CROSSINGS}"
        )
    timed = np.zeros(len(frames), FRAME)
    timed["orbit"], timed["bc"] = np.divmod(times, BC_PER_ORBIT)
    return TimedFrames(FrameClock(origin // BC_PER_ORBIT, length, frame_bias(readout, length)), timed)


def frame_bias(readout: Readout, length: int) -> int:
    """That of the layer whose frames these are. Data that says nothing of a bias has none."""
    readout = Readout(readout.given, {"roFrameBiasInBC": 0, **readout.stored})
    fitting = (layer for layer in _CLOCK_LAYERS if (stated := readout.stated_length(layer)) and stated.bc == length)
    return bias_of(readout, next(fitting, _CLOCK_LAYERS[0]))
