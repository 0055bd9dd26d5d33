"""o2flow-ctf-reader-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.ctf.detectors import DECODED, choose_detectors
from o2flow.devices.command import workflow_command
from o2flow.devices.ctf.specs import DECODERS, ctf_reader
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

_OPTIONS = (
    OptionSpec("onlyDet", "text", "A comma list of the detectors to read: ITS, TPC.", "all"),
    OptionSpec("skipDet", "text", "A comma list of detectors to leave out.", "none"),
)


@workflow_command([ctf_reader(*DECODED), *DECODERS.values()], _OPTIONS)
def main(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Read CTF files, and decode their ITS clusters and compressed TPC clusters.

    The files must have ANS version 1.0 and their tables inside, so --ans-version takes only 1.0 and --ctf-dict only
    none.
    """
    detectors = choose_detectors(options["onlyDet"], options["skipDet"])
    return [ctf_reader(*detectors), *(DECODERS[name] for name in detectors)]
