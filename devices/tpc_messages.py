"""Decoded TPC clusters as the arrays of tpc_specs.CLUSTERS."""

from o2flow.framework.device import Arrays
from o2flow.messages.arrays import Array
from o2flow.tpc.clusters import NativeClusters
from o2flow.tpc.conditions import Conditions


def cluster_outputs(native: NativeClusters) -> dict[str, Array]:
    return {"native": native.message, "native_conditions": native.conditions.to_record()}


def cluster_input(inputs: Arrays) -> NativeClusters:
    return NativeClusters(inputs["native"], Conditions.from_record(inputs["native_conditions"]))
