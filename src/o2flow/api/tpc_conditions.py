"""What the TPC's decoder and tracker take from the conditions, outside a workflow."""

import os
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, cast

from o2flow.api.arguments import conditions_url
from o2flow.devices.tpc import specs
from o2flow.devices.tpc.steering import SteeringSource
from o2flow.devices.tpc.tracking_conditions import Standalone, TrackingConditionsSource
from o2flow.devices.tpc.tracking_conditions_specs import LUMI_MODE, LUMI_TYPE, SHIFTS
from o2flow.errors import UserError
from o2flow.framework.conditions.contents import ConditionContents
from o2flow.framework.device import Context
from o2flow.framework.planning.run_clock import RunClock
from o2flow.io.names import is_url
from o2flow.messages.headers import Timing
from o2flow.tpc.codec.decoder import Steering
from o2flow.tpc.codec.header import Header
from o2flow.tpc.settings import tracking_settings
from o2flow.tpc.tracking.tracker import TrackingConditions
from o2flow.tpc.tracking_field import field_for_tracking
from o2flow.track.field import Field

Place = str | os.PathLike[str] | None


def correction_options(shifts: Place, lumi_type: int, lumi_mode: int) -> dict[str, Any]:
    """A call's arguments as a workflow's options."""
    options: dict[str, Any] = {SHIFTS.name: shifts and os.fspath(shifts)}
    for name, option, value in ("lumi_type", LUMI_TYPE, lumi_type), ("lumi_mode", LUMI_MODE, lumi_mode):
        if str(value) not in option.choices:
            raise UserError(f"{name} must be one of {', '.join(option.choices)}, not {value!r}")
        options[option.name] = value
    return options


def checked_url(conditions: Place) -> str | None:
    """All of the TPC's calibrations are optional, so a misspelt folder would pass for one without any."""
    if conditions is not None and not is_url(place := os.fspath(conditions)) and not Path(place).is_dir():
        raise UserError(f"the conditions {place} are no folder")
    return conditions_url(conditions)


class TpcConditions:
    clock = RunClock()

    def __init__(self, place: Place, options: Mapping[str, Any], keys: Mapping[str, str], field: Field | None) -> None:
        if not isinstance(field, Field | None):
            raise UserError(f"the field must be a Field, such as Field.solenoid(-30_000), not {field!r:.80}")
        settings, is_uniform = specs.tpc_settings(options, keys), tracking_settings(keys).has_uniform_field
        url, of_decoder = checked_url(place), {spec.binding: spec for spec in specs.DECODER.conditions}
        self._field, self._steering = field, SteeringSource(cast(Context, self), settings)
        self._contents = cache(lambda binding: ConditionContents(url, [of_decoder[binding]]))
        self._source = lru_cache(1)(
            lambda file: TrackingConditionsSource(Standalone(url, options, keys, file, needs_field=field is None))
        )
        self._joined = lru_cache(1)(
            lambda own, *rest: TrackingConditions(field_for_tracking(own, settings.conditions.bz, is_uniform), *rest)
        )

    def for_tracking(self, timing: Timing, field_file: Path | None) -> TrackingConditions:
        """The same object until its values change."""
        source = self._source(None if self._field else field_file)
        return self._joined(
            self._field or source.at(timing).field, source.drift_at(timing), source.correction_at(timing)
        )

    def for_decoding(self, timing: Timing, header: Header) -> Steering:
        return self._steering.of(timing, header)

    def condition(self, binding: str, timing: Timing) -> bytes | None:
        """As a device's context gives it."""
        return self._contents(binding).at(timing).get(binding)
