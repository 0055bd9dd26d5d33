"""The declaration of ctf-writer. Every command of a pipe imports this, so it must not import numpy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from o2flow.ctf.detectors import DECODED
from o2flow.devices.common.options import OUTPUT_DIR
from o2flow.devices.ctf.specs import encoded_messages
from o2flow.errors import NotSupportedError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

NOWHERE = "/dev/null"

_OPTIONS = (
    replace(OUTPUT_DIR, help=f"The files' directory, which must exist; none is the working one, {NOWHERE} keeps none."),
    OptionSpec("output-dir-alt", "text", "Where a file goes that may not fit into --output-dir.", NOWHERE),
    OptionSpec("meta-output-dir", "text", "Describe each closed file here, in NAME.done.", NOWHERE),
    OptionSpec("md5-for-meta", "flag", "Put the file's MD5 sum into that description.", False),
    OptionSpec("output-type", "text", "ctf, or none for no files.", "ctf", choices=("ctf", "none", "dict", "both")),
    OptionSpec("min-file-size", "integer", "Close a file when its timeframes have so many bytes.", 0, minimum=0),
    OptionSpec("max-file-size", "integer", "Close it earlier if the next would take it over this.", 0, minimum=0),
    OptionSpec("max-ctf-per-file", "integer", "Close it earlier at so many timeframes, if this is positive.", 0),
    OptionSpec("ctf-rejection", "integer", "Leave out so many percent at random, or with -N all but each Nth.", 0),
    OptionSpec("require-free-disk", "number", "Wait while fewer bytes are free; -0.1 means a tenth of the disk.", 0.0),
    OptionSpec("wait-for-free-disk", "number", "Seconds between two looks at a disk that is short.", 10.0, minimum=0),
    OptionSpec("max-wait-for-free-disk", "number", "Then close the file and fail; 0 waits without end.", 60.0),
    OptionSpec("report-data-size-interval", "integer", "Log the sizes if tfCounter is a multiple of this.", 200),
)


def ctf_writer(*detectors: str) -> DeviceSpec:
    """Without detectors, it takes those that the pipe has."""
    inputs = (spec for detector in detectors or DECODED for spec in encoded_messages(detector, f"{detector}_"))
    return DeviceSpec(
        "ctf-writer",
        "o2flow.devices.ctf.writer:CtfSeriesWriter",
        inputs=tuple(replace(spec, optional=not detectors) for spec in inputs),
        options=_OPTIONS,
        check_settings="o2flow.devices.ctf.writer_specs:check_settings",
        built_in=("ctf-writer", *detectors),
    )


def check_settings(options: Mapping[str, Any], _: Mapping[str, str]) -> tuple[()]:
    if options["output-type"] in ("dict", "both"):
        raise NotSupportedError(
            f"--output-type {options['output-type']} is not supported: "
            "o2flow makes no external dictionary, since its CTFs hold their own tables"
        )
    return ()
