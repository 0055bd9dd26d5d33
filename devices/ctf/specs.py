"""The declarations of the CTF devices. Every command of a pipe imports this, so it must not import numpy."""

from collections.abc import Sequence
from dataclasses import replace

from o2flow.ctf.detectors import DECODED
from o2flow.devices.common.options import REPLAY_OPTIONS
from o2flow.devices.its.clustering_specs import IGNORE_DICTIONARY, decoder_conditions, decoder_outputs
from o2flow.devices.tpc.specs import COMPRESSED_FLAT, TRIGGERS
from o2flow.framework.conditions.settings import ORBIT_RESET_SPEC
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, OptionSpec

FILE_REGEX = OptionSpec("ctf-file-regex", "text", "Which files of a directory are read.", r".*o2_ctf_run.+\.root$")
NO_COPY = "no-copy"
DEFAULT_REMOTE_REGEX = r"\w+://|/alice/data/"
FROM_CONDITIONS, NO_DICTIONARY = "ccdb", "none"
RUN_RECORD = ConditionSpec("run_record", "GLO/Config/GRPECS", optional=True, on_demand=True)
DICTIONARIES = {
    name: ConditionSpec("ctf_dictionary", f"{name}/Calib/CTFDictionaryTree", optional=True, on_demand=True)
    for name in DECODED
}
# They decide what the ITS's decoder declares, so they belong to the command.
ITS_DIGITS = OptionSpec("its-digits", "flag", "Turn the ITS's clusters back into digits, for the clusterer.", False)
MASK_NOISE = OptionSpec("mask-noise", "flag", "Take the noise map's pixels out of the ITS's clusters or digits.", False)

_SKIP_DAMAGED = OptionSpec("skip-damaged-tf", "flag", "Drop damaged timeframes and files, and list them.", False)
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
    OptionSpec(
        "fetch-failure-threshold",
        "number",
        "Drop the files that --copy-cmd fails on: up to this share of all, up to so many if negative, or any for 0.",
    ),
    _SKIP_DAMAGED,
    OptionSpec(
        "max-tf-per-file", "integer", "Only the first so many timeframes of each file; all if not positive.", -1
    ),
    OptionSpec(
        "impose-run-start-timstamp", "integer", "Time the timeframes from this time of orbit 0, in ms.", 0, minimum=0
    ),
    OptionSpec("ir-frames-files", "path", "A ROOT file with the ranges of bunch crossings that are selected."),
    OptionSpec("skip-skimmed-out-tf", "flag", "Leave out the timeframes that touch none of those ranges.", False),
    OptionSpec("run-time-span-file", "path", "Read only timeframes that touch a span of this list: RUN FROM TO."),
    OptionSpec("invert-irframe-selection", "flag", "Leave out the timeframes that do touch a range or span.", False),
)
_DECODER_OPTIONS = (
    OptionSpec("decoder-threads", "integer", "Columns to decode at a time; by default the lane's cores.", minimum=1),
    _SKIP_DAMAGED,
    OptionSpec(
        "ctf-dict", "text", "For CTFs that need an external dictionary: ccdb, none, or its file.", FROM_CONDITIONS
    ),
    OptionSpec("ans-version", "text", "Each file's own version counts.", choices=("compat", "0.1", "1.0", "1")),
)


def encoded_messages(detector: str, prefix: str = "", arguments: Sequence[str] = ()) -> tuple[DataSpec, ...]:
    """A number among a device's arguments is its --ctf-data-subspec, which O2 also counts in hundreds."""
    first = 100 * next((int(word) for word in arguments if word.isdecimal()), 0)
    return tuple(
        DataSpec(prefix + name, f"{detector}/CTFDATA/{number}")
        for number, name in enumerate(("words", "description"), first)
    )


def ctf_reader(*arguments: str) -> DeviceSpec:
    detectors = (word for word in arguments if not word.isdecimal())
    outputs = tuple(spec for detector in detectors for spec in encoded_messages(detector, f"{detector}_", arguments))
    return DeviceSpec(
        "ctf-reader",
        "o2flow.devices.ctf.reader:CtfReader",
        outputs=(*outputs, DataSpec("selected_frames", "CTF/SELIRFRAMES/0", optional=True)),
        conditions=(ORBIT_RESET_SPEC, RUN_RECORD),
        options=_READER_OPTIONS,
        built_in=("ctf-reader", *arguments),
    )


def its_decoder(*flags: str) -> DeviceSpec:
    """By the names of those of ITS_DIGITS and MASK_NOISE that are given."""
    digits, masks_noise = ITS_DIGITS.name in flags, MASK_NOISE.name in flags
    return DeviceSpec(
        "its-entropy-decoder",
        "o2flow.devices.ctf.decoders:ItsEntropyDecoder",
        inputs=encoded_messages("ITS", "", flags),
        outputs=decoder_outputs(digits),
        conditions=(*decoder_conditions(digits, masks_noise), DICTIONARIES["ITS"]),
        options=(*_DECODER_OPTIONS, IGNORE_DICTIONARY),
        built_in=("its-entropy-decoder", *flags),
    )


def tpc_decoder(*arguments: str) -> DeviceSpec:
    return DeviceSpec(
        "tpc-entropy-decoder",
        "o2flow.devices.ctf.decoders:TpcEntropyDecoder",
        inputs=encoded_messages("TPC", "", arguments),
        outputs=(COMPRESSED_FLAT, replace(TRIGGERS, optional=False)),
        conditions=(DICTIONARIES["TPC"],),
        options=_DECODER_OPTIONS,
        built_in=("tpc-entropy-decoder", *arguments),
    )


DECODERS = {"ITS": its_decoder(), "TPC": tpc_decoder()}
