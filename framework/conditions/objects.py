"""A conditions object, wherever it has come from."""

import time
from dataclasses import dataclass

from o2flow.errors import UserError
from o2flow.messages.headers import NO_TIME

EARLIEST, LATEST = -(2**63), 2**63 - 1


@dataclass(frozen=True)
class Validity:
    """In ms, with the start and without the end.

    A newer upload may overlap this object. So only in the part that is `good` is there no need to ask again.
    """

    valid_from: int = EARLIEST
    valid_until: int = LATEST
    good_from: int = EARLIEST
    good_until: int = LATEST

    def is_valid_at(self, timestamp: int) -> bool:
        return self.valid_from <= timestamp < self.valid_until

    def is_good_at(self, timestamp: int) -> bool:
        return self.good_from <= timestamp < self.good_until


@dataclass(frozen=True)
class ConditionObject:
    content: bytes
    location: str
    validity: Validity
    etag: str | None = None


@dataclass(frozen=True)
class Absence:
    """The answer for an optional object that is not there. Its validity is the span in which that holds."""

    location: str  # where it was looked for
    validity: Validity

    @classmethod
    def between(cls, location: str, start: int = EARLIEST, end: int = LATEST) -> "Absence":
        return cls(location, Validity(start, end, start, end))


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def not_found(path: str, timestamp: int, reason: str) -> UserError:
    return UserError(f"Unable to find object {path}/{now_ms() if timestamp == NO_TIME else timestamp}: {reason}")
