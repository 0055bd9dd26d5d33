"""Clusters and their labels, as their consumers take them."""

from numpy.typing import DTypeLike

from o2flow.devices.common.inputs import check_layouts
from o2flow.framework.device import Arrays
from o2flow.its.records import COMPACT_CLUSTER, EVENT_FRAMES, FRAME, Clusters
from o2flow.messages.table import Table

# What comes with clusters, and with digits too.
COMPANION_LAYOUTS: dict[str, DTypeLike] = {
    "patterns": "u1",
    "frames": FRAME,
    "layer_starts": "i4",
    "labels": "u8",
    "first_label": "u4",
    "event_frames": EVENT_FRAMES,
}


def clusters_of(inputs: Arrays) -> Clusters:
    check_layouts(inputs, COMPANION_LAYOUTS | {"compact": COMPACT_CLUSTER})
    return Clusters(Table.of(inputs["compact"]), inputs["patterns"], inputs["frames"], inputs.get("layer_starts"))
