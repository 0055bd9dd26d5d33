"""The tracker's settings for a call from Python."""

from collections.abc import Mapping

from o2flow.configs.detector import Detector
from o2flow.errors import UserError
from o2flow.its.idle_keys import idle_keys
from o2flow.its.settings import Settings, make_settings


def standalone_settings(
    mode: str | None, beam_type: str, keys: Mapping[str, str], detector: Detector | None = None
) -> Settings:
    if mode is None and "ITSCATrackerParam.trackingMode" not in keys:
        mode = "async"
    settings = make_settings(mode, beam_type, keys, detector)
    if settings.needs_workflow:
        raise UserError("the keys dropTFUponFailure, printMemory and saveTimeBenchmarks are only for workflows")
    return settings


def key_warnings(settings: Settings) -> list[str]:
    return [
        *(f"the key {key} has no meaning in o2flow" for key in settings.ignored_keys),
        *(f"the key {key} has no effect: {reason}" for key, reason in idle_keys(settings).items()),
    ]
