"""Reads O2's configuration keys, and accounts for every one that was given."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Any

from o2flow.configs.loader import load_config
from o2flow.errors import NotSupportedError, UserError, did_you_mean

KEY_TABLES = ("dpl_keys", "its_keys", "tpc_keys", "pvertexer_keys", "svertexer_keys")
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

    def check_unread(self, table_name: str) -> tuple[str, ...]:
        """Refuse the keys that nobody has asked for, but for the accepted ones, which are returned."""
        table, unread = key_table(table_name), [key for key in self._values if key not in self._read]
        for key in unread:
            if not table.is_accepted(key, self._values[key]):
                raise UserError(f"Inexistant ConfigurableParam key: {key}.{table.hint(key, self._read)}")
        return tuple(unread)


class KeyTable:
    """O2's keys by their kind. configs/dpl_keys.toml describes the form."""

    def __init__(self, configs: Sequence[Mapping[str, Any]]) -> None:
        self.obeyed = {key for config in configs for key in _listed(config.get("obeyed", {}))}
        self.accepted = {key for config in configs for entry in config["accepted"] for key in _listed(entry)}
        self.refused, self.refused_in_tracking = (
            {
                key: (harmless.split(","), entry["why"])
                for config in configs
                for entry in config.get(kind, ())
                for key, _, harmless in (word.partition("=") for word in _listed(entry))
            }
            for kind in ("refused", "refused_in_tracking")
        )

    def is_obeyed(self, key: str) -> bool:
        """Whether a device judges it."""
        return _pattern(key) in self.obeyed or key in self.refused_in_tracking

    def is_accepted(self, key: str, text: str) -> bool:
        """Raises NotSupportedError."""
        pattern = _pattern(key)
        if pattern not in self.refused:
            return pattern in self.accepted or f"{key.partition('.')[0]}.*" in self.accepted
        if refusal := _refusal(key, text, *self.refused[pattern]):
            raise NotSupportedError(refusal)
        return True

    def check_for_tracking(self, key_values: Mapping[str, str]) -> None:
        """The error has a line for each refusal."""
        rules = self.refused_in_tracking
        refusals = (_refusal(key, text, *rules[key]) for key, text in key_values.items() if key in rules)
        if lines := list(filter(None, refusals)):
            raise NotSupportedError("\n".join(lines))

    def hint(self, key: str, obeyed: Iterable[str] = ()) -> str:
        return did_you_mean(key, [*(obeyed or self.obeyed), *self.accepted, *self.refused, *self.refused_in_tracking])


@cache
def key_table(*names: str) -> KeyTable:
    return KeyTable([load_config(name) for name in names])


def _refusal(key: str, text: str, harmless: Sequence[str], why: str) -> str | None:
    value = _TRUTH_VALUES.get(text.lower(), _number(text))
    is_harmless = any(text == each or value == _number(each) for each in harmless)
    return None if is_harmless else f"{key}={text} is not supported: {why}"


def _listed(entry: Mapping[str, str]) -> list[str]:
    return [f"{group}.{name}" for group, names in entry.items() if group != "why" for name in names.split()]


def _pattern(key: str) -> str:
    return re.sub(r"\[\d+\]$", "[]", key)
