"""Conditions outside a workflow."""

from collections.abc import Sequence

from o2flow.framework.conditions.objects import Absence
from o2flow.framework.conditions.settings import make_condition_settings
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.common_options import CONDITION_BACKEND
from o2flow.framework.declaring.specs import ConditionSpec
from o2flow.messages.headers import Timing

WITHOUT_TIME = Timing(0)


class ConditionContents:
    def __init__(self, url: str | None, specs: Sequence[ConditionSpec]) -> None:
        self._specs, self._sources = specs, Sources(make_condition_settings({CONDITION_BACKEND.name: url}), specs)

    def at(self, timing: Timing = WITHOUT_TIME) -> dict[str, bytes]:
        """Those that are present, by binding. Without a time, only a snapshot will do."""
        timestamp = self._sources.clock.time_of(timing)
        found = {spec.binding: self._sources.find(spec.path, timestamp) for spec in self._specs}
        return {name: each.content for name, each in found.items() if not isinstance(each, Absence)}
