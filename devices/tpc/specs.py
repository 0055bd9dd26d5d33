"""The declarations of the TPC devices. Every command of a pipe imports this, so it must not import numpy."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from o2flow.devices.common.options import (
    BACKENDS,
    GPU_DEVICE,
    INPUT_DIR,
    OUTPUT_DIR,
    REPLAY_OPTIONS,
)
from o2flow.devices.tpc import tracking_conditions_specs as drift
from o2flow.errors import UserError
from o2flow.framework.declaring.key_values import keys_beginning
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, OptionSpec
from o2flow.tpc.keys import (
    CUT_KEY,
    HOST_THREADS_KEY,
    MODES_KEY,
    NUMBER_KEY,
    OLD_TIME_KEY,
    STREAMS_KEY,
    SYNC_SIGNAL_PATH,
    THREADS_KEY,
    TIME_KEY,
    TRACKING_KEYS,
)
from o2flow.tpc.settings import Settings, make_settings, tracking_settings

KEY_PREFIXES = ("GPU_",)
TRACK_FILE_NAME, TRIGGER_FILE_NAME, NO_FILE = "tpctracks.root", "tpctriggers.root", "none"

# Both hold O2's flat message.
COMPRESSED = DataSpec("compressed", "TPC/COMPCLUSTERS/0")
COMPRESSED_FLAT = DataSpec("compressed", "TPC/COMPCLUSTERSFLAT/0")
# In its place, if a GPU decodes the long columns: their description, and their tables with the other columns.
LONG_COLUMNS = (
    DataSpec("long_columns", "TPC/LONGCOLUMNS/0", optional=True),
    DataSpec("short_columns", "TPC/SHORTCOLUMNS/0", optional=True),
)
MOST_HALF_DECODED = 10  # timeframes in flight: their streams take about ten times as long as all the rest
MOST_HALF_DECODED_FOR_TRACKING = 5  # and five times as long as decoding and tracking
CLUSTERS = (DataSpec("native", "TPC/CLUSTERNATIVE/36"), DataSpec("native_conditions", "TPC/CLUSTERSETUP/0"))
CLUSTER_LABELS = (  # as the ITS's: all labels, and where each cluster's begin
    DataSpec("native_labels", "TPC/CLNATIVEMCLBL/36", optional=True),
    DataSpec("native_first_label", "TPC/CLNATIVEMCFIRST/36", optional=True),
)
TRACKS = (
    DataSpec("tpc_tracks", "TPC/TRACKS/0"),  # a table of TRACK
    DataSpec("tpc_track_clusters", "TPC/CLUSREFS/0"),
    DataSpec("tpc_track_rows", "TPC/CLUSREFS/1"),
    DataSpec("tpc_row_counts", "TPC/ROWCOUNTS/0"),  # of the timeframe's clusters; empty from a track file of O2
    DataSpec("tpc_track_setup", "TPC/TRACKSETUP/0"),  # one TRACK_SETUP
    DataSpec("tpc_track_labels", "TPC/TRACKSMCLBL/0", optional=True),
)
TRIGGERS = DataSpec("triggers", "TPC/TRIGGERWORDS/0", optional=True)
# Those that a cluster file holds for the encoder. The bindings are the fields of Tracks.
_STORED_TRACKS = (
    DataSpec("q2pt", "TPC/TRACKQ2PT/0", optional=True),
    DataSpec("lengths", "TPC/TRACKLENGTHS/0", optional=True),
    DataSpec("clusters", "TPC/TRACKCLUSTERS/0", optional=True),
    DataSpec("legs", "TPC/TRACKLEGS/0", optional=True),
)

# One command has several readers and writers, so their default names are not those of the options.
_DEFAULT_NAMES = "[default: tpc-compclusters.root or tpc-native-clusters.root, by its type]"
_TREE_NAME = OptionSpec("treename", "text", "The name of the tree in ROOT files.", "tpcrec")
_READER_OPTIONS = (
    OptionSpec("infile", "text", f"The input: a ROOT file, or compressed clusters as .flat or .npz.  {_DEFAULT_NAMES}"),
    INPUT_DIR,
    _TREE_NAME,
    *(replace(option, aliases=("--nevents",)) if option.name == "max-tf" else option for option in REPLAY_OPTIONS),
)
_WRITER_OPTIONS = (
    OptionSpec(
        "outfile",
        "text",
        "The output: a ROOT file, or compressed clusters as .flat or .npz.  "
        f"[default: {TRACK_FILE_NAME}, tpc-compclusters.root or tpc-native-clusters.root, by its type]",
    ),
    OUTPUT_DIR,
    _TREE_NAME,
)
_BRANCH_NAME = OptionSpec(
    "clusterbranch",
    "text",
    "The branch in O2's layout, without its _0.  [default: TPCCompClusters or TPCClusterNative]",
)
_LABEL_BRANCH = OptionSpec("mcbranch", "text", "The same for the MC labels.  [default: TPCClusterNativeMCTruth]")
_TRIGGER_INFILE = OptionSpec(
    "trigger-infile", "text", f"Also read the triggers in this file beside the clusters, such as {TRIGGER_FILE_NAME}."
)
_TRIGGER_OUTFILE = OptionSpec(
    "trigger-outfile",
    "text",
    f"The triggers' file beside the decoded clusters, or {NO_FILE}.  [default: {TRIGGER_FILE_NAME} in O2's layout]",
)
VERIFY = OptionSpec("verify", "flag", "Decode on the CPU as well as on the GPU, and fail at any difference.", False)
ALLOW_DROPPED = OptionSpec(
    "allow-dropped-clusters",
    "flag",
    "Go on, as O2 does, if the track model drops more than one cluster in 10,000. Many others are then wrong.",
    False,
)
# Only data from before December 2022 needs the last two.
_DECODER_CONDITIONS = (
    ConditionSpec("tpc_sync_signal", SYNC_SIGNAL_PATH, optional=True, on_demand=True),
    ConditionSpec("tpc_field", "GLO/Config/GRPMagField", optional=True, on_demand=True),
    ConditionSpec("tpc_run", "GLO/Config/GRPECS", optional=True, on_demand=True),
)

COMPRESSED_READER = DeviceSpec(
    "tpc-compressed-cluster-reader",
    "o2flow.devices.tpc.readers:CompressedReader",
    outputs=(COMPRESSED,),
    options=(*_READER_OPTIONS, _BRANCH_NAME),
    built_in=("tpc-compressed-cluster-reader",),
)
CLUSTER_READER = DeviceSpec(
    "tpc-native-cluster-reader",
    "o2flow.devices.tpc.readers:ClusterReader",
    outputs=(*CLUSTERS, *_STORED_TRACKS, *CLUSTER_LABELS, TRIGGERS),
    options=(*_READER_OPTIONS, _BRANCH_NAME, _LABEL_BRANCH, _TRIGGER_INFILE),
    built_in=("tpc-native-cluster-reader",),
)

DECODER = DeviceSpec(
    "tpc-cluster-decoder",
    "o2flow.devices.tpc.decoder:DecoderDevice",
    inputs=(COMPRESSED,),
    outputs=CLUSTERS,
    conditions=_DECODER_CONDITIONS,
    options=(GPU_DEVICE, VERIFY, ALLOW_DROPPED),
    check_settings="o2flow.devices.tpc.specs:check_decoder_settings",
    key_prefixes=KEY_PREFIXES,
    built_in=("tpc-cluster-decoder",),
)
FLAT_DECODER = replace(DECODER, inputs=(COMPRESSED_FLAT,), built_in=("tpc-cluster-decoder-flat",))
ENCODER = DeviceSpec(
    "tpc-cluster-encoder",
    "o2flow.devices.tpc.encoder:EncoderDevice",
    inputs=(*CLUSTERS, *_STORED_TRACKS),
    outputs=(COMPRESSED,),
    options=(GPU_DEVICE,),
    check_settings="o2flow.devices.tpc.specs:check_encoder_settings",
    key_prefixes=KEY_PREFIXES,
    built_in=("tpc-cluster-encoder",),
)

TRACKER = DeviceSpec(
    "tpc-tracker",
    "o2flow.devices.tpc.tracker:TrackerDevice",
    inputs=(*CLUSTERS, *CLUSTER_LABELS),
    outputs=TRACKS,
    conditions=drift.CONDITIONS,
    options=(GPU_DEVICE, *drift.OPTIONS),
    check_settings="o2flow.devices.tpc.specs:check_tracker_settings",
    key_prefixes=(*KEY_PREFIXES, *drift.KEY_PREFIXES),
    built_in=("tpc-tracker",),
)
# As in O2, it hosts the decoder or the encoder that it needs.
DECODING_TRACKER = replace(
    TRACKER,
    inputs=DECODER.inputs,
    outputs=(*TRACKS, *CLUSTERS),
    conditions=tuple(dict.fromkeys((*TRACKER.conditions, *_DECODER_CONDITIONS))),
    options=(*TRACKER.options, VERIFY, ALLOW_DROPPED),
    built_in=("tpc-tracker-decoding",),
)
FLAT_DECODING_TRACKER = replace(DECODING_TRACKER, inputs=(COMPRESSED_FLAT,), built_in=("tpc-tracker-decoding-flat",))
ENCODING_TRACKER = replace(
    TRACKER,
    outputs=(*TRACKS, COMPRESSED),
    conditions=tuple(dict.fromkeys((*TRACKER.conditions, *_DECODER_CONDITIONS[1:]))),
    check_settings="o2flow.devices.tpc.specs:check_encoding_tracker_settings",
    built_in=("tpc-tracker-encoding",),
)
FLAT_ENCODING_TRACKER = replace(
    ENCODING_TRACKER, outputs=(*TRACKS, COMPRESSED_FLAT), built_in=("tpc-tracker-encoding-flat",)
)
TRACKERS = (TRACKER, DECODING_TRACKER, FLAT_DECODING_TRACKER, ENCODING_TRACKER, FLAT_ENCODING_TRACKER)

TRACK_READER = DeviceSpec(
    "tpc-track-reader",
    "o2flow.devices.tpc.track_files:TrackReader",
    outputs=TRACKS,
    options=(OptionSpec("infile", "text", "The track file.", TRACK_FILE_NAME), INPUT_DIR, _TREE_NAME, *REPLAY_OPTIONS),
    built_in=("tpc-track-reader",),
)
TRACK_WRITER = DeviceSpec(
    "tpc-track-writer",
    "o2flow.devices.tpc.track_files:TrackWriterDevice",
    inputs=TRACKS,
    options=_WRITER_OPTIONS,
    built_in=("tpc-track-writer",),
    obeys_root_layout=True,
    has_file_per_lane=True,
)
CLUSTER_WRITER = DeviceSpec(
    "tpc-native-cluster-writer",
    "o2flow.devices.tpc.writers:ClusterWriterDevice",
    inputs=(*CLUSTERS, *CLUSTER_LABELS, TRIGGERS),
    options=(*_WRITER_OPTIONS, _TRIGGER_OUTFILE),
    built_in=("tpc-native-cluster-writer",),
    obeys_root_layout=True,
    has_file_per_lane=True,
)
COMPRESSED_WRITER = DeviceSpec(
    "tpc-compcluster-writer",
    "o2flow.devices.tpc.writers:CompressedWriterDevice",
    inputs=(COMPRESSED,),
    options=_WRITER_OPTIONS,
    built_in=("tpc-compcluster-writer",),
    obeys_root_layout=True,
)
FLAT_WRITER = replace(COMPRESSED_WRITER, inputs=(COMPRESSED_FLAT,), built_in=("tpc-compcluster-writer-flat",))


def decodes(options: Mapping[str, Any]) -> bool:
    return VERIFY.name in options


def encodes(device: DeviceSpec) -> bool:
    return COMPRESSED in device.outputs or COMPRESSED_FLAT in device.outputs


def tracks(device: DeviceSpec) -> bool:
    return bool(device.inputs) and TRACKS[0] in device.outputs


def tpc_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> Settings:
    return make_settings(BACKENDS.get(options["gpu-device"]), keys_beginning(KEY_PREFIXES, key_values))


def check_codec_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    settings = tpc_settings(options, key_values)
    uses_threads = settings.backend == "cpu" or options.get(VERIFY.name)
    unused = {NUMBER_KEY: settings.backend == "cpu", STREAMS_KEY: True}
    unused |= {HOST_THREADS_KEY: not uses_threads, THREADS_KEY: not uses_threads or HOST_THREADS_KEY in key_values}
    return (*settings.ignored_keys, *(key for key in key_values if unused.get(key)))


def check_encoder_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    return (*check_codec_settings(options, key_values), *key_values.keys() & {CUT_KEY})


def check_decoder_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    if options.get(VERIFY.name):
        check_can_verify(tpc_settings(options, key_values).backend)
    return (*check_codec_settings(options, key_values), *key_values.keys() & {MODES_KEY})  # the data has its modes


def check_tracker_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    unused = () if decodes(options) else key_values.keys() & {TIME_KEY, OLD_TIME_KEY, CUT_KEY}
    return _with_tracker(options, key_values, (*check_decoder_settings(options, key_values), *unused))


def check_encoding_tracker_settings(options: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    return _with_tracker(options, key_values, check_encoder_settings(options, key_values))


def _with_tracker(options: Mapping[str, Any], key_values: Mapping[str, str], ignored: Iterable[str]) -> tuple[str, ...]:
    tracking_settings(key_values)
    return (*(key for key in ignored if key not in TRACKING_KEYS), *drift.check(options, key_values))


def check_can_verify(backend: str) -> None:
    if backend == "cpu":
        raise UserError("--verify compares a GPU with the CPU, so it needs --gpu-device cuda or hip")
