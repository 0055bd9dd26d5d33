"""The syntax of --configKeyValues, and which device gets which key."""

from collections.abc import Callable, Mapping
from pkgutil import resolve_name
from typing import TypeVar

from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec

Check = TypeVar("Check")


def parse_key_values(text: str) -> dict[str, str]:
    """Read `Group.key=value;…`. Empty items are skipped, and the last value of a key wins."""
    values = {}
    for item in filter(None, map(str.strip, text.split(";"))):
        key, _, value = map(str.strip, item.partition("="))
        if not key or not value:
            raise UserError(f"Illegal command-line key/value string: {item} (the form is Group.key=value)")
        values[key] = value
    return values


def takes_keys(*prefixes: str) -> Callable[[Check], Check]:
    """Marks a device's `check_settings`: keys that begin otherwise are left to other devices."""

    def mark(check: Check) -> Check:
        vars(check)["key_prefixes"] = prefixes
        return check

    return mark


def key_prefixes(device: DeviceSpec) -> tuple[str, ...]:
    return getattr(resolve_name(device.check_settings), "key_prefixes", ("",)) if device.check_settings else ()


def keys_beginning(prefixes: tuple[str, ...], key_values: Mapping[str, str]) -> dict[str, str]:
    """In any letter case, so that a misspelt key reaches the device that can suggest the right one."""
    lower_prefixes = tuple(prefix.lower() for prefix in prefixes)
    return {key: value for key, value in key_values.items() if key.lower().startswith(lower_prefixes)}
