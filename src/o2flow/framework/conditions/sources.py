"""Finds the right object for a time, in a directory or on servers."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from o2flow.framework.conditions.objects import Absence, ConditionObject
from o2flow.framework.conditions.settings import FILE_SCHEME, ConditionSettings
from o2flow.framework.conditions.snapshot import ObjectDirectory
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.messages.headers import NO_TIME

if TYPE_CHECKING:
    from o2flow.framework.conditions.http import Servers
    from o2flow.framework.conditions.remote import RemoteObject


class Sources:
    def __init__(self, settings: ConditionSettings, specs: Sequence[ConditionSpec], start_time: int = NO_TIME) -> None:
        """Looks into directories at once, so that a missing object is reported while other devices still start up."""
        self._sources: dict[str, ObjectDirectory | RemoteObject] = {}
        self._servers: dict[str, Servers] = {}
        self._required = {spec.path for spec in specs if not spec.optional}
        urls = settings.urls_of(specs)
        for spec in specs:
            url = urls[spec.path]
            if url.startswith(FILE_SCHEME):
                self._sources[spec.path] = directory = ObjectDirectory(Path(url.removeprefix(FILE_SCHEME)), spec)
                if not spec.optional:
                    directory.check_exists(start_time)
            else:
                from o2flow.framework.conditions import (
                    http,  # takes a tenth of a second
                    remote,  # takes a tenth of a second
                )

                servers = self._servers.setdefault(url, http.Servers(url.split(","), settings))
                self._sources[spec.path] = remote.RemoteObject(servers, settings, spec, url)

    def get(self, path: str, timestamp: int, must_ask_server: bool = False) -> ConditionObject:
        """Raises UserError if there is none."""
        return self._sources[path].get(timestamp, must_ask_server)

    def find(self, path: str, timestamp: int, must_ask_server: bool = False) -> ConditionObject | Absence:
        """As `get`, but an object that no spec requires may be absent."""
        if path in self._required:
            return self.get(path, timestamp, must_ask_server)
        return self._sources[path].find(timestamp, must_ask_server)
