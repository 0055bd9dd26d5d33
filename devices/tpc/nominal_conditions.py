"""The field of the conditions, with the nominal drift."""

from functools import lru_cache

from o2flow.framework.device import Context
from o2flow.framework.log import log
from o2flow.messages.headers import Timing
from o2flow.tpc.tracking.tracker import TrackingConditions
from o2flow.track.field import Field
from o2flow.track.field_object import FIELD, parse_field


class TrackingConditionsSource:
    def __init__(self, context: Context) -> None:
        self._condition = context.condition

    def at(self, timing: Timing) -> TrackingConditions:
        return _parsed(self._condition("tpc_tracking_field", timing))


@lru_cache(1)
def _parsed(content: bytes) -> TrackingConditions:
    field = Field.uniform(parse_field(content))
    if not FIELD.is_table(content) and not (stored := FIELD.object_in(content)).number("mUniformField"):
        field = Field.solenoid(stored.number("mL3Current"))
    drift = (conditions := TrackingConditions(field)).drift
    log.info("The drift is the nominal one: %g cm/µs, after %g time bins", drift.velocity, drift.offset)
    return conditions
