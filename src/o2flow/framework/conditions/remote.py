"""The objects of one path on servers. The cache spares their download, and stands in only for a server that is down."""

from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.conditions.http import OutOfReachError, Servers
from o2flow.framework.conditions.objects import LOOK_AHEAD_MS, Absence, ConditionObject, no_time, now_ms, split_query
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.conditions.snapshot import ObjectDirectory
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.framework.log import log
from o2flow.io.names import for_log
from o2flow.messages.headers import NO_TIME

_ANSWERS_IN_MEMORY = 8  # lanes and devices do not cross a boundary at the same moment


class RemoteObject:
    def __init__(
        self, servers: Servers, settings: ConditionSettings, spec: ConditionSpec, url: str, query: str
    ) -> None:
        self._servers, self._query, self._is_optional = servers, query, spec.optional
        self._location = f"{for_log(url)}/{query}"
        bounds = (settings.not_before, settings.not_after)
        upload_bounds = ("" if bounds == (None, None) else repr(bounds)) + split_query(query)[1]
        self._cache = ObjectDirectory(Path(settings.cache), spec, upload_bounds) if settings.cache else None
        self._can_store = bool(self._cache)
        self._recent: deque[ConditionObject] = deque(maxlen=_ANSWERS_IN_MEMORY)
        self._stored: deque[ConditionObject] = deque(maxlen=_ANSWERS_IN_MEMORY)
        self._absences: deque[Absence] = deque(maxlen=_ANSWERS_IN_MEMORY)

    def find(self, timestamp: int, must_ask_server: bool) -> ConditionObject | Absence:
        """A run that has all else from the cache must not depend on a server for an optional object."""
        if timestamp == NO_TIME:
            raise no_time(self._query, f"{self._location} is on a server")
        held = self._held(timestamp)
        if held and held.validity.is_good_at(timestamp) and not must_ask_server:
            return self._cached(held, timestamp)
        # A server that has been answering gets all the patience that the run has.
        cached, is_vouched = self._likeliest(timestamp) if not held or self._servers.is_down else (None, False)
        can_do_without = is_vouched or bool(self._is_optional and self._cache and not self._servers.is_needed)
        if not (can_do_without and self._servers.is_down):
            try:
                return self._ask(timestamp, held or cached, must_ask_server, can_do_without)
            except OutOfReachError as error:
                log.warning("No server answers, so the conditions are its earlier answers, from the cache. %s", error)
                self._servers.is_down = True
        assert self._cache
        return cached if cached and is_vouched else self._cache.find(timestamp)

    def _ask(
        self, timestamp: int, held: ConditionObject | None, must_ask: bool, can_do_without: bool
    ) -> ConditionObject | Absence:
        own = self._cache.own_snapshot(timestamp) if self._cache and not held else None
        if not self._is_optional and not own:
            return self._keep(self._servers.fetch(self._query, timestamp, held, can_do_without), timestamp, held)
        absence = next((each for each in self._absences if each.validity.is_good_at(timestamp)), None)
        if (must_ask or not absence) and (found := self._servers.find(self._query, timestamp, held, can_do_without)):
            if absence:  # a new upload
                self._absences.clear()
            return self._keep(found, timestamp, held)
        if not absence:
            end = self._end_of(None, timestamp, timestamp + LOOK_AHEAD_MS)
            self._absences.appendleft(absence := Absence.between(self._location, timestamp, end))
        if own:
            end = min(absence.validity.good_until, own.validity.valid_until)
            return replace(own, validity=own.validity.good_between(timestamp, end))
        return absence

    def _end_of(self, answer: ConditionObject | None, timestamp: int, end: int) -> int:
        """For an answer that does not say how long it holds. Any other object that lasts until the end shows there."""
        with suppress(OutOfReachError):
            while end - 1 > timestamp:
                held = self._held(end - 1) or answer or self._likeliest(end - 1)[0]
                later = self._servers.find(self._query, end - 1, held, can_do_without_hosts=True)
                if (later and later.content) == (answer and answer.content):
                    return end
                if not later:
                    break
                self._recent.appendleft(later)
                end = later.validity.valid_from  # it may hide an older upload that begins earlier
        return timestamp + 1

    def _held(self, timestamp: int) -> ConditionObject | None:
        """Of this run's answers: one that is good at this time, or else one that is valid."""
        known = [each for each in self._recent if each.validity.is_valid_at(timestamp)]
        return next((each for each in known if each.validity.is_good_at(timestamp)), next(iter(known), None))

    def _likeliest(self, timestamp: int) -> tuple[ConditionObject | None, bool]:
        return self._cache.likeliest(timestamp) if self._cache else (None, False)

    def _keep(self, found: ConditionObject, timestamp: int, held: ConditionObject | None) -> ConditionObject:
        is_new = held is None or found.content is not held.content
        if is_new or not any(each.location == found.location for each in self._recent):
            how = "download" if is_new else "not modified"
            log.info("ccdb reads %s for %d (%s, agent_id: %s), ", found.location, timestamp, how, self._servers.agent)
        self._recent.appendleft(found)
        return self._cached(found, timestamp)

    def _cached(self, found: ConditionObject, timestamp: int) -> ConditionObject:
        if self._can_store and not any(
            each.content == found.content and each.validity.is_good_at(timestamp) for each in self._stored
        ):
            self._store(found, timestamp)
        return found

    def _store(self, found: ConditionObject, timestamp: int) -> None:
        assert self._cache
        validity = found.validity
        if (end := validity.good_until) == timestamp + 1:
            end = self._end_of(found, timestamp, min(timestamp + LOOK_AHEAD_MS, validity.valid_until))
        elif timestamp < now_ms():  # no server knows the objects of runs that are yet to come
            end = min(end, now_ms() + LOOK_AHEAD_MS)
        self._stored.appendleft(replace(found, validity=validity.good_between(validity.good_from, end)))
        try:
            self._cache.store(self._stored[0])
        except UserError as error:
            self._can_store = False
            log.warning("The download is not cached. %s", error)
