"""The declarations of the CTF devices. Every command of a pipe imports this, so it must not import numpy."""

from o2flow.devices.common.options import REPLAY_OPTIONS
from o2flow.devices.its.specs import CLUSTERS
from o2flow.devices.tpc.specs import COMPRESSED_FLAT
from o2flow.framework.declaring.specs import DataSpec, DeviceSpec, OptionSpec, lacking, lacking_flag

FILE_REGEX = OptionSpec("ctf-file-regex", "text", "Which files of a directory are read.", r".*o2_ctf_run.+\.root$")
NO_COPY = "no-copy"
DEFAULT_REMOTE_REGEX = r"\w+://|/alice/data/"

_SKIP_DAMAGED = OptionSpec("skip-damaged-tf", "flag", "Drop damaged timeframes and files, and list them.", False)
_FORMAT_OPTIONS = (
    lacking("ans-version", "o2flow reads only version 1.0", but=("1.0", "1")),
    lacking("ctf-dict", "o2flow reads only tables inside the blocks, so give none", but=("none",)),
)
_READER_OPTIONS = (
    OptionSpec(
        "ctf-input", "text", "Required. A comma list of files, directories, URLs and text lists.", separator=","
    ),
    FILE_REGEX,
    OptionSpec("allow-missing-detectors", "flag", "Send empty data for a detector that a timeframe lacks.", False),
    *REPLAY_OPTIONS,
    OptionSpec("select-ctf-ids", "text", "Only these timeframes, counted from 0 over all files, such as 0,4-7."),
    OptionSpec("local-tf-counter", "flag", "Number the timeframes from 0, in place of the stored tfCounter.", False),
    OptionSpec("copy-cmd", "text", 'Fetch remote files with this, such as "xrdcp ?src ?dst".', NO_COPY),
    OptionSpec("remote-regex", "text", f"The names that --copy-cmd fetches.  [default: {DEFAULT_REMOTE_REGEX}]"),
    OptionSpec("max-cached-files", "integer", "The most copies at a time, with the one being read.", 3, minimum=1),
    _SKIP_DAMAGED,
    *_FORMAT_OPTIONS,
)
_DECODER_OPTIONS = (
    OptionSpec(
        "decoder-threads", "integer", "Columns to decode at a time; by default half the cores, up to 8.", minimum=1
    ),
    _SKIP_DAMAGED,
    *_FORMAT_OPTIONS,
)


def _encoded(detector: str, prefix: str = "") -> tuple[DataSpec, ...]:
    return DataSpec(f"{prefix}words", f"{detector}/CTFDATA/0"), DataSpec(
        f"{prefix}description", f"{detector}/CTFDATA/1"
    )


def ctf_reader(*detectors: str) -> DeviceSpec:
    outputs = tuple(spec for detector in detectors for spec in _encoded(detector, f"{detector}_"))
    return DeviceSpec(
        "ctf-reader",
        "o2flow.devices.ctf.reader:CtfReader",
        outputs=outputs,
        options=_READER_OPTIONS,
        built_in=("ctf-reader", *detectors),
    )


DECODERS = {
    "ITS": DeviceSpec(
        "its-entropy-decoder",
        "o2flow.devices.ctf.decoders:ItsEntropyDecoder",
        inputs=_encoded("ITS"),
        outputs=tuple(spec for spec in CLUSTERS if not spec.optional),
        options=(
            *_DECODER_OPTIONS,
            lacking_flag("mask-noise", "o2flow has no noise map"),
            lacking_flag("its-digits", "o2flow starts from clusters, and makes no digits"),
        ),
        built_in=("its-entropy-decoder",),
    ),
    "TPC": DeviceSpec(
        "tpc-entropy-decoder",
        "o2flow.devices.ctf.decoders:TpcEntropyDecoder",
        inputs=_encoded("TPC"),
        outputs=(COMPRESSED_FLAT, DataSpec("triggers", "TPC/TRIGGERWORDS/0")),
        options=_DECODER_OPTIONS,
        built_in=("tpc-entropy-decoder",),
    ),
}
