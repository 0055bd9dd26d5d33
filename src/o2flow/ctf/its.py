"""The ITS's ten columns, to and from compact clusters, patterns and frames."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import dtype_of, enumerators
from o2flow.compute.host_memory import HostBuffer, TakeMemory, mapped_bytes, take_arrays
from o2flow.configs.loader import load_detector
from o2flow.ctf.blocks import Coder, naming
from o2flow.ctf.codec import Arrays, Codec, check_sum, running_sums, shapes_of
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Column, Encoded, Fields, Layout, Share, Staggered
from o2flow.errors import FormatError
from o2flow.its.records import (
    CHIP_COLUMNS,
    CHIP_ROWS,
    COMPACT_CLUSTER,
    FRAME,
    MAX_CLUSTERS,
    MAX_FRAMES,
    MAX_PATTERN_BYTES,
    NO_TOPOLOGY,
    Clusters,
    Records,
    cluster_fields,
    with_ranges,
)
from o2flow.its.staggered import join_layers
from o2flow.messages.table import Table, pitch_for

_FRAME_COLUMNS = (
    Column("firstChipROF", "u2", "nROFs"),
    Column("bcIncROF", "i2", "nROFs"),
    Column("orbitIncROF", "i4", "nROFs"),
    Column("nclusROF", "u4", "nROFs"),
)
_CLUSTER_COLUMNS = (
    Column("chipInc", "i2", "nChips"),
    Column("chipMul", "u2", "nChips"),
    Column("row", "u2", "nClusters"),
    Column("colInc", "i2", "nClusters"),
    Column("pattID", "u2", "nClusters"),
)
_PATTERNS = Column("pattMap", "u1", "nPatternBytes")
ITS = Layout(
    "ITS",
    {"nROFs": "u4", "nClusters": "u4", "nChips": "u4", "nPatternBytes": "u4", "firstOrbit": "u4", "firstBC": "u2"},
    (*_FRAME_COLUMNS, *_CLUSTER_COLUMNS, _PATTERNS),
    layers=7,
)

_LIMITS = {"nROFs": MAX_FRAMES, "nClusters": MAX_CLUSTERS, "nPatternBytes": MAX_PATTERN_BYTES}
_LONGEST_RUN = 2**16 - 1
# By the enum ClusterFault.
_FAULTS = {
    "run leaves frame": "column chipMul: a run reaches {value} clusters beyond readout frame {frame}",
    "bad chip": "columns firstChipROF and chipInc: readout frame {frame} has chip {value}, "
    "and the ITS has {chips} chips",
    "bad column": "column colInc: readout frame {frame} has pixel column {value}, and a chip has {columns} columns",
}
# The members of the struct ItsColumns.
_MEMBERS = {"first_chips": "firstChipROF", "frame_sizes": "nclusROF", "chip_steps": "chipInc", "run_lengths": "chipMul"}
_MEMBERS |= {"rows": "row", "column_steps": "colInc", "pattern_ids": "pattID"}


class ItsDecoder:
    def __init__(self, codec: Codec) -> None:
        self._codec, self._scratch = codec, HostBuffer()
        self._chips = sum(layer.chips for layer in load_detector().layers)

    def decode(self, encoded: Share, take_memory: TakeMemory, dictionary: Dictionary | None = None) -> Clusters:
        if isinstance(encoded, Staggered):
            return self._decode_layers(encoded.parts, take_memory, dictionary)
        codec, fields = self._codec, encoded.fields
        columns = codec.check(encoded, {}, dictionary)
        _check_counters(fields)
        arrays = {name: np.empty(*shape) for name, shape in shapes_of(encoded, _FRAME_COLUMNS).items()}
        codec.decode([columns.pop(name) for name in arrays], arrays)
        check_sum(encoded, arrays, "nclusROF", "nClusters")

        outputs = shapes_of(encoded, [_PATTERNS]) | {"compact": (pitch_for(fields["nClusters"]), COMPACT_CLUSTER)}
        arrays |= take_arrays(take_memory, outputs)
        arrays |= take_arrays(self._scratch.take, shapes_of(encoded, _CLUSTER_COLUMNS))
        codec.decode(columns.values(), arrays)
        check_sum(encoded, arrays, "chipMul", "nClusters")
        _check_ranges(arrays)
        compact = Table.empty(fields["nClusters"], COMPACT_CLUSTER, lambda _: arrays["compact"].view(np.uint8))
        self._assemble(arrays, compact)
        return Clusters(compact, arrays["pattMap"], _frames(fields, arrays))

    def _decode_layers(
        self, parts: tuple[Encoded, ...], take_memory: TakeMemory, dictionary: Dictionary | None
    ) -> Clusters:
        _check_counters({name: sum(part.fields[name] for part in parts) for name in ITS.fields})
        layers = []
        for number, part in enumerate(parts):
            with naming(f"layer {number}", ", "):
                layers.append(self.decode(part, mapped_bytes, dictionary))
        return join_layers(layers)

    def _assemble(self, arrays: Arrays, compact: Table) -> None:
        backend = self._codec.backend
        marks = np.zeros(arrays["nclusROF"].max(initial=0), dtype_of("ctf::Place"))
        findings = np.zeros(1, dtype_of("ctf::ClusterFindings"))
        outputs = backend.stand_in(marks), compact.moved(backend.stand_in), backend.stand_in(findings)
        columns = {member: backend.lend(arrays[name]) for member, name in _MEMBERS.items()}
        backend.kernels("ctf").assemble_clusters(1, columns, self._chips, CHIP_COLUMNS, *outputs)
        fault, frame, value = findings[["fault", "frame", "value"]].item()
        if fault:
            text = _FAULTS[enumerators("ctf::ClusterFault")[fault]]
            raise FormatError(text.format(frame=frame, value=value, chips=self._chips, columns=CHIP_COLUMNS))


def _check_counters(fields: Fields) -> None:
    for name, _, counter in ITS.columns:
        if fields[counter] > (limit := _LIMITS.get(counter, fields["nClusters"])):
            raise FormatError(f"column {name}: {counter} is {fields[counter]}, and may be at most {limit}")


def _check_ranges(arrays: Arrays) -> None:
    for name, limit in (("row", CHIP_ROWS), ("pattID", NO_TOPOLOGY + 1)):
        if (values := arrays[name]).max(initial=0) >= limit:
            index = values.argmax()
            raise FormatError(f"column {name}: value {index} is {values[index]}, and must be below {limit}")
    if arrays["chipMul"].min(initial=1) == 0:
        raise FormatError(f"column chipMul: value {arrays['chipMul'].argmin()} is 0, and a run has a cluster")


def _frames(fields: Fields, arrays: Arrays) -> Records:
    orbit_steps, frames = arrays["orbitIncROF"], np.zeros(fields["nROFs"], FRAME)
    is_in_first_orbit = np.cumsum(orbit_steps != 0) == 0
    frames["orbit"] = (fields["firstOrbit"] + np.cumsum(orbit_steps, dtype=np.int64)) % 2**32
    frames["bc"] = (running_sums(arrays["bcIncROF"], orbit_steps != 0) + fields["firstBC"] * is_in_first_orbit) % 2**16
    return with_ranges(frames, arrays["nclusROF"].astype(np.int32))


def its_columns(clusters: Clusters) -> tuple[dict[str, int], dict[str, NDArray[Any]]]:
    """The header's fields and the columns. The frames must list the clusters in their order."""
    frames, chips = clusters.frames, clusters.compact["chip"].astype(np.int32)
    rows, pixel_columns, pattern_ids = cluster_fields(clusters.compact["data"])
    is_filled = frames["count"] > 0
    frame_starts = frames["first"][is_filled]
    opens_run = np.diff(chips, prepend=-1) != 0
    opens_run[frame_starts] = True
    opens_run |= (running_sums(np.ones(len(chips), int), opens_run) - 1) % _LONGEST_RUN == 0
    run_starts = np.flatnonzero(opens_run)
    chip_steps, first_chips = np.diff(chips, prepend=0), np.zeros(len(frames), int)
    chip_steps[frame_starts], first_chips[is_filled] = 0, chips[frame_starts]
    orbits, bcs, pixel_columns = (values.astype(np.int64) for values in (frames["orbit"], frames["bc"], pixel_columns))
    orbit_steps = np.diff(orbits, prepend=orbits[:1])
    values = (
        *(first_chips, np.where(orbit_steps, bcs, np.diff(bcs, prepend=bcs[:1])), orbit_steps, frames["count"]),
        *(chip_steps[run_starts], np.diff(run_starts, append=len(chips)), rows),
        *(np.where(opens_run, pixel_columns, np.diff(pixel_columns, prepend=0)), pattern_ids, clusters.patterns),
    )
    columns = {name: array.astype(dtype) for (name, dtype, _), array in zip(ITS.columns, values, strict=True)}
    fields = {counter: len(columns[name]) for name, _, counter in ITS.columns}
    return fields | {"firstOrbit": int(orbits[:1].sum()), "firstBC": int(bcs[:1].sum())}, columns


def encode_its(
    codec: Codec, clusters: Clusters, coder: Coder = Coder.ANS_1_0, dictionary: Dictionary | None = None
) -> Encoded:
    return codec.encode(ITS, *its_columns(clusters), coder, dictionary)
