"""The tracker's conditions, parsed. Outside a workflow they are also fetched here."""

from collections.abc import Callable
from functools import partial
from typing import Any

from o2flow.devices.its.specs import TRACKER
from o2flow.framework.conditions.contents import WITHOUT_TIME, ConditionContents
from o2flow.its.files.condition_files import parse_dictionary, parse_geometry, parse_mean_vertex
from o2flow.its.files.pixel_maps import DEAD_MAP, parse_noise_map, parse_time_dead_map
from o2flow.its.files.run_parameters import parse_alpide_param, parse_beam_type
from o2flow.its.records import Conditions
from o2flow.messages.headers import Timing
from o2flow.track.field_object import parse_field

# By binding, which is also the field of Conditions.
CONDITION_PARSERS: dict[str, Callable[[bytes], Any]] = {
    "bz": parse_field,
    "chips": parse_geometry,
    "dictionary": parse_dictionary,
    "mean_vertex": parse_mean_vertex,
    "beam_type": parse_beam_type,
    "alpide_param": parse_alpide_param,
    "dead_map": partial(parse_noise_map, kind=DEAD_MAP),
    "time_dead_map": parse_time_dead_map,
}


class ConditionsReader:
    def __init__(self, url: str | None) -> None:
        self._contents = ConditionContents(url, TRACKER.conditions)
        self._latest: tuple[dict[str, bytes], Conditions] | None = None

    def at(self, timing: Timing = WITHOUT_TIME) -> Conditions:
        """The same object as the last time, unless they have changed. Without a time, only a snapshot will do."""
        contents = self._contents.at(timing)
        if not self._latest or self._latest[0] != contents:
            parsed = {name: CONDITION_PARSERS[name](content) for name, content in contents.items()}
            self._latest = contents, Conditions(**parsed)
        return self._latest[1]
