"""A CTF's detector that nothing consumes is neither read nor required."""

from dataclasses import replace

from o2flow.devices.ctf.specs import DECODERS
from o2flow.framework.planning.plan import Plan

_READER = ("ctf-reader",)
_DECODED_BY = {spec.built_in[:1]: detector for detector, spec in DECODERS.items()}


def without_unused_detectors(plan: Plan) -> Plan:
    """A reader whose data nothing but its decoders takes is there to check the files, and keeps them all."""
    topology = plan.topology
    for reader in (device for device in topology.devices if device.built_in[:1] == _READER):
        takers = map(topology.device, topology.consumers(reader.name))
        decoders = {each.name: _DECODED_BY[each.built_in[:1]] for each in takers if each.built_in[:1] in _DECODED_BY}
        users = [name for name in topology.consumers(reader.name) if name not in decoders or topology.consumers(name)]
        used = {spec.data_type.partition("/")[0] for spec in topology.taken_outputs(reader.name, users)}
        if users and (unused := DECODERS.keys() - used):
            outputs = tuple(spec for spec in reader.outputs if spec.data_type.partition("/")[0] not in unused)
            kept = (device for device in plan.topology.devices if decoders.get(device.name) not in unused)
            plan = plan.with_devices(replace(each, outputs=outputs) if each == reader else each for each in kept)
    return plan
