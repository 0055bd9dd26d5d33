"""The name under which data travels between devices."""

from typing import NamedTuple, Self

MAX_ORIGIN_LENGTH = 4
MAX_DESCRIPTION_LENGTH = 16


class DataType(NamedTuple):
    origin: str
    description: str
    subspec: int = 0

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read `ORIGIN/DESCRIPTION/subspec`, with a decimal or 0x subspec."""
        origin, _, rest = text.partition("/")
        description, _, subspec = rest.partition("/")
        if not 1 <= len(origin) <= MAX_ORIGIN_LENGTH:
            raise ValueError(f"Parse error: origin needs to be between 1 and 4 char long in '{text}'")
        if not 1 <= len(description) <= MAX_DESCRIPTION_LENGTH:
            raise ValueError(f"Parse error: description needs to be between 1 and 16 char long in '{text}'")
        try:
            number = int(subspec, 0)
        except ValueError:
            raise ValueError(f"Parse error: Expected a number as the subspec of '{text}'") from None
        if not 0 <= number < 2**32:
            raise ValueError(f"Parse error: the subspec of '{text}' does not fit 32 bits")
        return cls(origin, description, number)

    def __str__(self) -> str:
        return f"{self.origin}/{self.description}/{self.subspec}"
