"""The files of a run: what its devices read, and what they and the driver write."""

import os
import stat
from pathlib import Path

from o2flow.errors import UserError
from o2flow.framework.declaring.common_options import MONITORING, REPORT
from o2flow.framework.declaring.specs import conditions_of
from o2flow.framework.driver.fleet import Fleet
from o2flow.framework.driver.metrics import METRICS_FILE
from o2flow.framework.planning.plan import Plan
from o2flow.framework.processes.janitor import remove_after_run
from o2flow.io import kinds
from o2flow.io.outputs import Output, Outputs, TakenNameError, final_path


class RunFiles:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet, self.outputs = fleet, Outputs(planned_inputs(fleet.plan), remove_after_run)
        self._taken_up: dict[str, int] = {}
        self.report: Path | None = None  # where it may be written

    def reserve_own(self) -> None:
        """Before any device starts."""
        configuration = self._fleet.plan.configuration
        if path := configuration[REPORT]:
            _refuse_log(final_path(Path(path)))
            self.report = self.outputs.reserve(Path(path), kinds.REPORT)
        if configuration[MONITORING]:
            self.outputs.reserve(METRICS_FILE, kinds.METRICS)

    def take_up_news(self) -> None:
        """Of what the devices have named since the last call. Raises UserError for an output that must not be."""
        processes = self._fleet.current.values()
        try:
            for process in processes:
                inputs, process.inputs = process.inputs, []
                self.outputs.protect(map(Path, inputs))
            for process in processes:
                first, self._taken_up[process.id] = self._taken_up.get(process.id, 0), len(process.staged)
                for staged in process.staged[first:]:
                    _refuse_log(Path(staged.final))
                    self.outputs.add(Output(Path(staged.final), staged.kind, Path(staged.temporary)))
        except TakenNameError as error:
            self.report = None if error.path == self.report else self.report
            raise


def planned_inputs(plan: Plan) -> list[Path]:
    """Those that no device has to name: snapshots, users' code and paths, and a saved workflow."""
    configuration, devices = plan.configuration, plan.topology.devices
    folders = configuration.conditions.folders_of(conditions_of(devices))
    return [
        Path("/dev/stdin"),
        *(file for folder in folders for file in folder.glob("*")),
        *(Path(device.implementation.rpartition(":")[0]) for device in devices if device.implementation[:1] == "/"),
        *(
            Path(str(configuration.device_options[device.name][option.name]))
            for device in devices
            for option in device.options
            if option.kind == "path"
        ),
    ]


def _refuse_log(final: Path) -> None:
    for descriptor in (1, 2):
        stream = os.fstat(descriptor)
        if stat.S_ISREG(stream.st_mode) and final.exists() and os.path.samestat(stream, final.stat()):
            raise UserError(f"cannot write {final}: the log of this run goes there")
