"""o2flow-its-qc-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.devices.command import workflow_command
from o2flow.devices.qc.specs import FILE_QC, INFILE, ITS_ONLY_QC, QC
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

_WITHOUT_TPC = OptionSpec(
    "without-tpc", "flag", "Leave out the TPC clusters and tracks that another device of the pipe has.", False
)


@workflow_command([FILE_QC], (INFILE, _WITHOUT_TPC))
def main(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Judge a run's quality, and make a page of its plots and a ROOT file of their histograms.

    It takes the ITS's and the TPC's tracks of earlier commands, or with --infile those of a finished run. Either
    detector is enough. If no command of the pipe finds the ITS's primary vertices and V0s, it does so itself. To
    compare with O2's tracker, give its track file as --overlay.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb |
        o2flow-its-qc-workflow --run
    """
    if options[INFILE.name] is None:
        return [ITS_ONLY_QC if options[_WITHOUT_TPC.name] else QC]
    if options[_WITHOUT_TPC.name]:
        raise UserError(f"--{_WITHOUT_TPC.name} is for the pipe, and conflicts with --{INFILE.name}")
    return [FILE_QC]
