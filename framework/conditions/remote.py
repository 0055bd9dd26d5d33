"""The objects of one path on servers, and what memory and the cache already know of them."""

from collections import deque
from dataclasses import replace
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.conditions.http import OutOfReachError, Servers
from o2flow.framework.conditions.objects import Absence, ConditionObject, Validity, now_ms
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.conditions.snapshot import ObjectDirectory
from o2flow.framework.log import log
from o2flow.framework.specs import ConditionSpec
from o2flow.messages.headers import NO_TIME

_ANSWERS_IN_MEMORY = 8  # lanes and devices do not cross a boundary at the same moment
_LOOK_AHEAD_MS = 10_000


class RemoteObject:
    def __init__(self, servers: Servers, settings: ConditionSettings, spec: ConditionSpec, url: str) -> None:
        self._servers, self._path = servers, spec.path
        self._location = f"{url}/{spec.path}"
        bounds = (settings.not_before, settings.not_after)
        upload_bounds = "" if bounds == (None, None) else repr(bounds)
        self._cache = ObjectDirectory(Path(settings.cache), spec, upload_bounds) if settings.cache else None
        self._recent: deque[ConditionObject] = deque(maxlen=_ANSWERS_IN_MEMORY)
        self._absences: deque[Absence] = deque(maxlen=_ANSWERS_IN_MEMORY)
        self._present: int | None = None
        self._has_given_up = False

    def get(self, timestamp: int, must_ask_server: bool) -> ConditionObject:
        if timestamp == NO_TIME:
            return replace(self.get(self._the_present(), must_ask_server), validity=Validity())
        held = self._held(timestamp)
        if held and held.validity.is_good_at(timestamp) and not must_ask_server:
            return self._remember(held)
        return self._keep(self._servers.fetch(self._path, timestamp, held), timestamp, held)

    def find(self, timestamp: int, must_ask_server: bool) -> ConditionObject | Absence:
        """For an optional object. A run that has all else in the cache must not depend on a server for this."""
        if timestamp == NO_TIME:
            return replace(self._find(self._the_present(), must_ask_server, looks_ahead=False), validity=Validity())
        return self._find(timestamp, must_ask_server, looks_ahead=True)

    def _find(self, timestamp: int, must_ask_server: bool, looks_ahead: bool) -> ConditionObject | Absence:
        if not self._has_given_up or self._servers.is_needed:
            try:
                return self._find_with_servers(timestamp, must_ask_server, looks_ahead)
            except OutOfReachError as error:
                log.warning("No server answers, so the optional %s comes only from the cache. %s", self._path, error)
                self._has_given_up = True
        assert self._cache
        return self._cache.find(timestamp)

    def _find_with_servers(self, timestamp: int, must_ask_server: bool, looks_ahead: bool) -> ConditionObject | Absence:
        absence = next((each for each in self._absences if each.validity.is_good_at(timestamp)), None)
        if absence and not must_ask_server:
            return absence
        held = self._held(timestamp)
        if held and held.validity.is_good_at(timestamp) and not must_ask_server:
            return self._remember(held)
        if found := self._ask(timestamp, held):
            if absence:  # a new upload
                self._absences.clear()
            return found
        if not absence:
            end = self._end_of_absence(timestamp) if looks_ahead else timestamp + 1
            self._absences.appendleft(absence := Absence.between(self._location, timestamp, end))
        return absence

    def _ask(self, timestamp: int, held: ConditionObject | None) -> ConditionObject | None:
        lives_on_cache = bool(self._cache) and not self._servers.is_needed
        found = self._servers.find(self._path, timestamp, held, can_do_without_hosts=lives_on_cache)
        return found and self._keep(found, timestamp, held)

    def _end_of_absence(self, timestamp: int) -> int:
        """A 404 does not say how long it holds. Any object that lasts as long as the look-ahead shows at its end."""
        end = timestamp + _LOOK_AHEAD_MS
        while end - 1 > timestamp and (later := self._ask(end - 1, self._held(end - 1))):
            end = later.validity.valid_from  # it may hide an older upload that begins earlier
        return max(end, timestamp + 1)

    def _the_present(self) -> int:
        if self._present is None:
            log.warning("The data has no time, so %s is that of the present. HBFUtils.startTime sets it", self._path)
            self._present = now_ms()
        return self._present

    def _held(self, timestamp: int) -> ConditionObject | None:
        """One that is good at this time, or else one that is valid."""
        known = [each for each in self._recent if each.validity.is_valid_at(timestamp)]
        if self._cache and not any(each.validity.is_good_at(timestamp) for each in known):
            known += self._cache.valid_at(timestamp)
        return next((each for each in known if each.validity.is_good_at(timestamp)), next(iter(known), None))

    def _remember(self, found: ConditionObject) -> ConditionObject:
        if found not in self._recent:
            self._recent.appendleft(found)
        return found

    def _keep(self, found: ConditionObject, timestamp: int, held: ConditionObject | None) -> ConditionObject:
        is_new = held is None or found.content is not held.content
        how = "download" if is_new else "not modified"
        log.info("ccdb reads %s for %d (%s, agent_id: %s), ", found.location, timestamp, how, self._servers.agent)
        if self._cache and is_new:
            try:
                self._cache.store(found)
            except UserError as error:
                log.warning("The download is not cached. %s", error)
        return self._remember(found)
