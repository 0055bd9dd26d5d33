"""o2flow-primary-vertexing-workflow, o2flow-secondary-vertexing-workflow and o2flow-aod-producer-workflow"""

from o2flow.devices.barrel import vertexing_specs as specs
from o2flow.devices.command import workflow_command
from o2flow.errors import UserError, did_you_mean
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec
from o2flow.framework.declaring.typed import Typed

_OWN_SOURCE, _ALL, _NONE = "ITS", "all", "none"
# O2's sources, by the step that takes them from its list. It passes over the others.
_FOR_VERTICES = ["ITS", "ITS-TPC", "ITS-TPC-TRD", "ITS-TPC-TOF", "ITS-TPC-TRD-TOF"]
_FOR_V0S = [*_FOR_VERTICES, *["TPC", "TPC-TOF", "TPC-TRD", "TPC-TRD-TOF"]]
_FOR_ASSOCIATION = [*_FOR_V0S, *["MFT", "MCH", "MCH-MID", "MFT-MCH", "EMC", "PHS", "CPV", "FT0", "FV0", "FDD"]]
_FOR_TABLES = [*_FOR_ASSOCIATION, *["MID", "TRD", "ZDC", "CTP", "HMP"]]
_KNOWN = [*_FOR_TABLES, *["TOF", "MFT-MCH-MID", "ITSAB"]]

_NO_INPUT = OptionSpec(
    "disable-root-input", "flag", "Add no reader. One whose data the pipe makes is left out anyway.", False
)
_NO_OUTPUT = OptionSpec("disable-root-output", "flag", "Add no writer.", False)
_NO_V0S = OptionSpec("disable-secondary-vertices", "flag", "Leave the table of V0s empty.", False)
_VERTEXING_SOURCES, _MATCHING_SOURCES, _INFO_SOURCES = (
    OptionSpec(name, "text", f"O2's comma list. o2flow has only {_OWN_SOURCE}, and refuses the others.", _OWN_SOURCE)
    for name in ("vertexing-sources", "vertex-track-matching-sources", "info-sources")
)
_OF_O2S_WRITER = (
    OptionSpec("aod-writer-keep", "text", choices=("dangling",), refusal="all tables go whole into one file"),
    OptionSpec("aod-writer-json", "text", refusal="all tables go whole into one file"),
)


@workflow_command(
    [specs.PRIMARY_VERTEXER, specs.TRACK_READER, specs.PRIMARY_WRITER],
    (_VERTEXING_SOURCES, _MATCHING_SOURCES, _NO_INPUT, _NO_OUTPUT),
)
def primary(options: Typed) -> list[DeviceSpec]:
    """Find primary vertices, and each track's collision and DCA.

    The tracks come from an earlier command, or else from o2trac_its.root.

    Example:
        o2flow-sim --output-dir sample
        o2flow reco sample --write its-tracks
        o2flow-primary-vertexing-workflow --condition-backend file://sample/ccdb --run
    """
    if not _takes_its(options, _VERTEXING_SOURCES, _FOR_VERTICES):
        options["skip"] = True
    _require_its(options, _MATCHING_SOURCES, _FOR_ASSOCIATION)
    return _devices(options, [specs.TRACK_READER], specs.PRIMARY_VERTEXER, specs.PRIMARY_WRITER)


@workflow_command(
    [specs.SECONDARY_VERTEXER, specs.TRACK_READER, specs.PRIMARY_READER, specs.SECONDARY_WRITER],
    (_VERTEXING_SOURCES, _NO_INPUT, _NO_OUTPUT),
)
def secondary(options: Typed) -> list[DeviceSpec]:
    """Find V0s: the decays of K0S and Lambda, and photon conversions.

    Tracks and primary vertices come from earlier commands, or else from their files.

    Example:
        o2flow-sim --output-dir sample
        o2flow reco sample --write its-tracks
        o2flow-primary-vertexing-workflow --condition-backend file://sample/ccdb |
        o2flow-secondary-vertexing-workflow --run
    """
    if not _takes_its(options, _VERTEXING_SOURCES, _FOR_V0S):
        options["skip-v0s"] = True
    readers = [specs.TRACK_READER, specs.PRIMARY_READER]
    return _devices(options, readers, specs.SECONDARY_VERTEXER, specs.SECONDARY_WRITER)


@workflow_command(
    [specs.AOD_PRODUCER, specs.TRACK_READER, specs.PRIMARY_READER, specs.SECONDARY_READER, specs.AOD_WRITER],
    (_INFO_SOURCES, _NO_V0S, _NO_INPUT, _NO_OUTPUT, *_OF_O2S_WRITER),
)
def aod(options: Typed) -> list[DeviceSpec]:
    """Write AO2D.root, with MC tables if there is truth beside the input.

    Tracks, primary vertices and V0s come from earlier commands, or else from their files.

    Example:
        o2flow-sim --output-dir sample
        o2flow-its-cluster-reader-workflow --input-dir sample |
        o2flow-its-reco-workflow --clusters-from-upstream --condition-backend file://sample/ccdb |
        o2flow-primary-vertexing-workflow | o2flow-secondary-vertexing-workflow |
        o2flow-aod-producer-workflow --run
    """
    _require_its(options, _INFO_SOURCES, _FOR_TABLES)
    readers = [specs.TRACK_READER, specs.PRIMARY_READER]
    if options[_NO_V0S.name]:
        return _devices(options, readers, specs.AOD_PRODUCER_WITHOUT_V0S, specs.AOD_WRITER)
    return _devices(options, [*readers, specs.SECONDARY_READER], specs.AOD_PRODUCER, specs.AOD_WRITER)


def _devices(options: Typed, readers: list[DeviceSpec], stage: DeviceSpec, writer: DeviceSpec) -> list[DeviceSpec]:
    return [*readers * (not options[_NO_INPUT.name]), stage, *[writer] * (not options[_NO_OUTPUT.name])]


def _takes_its(options: Typed, option: OptionSpec, taken: list[str]) -> bool:
    """Results from the ITS alone must not pass for those of the sources that were asked for."""
    names = options[option.name].replace(",", " ").split()
    for name in (name for name in names if name not in (*_KNOWN, _ALL, _NONE)):
        raise UserError(f"--{option.name} has no source {name}.{did_you_mean(name, [*_KNOWN, _ALL, _NONE])}")
    if _NONE in names:
        return False
    if lacking := [name for name in names if name != _OWN_SOURCE and name in (*taken, _ALL)]:
        reason = f"o2flow has only the ITS's tracks, so give --{option.name} {_OWN_SOURCE}"
        options.refuse(f"--{option.name} {','.join(lacking)}", reason)
    return bool(lacking) or _OWN_SOURCE in names


def _require_its(options: Typed, option: OptionSpec, taken: list[str]) -> None:
    if not _takes_its(options, option, taken):
        options.refuse(f"--{option.name} {options[option.name]}", f"the sources must include {_OWN_SOURCE}")
