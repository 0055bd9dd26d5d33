"""The ITS's ten columns, to and from compact clusters, patterns and frames."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import dtype_of, enumerators
from o2flow.compute.host_memory import HostBuffer, TakeMemory, mapped_bytes, take_arrays
from o2flow.configs.loader import load_detector
from o2flow.ctf.blocks import WORD, Coder, naming
from o2flow.ctf.codec import Arrays, Codec, check_sum, running_sums, shapes_of
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Column, Encoded, Fields, Layout, Share, Staggered, share_of
from o2flow.errors import FormatError
from o2flow.its.records import (
    CHIP_COLUMNS,
    CHIP_ROWS,
    COMPACT_CLUSTER,
    FRAME,
    ITS_CHIPS,
    MAX_CLUSTERS,
    MAX_FRAMES,
    MAX_PATTERN_BYTES,
    NO_TOPOLOGY,
    Clusters,
    Records,
    misplaced_frames,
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
_STORED_BITS = 30  # of a cluster's word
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


class ItsEncoder:
    """What a CTF cannot hold, or would give back changed, is refused."""

    def __init__(self, codec: Codec) -> None:
        self._codec, self._scratch = codec, HostBuffer()

    def encode(self, clusters: Clusters, take_memory: TakeMemory) -> Encoded:
        return self._codec.encode(ITS, *self.columns_of(clusters), take_memory=take_memory)

    def encode_layers(self, layers: Sequence[Clusters], take_memory: TakeMemory) -> Share:
        parts = []
        for number, layer in enumerate(layers):
            with naming(f"layer {number}"):
                parts.append(self.encode(layer, mapped_bytes))
        words = take_memory(sum(part.words.nbytes for part in parts)).view(WORD)
        return share_of(parts, np.concatenate([part.words for part in parts], out=words))

    def columns_of(self, clusters: Clusters) -> tuple[dict[str, int], dict[str, NDArray[Any]]]:
        """The header's fields, and the columns, which last until the next call."""
        assert clusters.layer_starts is None
        frames, compact = clusters.frames, clusters.compact
        fields = {"nROFs": len(frames), "nClusters": len(compact), "nPatternBytes": len(clusters.patterns)}
        _check_counters(fields | {"nChips": 0})
        _check_frames(frames, len(compact))
        is_filled, first_chips = frames["count"] > 0, np.zeros(len(frames), np.uint16)
        first_chips[is_filled] = compact["chip"][frames["first"][is_filled]]
        orbits, bcs = frames["orbit"].astype(np.int64), frames["bc"].astype(np.int64)
        orbit_steps = np.diff(orbits, prepend=orbits[:1])
        values = first_chips, np.where(orbit_steps, bcs, np.diff(bcs, prepend=bcs[:1])), orbit_steps, frames["count"]
        columns = {name: array.astype(dtype) for (name, dtype, _), array in zip(_FRAME_COLUMNS, values, strict=True)}
        columns |= self._split(compact, columns["nclusROF"]) | {_PATTERNS.name: clusters.patterns}
        fields["nChips"] = len(columns["chipMul"])
        return fields | {"firstOrbit": int(orbits[:1].sum()), "firstBC": int(bcs[:1].sum())}, columns

    def _split(self, compact: Table, frame_sizes: NDArray[np.uint32]) -> dict[str, NDArray[Any]]:
        backend, findings = self._codec.backend, np.zeros(1, dtype_of("ctf::SplitFindings"))
        arrays = take_arrays(self._scratch.take, {name: (len(compact), dtype) for name, dtype, _ in _CLUSTER_COLUMNS})
        outputs = {member: backend.stand_in(arrays[name]) for member, name in _MEMBERS.items() if name in arrays}
        inputs = compact.rebased().moved(backend.lend), backend.lend(frame_sizes)
        backend.kernels("ctf").split_clusters(1, *inputs, outputs, backend.stand_in(findings))
        runs, highest_chip, bits_seen = findings.item()
        if highest_chip >= ITS_CHIPS:
            cluster = compact["chip"].argmax()
            raise FormatError(f"cluster {cluster} is on chip {highest_chip}, and the ITS has {ITS_CHIPS} chips")
        if bits_seen >> _STORED_BITS:
            cluster = compact["data"].argmax()
            bit = int(compact["data"][cluster]).bit_length() - 1
            raise FormatError(f"cluster {cluster} has bit {bit} of mData set, for which a CTF has no room")
        return arrays | {name: arrays[name][:runs] for name in ("chipInc", "chipMul")}


def _check_frames(frames: Records, clusters: int) -> None:
    first, count = frames["first"], frames["count"].astype(np.int64)
    rule = "a CTF holds only clusters that the frames list once each, and in their order"
    for frame in misplaced_frames(frames):
        raise FormatError(
            f"readout frame {frame} claims {count[frame]} clusters from number {first[frame]} on, "
            f"where number {count[:frame].sum()} is due: {rule}"
        )
    if count.sum() != clusters:
        raise FormatError(f"the readout frames list {count.sum()} clusters, but there are {clusters}: {rule}")
    if (bc := frames["bc"].max(initial=0)) >> 16:
        raise FormatError(f"readout frame {frames['bc'].argmax()} has the bc {bc}, and a CTF has 16 bits for it")


def its_columns(clusters: Clusters) -> tuple[dict[str, int], dict[str, NDArray[Any]]]:
    return ItsEncoder(Codec()).columns_of(clusters)


def encode_its(
    codec: Codec, clusters: Clusters, coder: Coder = Coder.ANS_1_0, dictionary: Dictionary | None = None
) -> Encoded:
    return codec.encode(ITS, *its_columns(clusters), coder, dictionary)
