"""The GPU's entropy decoder gives what the host's gives, and finds the damage that it finds."""

import numpy as np
import pytest
from ctf_inputs import CODEC, DECODERS, columns, dirty_memory, tpc_timeframe
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from tpc_inputs import decoder_like_o2, rough_input

from o2flow.compute.cpu import CpuBackend
from o2flow.compute.host_memory import mapped_bytes
from o2flow.ctf.blocks import WORD, Block, Coder
from o2flow.ctf.codec import CheckedColumn, make_dictionary
from o2flow.ctf.column_decoder import ColumnDecoder, check_findings
from o2flow.ctf.column_encoder import encode_packed, encode_rans
from o2flow.ctf.long_columns import FollowedStreams, LongColumns
from o2flow.ctf.tpc import TPC, TpcTimeframe, encode_tpc, tpc_columns
from o2flow.ctf.tpc_on_gpu import DamagedColumn, GpuEntropyDecoder, HalfDecoded
from o2flow.errors import FormatError

LEAST = 1000


def timeframe(seed=1, tracks=400, is_narrow=False):
    """Columns that are coded, with literals and without, and others that are packed."""
    compressed, rng = rough_input(seed, tracks), np.random.default_rng(seed)
    for name in ("qTotA", "qMaxA", "flagsA", "sigmaPadA", "sigmaTimeA", "qMaxU"):
        values = compressed.arrays[name]
        values[:] = rng.zipf(1.8, len(values)) % min(1024, 256**values.itemsize)
    for name in ("timeResA", "timeA", "timeDiffU", "qTotU") if is_narrow else ():
        compressed.arrays[name] %= 100
    return TpcTimeframe(compressed, tpc_timeframe().triggers)


def half_of(encoded):
    half, _ = DECODERS["TPC"].decode_for_gpu(encoded, dirty_memory, least=LEAST)
    return HalfDecoded.described(half.description(), half.memory, encoded.words)


def clusters_by(decoder):
    return lambda compressed: decoder.decode(compressed, mapped_bytes)[0].message.tobytes()


def on_gpu(backend, encoded):
    return GpuEntropyDecoder(backend, 1).start(half_of(encoded), clusters_by(decoder_like_o2(backend)))()


def on_host(encoded):
    return clusters_by(decoder_like_o2(CpuBackend()))(DECODERS["TPC"].decode(encoded, dirty_memory).compressed)


def decoded_column(backend, block, dtype):
    length = block.metadata.length
    long = LongColumns.of([CheckedColumn("x", ColumnDecoder(CODEC.backend, block, dtype, length), None)], block.words)
    with backend.pool.level():
        streams, values = FollowedStreams(backend, long), backend.empty(length, dtype)
        streams.wait()
        check_findings(backend.download(streams.store(backend, {"x": values}))["fault"][0])
        return backend.download(values)


def outcome(decode, *arguments):
    try:
        return bytes(decode(*arguments))
    except (FormatError, DamagedColumn):
        return "refused"


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(columns(), st.none() | st.integers(0, 20), st.sampled_from([0, 2**30]))
def test_a_column_comes_back_with_a_table_in_local_memory_or_outside(backend, values, bits, local_bytes):
    usual, backend.most_team_bytes = backend.most_team_bytes, min(backend.most_team_bytes, local_bytes)
    for block in (encode_rans(CODEC.backend, values, bits=bits), encode_packed(CODEC.backend, values)):
        np.testing.assert_array_equal(decoded_column(backend, block, values.dtype), values)
    backend.most_team_bytes = usual


@pytest.mark.parametrize("bits", [12, 20])
@pytest.mark.parametrize("exponent", [1.02, 1.3, 12])
def test_a_long_column_comes_back_whether_most_steps_pop_or_few(backend, exponent, bits):
    values = (np.random.default_rng(1).zipf(exponent, 300_001) % 150_000).astype("u4")
    np.testing.assert_array_equal(decoded_column(backend, encode_rans(CODEC.backend, values, bits=bits), "u4"), values)


def test_spoilt_words_give_what_the_host_makes_of_them(backend):
    rng = np.random.default_rng(2)
    values = rng.zipf(1.5, 9000).astype("u2")
    sound, outcomes = encode_rans(CODEC.backend, values, bits=10), []

    def by_the_host(block):
        ColumnDecoder(CODEC.backend, block, "u2", len(values)).decode_into(decoded := np.empty_like(values))
        return decoded

    for _ in range(200):
        words, first = sound.words.copy(), rng.integers(len(sound.words))
        words[first : first + rng.choice([1, 1, 500])] = rng.choice([0, 2**32 - 1, rng.integers(2**32)])
        block = sound._replace(words=words)
        outcomes.append(outcome(by_the_host, block))
        assert outcome(decoded_column, backend, block, "u2") == outcomes[-1]
    assert 100 < outcomes.count("refused") < 200


@pytest.mark.parametrize(("change", "cause"), [(-1, "needs more literals"), (1, "leaves literals unused")])
def test_the_literals_must_match_the_escapes(backend, change, cause):
    values = np.random.default_rng(1).zipf(1.5, 5000).astype("u2")
    metadata, words = encode_rans(CODEC.backend, values, bits=10)
    literals = metadata.literals + change
    metadata = metadata._replace(literals=literals, literal_words=-(-literals * metadata.literal_bits // 32))
    with pytest.raises(FormatError, match=cause):
        decoded_column(backend, Block(metadata, np.append(words, words[:1]).astype(WORD)[: metadata.words]), "u2")


@pytest.mark.parametrize("joins", [True, False])
def test_a_timeframe_gives_the_hosts_clusters(overlapping_backend, joins):
    encoded = encode_tpc(CODEC, timeframe(), joins)
    long = half_of(encoded).long.columns

    assert {column.has_stream for column in long} == {True, False} and any(column.literals for column in long)
    assert any(column.second for column in long) == joins
    assert on_gpu(overlapping_backend, encoded) == on_host(encoded)


def test_the_host_keeps_short_columns_and_those_of_the_older_coder():
    short, _ = DECODERS["TPC"].decode_for_gpu(encode_tpc(CODEC, timeframe()), dirty_memory)
    dictionary = make_dictionary(TPC, *tpc_columns(narrow := timeframe(is_narrow=True)), seconds=1)
    older = encode_tpc(CODEC, narrow, coder=Coder.ANS_0_1, dictionary=dictionary)
    whole, _ = DECODERS["TPC"].decode_for_gpu(older, dirty_memory, dictionary, LEAST)

    assert short.message.tobytes() == timeframe().compressed.message.tobytes()
    assert whole.message.tobytes() == narrow.compressed.message.tobytes()


@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("rowDiffA", 152, r"column rowDiffA\[5000\] is 152, and must be below 152"),
        ("sliceLegDiffA", 72, r"column sliceLegDiffA\[5000\] is 72, and must be below 72"),
        ("qTotA", 2**16, "column qTotA: the upper part of a joint value does not fit 16 bits"),
    ],
)
def test_a_value_out_of_range_is_named_as_on_the_host(overlapping_backend, name, value, cause):
    fields, stored = tpc_columns(timeframe())
    joint, shift = {"rowDiffA": ("rowDiffA", 7), "sliceLegDiffA": ("rowDiffA", 0), "qTotA": ("qTotA", 10)}[name]
    stored[joint][5000] = value << shift
    encoded = CODEC.encode(TPC, fields, stored)
    with pytest.raises(FormatError, match=cause):
        on_host(encoded)
    with pytest.raises(DamagedColumn, match=cause):
        on_gpu(overlapping_backend, encoded)


def test_timeframes_in_flight_keep_apart_and_within_half_the_free_memory(overlapping_backend):
    backend = overlapping_backend
    encoded = [encode_tpc(CODEC, timeframe(seed, tracks)) for seed, tracks in enumerate([200] * 6 + [1000] * 6)]
    halves = list(map(half_of, encoded))
    backend.free_memory = lambda: 7 * halves[-1].long.device_bytes
    decoder, use = GpuEntropyDecoder(backend, 5), clusters_by(decoder_like_o2(backend))
    in_flight, depths, results = [], [], []
    for half in halves:
        in_flight.append(decoder.start(half, use))
        depths.append(len(in_flight))
        while not decoder.has_room():
            results.append(in_flight.pop(0)())
    results += [finish() for finish in in_flight]

    assert results == list(map(on_host, encoded))
    assert (max(depths), depths[-1]) == (5, 2)
