"""The cuts of the search for V0s, and O2's keys for them."""

from collections.abc import Mapping
from dataclasses import dataclass

KEY_PREFIXES = ("svertexer.",)


@dataclass(frozen=True)
class V0Settings:
    ignored_keys: tuple[str, ...] = ()


def v0_settings(keys: Mapping[str, str]) -> V0Settings:
    """From the keys that begin with KEY_PREFIXES."""
    return V0Settings(tuple(keys))
