"""The field, the drift and the correction of each timeframe, for the TPC's tracker. It asks only for what it needs."""

from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, Protocol

from o2flow.devices.tpc.tracking_conditions_maps import CorrectionSource, Fetch
from o2flow.devices.tpc.tracking_conditions_specs import CALIBRATIONS, CONDITIONS, FIELD, correction_settings
from o2flow.errors import UserError
from o2flow.framework.conditions.contents import WITHOUT_TIME
from o2flow.framework.conditions.objects import Absence
from o2flow.framework.conditions.settings import FILE_SCHEME, make_condition_settings
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.common_options import CONDITION_BACKEND
from o2flow.framework.log import log
from o2flow.framework.planning.run_clock import ORBIT_US
from o2flow.messages.headers import NO_TIME, Timing
from o2flow.tpc.files.drift_files import parse_laser, parse_tgl
from o2flow.tpc.tracking.correction import CorrectionMap
from o2flow.tpc.tracking.correction_settings import LASER_PATH, OFFSET_KEY, TGL_PATH, VELOCITY_KEY, CorrectionSettings
from o2flow.tpc.tracking.drift import AFTER_PEAKING_US, PEAKING_US, TIME_BIN_US, Drift
from o2flow.tpc.tracking.setup import TrackingConditions
from o2flow.track import field_object
from o2flow.track.field import Field

_DEFAULT = "the default"


class Provider(Protocol):
    """A device's context is one."""

    options: Mapping[str, Any]
    key_values: Mapping[str, str]

    def condition(self, binding: str, timing: Timing) -> bytes | None: ...

    def orbit_reset(self, timing: Timing) -> int | None: ...


class Standalone:
    """The provider outside a workflow. `options` are those of the command line, by name."""

    def __init__(
        self,
        url: str | None,
        options: Mapping[str, Any] | None = None,
        key_values: Mapping[str, str] | None = None,
        field_file: Path | None = None,
        needs_field: bool = True,
    ) -> None:
        self.options, self.key_values = options or {}, key_values or {}
        settings = make_condition_settings({CONDITION_BACKEND.name: url})
        if field_file:
            settings.remapped[FIELD.path] = f"{FILE_SCHEME}{field_file.absolute()}"
        specs = CONDITIONS if needs_field else tuple(CALIBRATIONS.values())
        self._paths, self._sources = {spec.binding: spec.path for spec in specs}, Sources(settings, specs)
        self.orbit_reset = self._sources.clock.orbit_reset

    def condition(self, binding: str, timing: Timing) -> bytes | None:
        found = self._sources.find(self._paths[binding], self._sources.clock.time_of(timing))
        return None if isinstance(found, Absence) else found.content


class TrackingConditionsSource:
    """Each method gives the same object until its values change, and logs them then."""

    def __init__(self, provider: Provider) -> None:
        self._provider, self._settings = provider, correction_settings(provider.options, provider.key_values)
        self._corrections = CorrectionSource(self._settings)
        self._field, self._conditions = lru_cache(1)(_field_of), lru_cache(1)(TrackingConditions)
        self._drift = lru_cache(1)(lambda tgl, laser: _drift_of(self._settings, tgl, laser))

    def at(self, timing: Timing = WITHOUT_TIME) -> TrackingConditions:
        """Raises RefusedTimeframeError for a timeframe that alone cannot be corrected."""
        field = self._field(self._provider.condition(FIELD.binding, timing))
        return self._conditions(field, self.drift_at(timing), self.correction_at(timing))

    def drift_at(self, timing: Timing) -> Drift:
        fetch, has_velocity = self._fetch(timing), self._settings.velocity is not None
        tgl = None if has_velocity and self._settings.offset is not None else fetch(TGL_PATH)
        return self._drift(tgl, None if has_velocity else fetch(LASER_PATH))

    def correction_at(self, timing: Timing) -> CorrectionMap | None:
        def time() -> float:
            if (reset := self._provider.orbit_reset(timing)) is not None:
                return reset // 1000 + timing.first_orbit * ORBIT_US / 1000
            if timing.creation == NO_TIME:
                raise UserError("the data has no time, at which to look up the size of the distortions")
            return timing.creation

        return self._corrections.of(self._fetch(timing), time)

    def _fetch(self, timing: Timing) -> Fetch:
        return lambda path: self._provider.condition(CALIBRATIONS[path].binding, timing)


def _field_of(content: bytes) -> Field:
    field = Field.uniform(field_object.parse_field(content))
    with field_object.FIELD.reading():
        if not field_object.FIELD.is_table(content):
            stored = field_object.FIELD.object_in(content)
            field = field if stored.number("mUniformField") else Field.solenoid(stored.number("mL3Current"))
    form = "uniform" if field.form == "uniform" else "the solenoid's"
    log.info("The TPC's field is %s, with %.4g kG at its centre", form, field.central)
    return field


def _drift_of(settings: CorrectionSettings, tgl: bytes | None, laser: bytes | None) -> Drift:
    """By O2's rule: a key wins, and else the object that was made later."""
    shaping = (settings.peaking + AFTER_PEAKING_US) / TIME_BIN_US
    velocity, offset = Drift.velocity, Drift.offset + (settings.peaking - PEAKING_US) / TIME_BIN_US
    velocity_origin = offset_origin = _DEFAULT
    found = [] if tgl is None else [(parse_tgl(tgl), TGL_PATH)]
    if laser is not None and (calibration := parse_laser(laser)):
        found.append((calibration, LASER_PATH))
    elif laser is not None:
        log.warning("The fit of %s has failed on both sides of the TPC, so it is left out", LASER_PATH)
    if found:
        latest, path = max(found, key=lambda each: each[0].creation)
        velocity, offset = latest.velocity, latest.offset / TIME_BIN_US + shaping
        velocity_origin = offset_origin = f"from {path}"
    if settings.velocity is not None:
        velocity, velocity_origin = settings.velocity, f"from {VELOCITY_KEY}"
    if settings.offset is not None:
        offset, offset_origin = settings.offset + shaping, f"from {OFFSET_KEY}"
    try:
        drift = Drift(velocity, offset)
    except UserError as error:
        raise UserError(f"by {path}, {error}. The keys {VELOCITY_KEY} and {OFFSET_KEY} replace its values") from None
    log.info(
        "The TPC's drift velocity is %.5g cm/µs (%s), and its time offset %.4g time bins (%s)",
        *(velocity, velocity_origin, offset, offset_origin),
    )
    return drift
