"""The tracker's outputs, as their consumers take them."""

from dataclasses import fields

from o2flow.devices.common.inputs import check_layouts
from o2flow.framework.device import Arrays
from o2flow.its.files.track_file import TrackEntry
from o2flow.its.records import FRAME, TRACK, VERTEX, Annotations, Reconstruction
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table


def track_entry(timing: Timing, inputs: Arrays) -> TrackEntry:
    check_layouts(inputs, {"tracks": TRACK, "track_frames": FRAME, "vertices": VERTEX, "vertex_frames": FRAME})
    inputs = {**inputs, "tracks": Table.of(inputs["tracks"]), "vertices": Table.of(inputs["vertices"])}
    result = Reconstruction(**{field.name: inputs[field.name] for field in fields(Reconstruction)})
    annotations = Annotations(**{field.name: inputs.get(field.name) for field in fields(Annotations)})
    return TrackEntry(*timing[:3], result, inputs.get("labels"), annotations)
