"""The declarations of the ITS devices. Every command of a pipe imports this, so it must not import numpy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from o2flow.devices.barrel.data import COLLISIONS, optional
from o2flow.devices.common.options import GPU_DEVICE, INPUT_DIR, OUTPUT_DIR, REPLAY_OPTIONS
from o2flow.errors import UserError
from o2flow.framework.declaring.key_values import keys_beginning
from o2flow.framework.declaring.specs import (
    ConditionSpec,
    DataSpec,
    DeviceSpec,
    Lookalike,
    OptionSpec,
)

if TYPE_CHECKING:
    from o2flow.its.settings import Settings

KEY_PREFIXES = ("ITS", "fastMultConfig", "mvbias")
_OVERRIDE_KEY = "ITSCATrackerParam.overrideBeamEstimation"

# The bindings are the fields of Clusters, Reconstruction and Annotations.
FRAME_LAYERS = DataSpec("layer_starts", "ITS/ROFLAYERS/0", optional=True)
CLUSTERS = (
    DataSpec("compact", "ITS/COMPCLUSTERS/0"),
    DataSpec("patterns", "ITS/PATTERNS/0"),
    DataSpec("frames", "ITS/CLUSTERSROF/0"),
    DataSpec("labels", "ITS/CLUSTERSMCTR/0", optional=True),
    DataSpec("first_label", "ITS/CLUSTERSMCTR/1", optional=True),
    FRAME_LAYERS,
    DataSpec("event_frames", "ITS/CLUSTERSMC2ROF/0", optional=True),
)
RECONSTRUCTION = (
    DataSpec("tracks", "ITS/TRACKS/0"),
    DataSpec("track_clusters", "ITS/TRACKCLSID/0"),
    DataSpec("track_frames", "ITS/ITSTrackROF/0"),
    DataSpec("vertices", "ITS/VERTICES/0"),
    DataSpec("vertex_frames", "ITS/VERTICESROF/0"),
    DataSpec("labels", "ITS/TRACKSMCTR/0", optional=True),
    DataSpec("frame_flags", "ITS/ROFFLAGS/0", optional=True),
    DataSpec("shares_clusters", "ITS/TRACKSSHARE/0", optional=True),
    DataSpec("vertex_is_upc", "ITS/VERTICESUPC/0", optional=True),
    DataSpec("vertex_labels", "ITS/VERTICESMCTR/0", optional=True),
    DataSpec("vertex_purities", "ITS/VERTICESMCPUR/0", optional=True),
    DataSpec("bz", "ITS/TRACKFIELD/0", optional=True),
    DataSpec("vertexing_modes", "ITS/ROFMODES/0", optional=True),
    DataSpec("frame_length", "ITS/ROFLENGTH/0", optional=True),
    DataSpec("frame_bias", "ITS/ROFBIAS/0", optional=True),
    DataSpec("labelled_layers", "ITS/TRACKSMCLAYERS/0", optional=True),
    DataSpec("event_frames", "ITS/ITSTrackMC2ROF/0", optional=True),
    DataSpec("layer_firsts", "ITS/LAYERFIRSTS/0", optional=True),
)

_FULL_GEOMETRY = Lookalike(
    "GLO/Config/GeometryAligned",
    "The snapshot has GLO/Config/GeometryAligned, a TGeoManager that only ROOT can read; "
    "o2flow needs the object ITS/Config/Geometry.",
)
DICTIONARY = ConditionSpec("dictionary", "ITS/Calib/ClusterDictionary")
# It says which clusters have a pattern in the stream, which only those need to know who part staggered layers.
TOPOLOGIES = replace(DICTIONARY, optional=True, on_demand=True)
_CONDITIONS = (
    ConditionSpec("bz", "GLO/Config/GRPMagField"),
    ConditionSpec("chips", "ITS/Config/Geometry", _FULL_GEOMETRY),
    DICTIONARY,
    ConditionSpec("mean_vertex", "GLO/Calib/MeanVertex", optional=True),
    ConditionSpec("beam_type", "GLO/Config/GRPLHCIF", optional=True),
    ConditionSpec("alpide_param", "ITS/Config/AlpideParam", optional=True),
    ConditionSpec("dead_map", "ITS/Calib/DeadMap", optional=True),
    ConditionSpec("time_dead_map", "ITS/Calib/TimeDeadMap", optional=True),
)

CLUSTER_READER = DeviceSpec(
    "its-cluster-reader",
    "o2flow.devices.its.cluster_reader:ClusterReader",
    outputs=CLUSTERS,
    options=(
        OptionSpec("its-cluster-infile", "text", "The cluster file.", "o2clus_its.root"),
        INPUT_DIR,
        OptionSpec("with-mc", "flag", "Fail if the file has no MC labels.", False),
        OptionSpec("suppress-triggers-output", "flag", "No effect: the reader sends no triggers.", False),
        *REPLAY_OPTIONS,
    ),
    built_in=("its-cluster-reader",),
)

_TRACKING_OPTIONS = (
    OptionSpec("tracking-mode", "text", "sync (the default), async or cosmics."),
    OptionSpec(
        "beam-type",
        "text",
        "Selects the vertexer's cuts. By default the conditions tell, or else the data.",
        None,
        ("pp", "PbPb"),
    ),
    OptionSpec("ccdb-meanvertex-seed", "flag", f"The same as {_OVERRIDE_KEY}=true."),
)

# Under this name --gpu-device has no default, so that a run which asks for a GPU never lands on the CPU unnoticed.
GPU_TRACKER = DeviceSpec(
    "its-gpu-tracker",
    "o2flow.devices.its.tracker:TrackerDevice",
    inputs=CLUSTERS,
    outputs=RECONSTRUCTION,
    conditions=_CONDITIONS,
    options=(*_TRACKING_OPTIONS, GPU_DEVICE),
    check_settings="o2flow.devices.its.specs:check_tracker_settings",
    key_prefixes=KEY_PREFIXES,
    built_in=("its-gpu-tracker",),
)
TRACKER = replace(
    GPU_TRACKER,
    name="its-tracker",
    options=(*_TRACKING_OPTIONS, replace(GPU_DEVICE, default="cpu")),
    built_in=("its-tracker",),
)

TRACK_WRITER = DeviceSpec(
    "its-track-writer",
    "o2flow.devices.its.track_writer:TrackWriterDevice",
    inputs=(*RECONSTRUCTION, *optional(*COLLISIONS)),
    options=(
        OptionSpec("outfile", "text", "The track file.", "o2trac_its.root"),
        OUTPUT_DIR,
        OptionSpec("treename", "text", "The name of its tree.", "o2sim"),
    ),
    built_in=("its-track-writer",),
    obeys_root_layout=True,
    has_file_per_lane=True,
)


def tracker_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> "Settings":
    from o2flow.its.settings import make_settings  # the reader's command has no use for it

    keys = keys_beginning(KEY_PREFIXES, key_values)
    if not options["ccdb-meanvertex-seed"]:
        return make_settings(options["tracking-mode"], options["beam-type"], keys)
    settings = make_settings(options["tracking-mode"], options["beam-type"], {_OVERRIDE_KEY: "true", **keys})
    if not settings.vertexer.uses_mean_vertex:
        raise UserError(f"--ccdb-meanvertex-seed contradicts {_OVERRIDE_KEY}={keys[_OVERRIDE_KEY]}")
    return settings


def check_tracker_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    if options["gpu-device"] is None:
        raise UserError("--use-gpu-workflow needs --gpu-device: 2 or cuda, 3 or hip, or 1 or cpu to run without a GPU")
    return tracker_settings(options, key_values).ignored_keys
