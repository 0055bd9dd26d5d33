"""The tracker's conditions, parsed. Outside a workflow they are also fetched here."""

from collections.abc import Callable
from typing import Any

from o2flow.devices.its.specs import TRACKER
from o2flow.framework.conditions.objects import Absence
from o2flow.framework.conditions.settings import make_condition_settings
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.common_options import CONDITION_BACKEND
from o2flow.its.files.condition_files import parse_dictionary, parse_geometry, parse_mean_vertex
from o2flow.its.records import Conditions
from o2flow.messages.headers import NO_TIME
from o2flow.track.field_object import parse_field

# By binding, which is also the field of Conditions.
CONDITION_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "bz": parse_field,
    "chips": parse_geometry,
    "dictionary": parse_dictionary,
    "mean_vertex": parse_mean_vertex,
}


class ConditionsReader:
    def __init__(self, url: str | None) -> None:
        self._sources = Sources(make_condition_settings({CONDITION_BACKEND.name: url}), TRACKER.conditions)
        self._latest: tuple[dict[str, bytes], Conditions] | None = None

    def at(self, timestamp: int = NO_TIME) -> Conditions:
        """The same object as the last time, unless they have changed. Without a time, only a snapshot will do."""
        found = {spec.binding: self._sources.find(spec.path, timestamp) for spec in TRACKER.conditions}
        contents = {name: each.content for name, each in found.items() if not isinstance(each, Absence)}
        if not self._latest or self._latest[0] != contents:
            parsed = {name: CONDITION_PARSERS[name](content) for name, content in contents.items()}
            self._latest = contents, Conditions(**parsed)
        return self._latest[1]
