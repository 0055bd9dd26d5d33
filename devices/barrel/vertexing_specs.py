"""The declarations of the devices from tracks to AO2D.root. Commands import this, so it must not import numpy."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from o2flow.barrel.settings import OWN_PREFIXES, SHARED_PREFIXES, ChainSettings, Step, chain_settings
from o2flow.devices.barrel.data import AOD_ROWS, COLLISIONS, V0S, optional
from o2flow.devices.common.options import GPU_DEVICE, INPUT_DIR, OUTPUT_DIR, REPLAY_OPTIONS
from o2flow.devices.its.specs import CLUSTERS, RECONSTRUCTION, TRACKER
from o2flow.errors import UserError
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, OptionSpec
from o2flow.machine import MAX_THREADS

OUTPUTS_OF = {Step.COLLISIONS: COLLISIONS, Step.V0S: V0S, Step.AOD: AOD_ROWS}
THREADS = OptionSpec("threads", "integer", "On a CPU.  [default: from the machine's cores]", minimum=1)
OPTION_OF = {
    Step.COLLISIONS: OptionSpec("skip", "flag", "Find no vertices. The tracks get their DCAs to the beam.", False),
    Step.V0S: OptionSpec("skip-v0s", "flag", "Find no V0s, as --vertexing-sources none does.", False),
    Step.AOD: OptionSpec(
        "enable-truncation", "integer", "1 cuts the numbers' last bits as O2 does; others keep them.", 1
    ),
}
_WHERE = replace(GPU_DEVICE, help="1 or cpu, 2 or cuda, 3 or hip.  [default: in the tracker's process, else cpu]")


def _named(specs: Iterable[DataSpec], bindings: Collection[str]) -> tuple[DataSpec, ...]:
    return tuple(spec for spec in specs if spec.binding in bindings)


_TRACKS = _named(
    RECONSTRUCTION, ("tracks", "track_clusters", "track_frames", "frame_flags", "bz", "frame_length", "frame_bias")
)
_CONDITIONS = {spec.binding: spec for spec in TRACKER.conditions}
_FOR_TRACKS_THAT_DO_NOT_TELL = (
    replace(_CONDITIONS["bz"], binding="field", optional=True, on_demand=True),
    replace(_CONDITIONS["alpide_param"], on_demand=True),
)


def _stage(name: str, step: Step, inputs: tuple[DataSpec, ...], *conditions: ConditionSpec) -> DeviceSpec:
    return DeviceSpec(
        name,
        "o2flow.devices.barrel.stage:StageDevice",
        inputs=(*_TRACKS, *inputs),
        outputs=OUTPUTS_OF[step],
        conditions=(*_FOR_TRACKS_THAT_DO_NOT_TELL, *conditions),
        options=(_WHERE, THREADS, OPTION_OF[step]),
        check_settings=f"{__name__}:check_stage_settings",
        key_prefixes=(*OWN_PREFIXES[step], *SHARED_PREFIXES),
        built_in=(name,),
    )


PRIMARY_VERTEXER = _stage("primary-vertexing", Step.COLLISIONS, (), _CONDITIONS["mean_vertex"])
SECONDARY_VERTEXER = _stage("secondary-vertexing", Step.V0S, COLLISIONS)
AOD_PRODUCER = _stage("aod-producer-workflow", Step.AOD, (*COLLISIONS, *V0S))
AOD_PRODUCER_WITHOUT_V0S = replace(
    _stage(AOD_PRODUCER.name, Step.AOD, COLLISIONS), built_in=("aod-producer-without-v0s",)
)
STAGES = (PRIMARY_VERTEXER, SECONDARY_VERTEXER, AOD_PRODUCER, AOD_PRODUCER_WITHOUT_V0S)


def _reader(name: str, code: str, outputs: tuple[DataSpec, ...], file: OptionSpec) -> DeviceSpec:
    options = (file, INPUT_DIR, *REPLAY_OPTIONS)
    return DeviceSpec(
        name, f"o2flow.devices.{code}", outputs=outputs, options=options, built_in=(name,), is_fallback=True
    )


def _vertex_writer(name: str, code: str, inputs: tuple[DataSpec, ...], file_name: str) -> DeviceSpec:
    return DeviceSpec(
        name,
        f"o2flow.devices.barrel.vertex_files:{code}",
        inputs=inputs,
        options=(OptionSpec("outfile", "text", "The file of the vertices.", file_name), OUTPUT_DIR),
        built_in=(name,),
        obeys_root_layout=True,
        has_file_per_lane=True,
    )


_PRIMARY_FILE, _SECONDARY_FILE = "o2_primary_vertex.root", "o2_secondary_vertex.root"
TRACK_READER = _reader(
    "its-track-reader",
    "its.track_reader:TrackReader",
    RECONSTRUCTION,
    OptionSpec("its-tracks-infile", "text", "The track file, of o2flow or O2.", "o2trac_its.root"),
)
PRIMARY_READER = _reader(
    "primary-vertex-reader",
    "barrel.vertex_files:PrimaryVertexReader",
    COLLISIONS,
    OptionSpec("primary-vertex-infile", "text", "The file of those tracks' primary vertices.", _PRIMARY_FILE),
)
SECONDARY_READER = _reader(
    "secondary-vertex-reader",
    "barrel.vertex_files:V0Reader",
    V0S,
    OptionSpec("secondary-vertex-infile", "text", "The file of their V0s.", _SECONDARY_FILE),
)
PRIMARY_WRITER = _vertex_writer(
    "primary-vertex-writer",
    "PrimaryVertexWriterDevice",
    (*COLLISIONS, *_named(RECONSTRUCTION, ["labels"])),
    _PRIMARY_FILE,
)
SECONDARY_WRITER = _vertex_writer("secondary-vertex-writer", "V0WriterDevice", (*V0S, COLLISIONS[0]), _SECONDARY_FILE)

# By option: the key of AO2D's metaData.
META_DATA = {
    "reco-pass": "RecoPassName",
    "anchor-prod": "AnchorProduction",
    "anchor-pass": "AnchorPassName",
    "lpmp-prod-tag": "LPMProductionTag",
    "created-by": "CreatedBy",
}
TRUTH = OptionSpec(
    "truth", "text", "For MC tables: a sample's folder, truth.npz or o2sim_Kine.root.  [default: beside the input]"
)
FOUND_TRUTH = "found-truth"  # The planner adds it to the writer's options.
# Only MC tables need these, so the planner takes them away where there is no truth.
FOR_MC_TABLES = optional(*RECONSTRUCTION, *_named(CLUSTERS, ("compact", "patterns", "frames", "layer_starts")))
AOD_WRITER = DeviceSpec(
    "internal-dpl-aod-writer",
    "o2flow.devices.barrel.aod_writer:AodWriterDevice",
    inputs=(*AOD_ROWS, *FOR_MC_TABLES),
    options=(
        OptionSpec("aod-writer-resfile", "text", "The file's name, without its .root.", "AO2D"),
        OUTPUT_DIR,
        OptionSpec("aod-writer-resdir", "text", "Its folder, within that directory.", "."),
        OptionSpec(
            "aod-writer-resmode",
            "text",
            "Only RECREATE replaces an older file. The others stop the run if there is one.",
            "RECREATE",
            ("RECREATE", "UPDATE", "NEW", "CREATE"),
        ),
        OptionSpec("run-number", "integer", "In place of the timeframes' own; -1 for those.", -1, minimum=-1),
        OptionSpec("aod-timeframe-id", "integer", "The number of the first DF_; -1 for O2's rule.", -1, minimum=-1),
        *(OptionSpec(name, "text", f"The metaData's {key}.") for name, key in META_DATA.items()),
        TRUTH,
        OptionSpec("reco-mctracks-only", "integer", "0 keeps all particles of O2's transport in the MC tables.", 1),
    ),
    check_settings=f"{__name__}:check_aod_numbers",
    built_in=("aod-writer",),
    has_file_per_lane=True,
)
DEVICES = (*STAGES, TRACK_READER, PRIMARY_READER, SECONDARY_READER, PRIMARY_WRITER, SECONDARY_WRITER, AOD_WRITER)


def steps_of(device: DeviceSpec) -> list[Step]:
    """Those whose outputs a stage or a tracker has."""
    return [step for step, outputs in OUTPUTS_OF.items() if outputs[0] in device.outputs]


def stage_settings(steps: Collection[Step], options: Mapping[str, Any], key_values: Mapping[str, str]) -> ChainSettings:
    finding_none = [step for step in (Step.COLLISIONS, Step.V0S) if options.get(OPTION_OF[step].name)]
    return chain_settings(steps, key_values, None, finding_none, options.get(OPTION_OF[Step.AOD].name, 1) == 1)


def check_stage_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    if (options[THREADS.name] or 1) > MAX_THREADS:
        raise UserError(f"--{THREADS.name} must be from 1 to {MAX_THREADS}, not {options[THREADS.name]}")
    return stage_settings(list(Step), options, key_values).ignored_keys


def check_aod_numbers(options: Mapping[str, Any], _: Mapping[str, str]) -> tuple[str, ...]:
    for name, bits in (("run-number", 31), ("aod-timeframe-id", 63)):
        if options[name] >= 2**bits:
            raise UserError(f"--{name} must be below 2^{bits}, not {options[name]}")
    return ()
