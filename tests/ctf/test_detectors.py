"""Whole timeframes of the ITS and the TPC, to their columns and back."""

from dataclasses import replace

import msgpack
import numpy as np
import pytest
from ctf_inputs import CODEC, decode, dirty_memory, its_clusters, tpc_timeframe, with_flipped_bit, with_values
from hypothesis import given, settings
from hypothesis import strategies as st
from tpc_inputs import rough_input

from o2flow.compute.cpu import usable_instructions
from o2flow.ctf import codec
from o2flow.ctf.blocks import EMPTY_BLOCK, Block, Metadata, Refusal, Storage, stream_metadata
from o2flow.ctf.encoded import Encoded, Staggered, description_of, from_messages, share_of
from o2flow.ctf.its import ITS, ItsDecoder, ItsEncoder, encode_its, its_columns
from o2flow.ctf.tpc import TPC, TpcDecoder, TpcTimeframe, encode_tpc, tpc_columns
from o2flow.errors import FormatError
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.triggers import TRIGGER


def as_bytes(clusters):
    return {name: array.tobytes() for name, array in vars(clusters).items()}


@pytest.fixture(scope="module", params=usable_instructions())
def own_codec(request):
    own = codec.Codec()
    own.backend.instructions = request.param
    return own


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32), counts=st.lists(st.integers(0, 40), max_size=6), chips=st.sampled_from([1, 24120]))
def test_its_clusters_come_back(own_codec, seed, counts, chips):
    clusters = its_clusters(seed, counts, chips)
    encoded = ItsEncoder(own_codec).encode(clusters, dirty_memory)

    assert as_bytes(ItsDecoder(own_codec).decode(encoded, dirty_memory)) == as_bytes(clusters)
    assert encoded.words.tobytes() == encode_its(CODEC, clusters).words.tobytes()


@pytest.mark.parametrize(
    ("runs", "stored"),
    [
        ([70_000], [65_535, 4465]),
        ([65_535, 1], [65_535, 1]),
        ([3, 65_535, 131_071, 2], [3, 65_535, 65_535, 65_535, 1, 2]),
        ([40_000, 25_535, 40_000], [40_000, 25_535, 40_000]),
    ],
)
def test_a_chip_may_have_more_clusters_than_a_run_holds(runs, stored):
    clusters = its_clusters(counts=[sum(runs)])
    clusters.compact["chip"] = np.repeat(np.arange(len(runs)), runs)

    assert its_columns(clusters)[1]["chipMul"].tolist() == stored
    assert as_bytes(decode(encode_its(CODEC, clusters))) == as_bytes(clusters)


@pytest.mark.parametrize(
    ("array", "name", "index", "value", "message"),
    [
        ("compact", "data", 9, 2**30, "cluster 9 has bit 30 of mData set"),
        ("compact", "chip", 1000, 24120, "cluster 1000 is on chip 24120"),
        ("frames", "first", 2, 0, "frame 2 claims 1 clusters from number 0 on, where number 300 is due"),
        ("frames", "count", 1, 299, "frame 2 claims 1 clusters from number 300 on, where number 299 is due"),
        ("frames", "count", 0, -1, "frame 0 claims -1 clusters"),
        ("frames", "count", 4, 699, "frames list 1000 clusters, but there are 1001"),
        ("frames", "count", 4, 701, "frames list 1002 clusters, but there are 1001"),
        ("frames", "bc", 3, 2**16, "frame 3 has the bc 65536"),
    ],
)
def test_its_clusters_that_a_ctf_would_change_are_refused(array, name, index, value, message):
    clusters = its_clusters()
    getattr(clusters, array)[name][index] = value

    with pytest.raises(FormatError, match=message):
        encode_its(CODEC, clusters)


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

    encoded = encode_tpc(own := codec.Codec(threads), source, joins, take_memory=dirty_memory)
    compressed, triggers = TpcDecoder(own).decode(encoded, take_memory)

    assert encoded.words.tobytes() == CODEC.encode(TPC, *tpc_columns(source, joins)).words.tobytes()
    assert [memory.tobytes() for memory in memories] == [source.compressed.message.tobytes()]
    assert compressed.message is memories[0]
    assert triggers.tobytes() == source.triggers.tobytes()


@settings(max_examples=15)
@given(st.integers(0, 2**32), st.sampled_from([1023, 1024]), st.lists(st.integers(1, 8), max_size=4))
def test_any_tpc_timeframe_comes_back_and_is_joined_if_its_charges_fit(seed, highest_charge, words_per_orbit):
    rng, compressed = np.random.default_rng(seed), rough_input(seed)
    for name in ("qMaxA", "qMaxU"):
        compressed.arrays[name] %= 1024
    compressed.arrays[rng.choice(["qMaxA", "qMaxU"])][-1] = highest_charge
    triggers = np.zeros(len(words_per_orbit), TRIGGER)
    triggers["orbit"] = rng.choice(2**32, len(triggers), replace=False)
    for words, count in zip(triggers["words"], words_per_orbit, strict=True):
        words[:count] = rng.integers(0x8000, 2**16, count)

    decoded = decode(encoded := encode_tpc(CODEC, TpcTimeframe(compressed, triggers)))

    assert encoded.fields["flags"] == (highest_charge < 1024)
    assert decoded.compressed.message.tobytes() == compressed.message.tobytes()
    assert decoded.triggers.tobytes() == triggers.tobytes()


@pytest.mark.parametrize(
    ("records", "message"),
    [
        ([([0x8001], 5), ([0x8002], 5)], "trigger record 1 cannot be stored"),
        ([([0x8001], 5), ([], 6)], "trigger record 1 cannot be stored"),
        ([([0x8001, 0, 0x8002], 5)], "trigger record 0 cannot be stored"),
        ([([0x8001, 7], 5)], "trigger record 0 cannot be stored"),
        ([([0x8001] * 8, orbit) for orbit in range(8192)], "it has 65536 triggers"),
    ],
    ids=["one orbit twice", "no word", "a gap", "an invalid word", "too many"],
)
def test_triggers_that_a_ctf_would_change_are_refused(records, message):
    triggers = np.array([((words + [0] * 8)[:8], orbit) for words, orbit in records], TRIGGER)

    with pytest.raises(FormatError, match=message):
        encode_tpc(CODEC, tpc_timeframe()._replace(triggers=triggers))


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
