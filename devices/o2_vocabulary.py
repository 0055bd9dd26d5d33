"""O2's options, devices and keys, from the tables in configs/."""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import cache
from typing import Any

import click

from o2flow.configs.keys import KEY_TABLES, key_table
from o2flow.configs.loader import load_config
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.vocabulary import Vocabulary

_CLUSTERS, _DIGITS = "ITS/COMPCLUSTERS/0", "ITS/DIGITS/0"


@cache
def option_table() -> dict[str, Any]:
    return load_config("o2_options")


def options_in(entry: dict[str, str], is_refused: bool) -> list[OptionSpec]:
    sorting: dict[str, Any] = {"refusal": entry["why"]} if is_refused else {"is_idle": True}
    options = [OptionSpec(name, "flag", **sorting) for name in entry.get("flags", "").split()]
    for name, _, harmless in (word.partition("=") for word in entry.get("options", "").split()):
        options.append(OptionSpec(name, "text", choices=tuple(filter(None, harmless.split(","))), **sorting))
    return options


class O2Vocabulary(Vocabulary):
    planner = "o2flow.devices.planning.planner:as_run"

    def options_of(self, devices: Iterable[str]) -> list[OptionSpec]:
        names = set(devices)
        return [
            option
            for kind in ("accepted", "refused")
            for entry in option_table()[kind]
            if "devices" not in entry or names.intersection(entry["devices"].split())
            for option in options_in(entry, kind == "refused")
        ]

    def commands_with(self, option: str) -> list[str]:
        from importlib.metadata import distribution  # slow, and only of use for an error

        scripts = (script for script in distribution("o2flow").entry_points if script.name.endswith("-workflow"))
        commands: dict[str, click.Command] = {script.name: script.load() for script in scripts}
        return sorted(name for name, each in commands.items() if any(option in known.opts for known in each.params))

    def has_device(self, name: str) -> bool:
        return name in option_table()["devices"].split()

    def is_accepted(self, key: str, value: str) -> bool:
        return key_table(*KEY_TABLES).is_accepted(key, value)

    def is_obeyed(self, key: str) -> bool:
        return key_table(*KEY_TABLES).is_obeyed(key)

    def key_hint(self, key: str) -> str:
        return key_table(*KEY_TABLES).hint(key)

    def wiring_hint(self, devices: Collection[DeviceSpec]) -> str:
        """Three options decide where the ITS's chain begins, and they are easily forgotten."""
        made = Counter(spec.data_type for device in devices for spec in device.outputs)
        needed = {spec.data_type for device in devices for spec in device.inputs if not spec.optional}
        if made[_CLUSTERS] > 1:
            return (
                "\nTo track an earlier command's clusters, give o2flow-its-reco-workflow --clusters-from-upstream. "
                "To cluster a CTF anew, give it --digits-from-upstream, and the reader --its-digits."
            )
        if made[_DIGITS] > 1 or (made[_DIGITS] and _CLUSTERS in needed and not made[_CLUSTERS]):
            return "\nAn earlier command sends digits, so o2flow-its-reco-workflow needs --digits-from-upstream."
        return ""
