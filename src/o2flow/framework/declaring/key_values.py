"""The syntax of --configKeyValues, and which device gets which key."""

from collections.abc import Mapping

from o2flow.errors import UserError


def parse_key_values(text: str) -> dict[str, str]:
    """Read `Group.key=value;…`. Empty items are skipped, and the last value of a key wins."""
    values = {}
    for item in filter(None, map(str.strip, text.split(";"))):
        key, _, value = map(str.strip, item.partition("="))
        if not key or not value:
            raise UserError(f"Illegal command-line key/value string: {item} (the form is Group.key=value)")
        values[key] = value
    return values


def keys_beginning(prefixes: tuple[str, ...], key_values: Mapping[str, str]) -> dict[str, str]:
    """In any letter case, so that a misspelt key reaches the device that can suggest the right one."""
    lower_prefixes = tuple(prefix.lower() for prefix in prefixes)
    return {key: value for key, value in key_values.items() if key.lower().startswith(lower_prefixes)}
