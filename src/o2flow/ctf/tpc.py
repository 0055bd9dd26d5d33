"""The TPC's 26 columns, to and from O2's flat message of compressed clusters and its trigger records."""

from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.ctf.blocks import Coder, Refusal, naming
from o2flow.ctf.codec import Arrays, CheckedColumn, Codec, Joint, check_sum, running_sums, shapes_of
from o2flow.ctf.column_encoder import Source
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Column, Encoded, Layout, Share
from o2flow.ctf.long_columns import LongColumns, suits_a_gpu
from o2flow.ctf.tpc_on_gpu import HalfDecoded
from o2flow.errors import FormatError
from o2flow.tpc.codec.compressed import CompressedArrays, CompressedClusters
from o2flow.tpc.codec.conditions import NOT_RECORDED
from o2flow.tpc.codec.header import ARRAYS, FIELDS, Header
from o2flow.tpc.triggers import NO_TRIGGERS, TRIGGER

_TRIGGER_COLUMNS = (
    Column("orbitInc", "i4", "nTriggers"),
    Column("bcInc", "i2", "nTriggers"),
    Column("type", "u1", "nTriggers"),
)
TPC = Layout(
    "TPC",
    FIELDS | {"flags": "u4", "firstOrbitTrig": "u4", "nTriggers": "u2"},
    (*(Column(name, *array) for name, array in ARRAYS.items()), *_TRIGGER_COLUMNS),
    defaults={"solenoidBz": NOT_RECORDED, "maxTimeBin": NOT_RECORDED, "firstOrbitTrig": 0, "nTriggers": 0},
    older_slots=len(ARRAYS),
)

LEAST_FOR_GPU = 2**15  # values: the host has decoded a shorter column before its kernels are launched

_HAS_JOINTS = 1
_JOINTS = {
    "qTotA": Joint("qMaxA", "u4", 10),
    "qTotU": Joint("qMaxU", "u4", 10),
    "rowDiffA": Joint("sliceLegDiffA", "u2", 7),
    "sigmaPadA": Joint("sigmaTimeA", "u2", 8),
    "sigmaPadU": Joint("sigmaTimeU", "u2", 8),
}
_TOTALS = {"nTrackClusters": "nAttachedClusters", "nSliceRowClusters": "nUnattachedClusters"}
_VALID, _BC_BITS, _TYPE_MASK = 0x8000, 12, 7
_MOST_TRIGGERS = np.iinfo(TPC.fields["nTriggers"]).max

_Columns = dict[str, CheckedColumn]
_Compressed = TypeVar("_Compressed", bound=CompressedArrays)


class TpcTimeframe(NamedTuple):
    compressed: CompressedClusters
    triggers: NDArray[Any] = NO_TRIGGERS


class TpcDecoder:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec

    def decode(self, share: Share, take_memory: TakeMemory, dictionary: Dictionary | None = None) -> TpcTimeframe:
        header, columns, counts, triggers = self._open(share, dictionary)
        return TpcTimeframe(self._fill(CompressedClusters.unfilled(header, take_memory), columns, counts), triggers)

    def decode_for_gpu(
        self, share: Share, take_memory: TakeMemory, dictionary: Dictionary | None = None, least: int = LEAST_FOR_GPU
    ) -> tuple[CompressedClusters | HalfDecoded, NDArray[Any]]:
        """Leaves the columns of the clusters coded that have at least so many values. Also returns the triggers."""
        header, columns, counts, triggers = self._open(share, dictionary)
        long = [
            columns.pop(name)
            for name, column in list(columns.items())
            if ARRAYS[name][1] != "nTracks" and column.decoder.metadata.length >= least and suits_a_gpu(column)
        ]
        if not long:
            return self._fill(CompressedClusters.unfilled(header, take_memory), columns, counts), triggers
        half = HalfDecoded.unfilled(header, LongColumns.of(long, share.words), take_memory)
        self._fill(CompressedArrays(header, half.arrays), columns, counts)
        return half, triggers

    def _open(self, share: Share, dictionary: Dictionary | None) -> tuple[Header, _Columns, Arrays, NDArray[Any]]:
        """Decodes the counts and the triggers, which are short, and gives the other columns."""
        (encoded,) = share.parts
        codec, fields = self._codec, encoded.fields
        if fields["flags"] & ~_HAS_JOINTS:
            raise Refusal(
                f"header: its flags are {fields['flags']:#x}, and o2flow knows only the one for joint columns"
            )
        columns = codec.check(encoded, _JOINTS if fields["flags"] else {}, dictionary)
        with naming("header"):
            header = Header.from_fields(fields)
        short = [*(column for column in TPC.columns if column.name in _TOTALS), *_TRIGGER_COLUMNS]
        arrays = {name: np.empty(*shape) for name, shape in shapes_of(encoded, short).items()}
        codec.decode([columns.pop(name) for name in arrays], arrays)
        for name, counter in _TOTALS.items():  # They vouch for the length of all others.
            check_sum(encoded, arrays, name, counter)
        return header, columns, arrays, _triggers(fields["firstOrbitTrig"], arrays)

    def _fill(self, compressed: _Compressed, columns: _Columns, counts: Arrays) -> _Compressed:
        for name in _TOTALS:
            compressed.arrays[name][:] = counts[name]
        self._codec.decode(columns.values(), compressed.arrays)
        with naming("column", " "):
            compressed.check()
        return compressed


def _triggers(first_orbit: int, arrays: Arrays) -> NDArray[Any]:
    """O2's encoder may step from a bc of an earlier orbit. That sum is wrong, and is cut to its bits as O2 cuts it."""
    opens_orbit, most = arrays["orbitInc"] != 0, TRIGGER["words"].shape[0]
    opens_orbit[:1] = True
    bcs = running_sums(arrays["bcInc"], opens_orbit) % 2**_BC_BITS
    places = (running_sums(np.ones(len(opens_orbit), int), opens_orbit) - 1) % most
    opens_record = places == 0
    triggers = np.zeros(opens_record.sum(), TRIGGER)
    triggers["orbit"] = (first_orbit + np.cumsum(arrays["orbitInc"][opens_record], dtype=np.int64)) % 2**32
    types = arrays["type"].astype(np.int64) & _TYPE_MASK
    triggers["words"][np.cumsum(opens_record) - 1, places] = _VALID | types << _BC_BITS | bcs
    return triggers


def unjoinable(compressed: CompressedClusters) -> str | None:
    """Why joint columns cannot hold these clusters."""
    for name, (second, _, bits) in _JOINTS.items():
        values = compressed.arrays[second]
        if bits < 8 * values.itemsize and (most := int(values.max(initial=0))) >> bits:
            return f"{second} has the value {most}, and beside {name} there is room for {bits} bits"
    return None


def _trigger_columns(triggers: NDArray[Any]) -> tuple[int, dict[str, NDArray[Any]]]:
    """Also the first orbit. Records that would come back changed are refused."""
    records, places = np.nonzero(triggers["words"] & _VALID)
    if len(records) > _MOST_TRIGGERS:
        raise FormatError(f"it has {len(records)} triggers, and a CTF holds at most {_MOST_TRIGGERS}")
    words, orbits = triggers["words"][records, places], triggers["orbit"][records].astype(np.int64)
    bcs, orbit_steps = (words % 2**_BC_BITS).astype(np.int64), np.diff(orbits, prepend=orbits[:1])
    values = orbit_steps, np.where(orbit_steps, bcs, np.diff(bcs, prepend=0)), words >> _BC_BITS & _TYPE_MASK
    is_valid = triggers["words"] >= _VALID
    is_wrong = ~is_valid[:, 0] | (np.logical_and.accumulate(is_valid, axis=1) != (triggers["words"] != 0)).any(axis=1)
    is_wrong[1:] |= triggers["orbit"][1:] == triggers["orbit"][:-1]  # O2's decoder would overrun a record.
    if is_wrong.any():
        raise FormatError(
            f"trigger record {is_wrong.argmax()} cannot be stored: a CTF holds one record for an orbit, "
            "with one or more valid words and then zeros"
        )
    columns = {name: array.astype(dtype) for (name, dtype, _), array in zip(_TRIGGER_COLUMNS, values, strict=True)}
    return int(orbits[:1].sum()), columns


def _sources(timeframe: TpcTimeframe, joins: bool) -> tuple[dict[str, Any], dict[str, Source]]:
    compressed, triggers = timeframe
    compressed.check()
    first_orbit, trigger_columns = _trigger_columns(triggers)
    sources = {name: Source(values) for name, values in (compressed.arrays | trigger_columns).items()}
    joins = joins and not unjoinable(compressed)
    for name, (second, _, bits) in _JOINTS.items() if joins else ():
        low = compressed.arrays[second]
        sources[name], sources[second] = Source(compressed.arrays[name], low, bits), Source(low[:0])
    fields = {"flags": _HAS_JOINTS * joins, "firstOrbitTrig": first_orbit, "nTriggers": len(trigger_columns["type"])}
    return compressed.header.fields() | fields, sources


def tpc_columns(timeframe: TpcTimeframe, joins: bool = True) -> tuple[dict[str, Any], dict[str, NDArray[Any]]]:
    """The header's fields and the columns."""
    fields, sources = _sources(timeframe, joins)
    return fields, {name: source.values() for name, source in sources.items()}


def encode_tpc(
    codec: Codec,
    timeframe: TpcTimeframe,
    joins: bool = True,
    coder: Coder = Coder.ANS_1_0,
    dictionary: Dictionary | None = None,
    take_memory: TakeMemory = mapped_bytes,
) -> Encoded:
    """Columns are stored apart if they are `unjoinable`, and the header's flags then say so."""
    return codec.encode(TPC, *_sources(timeframe, joins), coder, dictionary, take_memory)
