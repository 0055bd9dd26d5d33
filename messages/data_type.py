"""The name under which data travels between devices, and the patterns that select such names."""

import re
from typing import NamedTuple, Self

MAX_ORIGIN_LENGTH = 4
MAX_DESCRIPTION_LENGTH = 16
ANY = "*"

_SUBSPEC = re.compile(r"(?P<negated>!?)(?:0[xX](?P<hex>[0-9a-fA-F]{1,16})|(?P<decimal>[0-9]{1,20}))")


class DataType(NamedTuple):
    origin: str
    description: str
    subspec: int = 0

    @classmethod
    def parse(cls, text: str) -> "DataType":
        """Read `ORIGIN/DESCRIPTION/subspec`, with a decimal or 0x subspec."""
        data_type = Pattern.parse(text).data_type
        if data_type is None:
            raise ValueError(f"Parse error: Expected a number as the subspec of '{text}', and no wildcard")
        return data_type

    def __str__(self) -> str:
        return f"{self.origin}/{self.description}/{self.subspec}"


class Pattern(NamedTuple):
    """A data type in which any part may be left open."""

    origin: str
    description: str
    subspec: int | None
    is_negated: bool  # any subspec but this one

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parts that are left off or `*` match anything, and the subspec `!0` matches all but 0."""
        origin, description, subspec = (*text.split("/", 2), ANY, ANY)[:3]
        if not 1 <= len(origin) <= MAX_ORIGIN_LENGTH:
            raise ValueError(f"Parse error: origin needs to be between 1 and 4 char long in '{text}'")
        if not 1 <= len(description) <= MAX_DESCRIPTION_LENGTH:
            raise ValueError(f"Parse error: description needs to be between 1 and 16 char long in '{text}'")
        if subspec == ANY:
            return cls(origin, description, None, False)
        if not (found := _SUBSPEC.fullmatch(subspec)):
            raise ValueError(f"Parse error: Expected a number as the subspec of '{text}'")
        number = int(found["hex"], 16) if found["hex"] else int(found["decimal"])
        if number >= 2**32:
            raise ValueError(f"Parse error: the subspec of '{text}' does not fit 32 bits")
        return cls(origin, description, number, bool(found["negated"]))

    @property
    def data_type(self) -> DataType | None:
        """The only one that matches; None for a wildcard."""
        if ANY in (self.origin, self.description) or self.subspec is None or self.is_negated:
            return None
        return DataType(self.origin, self.description, self.subspec)

    def matches(self, data_type: DataType) -> bool:
        return self.overlaps(Pattern(*data_type, is_negated=False))

    def overlaps(self, other: "Pattern") -> bool:
        """Whether some data type matches both."""
        names = (self.origin, other.origin), (self.description, other.description)
        if any(ours != theirs and ANY not in (ours, theirs) for ours, theirs in names):
            return False
        if self.subspec is None or other.subspec is None or (self.is_negated and other.is_negated):
            return True
        return (self.subspec == other.subspec) != (self.is_negated or other.is_negated)
