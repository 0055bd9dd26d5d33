"""When the frames of staggered layers are open, and which of them overlap. Times are in bunch crossings."""

from dataclasses import dataclass

import numpy as np

from o2flow.errors import UserError
from o2flow.its.frames import BC_PER_ORBIT, Readout, Times, frame_length, frame_times
from o2flow.its.records import FRAME, Records

_DEFAULT_BIAS = 64  # As in O2.
_LINE_LAYER = 1  # Its clusters stand for the lines of a vertex.


@dataclass(frozen=True)
class Spans:
    """Frames of one length, in rising order. One that is followed too early ends early."""

    starts: Times
    length: int

    @property
    def ends(self) -> Times:
        ends: Times = np.minimum(self.starts + self.length, np.append(self.starts[1:], np.iinfo(np.int64).max))
        return ends

    def covering(self, times: Times, earliest: int) -> "Spans":
        """With further frames, in step with these, wherever one of the times lies in none."""
        known = self.starts if len(self.starts) else np.zeros(1, np.int64)
        before = known[np.maximum(np.searchsorted(known, times, "right") - 1, 0)]
        added = np.maximum(times - (times - before) % self.length, earliest)
        return Spans(np.union1d(self.starts, added), self.length)

    def place_of(self, times: Times) -> Records:
        """The last frame that starts by then, or else the first."""
        return np.maximum(np.searchsorted(self.starts, times, "right") - 1, 0)

    def records(self) -> Records:
        frames = np.zeros(len(self.starts), FRAME)
        frames["orbit"], frames["bc"] = np.divmod(self.starts, BC_PER_ORBIT)
        return frames


def bias_of(readout: Readout, layer: int) -> int:
    """How much later than its record says a frame of this layer opens. As in O2, a layer's own 0 means the common."""
    stored = readout.stored.get("roFrameLayerBiasInBC", ())
    own = readout.given.get(f"roFrameLayerBiasInBC[{layer}]", int(stored[layer]) if layer < len(stored) else 0)
    return own or readout.given.get("roFrameBiasInBC", int(readout.stored.get("roFrameBiasInBC", _DEFAULT_BIAS)))


def layer_spans(layers: list[Records], readout: Readout) -> tuple[list[Spans], Spans]:
    """Of each layer's frames without the stray ones; and once more those of the clock, the layer with the shortest.

    The lengths are those of the data where it shows them, since a setting that is too short would lose particles.
    """
    if any(len(frames) > 1 and not frame_times(frames).any() for frames in layers):
        raise UserError("its staggered layers cannot be matched, since their readout frames have no times")
    measured = [frame_length(frames) for frames in layers]
    lengths = [measured[layer] or readout.frame_length(frames, layer).bc for layer, frames in enumerate(layers)]
    clock = min(range(len(layers)), key=lambda layer: (not len(layers[layer]), lengths[layer], layer != _LINE_LAYER))
    shifts = [bias_of(readout, layer) - bias_of(readout, clock) for layer in range(len(layers))]
    spans = [Spans(frame_times(frames) + shifts[layer], lengths[layer]) for layer, frames in enumerate(layers)]
    return spans, spans[clock]
