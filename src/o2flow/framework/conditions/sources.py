"""Finds the right object for a time, in a directory or on servers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from o2flow.framework.conditions.objects import Absence, ConditionObject, NoTimeError, split_query
from o2flow.framework.conditions.settings import FILE_SCHEME, ORBIT_RESET_SPEC, ConditionSettings
from o2flow.framework.conditions.snapshot import ObjectDirectory, ObjectFile
from o2flow.framework.conditions.times import OrbitClock
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.framework.log import log
from o2flow.io.names import for_log
from o2flow.messages.headers import NO_TIME

if TYPE_CHECKING:
    from o2flow.framework.conditions.http import Servers
    from o2flow.framework.conditions.remote import RemoteObject


class Sources:
    def __init__(self, settings: ConditionSettings, specs: Sequence[ConditionSpec], start_time: int = NO_TIME) -> None:
        """Looks into directories at once, so that a missing object is reported while other devices still start up."""
        self._settings, self._urls, self._specs = settings, settings.urls_of(specs), specs_by_path(specs)
        self._servers: dict[str, Servers] = {}
        self._sources = {path: self._source(path) for path in self._urls}
        for path, source in self._sources.items():
            if isinstance(source, ObjectDirectory) and not self._specs[path].optional:
                source.check_exists(start_time)
        url = self._urls.get(ORBIT_RESET_SPEC.path, settings.backend)
        self.clock = OrbitClock(self._orbit_reset, url, settings.time_tolerance)

    def find(self, query: str, timestamp: int, must_ask_server: bool = False) -> ConditionObject | Absence:
        """`query` is a path, or what `query_of` gives. Raises UserError if a required object is absent."""
        if query not in self._sources:
            self._sources[query] = self._source(query)
        try:
            return self._sources[query].find(timestamp, must_ask_server)
        except NoTimeError:
            spec = self._specs[split_query(query)[0]]
            if spec.needs_time or not (spec.optional and spec.on_demand):
                raise
            log.warning("The data has no time, by which to choose its %s, so it gets none", spec.path)
            return Absence.between(f"{for_log(self._urls[spec.path])}/{spec.path}")

    def _orbit_reset(self, timestamp: int) -> bytes | None:
        found = self.find(ORBIT_RESET_SPEC.path, timestamp)
        return None if isinstance(found, Absence) else found.content

    def _source(self, query: str) -> "ObjectDirectory | ObjectFile | RemoteObject":
        path, _ = split_query(query)
        if (url := self._urls[path]).startswith(FILE_SCHEME):
            place = Path(url.removeprefix(FILE_SCHEME))
            is_one_object = path in self._settings.remapped and place.is_file()
            return ObjectFile(place) if is_one_object else ObjectDirectory(place, self._specs[path])
        from o2flow.framework.conditions import http, remote  # these take a tenth of a second

        if url not in self._servers:
            self._servers[url] = http.Servers(url.split(","), self._settings)
        return remote.RemoteObject(self._servers[url], self._settings, self._specs[path], url, query)


def specs_by_path(specs: Sequence[ConditionSpec]) -> dict[str, ConditionSpec]:
    """With the orbit reset. An object is optional only if all devices say so."""
    required = {spec.path: spec for spec in specs if not spec.optional}
    return {spec.path: spec for spec in (ORBIT_RESET_SPEC, *specs)} | required
