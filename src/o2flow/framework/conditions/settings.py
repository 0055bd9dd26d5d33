"""The options that say where conditions come from."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import Any, cast
from urllib.parse import urlsplit

from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring import common_options as common
from o2flow.framework.declaring.specs import ConditionSpec, DeviceSpec, conditions_of

FILE_SCHEME = "file://"
USAGE_FILE = "o2flow-conditions.jsonl"
BACKEND_VARIABLE = "DPL_CONDITION_BACKEND"
CACHE_VARIABLE = "ALICEO2_CCDB_LOCALCACHE"
SILENCE_VARIABLE = "ALICEO2_CCDB_CURL_TIMEOUT_DOWNLOAD"
ORBIT_RESET_SPEC = ConditionSpec("orbit_reset", "CTP/Calib/OrbitReset", optional=True, on_demand=True)
_DEFAULT_SILENCE_SECONDS = 15.0
_LIKENESS_OF_A_SLIP = 0.9


@dataclass(frozen=True)
class ConditionSettings:
    backend: str  # as normal_url gives it
    remapped: dict[str, str] = field(default_factory=dict)  # by path
    cache: str | None = None
    not_before: int | None = None
    not_after: int | None = None
    timeframes_per_query: int = 0
    seconds_per_object: float = 45.0
    seconds_of_silence: float = _DEFAULT_SILENCE_SECONDS
    time_tolerance: int = cast(int, common.CONDITION_TIME_TOLERANCE.default)  # in ms
    usage_file: str | None = None  # where the devices note which objects they get

    def urls_of(self, specs: Sequence[ConditionSpec]) -> dict[str, str]:
        """By path, with the orbit reset. A back end that serves no required object is asked only on demand."""
        in_use = [self.remapped.get(spec.path, self.backend) for spec in specs if not spec.optional] or [self.backend]
        default = self.backend if self.backend in in_use else in_use[0]
        urls = {spec.path: self.backend if spec.on_demand else default for spec in specs}
        urls |= {ORBIT_RESET_SPEC.path: default} if specs else {}
        return {path: self.remapped.get(path, url) for path, url in urls.items()}

    def folders_of(self, specs: Sequence[ConditionSpec]) -> list[Path]:
        """One for each object that comes from a directory."""
        urls = self.urls_of(specs)
        return [Path(url.removeprefix(FILE_SCHEME), path) for path, url in urls.items() if url.startswith(FILE_SCHEME)]


def make_condition_settings(given: Mapping[str, Any]) -> ConditionSettings:
    """From the values of the driver's options, and the environment."""

    def changed(option: Any) -> Any:
        return None if given.get(option.name) == option.default else given.get(option.name)

    cache = os.environ.get(CACHE_VARIABLE) or None
    named = given.get(common.CONDITION_BACKEND.name) or os.environ.get(BACKEND_VARIABLE)
    return ConditionSettings(
        backend=normal_url(named or FILE_SCHEME + (cache or "ccdb")),
        remapped=_parse_remap(changed(common.CONDITION_REMAP) or ""),
        cache=cache,
        not_before=changed(common.CONDITION_NOT_BEFORE),
        not_after=changed(common.CONDITION_NOT_AFTER),
        timeframes_per_query=changed(common.CONDITION_TF_PER_QUERY) or 0,
        seconds_per_object=float(changed(common.CONDITION_TIMEOUT) or common.CONDITION_TIMEOUT.default or 0),
        seconds_of_silence=_seconds_of_silence(),
        time_tolerance=given.get(common.CONDITION_TIME_TOLERANCE.name, ConditionSettings.time_tolerance),
        usage_file=str(Path(given[common.CHECKPOINT_DIR.name], USAGE_FILE)) if given.get(common.RESUME.name) else None,
    )


def check_settings_apply(settings: ConditionSettings, devices: Sequence[DeviceSpec]) -> list[str]:
    """Returns the names of those without effect."""
    urls = settings.urls_of(conditions_of(devices))
    for_servers = {
        common.CONDITION_NOT_BEFORE: settings.not_before,
        common.CONDITION_NOT_AFTER: settings.not_after,
        common.CONDITION_TF_PER_QUERY: settings.timeframes_per_query or None,
    }
    has_server = not all(url.startswith(FILE_SCHEME) for url in urls.values())
    idle = [f"--{option.name}" for option, value in for_servers.items() if value is not None and not has_server]
    return idle + [f"--{common.CONDITION_REMAP.name} {path}" for path in unused_remaps(settings, urls)]


def unused_remaps(settings: ConditionSettings, paths: Collection[str]) -> list[str]:
    """Production remaps the objects of all detectors at once, so only what looks like a slip is an error."""
    unused = sorted(settings.remapped.keys() - paths)
    for path in unused:
        related = [each for each in paths if each[:3].lower() == path[:3].lower()]
        if get_close_matches(path.lower(), [*map(str.lower, related)], cutoff=_LIKENESS_OF_A_SLIP):
            raise UserError(f"--condition-remap names {path}, which no device asks for.{did_you_mean(path, related)}")
    return unused


def normal_url(text: str) -> str:
    """One spelling for a directory or a list of servers, so that stages which mean the same agree."""
    if text.startswith(FILE_SCHEME) and text != FILE_SCHEME:
        return FILE_SCHEME + str(Path(text.removeprefix(FILE_SCHEME)).resolve())
    hosts = [host.strip().rstrip("/") for host in re.split("[,;]", text) if host.strip()]
    if not hosts or not all(map(_is_server, hosts)):
        raise UserError(
            f"conditions come from file://DIR, or from http://HOST or a list of such, not from {_shown(text)}"
        )
    return ",".join(hosts)


def _shown(text: str) -> str:
    """In what is no URL, a password may begin anywhere."""
    if "@" not in text:
        return f"'{text}'"
    return f"'…@{text.rpartition('@')[2]}'. The signs ,;/?# in a password must be written as %2C and so on"


def _is_server(url: str) -> bool:
    try:
        parts = urlsplit(url)
        is_plain = not (parts.query or parts.fragment or "@" in parts.path or " " in url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0 and is_plain
    except ValueError:
        return False


def _parse_remap(text: str) -> dict[str, str]:
    remapped: dict[str, str] = {}
    for item in filter(None, map(str.strip, text.split(";"))):
        url, _, paths = item.rpartition("=")
        if not url or not paths.strip() or "@" in paths:
            shown = _shown(text if "@" in text else item)
            raise UserError(f"--condition-remap takes URL=PATH,PATH;URL=PATH, not {shown}")
        for path in (path.strip(" /") for path in paths.split(",")):
            if remapped.setdefault(path, normal_url(url.strip())) != normal_url(url.strip()):
                raise UserError(f"--condition-remap gives two sources for {path}")
    return remapped


def _seconds_of_silence() -> float:
    text = os.environ.get(SILENCE_VARIABLE) or str(_DEFAULT_SILENCE_SECONDS)
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]*)?", text) or not float(text):
        raise UserError(f"{SILENCE_VARIABLE} must be a positive number of seconds, not '{text}'")
    return float(text)
