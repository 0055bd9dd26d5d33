"""Which objects the timeframes of a run have had, so that a run which adds to its results can tell if they hold."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec

from o2flow.framework.conditions.objects import Absence, ConditionObject, version_of
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.io.access import writing
from o2flow.messages.headers import NO_TIME

_USAGE_VERSION = 1
_Line = tuple[int, str, int, int, dict[str, str]]


@dataclass(frozen=True)
class Usage:
    versions: dict[str, str]  # by query
    times: tuple[int, ...]


def note_usage(file: Path, device: str, timeslice: int, timestamp: int, versions: Mapping[str, str]) -> None:
    """One write, since all processes share the file. It begins its own line, since a kill may tear the last."""
    with writing(file), file.open("ab", buffering=0) as stream:
        stream.write(b"\n" + json.dumps([_USAGE_VERSION, device, timeslice, timestamp, versions]).encode())


def read_usage(file: Path, done: Mapping[str, int] | None = None) -> list[Usage]:
    """With `done`, only of each device's first so many timeslices. One that was done again counts as it was last."""
    latest = {}
    for line in file.read_bytes().splitlines() if file.exists() else []:
        with suppress(ValueError):
            _, device, timeslice, timestamp, versions = msgspec.json.decode(line, type=_Line)
            if done is None or timeslice < done.get(device, 0):
                latest[device, timeslice] = tuple(versions.items()), timestamp
    times = defaultdict(set)
    for items, timestamp in latest.values():
        times[items].add(timestamp)
    return [Usage(dict(items), tuple(sorted(its_times))) for items, its_times in times.items()]


def first_change(usages: Iterable[Usage], settings: ConditionSettings, specs: Sequence[ConditionSpec]) -> str | None:
    """Asks for each object again, at the time of each timeframe that has had it."""
    if not (usages := list(usages)):
        return None
    sources = Sources(settings, specs)
    held: dict[tuple[str, bool], ConditionObject | Absence] = {}
    for usage in usages:
        for timestamp in usage.times:
            for path, version in usage.versions.items():
                key = path, timestamp == NO_TIME
                if key not in held or not held[key].validity.is_good_at(timestamp):
                    held[key] = sources.find(path, timestamp)
                if version_of(held[key]) != version:
                    when = "" if timestamp == NO_TIME else f" at {timestamp}"
                    return f"the conditions object {path}{when} has changed, in {held[key].location}"
    return None
