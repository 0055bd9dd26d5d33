"""Reads O2's configuration keys, and accounts for every one that was given."""

import math
from collections.abc import Mapping, Sequence

from o2flow.configs.loader import load_config
from o2flow.errors import UserError, did_you_mean

_TRUTH_VALUES = {"true": 1.0, "false": 0.0}


def _number(text: str) -> float:
    """NaN if it is none."""
    try:
        return float(int(text, 16) if text.lower().startswith("0x") else text)
    except (ValueError, OverflowError):
        return math.nan


class Keys:
    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values
        self._read: set[str] = set()

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def number(self, key: str, default: float, low: float, high: float) -> float:
        self._read.add(key)
        if key not in self._values:
            return default
        value = _number(self._values[key])
        if not low <= value <= high:
            raise UserError(f"{key} must be a number from {low:g} to {high:g}, not '{self._values[key]}'")
        return value

    def integer(self, key: str, default: int, low: int, high: int) -> int:
        value = self.number(key, default, low, high)
        if value != int(value):
            raise UserError(f"{key} must be a whole number, not '{self._values[key]}'")
        return int(value)

    def flag(self, key: str, default: bool = False) -> bool:
        self._read.add(key)
        text = self._values.get(key, str(default))
        value = _TRUTH_VALUES.get(text.lower(), _number(text))
        if value not in (0, 1):
            raise UserError(f"{key} must be true, false, 1 or 0, not '{text}'")
        return bool(value)

    def choice(self, key: str, choices: Sequence[str]) -> str | None:
        """The choices are in capitals, and the value may be in any letter case."""
        self._read.add(key)
        value = self._values[key].upper() if key in self._values else None
        if value is not None and value not in choices:
            raise UserError(f"{key} must be one of {', '.join(choices)}, not '{self._values[key]}'")
        return value

    def positive(self, key: str, default: float = 0) -> float:
        """The default if the key is absent, or switched off in O2's way, by a value that is not positive."""
        return max(self.number(key, 0, -1e9, 1e9), 0) or default

    def check_unread(self, config_name: str) -> tuple[str, ...]:
        """Refuse the keys that nobody has asked for, but for those without meaning here, which are returned."""
        config = load_config(config_name)
        unsupported = {
            f"{group}.{name}": value for group, table in config["unsupported"].items() for name, value in table.items()
        }
        for key, text in self._values.items():
            if key in self._read or key in config["without_meaning"]:
                continue
            harmless = unsupported.get(key)
            if harmless is None:
                hint = did_you_mean(key, [*self._read, *unsupported, *config["without_meaning"]])
                raise UserError(f"Inexistant ConfigurableParam key: {key}.{hint}")
            if _TRUTH_VALUES.get(text.lower(), _number(text)) != harmless:
                raise UserError(f"{key}={text} is an O2 setting that o2flow does not support")
        return tuple(key for key in self._values if key in config["without_meaning"])
