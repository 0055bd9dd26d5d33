"""A conditions object, wherever it has come from."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from o2flow.errors import UserError
from o2flow.messages.headers import NO_TIME

EARLIEST, LATEST = -(2**63), 2**63 - 1
LOOK_AHEAD_MS = 10_000
ABSENT = "absent"  # the version of an optional object that is not there
RUN_RECORD_PATH = "GLO/Config/GRPECS"

_RUN_FILTER = "runNumber="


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

    def good_between(self, start: int, end: int) -> "Validity":
        return Validity(self.valid_from, self.valid_until, start, end)


@dataclass(frozen=True)
class ConditionObject:
    content: bytes
    location: str
    validity: Validity
    etag: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict, compare=False)  # of a server's reply


@dataclass(frozen=True)
class Absence:
    """The answer for an optional object that is not there. Its validity is the span in which that holds."""

    location: str  # where it was looked for
    validity: Validity

    @classmethod
    def between(cls, location: str, start: int = EARLIEST, end: int = LATEST) -> "Absence":
        return cls(location, Validity(start, end, start, end))


class NoTimeError(UserError):
    """Only the data's time could tell which object is its own."""


def query_of(path: str, run: int) -> str:
    """Runs overlap in time, so the one object that describes a run is asked for by its number too."""
    return f"{path}/{_RUN_FILTER}{run}" if run and path == RUN_RECORD_PATH else path


def split_query(query: str) -> tuple[str, str]:
    """The path, and the filter that follows the time in a request."""
    path, _, run = query.partition(f"/{_RUN_FILTER}")
    return path, run and f"{_RUN_FILTER}{run}/"


@lru_cache(maxsize=8)
def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def version_of(found: ConditionObject | Absence) -> str:
    return ABSENT if isinstance(found, Absence) else digest(found.content)[:16]


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def not_found(path: str, timestamp: int, reason: str) -> UserError:
    return UserError(f"Unable to find object {path}/{now_ms() if timestamp == NO_TIME else timestamp}: {reason}")


def no_time(path: str, choice: str) -> NoTimeError:
    reason = (
        f"the data has no time, and {choice}, so nobody can tell which is its own. Give the time of its first orbit in "
        "ms, as --configKeyValues HBFUtils.startTime=… or in Python as start_time, or name a snapshot of its run."
    )
    return NoTimeError(*not_found(path, NO_TIME, reason).args)
