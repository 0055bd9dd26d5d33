"""The tracker's outputs, as their consumers take them."""

from dataclasses import fields

from numpy.typing import DTypeLike

from o2flow.devices.common.inputs import check_layouts
from o2flow.framework.device import Arrays
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import EVENT_FRAMES, FRAME, TRACK, VERTEX, Annotations, Reconstruction
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table

_LAYOUTS: dict[str, DTypeLike] = {
    "tracks": TRACK,
    "vertices": VERTEX,
    "event_frames": EVENT_FRAMES,
    **dict.fromkeys(("track_frames", "vertex_frames"), FRAME),
    **dict.fromkeys(("frame_length", "frame_bias", "layer_firsts"), "i4"),
}


def track_entry(timing: Timing, inputs: Arrays) -> TrackEntry:
    check_layouts(inputs, _LAYOUTS)
    inputs = {**inputs, "tracks": Table.of(inputs["tracks"]), "vertices": Table.of(inputs["vertices"])}
    result = Reconstruction(**{field.name: inputs[field.name] for field in fields(Reconstruction)})
    annotations = Annotations(**{field.name: inputs.get(field.name) for field in fields(Annotations)})
    return TrackEntry(*timing[:3], result, inputs.get("labels"), annotations)
