"""The QC declares all that it can use. It takes what the pipe has, but never the TPC's clusters beside its tracks."""

from collections.abc import Collection, Iterator
from dataclasses import replace

from o2flow.devices.qc.specs import ITS_INPUTS, QC
from o2flow.devices.tpc.specs import CLUSTERS, TRACKS
from o2flow.framework.declaring.specs import DataSpec
from o2flow.framework.planning.plan import Plan

_FOR_TRUTH = ("tpc_track_clusters", "tpc_track_rows")


def with_only_what_the_qc_needs(plan: Plan) -> Plan:
    for qc in [device for device in plan.topology.devices if device.built_in == QC.built_in]:
        fed = {
            binding for channel in plan.topology.channels if channel.consumer == qc.name for binding in channel.inputs
        }
        inputs = tuple(_needed(fed, plan.configuration.device_options[qc.name]["truth"] is not None))
        lean = replace(qc, inputs=inputs, conditions=qc.conditions if ITS_INPUTS[0] in inputs else ())
        plan = plan.with_devices(lean if device == qc else device for device in plan.topology.devices)
    return plan


def _needed(fed: Collection[str], has_truth: bool) -> Iterator[DataSpec]:
    """Without any tracks, it is the ITS's that are missed."""
    if "tracks" in fed or "tpc_tracks" not in fed:
        yield from ITS_INPUTS
    if "tpc_tracks" in fed:
        yield from (spec for spec in TRACKS if has_truth or spec.binding not in _FOR_TRUTH)
    else:
        yield from (replace(spec, optional=True) for spec in CLUSTERS)
