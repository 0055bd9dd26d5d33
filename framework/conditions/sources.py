"""Finds the right object for a time: in memory, in a directory or the cache, or on a server."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from o2flow.errors import UserError
from o2flow.framework.conditions.objects import ConditionObject, Validity, now_ms
from o2flow.framework.conditions.settings import FILE_SCHEME, ConditionSettings
from o2flow.framework.conditions.snapshot import ObjectDirectory
from o2flow.framework.log import log
from o2flow.framework.specs import ConditionSpec
from o2flow.messages.headers import NO_TIME

if TYPE_CHECKING:
    from o2flow.framework.conditions.http import Servers

_OBJECTS_IN_MEMORY = 8  # for each path: lanes and devices do not cross a boundary at the same moment


class Sources:
    def __init__(self, settings: ConditionSettings, specs: Sequence[ConditionSpec], start_time: int = NO_TIME) -> None:
        """Looks into directories at once, so that a missing object is reported while other devices still start up."""
        self._sources: dict[str, ObjectDirectory | _RemoteObject] = {}
        self._servers: dict[str, Servers] = {}
        for spec in specs:
            url = settings.url_of(spec.path)
            if url.startswith(FILE_SCHEME):
                self._sources[spec.path] = directory = ObjectDirectory(Path(url.removeprefix(FILE_SCHEME)), spec)
                directory.check_exists(start_time)
            else:
                from o2flow.framework.conditions import http  # takes a tenth of a second

                servers = self._servers.setdefault(url, http.Servers(url.split(","), settings))
                self._sources[spec.path] = _RemoteObject(servers, settings, spec)

    def get(self, path: str, timestamp: int, must_ask_server: bool = False) -> ConditionObject:
        return self._sources[path].get(timestamp, must_ask_server)


class _RemoteObject:
    def __init__(self, servers: "Servers", settings: ConditionSettings, spec: ConditionSpec) -> None:
        self._servers, self._path = servers, spec.path
        bounds = (settings.not_before, settings.not_after)
        upload_bounds = "" if bounds == (None, None) else repr(bounds)
        self._cache = ObjectDirectory(Path(settings.cache), spec, upload_bounds) if settings.cache else None
        self._recent: deque[ConditionObject] = deque(maxlen=_OBJECTS_IN_MEMORY)
        self._present: int | None = None

    def get(self, timestamp: int, must_ask_server: bool) -> ConditionObject:
        if timestamp == NO_TIME:
            if self._present is None:
                log.warning(
                    "The data has no time, so %s is that of the present. HBFUtils.startTime sets it", self._path
                )
                self._present = now_ms()
            return replace(self.get(self._present, must_ask_server), validity=Validity())
        known = [each for each in self._recent if each.validity.is_valid_at(timestamp)]
        if self._cache and not any(each.validity.is_good_at(timestamp) for each in known):
            known += self._cache.valid_at(timestamp)
        good = next((each for each in known if each.validity.is_good_at(timestamp)), None)
        found = good if good and not must_ask_server else self._fetch(timestamp, good or next(iter(known), None))
        if found not in self._recent:
            self._recent.appendleft(found)
        return found

    def _fetch(self, timestamp: int, held: ConditionObject | None) -> ConditionObject:
        found = self._servers.fetch(self._path, timestamp, held)
        is_new = held is None or found.content is not held.content
        how = "download" if is_new else "not modified"
        log.info("ccdb reads %s for %d (%s, agent_id: %s), ", found.location, timestamp, how, self._servers.agent)
        if self._cache and is_new:
            try:
                self._cache.store(found)
            except UserError as error:
                log.warning("The download is not cached. %s", error)
        return found
