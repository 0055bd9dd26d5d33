"""The syntax of --configKeyValues."""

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
