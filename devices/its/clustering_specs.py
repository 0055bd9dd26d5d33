"""The declarations of the devices around the ITS clusterer. Every command of a pipe imports this, so no numpy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from o2flow.devices.common.options import GPU_DEVICE, INPUT_DIR, OUTPUT_DIR, REPLAY_OPTIONS
from o2flow.devices.its.specs import CLUSTERS, DICTIONARY, FRAME_LAYERS, TOPOLOGIES
from o2flow.framework.declaring.specs import ConditionSpec, DataSpec, DeviceSpec, OptionSpec

# The bindings are the fields of Digits.
_PIXELS = (
    DataSpec("digits", "ITS/DIGITS/0"),
    DataSpec("frames", "ITS/DIGITSROF/0"),
    DataSpec("layer_starts", "ITS/DIGITROFLAYERS/0", optional=True),
)
DIGITS = (
    *_PIXELS,
    DataSpec("labels", "ITS/DIGITSMCTR/0", optional=True),
    DataSpec("first_label", "ITS/DIGITSMCTR/1", optional=True),
    DataSpec("event_frames", "ITS/DIGITSMC2ROF/0", optional=True),
)
# A decoder that only the clusterer listens to sends its stored clusters as the digits, and their patterns with this.
_PATTERNS = DataSpec("patterns", "ITS/DIGITS/1", optional=True)

NOISE_MAP = ConditionSpec("noise_map", "ITS/Calib/NoiseMap")

IGNORE_DICTIONARY = OptionSpec(
    "ignore-cluster-dictionary", "flag", "Give each new cluster its own pattern, and no pattern ID.", False
)

DIGIT_READER = DeviceSpec(
    "its-digit-reader",
    "o2flow.devices.its.digit_reader:DigitReader",
    outputs=DIGITS,
    options=(OptionSpec("its-digit-infile", "text", "The digit file.", "itsdigits.root"), INPUT_DIR, *REPLAY_OPTIONS),
    built_in=("its-digit-reader",),
)

CLUSTERER = DeviceSpec(
    "its-clusterer",
    "o2flow.devices.its.clusterer:ClustererDevice",
    inputs=(*DIGITS, _PATTERNS),
    outputs=CLUSTERS,
    conditions=(
        DICTIONARY,
        ConditionSpec("parameters", "ITS/Config/ClustererParam", optional=True),
        ConditionSpec("readout", "ITS/Config/AlpideParam", optional=True),
    ),
    options=(
        replace(GPU_DEVICE, default="cpu"),
        OptionSpec("nthreads", "integer", "The clusterer's CPU threads; by default the lane's cores.", minimum=1),
        IGNORE_DICTIONARY,
    ),
    check_settings=f"{__name__}:check_clusterer_settings",
    key_prefixes=("ITSClustererParam.", "ITSAlpideParam."),
    built_in=("its-clusterer",),
)

CLUSTER_WRITER = DeviceSpec(
    "its-cluster-writer",
    "o2flow.devices.its.cluster_writer:ClusterWriterDevice",
    inputs=CLUSTERS,
    conditions=(TOPOLOGIES,),
    options=(
        OptionSpec("outfile", "text", "The cluster file.", "o2clus_its.root"),
        OptionSpec("treename", "text", "The name of its tree.", "o2sim"),
        OUTPUT_DIR,
    ),
    built_in=("its-cluster-writer",),
    obeys_root_layout=True,
    has_file_per_lane=True,
)


def decoder_outputs(digits: bool) -> tuple[DataSpec, ...]:
    return (*_PIXELS, _PATTERNS) if digits else (*(spec for spec in CLUSTERS if not spec.optional), FRAME_LAYERS)


def decoder_conditions(digits: bool, masks_noise: bool) -> tuple[ConditionSpec, ...]:
    return (DICTIONARY,) * (digits or masks_noise) + (NOISE_MAP,) * masks_noise


def check_clusterer_settings(_: Mapping[str, Any], key_values: Mapping[str, str]) -> tuple[str, ...]:
    from o2flow.its.clustering.settings import check_keys

    return check_keys(key_values)
