"""o2flow-ctf-reader-workflow"""

from collections.abc import Mapping
from typing import Any

from o2flow.ctf.detectors import DECODED, choose_detectors
from o2flow.devices.command import workflow_command
from o2flow.devices.ctf.specs import DECODERS, ITS_DIGITS, MASK_NOISE, ctf_reader, its_decoder, tpc_decoder
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

_OPTIONS = (
    OptionSpec("onlyDet", "text", "A comma list of the detectors to read: ITS, TPC.", "all"),
    OptionSpec("skipDet", "text", "A comma list of detectors to leave out.", "none"),
    ITS_DIGITS,
    MASK_NOISE,
    OptionSpec("ctf-data-subspec", "integer", "1 leaves the usual CTFDATA to encoders in this pipe.", 0, minimum=0),
)


@workflow_command([ctf_reader(*DECODED), *DECODERS.values()], _OPTIONS)
def main(options: Mapping[str, Any]) -> list[DeviceSpec]:
    """Read CTF files, and decode their ITS clusters and compressed TPC clusters.

    Older files need an external dictionary, which is then taken from the conditions or from --ctf-dict.

    Example:
        o2flow-sim --output-dir sample --ctf
        o2flow-ctf-reader-workflow --ctf-input sample --onlyDet ITS |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb --run
    """
    detectors = choose_detectors(options["onlyDet"], options["skipDet"])
    flags = [flag.name for flag in (ITS_DIGITS, MASK_NOISE) if options[flag.name]]
    subspec = [str(options["ctf-data-subspec"])] if options["ctf-data-subspec"] else []
    decoders = {"ITS": its_decoder(*flags, *subspec), "TPC": tpc_decoder(*subspec)}
    return [ctf_reader(*detectors, *subspec), *(decoders[name] for name in detectors)]
