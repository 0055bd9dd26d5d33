"""The declarations of the entropy encoders. Every command of a pipe imports this, so it must not import numpy."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from o2flow.devices.ctf.specs import encoded_messages
from o2flow.devices.its.specs import CLUSTERS, FRAME_LAYERS, TOPOLOGIES
from o2flow.devices.tpc.specs import COMPRESSED, COMPRESSED_FLAT, ENCODER, TRIGGERS
from o2flow.errors import NotSupportedError
from o2flow.framework.declaring.specs import DeviceSpec, OptionSpec

SEPARATE_COLUMNS = OptionSpec("no-ctf-columns-combining", "flag", "Store each of the TPC's arrays apart.", False)

_OPTIONS = (
    OptionSpec("encoder-threads", "integer", "Columns to encode at a time; by default the lane's cores.", minimum=1),
    OptionSpec("ans-version", "text", "The coder's version. Only this one is written.", "1.0"),
    OptionSpec("ctf-dict", "text", "An external dictionary. Each block gets its own table instead.", "none"),
)
_WRITTEN = {"ans-version": ("1.0", "1"), "ctf-dict": ("none",)}


def check_format(options: Mapping[str, Any], _: Mapping[str, str]) -> tuple[str, ...]:
    if refused := [f"--{name} {options[name]}" for name, values in _WRITTEN.items() if options[name] not in values]:
        raise NotSupportedError(
            f"{' with '.join(refused)} is not supported: o2flow writes ANS 1.0 with the tables in the blocks, "
            "as --ans-version 1.0 --ctf-dict none asks"
        )
    return ()


ITS_ENCODER = DeviceSpec(
    "its-entropy-encoder",
    "o2flow.devices.ctf.encoders:ItsEntropyEncoder",
    inputs=tuple(spec for spec in CLUSTERS if not spec.optional or spec == FRAME_LAYERS),
    outputs=encoded_messages("ITS"),
    conditions=(TOPOLOGIES,),
    options=_OPTIONS,
    check_settings=f"{__name__}:check_format",
    built_in=("its-entropy-encoder",),
)
TPC_ENCODER = DeviceSpec(
    "tpc-entropy-encoder",
    "o2flow.devices.ctf.encoders:TpcEntropyEncoder",
    inputs=(COMPRESSED, TRIGGERS),
    outputs=encoded_messages("TPC"),
    options=(*_OPTIONS, SEPARATE_COLUMNS),
    check_settings=f"{__name__}:check_format",
    built_in=("tpc-entropy-encoder",),
)
FLAT_TPC_ENCODER = replace(TPC_ENCODER, inputs=(COMPRESSED_FLAT, TRIGGERS), built_in=("tpc-entropy-encoder-flat",))
FLAT_CLUSTER_ENCODER = replace(ENCODER, outputs=(COMPRESSED_FLAT,), built_in=("tpc-cluster-encoder-flat",))

ENCODERS = (ITS_ENCODER, TPC_ENCODER, FLAT_TPC_ENCODER, FLAT_CLUSTER_ENCODER)
