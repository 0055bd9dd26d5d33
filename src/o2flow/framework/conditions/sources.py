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
        servers: dict[str, Servers] = {}
        urls = settings.urls_of(specs)
        # An object is optional only if all devices say so.
        required = {spec.path: spec for spec in specs if not spec.optional}
        for path, spec in ({spec.path: spec for spec in specs} | required).items():
            if (url := urls[path]).startswith(FILE_SCHEME):
                self._sources[path] = directory = ObjectDirectory(Path(url.removeprefix(FILE_SCHEME)), spec)
                if not spec.optional:
                    directory.check_exists(start_time)
            else:
                from o2flow.framework.conditions import http, remote  # these take a tenth of a second

                servers.setdefault(url, http.Servers(url.split(","), settings))
                self._sources[path] = remote.RemoteObject(servers[url], settings, spec, url)

    def find(self, path: str, timestamp: int, must_ask_server: bool = False) -> ConditionObject | Absence:
        """Raises UserError if a required object is absent."""
        return self._sources[path].find(timestamp, must_ask_server)
