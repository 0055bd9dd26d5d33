"""Whole timeframes of the ITS and the TPC, to their columns and back."""

from dataclasses import replace

import msgpack
import numpy as np
import pytest
from ctf_inputs import CODEC, decode, dirty_memory, its_clusters, tpc_timeframe, with_flipped_bit, with_values
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.compute.cpu import usable_instructions
from o2flow.ctf import codec
from o2flow.ctf.blocks import EMPTY_BLOCK, Block, Metadata, Refusal, Storage, stream_metadata
from o2flow.ctf.encoded import Encoded, Staggered, description_of, from_messages, share_of
from o2flow.ctf.its import ITS, ItsDecoder, encode_its
from o2flow.ctf.tpc import TPC, TpcDecoder, encode_tpc, tpc_columns
from o2flow.errors import FormatError
from o2flow.tpc.codec.conditions import Conditions


def as_bytes(clusters):
    return {name: array.tobytes() for name, array in vars(clusters).items()}


@pytest.fixture(scope="module", params=usable_instructions())
def its_decoder(request):
    own = codec.Codec()
    own.backend.instructions = request.param
    return ItsDecoder(own)


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32), counts=st.lists(st.integers(0, 40), max_size=6), chips=st.sampled_from([1, 24120]))
def test_its_clusters_come_back(its_decoder, seed, counts, chips):
    clusters = its_clusters(seed, counts, chips)

    assert as_bytes(its_decoder.decode(encode_its(CODEC, clusters), dirty_memory)) == as_bytes(clusters)


def test_a_chip_may_have_more_clusters_than_a_run_holds():
    clusters = its_clusters(counts=[70_000], chips=1)
    encoded = encode_its(CODEC, clusters)

    assert encoded.fields["nChips"] == 2
    assert as_bytes(decode(encoded)) == as_bytes(clusters)


def test_its_columns_mean_what_the_rules_say():
    columns = [[5, 9, 20], [10, -4, 7], [0, 0, -2], [3, 0, 1], [99, -2, 99], [2, 1, 1]]
    columns += [[1, 2, 3, 511], [10, -3, 1023, 0], [0, 1, 2, 2047], [8]]
    arrays = {each.name: np.array(values, each.dtype) for values, each in zip(columns, ITS.columns, strict=True)}
    fields = {"nROFs": 3, "nChips": 3, "nClusters": 4, "nPatternBytes": 1, "firstOrbit": 1, "firstBC": 100}

    clusters = decode(CODEC.encode(ITS, fields, arrays))

    assert clusters.frames.tolist() == [(1, 110, 0, 3), (1, 106, 3, 0), (2**32 - 1, 7, 3, 1)]
    assert clusters.compact["chip"].tolist() == [5, 5, 3, 20]
    assert (clusters.compact["data"] >> 9 & 1023).tolist() == [10, 7, 1023, 0]


@pytest.mark.parametrize("joins", [True, False])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_tpc_timeframe_comes_back_with_its_triggers(monkeypatch, joins, threads):
    monkeypatch.setattr(codec, "_COST_OF_A_THREAD", 1000)
    source, memories = tpc_timeframe(), []

    def take_memory(nbytes):
        memories.append(dirty_memory(nbytes))
        return memories[-1]

    compressed, triggers = TpcDecoder(codec.Codec(threads)).decode(encode_tpc(CODEC, source, joins), take_memory)

    assert [memory.tobytes() for memory in memories] == [source.compressed.message.tobytes()]
    assert compressed.message is memories[0]
    assert triggers.tobytes() == source.triggers.tobytes()


def test_a_missing_detector_decodes_to_nothing():
    compressed, triggers = decode(Encoded.empty(TPC))

    assert set(as_bytes(decode(Encoded.empty(ITS))).values()) == {b""}
    assert (compressed.header.clusters, compressed.header.conditions, len(triggers)) == (0, Conditions(), 0)


def decoded_triggers(orbit_steps, bc_steps):
    fields, columns = tpc_columns(tpc_timeframe())
    columns |= {"orbitInc": np.array(orbit_steps, "i4"), "bcInc": np.array(bc_steps, "i2")}
    columns["type"] = np.ones(len(bc_steps), "u1")
    encoded = CODEC.encode(TPC, fields | {"firstOrbitTrig": 2, "nTriggers": len(bc_steps)}, columns)
    return [(orbit, [word - 0x9000 for word in words if word]) for words, orbit in decode(encoded).triggers.tolist()]


def test_no_trigger_costs_a_timeframe():
    # O2 steps to (9, 200) from the 3000 of orbit 2, and its decoder keeps 12 bits of 100 - 2800.
    assert decoded_triggers([0, 7, 0], [3000, 100, -2800]) == [(2, [3000]), (9, [100, 1396])]
    assert decoded_triggers([0] * 9 + [1], [1] * 10) == [(2, [1, 2, 3, 4, 5, 6, 7, 8]), (2, [9]), (3, [1])]


def test_unknown_flags_are_refused_and_are_no_damage():
    with pytest.raises(Refusal, match="its flags are 0x3"):
        decode(replace(SOUND[0], fields=SOUND[0].fields | {"flags": 3}))


def test_staggered_layers_follow_each_other():
    layers = [its_clusters(layer, counts=[3, 0, 20][: 1 + layer % 3]) for layer in range(7)]
    parts = [encode_its(CODEC, layer) for layer in layers]
    share = share_of(parts, np.concatenate([part.words for part in parts], dtype=">u4"))

    clusters = decode(from_messages(ITS, description_of(share), share.words))

    assert clusters.layer_starts.tolist() == [0, 1, 3, 6, 7, 9, 12, 13]
    assert clusters.frames["first"].tolist() == [0, 3, 6, 6, 9, 9, 29, 32, 35, 35, 38, 38, 58]
    assert clusters.frames["bc"].tolist() == [bc for layer in layers for bc in layer.frames["bc"]]
    assert clusters.compact["data"].tolist() == [word for layer in layers for word in layer.compact["data"]]
    assert clusters.patterns.tobytes() == b"".join(layer.patterns.tobytes() for layer in layers)
    with pytest.raises(FormatError, match="layer 6, column row: value 9 is 512"):
        decode(Staggered((*parts[:6], with_values("ITS", "row", setting(9, 512))), share.words))


def setting(index, value):
    return lambda values: values.__setitem__(index, value)


def run_across_frames(lengths):
    lengths[np.searchsorted(np.cumsum(lengths), 300)] += 1
    lengths[np.flatnonzero(lengths > 1)[-1]] -= 1


@pytest.mark.parametrize(
    ("detector", "column", "change", "message"),
    [
        ("ITS", "nclusROF", setting(0, 1), "column nclusROF: it adds up to 1002, but nClusters is 1001"),
        ("ITS", "chipMul", setting(0, 500), "column chipMul: it adds up to"),
        ("ITS", "chipMul", run_across_frames, "column chipMul: a run reaches 1 clusters beyond readout frame 1"),
        ("ITS", "chipMul", lambda runs: runs.put([0, 1], [0, runs[:2].sum()]), "column chipMul: value 0 is 0"),
        ("ITS", "firstChipROF", setting(2, 24120), "chipInc: readout frame 2 has chip 24120, and the ITS has 24120"),
        ("ITS", "chipInc", setting(20, 30000), "chipInc: readout frame 1 has chip"),
        ("ITS", "row", setting(9, 512), "column row: value 9 is 512, and must be below 512"),
        ("ITS", "colInc", setting(0, -1), "column colInc: readout frame 1 has pixel column 65535"),
        ("ITS", "pattID", setting(3, 2048), "column pattID: value 3 is 2048"),
        ("TPC", "nTrackClusters", setting(0, 999), "column nTrackClusters: it adds up to"),
        ("TPC", "nSliceRowClusters", setting(0, 999), "column nSliceRowClusters: it adds up to"),
        ("TPC", "rowA", setting(1, 152), r"column rowA\[1\] is 152"),
        ("TPC", "sliceA", setting(1, 36), r"column sliceA\[1\] is 36"),
        ("TPC", "rowDiffA", setting(1, 152 << 7), r"column rowDiffA\[1\] is 152"),
        ("TPC", "qTotU", setting(1, 2**26), "column qTotU: the upper part of a joint value does not fit 16 bits"),
    ],
)
def test_values_that_cannot_be_are_named(detector, column, change, message):
    with pytest.raises(FormatError, match=message):
        decode(with_values(detector, column, change))


def constant(length, dtype):
    """It takes no words, however long it is."""
    metadata = Metadata(length=length, value_bytes=np.dtype(dtype).itemsize, opt=Storage.PACKED, min=1)
    return Block(metadata, EMPTY_BLOCK.words)


@pytest.mark.parametrize(
    ("layout", "fields", "message"),
    [
        (ITS, {"nROFs": 2**32 - 1}, "column firstChipROF: nROFs is 4294967295, and may be at most 1000000"),
        (ITS, {"nROFs": 1, "nClusters": 1, "nChips": 2**31}, "column chipInc: nChips is 2147483648"),
        (ITS, {"nROFs": 1, "nClusters": 10**8}, "column nclusROF: it adds up to 1,"),
        (TPC, {"nUnattachedClusters": 2**32 - 1}, "header: it has 4,294,967,295 clusters"),
        (TPC, {"nUnattachedClusters": 10**8, "nSliceRows": 5}, "column nSliceRowClusters: it adds up to 5,"),
    ],
)
def test_a_false_count_gets_no_memory(layout, fields, message):
    blocks = [constant(fields.get(counter, 0), dtype) for _, dtype, counter in layout.columns]

    with pytest.raises(FormatError, match=message):
        decode(Encoded.of_blocks(layout, fields, blocks), pytest.fail)


def test_damage_on_another_thread_is_named_too(monkeypatch):
    monkeypatch.setattr(codec, "_COST_OF_A_THREAD", 1000)

    with pytest.raises(FormatError, match="column pattID: its stream"):
        ItsDecoder(codec.Codec(3)).decode(with_flipped_bit(encode_its(CODEC, its_clusters()), "pattID"), dirty_memory)


@settings(max_examples=150)
@given(st.booleans(), st.integers(0, 2**32))
def test_a_damaged_message_is_decoded_or_refused(is_its, seed):
    rng, encoded = np.random.default_rng(seed), SOUND[is_its]
    description, words = description_of(encoded).copy(), encoded.words.copy()
    damaged = description if rng.random() < 0.5 else words.view(np.uint8)
    damaged[rng.integers(len(damaged), size=2)] = rng.integers(256, size=2)

    try:
        decoded = decode(from_messages(encoded.layout, description, words))
    except (FormatError, Refusal) as error:
        assert str(error).startswith(
            ("column", "header", "metadata", "it needs", f"{encoded.layout.detector}/CTFDATA/1")
        )
    else:
        assert decoded.frames["count"].sum() == 1001 if is_its else decoded.compressed.header.tracks == 200


SOUND = encode_tpc(CODEC, tpc_timeframe()), encode_its(CODEC, its_clusters())


def test_the_message_has_a_version_and_the_first_is_still_read():
    encoded = SOUND[1]

    def read(*content):
        return from_messages(ITS, np.frombuffer(msgpack.packb(content), np.uint8), encoded.words)

    first = read(1, "somewhere", encoded.fields, stream_metadata(encoded.metadata))
    assert first.origin == "somewhere" and as_bytes(decode(first)) == as_bytes(its_clusters())
    version, *content = msgpack.unpackb(description_of(encoded).tobytes())
    assert version == 2
    with pytest.raises(FormatError, match="ITS/CTFDATA/1 has version 3"):
        read(3, *content)
