"""The settings of a run, as its outputs record them."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.specs import conditions_of
from o2flow.framework.planning.plan import Plan
from o2flow.io.names import for_log
from o2flow.io.provenance import Provenance

# These may change between a run and its resumption.
WITHOUT_EFFECT_ON_RESULTS = {
    "delay",
    "decoder-threads",
    "max-cached-files",
    "nthreads",
    "skip-damaged-tf",
    *("output-dir-alt", "require-free-disk", "wait-for-free-disk", "max-wait-for-free-disk"),
    "report-data-size-interval",
    *(option.name for option in common.PER_DEVICE_OPTIONS),
}
# Commands and variables may hold a user's secrets, and outputs are passed around.
NOT_RECORDED = {"copy-cmd", *(option.name for option in common.PER_DEVICE_OPTIONS)}


def provenance_of(plan: Plan) -> Provenance:
    declared = plan.declared or plan
    configuration, topology = declared.configuration, declared.topology
    settings: dict[str, Any] = {
        "devices": {
            device.name: {
                name: for_log(value) if isinstance(value, str) else value
                for name, value in configuration.device_options[device.name].items()
                if name not in NOT_RECORDED
            }
            for device in topology.devices
        },
        "keys": configuration.key_values,
        "clock": asdict(configuration.clock),
        common.DISABLE_MC.name: configuration[common.DISABLE_MC],
    }
    if topology.condition_clients:
        conditions = configuration.conditions
        urls = conditions.urls_of(conditions_of(topology.devices))
        sources = {path: for_log(url) for path, url in urls.items()}
        settings["conditions"] = sources | {"not-before": conditions.not_before, "not-after": conditions.not_after}
    return Provenance(tuple(Path(command).name for command in configuration.commands), settings)


def first_difference(earlier: Mapping[str, Any], present: Mapping[str, Any]) -> str | None:
    """Between two recorded settings, in what may change a result. Options that one release lacks do not count."""
    old, new = earlier["devices"], present["devices"]
    pairs: dict[str, tuple[Any, Any]] = {"the list of devices": (sorted(old), sorted(new))}
    for device in sorted(old.keys() & new.keys()):
        names = (old[device].keys() & new[device].keys()) - WITHOUT_EFFECT_ON_RESULTS - {"gpu-device"}
        pairs |= {f"{device}'s --{name}": (old[device][name], new[device][name]) for name in sorted(names)}
    for group in ("keys", "clock", "conditions"):
        one, other = earlier.get(group, {}), present.get(group, {})
        pairs |= {name: (one.get(name), other.get(name)) for name in one | other}
    pairs["--root-layout"] = _root_layout(old), _root_layout(new)
    pairs["--disable-mc"] = earlier[common.DISABLE_MC.name], present[common.DISABLE_MC.name]
    return next((f"{name} was {was}, and is now {now}" for name, (was, now) in pairs.items() if was != now), None)


def _root_layout(devices: Mapping[str, Mapping[str, Any]]) -> Any:
    """A release that lacks the option has written columns."""
    option = common.ROOT_LAYOUT
    return next((values[option.name] for values in devices.values() if option.name in values), option.default)
