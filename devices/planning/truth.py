"""AO2D's writer learns of the truth beside the input. Without any, it needs neither tracks nor clusters."""

from dataclasses import replace
from pathlib import Path

from o2flow.devices.barrel.vertexing_specs import AOD_WRITER, FOR_MC_TABLES, FOUND_TRUTH, TRUTH
from o2flow.devices.common.options import INPUT_DIR, in_directory
from o2flow.framework.declaring.common_options import DISABLE_MC
from o2flow.framework.planning.plan import Plan
from o2flow.simulation.truth_names import find_truth

_FILE_OPTIONS = ("its-cluster-infile", "its-digit-infile", "its-tracks-infile")


def with_truth_or_without_its_inputs(plan: Plan) -> Plan:
    for writer in [device for device in plan.topology.devices if device.built_in == AOD_WRITER.built_in]:
        is_named = plan.configuration.device_options[writer.name][TRUTH.name]
        if not plan.configuration[DISABLE_MC] and (is_named or (found := _beside_the_input(plan, writer.name))):
            plan = plan if is_named else plan.with_options(writer.name, {FOUND_TRUTH: str(found)})
        else:
            lean = replace(writer, inputs=tuple(spec for spec in writer.inputs if spec not in FOR_MC_TABLES))
            plan = plan.with_devices(lean if device == writer else device for device in plan.topology.devices)
    return plan


def _beside_the_input(plan: Plan, writer: str) -> Path | None:
    sources = [name for name in plan.topology.sources_of(writer) if plan.topology.device(name).built_in]
    files = (
        in_directory(str(options[INPUT_DIR.name]), str(options[name]))
        for options in map(plan.configuration.device_options.__getitem__, sources)
        for name in _FILE_OPTIONS
        if name in options and INPUT_DIR.name in options
    )
    return next(filter(None, (find_truth(file.parent) for file in files)), None)
