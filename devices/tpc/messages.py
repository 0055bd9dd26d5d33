"""Decoded TPC clusters as the arrays of tpc_specs.CLUSTERS."""

from o2flow.devices.common.inputs import check_layouts
from o2flow.errors import UserError
from o2flow.framework.device import Arrays
from o2flow.messages.arrays import Array
from o2flow.tpc.clusters import CONDITIONS, COUNTS_BYTES, NativeClusters, message_size, record_of
from o2flow.tpc.codec.conditions import Conditions


def cluster_outputs(native: NativeClusters) -> dict[str, Array]:
    return {"native": native.message, "native_conditions": record_of(native.conditions)}


def cluster_input(inputs: Arrays) -> NativeClusters:
    check_layouts(inputs, {"native": "u1", "native_conditions": CONDITIONS})
    native = NativeClusters(inputs["native"], Conditions(*inputs["native_conditions"].item()))
    size = len(native.message)
    if size < COUNTS_BYTES or size != message_size(int(native.counts.sum())):
        raise UserError(f"TPC/CLUSTERNATIVE has {size} bytes, which do not fit the counts of its rows")
    return native
