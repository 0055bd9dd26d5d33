"""The steps between a declared plan and its run. Saved workflows and provenance stay as they were declared."""

from collections.abc import Callable

from o2flow.devices.planning.fitting import Machine, fitted
from o2flow.devices.planning.hosted_stages import with_stages_in_the_tracker
from o2flow.devices.planning.long_columns import with_long_columns_on_the_gpu
from o2flow.devices.planning.truth import with_truth_or_without_its_inputs
from o2flow.devices.planning.unused_detectors import without_unused_detectors
from o2flow.devices.qc.planning import with_only_what_the_qc_needs
from o2flow.framework.planning.plan import Plan

# In turn. They change no result, and do not depend on the machine.
_RULES: tuple[Callable[[Plan], Plan], ...] = (
    with_only_what_the_qc_needs,
    with_truth_or_without_its_inputs,
    without_unused_detectors,
    with_long_columns_on_the_gpu,
    with_stages_in_the_tracker,
)


def as_run(plan: Plan) -> Plan:
    for rule in _RULES:
        plan = rule(plan)
    return fitted(plan, Machine.here())
