"""o2flow-ctf-writer-workflow"""

from o2flow.ctf.detectors import choose_detectors
from o2flow.devices.command import workflow_command
from o2flow.devices.ctf.writer_specs import ctf_writer
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed

_OPTIONS = (
    OptionSpec(
        "onlyDet", "text", "A comma list of the detectors to store; by default those that the pipe has.", "none"
    ),
    OptionSpec("skipDet", "text", "A comma list of detectors to leave out, unless --onlyDet is given.", "none"),
)


@workflow_command([ctf_writer()], _OPTIONS)
def main(options: Typed) -> list[DeviceSpec]:
    """Write the encoded data of the ITS and the TPC into CTF files that O2 reads.

    It comes from the entropy encoders, or from o2flow-ctf-reader-workflow. Each file appears when it is closed, and
    stays if the run fails later. No file is ever replaced.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-itsmft-entropy-encoder-workflow |
        o2flow-ctf-writer-workflow --min-file-size 2000000000 --run
    """
    only, skipped = (
        "" if options[name].strip().lower() == "none" else options[name] for name in ("onlyDet", "skipDet")
    )
    if only and skipped:
        options.accepted.append("--skipDet")
    if only or skipped:
        return [ctf_writer(*(choose_detectors(only, "") if only else choose_detectors("all", skipped)))]
    return [ctf_writer()]
