"""The codec, column by column, in every build of its kernels."""

import contextlib

import numpy as np
import pytest
from ctf_inputs import BACKENDS, columns
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.compute.headers import constant
from o2flow.ctf.blocks import WORD, Block, Metadata, Storage, parse_metadata, stream_metadata
from o2flow.ctf.column_decoder import ColumnDecoder
from o2flow.ctf.column_encoder import Source, encode_column, encode_packed, encode_rans
from o2flow.errors import FormatError

FASTEST = BACKENDS[0]
SKEWED = np.random.default_rng(1).zipf(1.5, 5000).astype("u2")
SOUND = encode_rans(FASTEST, SKEWED, bits=10)


def decode(block, dtype, length, backend=FASTEST):
    """Nothing may be written beside the array."""
    memory = np.full(length + 128, 77, dtype)
    try:
        ColumnDecoder(backend, block, dtype, length).decode_into(memory[64:-64])
    finally:
        assert (memory[:64] == 77).all() and (memory[-64:] == 77).all()
    return memory[64:-64]


def assert_decodes_to(block, values):
    for backend in BACKENDS:
        np.testing.assert_array_equal(decode(block, values.dtype, len(values), backend), values, backend.instructions)


@settings(max_examples=200)
@given(columns(), st.sampled_from([2, 4, 8, 16, 128]), st.none() | st.integers(0, 20))
def test_a_coded_column_comes_back(values, streams, bits):
    assert_decodes_to(encode_rans(FASTEST, values, streams, bits), values)


@pytest.mark.parametrize("streams", [2, 4, 8, 16])
def test_rare_values_are_escaped_and_even_all_may_be(streams):
    distinct = np.arange(-3000, 3000, dtype="i2")
    some, every = (encode_rans(FASTEST, values, streams, 10) for values in (SKEWED, distinct))

    assert 0 < some.metadata.literals < len(SKEWED) / 10
    assert (every.metadata.literals, every.metadata.table_words) == (6000, 1)
    assert_decodes_to(some, SKEWED)
    assert_decodes_to(every, distinct)


@pytest.mark.parametrize("width", range(33))
def test_a_packed_column_comes_back(width):
    values = (np.random.default_rng(width).integers(2**width, size=4500) - 2**31).astype("i4")
    values[:2] = -(2**31), 2**width - 1 - 2**31
    block = encode_packed(FASTEST, values)

    assert block.metadata.bits == width
    assert_decodes_to(block, values)


@pytest.mark.parametrize(
    ("dtype", "stored", "words", "values"),
    [
        ("u2", {"opt": 4, "bits": 12, "min": 1}, [0x33222111, 0x3], [0x112, 0x223, 0x334]),
        ("u1", {"opt": 4, "bits": 4, "min": -2}, [0x321], [255, 0, 1]),
        ("i2", {"opt": 4, "min": -5}, [], [-5, -5]),
        ("i2", {"opt": 0x7704, "min": -5}, [12], [7, 7]),
        ("u2", {"opt": 1, "min": 9}, [0x00020001, 0x3], [1, 2, 3]),
        ("u1", {"opt": 2}, [0x030201], [1, 2, 3]),
    ],
)
def test_columns_that_were_packed_by_the_rules(dtype, stored, words, values):
    metadata = Metadata(length=len(values), value_bytes=np.dtype(dtype).itemsize, data_words=len(words), **stored)

    assert_decodes_to(Block(metadata, np.array(words, WORD)), np.array(values, dtype))


def test_a_table_and_its_states_are_as_the_rules_give_them():
    block, long = (encode_rans(FASTEST, np.array(values, "u1"), 2, 2) for values in ([7, 5, 5, 5], [7, 5, 5, 5] * 99))

    # The marker, no escapes, 7 once, then 2 down and three times. A lone 7 is cheaper as an escape.
    assert long.parts()[0].tolist() == [0b1_1_1_0100_0101]
    assert (block.parts()[0].tolist(), block.metadata.literal_offset) == ([0b1_0100_0101], 7)
    first = 2**20 // 3 * 4 + 2**20 % 3
    assert block.parts()[1].tolist() == [0, first // 3 * 4 + first % 3, 0, first * 4 + 3]


def test_the_encoder_takes_the_shorter_way():
    noise = np.random.default_rng(1).integers(512, size=5000).astype("u2")

    stored = [encode_column(FASTEST, values).metadata.storage for values in (SKEWED, noise, noise[:0])]

    assert stored == [Storage.RANS, Storage.PACKED, Storage.EMPTY]


def assert_encodes_as_o2_needs(source):
    """And to the same words in every build."""
    values = source.values()
    block, *others = (encode_column(backend, source) for backend in BACKENDS)
    assert {(each.metadata, each.words.tobytes()) for each in others} <= {(block.metadata, block.words.tobytes())}
    assert_decodes_to(block, values)
    record, limits = block.metadata, np.iinfo(values.dtype)
    assert record.words <= encode_packed(FASTEST, values).metadata.words + 4
    if record.opt != Storage.PACKED:
        assert (record.opt, record.state_bits) == (Storage.RANS, 20) and record.streams in (4, 16)
        assert 8 <= record.bits <= 20 and 1 <= record.literal_bits <= limits.bits
        assert limits.min <= record.min <= record.min + record.table_words - 1 <= limits.max
    return record


@settings(max_examples=150)
@given(columns(), st.sampled_from([1, 1, 1, 9]))
def test_any_column_is_encoded_as_o2_needs(values, repeats):
    assert_encodes_as_o2_needs(Source(np.tile(values, repeats)))


@pytest.mark.parametrize(("dtype", "bits"), [("u1", 7), ("u1", 8), ("u2", 10)])
@pytest.mark.parametrize("length", [50, 70_001])
def test_a_joint_column_is_put_together_as_it_is_read(dtype, bits, length):
    first, second = (np.random.default_rng(3).zipf(1.4, (2, length)) - 1).astype(dtype)

    assert_encodes_as_o2_needs(Source(first, second & 2**bits - 1, bits))


def test_a_table_that_o2_would_throw_at_is_not_written():
    """It would take its `min` for negative."""
    records = [assert_encodes_as_o2_needs(Source(SKEWED.astype("u4") + least)) for least in (0, 2**31)]

    assert [record.opt for record in records] == [Storage.RANS, Storage.PACKED]


def test_values_beyond_the_encoders_counters_are_escaped():
    """Rare values take all pages before a frequent one turns up."""
    values = np.concatenate([np.zeros(700_000), np.arange(300_000) * 16, np.full(1000, 2**25)]).astype("u4")

    assert assert_encodes_as_o2_needs(Source(values)).literals >= 1000 + 300_000 - constant("ctf::kPlaces") // 16
    assert assert_encodes_as_o2_needs(Source(values[-2000:])).literals <= 1000  # The pages are free again.


@pytest.mark.parametrize(("dtype", "scale"), [("u1", 0.2), ("i2", 300), ("u4", 30)])
def test_a_long_column_takes_little_more_than_its_entropy(dtype, scale):
    """Residuals in 24 bits lie at both ends of their range."""
    values = (np.random.default_rng(5).laplace(0, scale, 400_000).round().astype(int) % 2**24).astype(dtype)
    counts = np.unique(values, return_counts=True)[1]

    entropy = -(counts * np.log2(counts / len(values))).sum() / 32

    assert entropy < encode_column(FASTEST, values).metadata.words < 1.01 * entropy


def test_a_joint_column_is_split_and_must_fit():
    rows, legs = np.zeros(2, "u1"), np.zeros(2, "u1")

    def split(values):
        ColumnDecoder(FASTEST, encode_packed(FASTEST, np.array(values, "u2")), "u2", 2).decode_into(rows, legs, 7)

    split([255 << 7 | 1, 3 << 7 | 127])
    assert (rows.tolist(), legs.tolist()) == ([255, 3], [1, 127])
    with pytest.raises(FormatError, match="does not fit 8 bits"):
        split([256 << 7, 0])


def spoilt(table=None, data=None, literal_words=None, **members):
    changes = table, data, literal_words
    parts = [
        np.array(change(part) if change else part, WORD) for change, part in zip(changes, SOUND.parts(), strict=True)
    ]
    counts = dict(zip(Metadata._fields[-3:], map(len, parts), strict=True))
    return Block(SOUND.metadata._replace(**counts, **members), np.concatenate(parts, dtype=WORD))


@pytest.mark.parametrize(
    ("block", "message"),
    [
        (spoilt(length=4999), "it has 4999 values, but the header gives it 5000"),
        (spoilt(opt=Storage.EMPTY), "stored as empty"),
        (spoilt(value_bytes=4), "have 4 bytes each, and must have 2"),
        (spoilt(table=lambda _: []), "has no frequency table, and the header names no external dictionary"),
        (spoilt(table=lambda _: [0, 0]), "broken code"),
        (spoilt(table=lambda words: words[1:]), "broken code|add up to"),
        (spoilt(bits=11), r"add up to 1024, not to 2\^11"),
        (spoilt(bits=9), "add up to more than"),
        (spoilt(bits=21), "probabilityBits is 21"),
        (spoilt(min=0), "but min is 0"),
        (spoilt(streams=3), "has 3 streams"),
        (spoilt(state_bits=31), "streamSize is 31"),
        (spoilt(data=lambda words: words[1:]), "its stream ends early"),
        (spoilt(data=lambda words: words[-40:]), "ends early: 40 words for 5000 values"),
        (spoilt(data=lambda words: [0, *words]), "does not end cleanly"),
        (spoilt(data=lambda words: [*words[:-2], 2**31, 0]), "state that no encoder leaves"),
        (spoilt(literals=SOUND.metadata.literals - 1), "needs more literals"),
        (spoilt(literal_words=lambda words: [*words, 0], literals=SOUND.metadata.literals + 1), "literals unused"),
        (spoilt(literals=2**63), "literals for 5000 values"),
        (spoilt(literal_bits=33), "packed in 33 bits"),
        (spoilt(opt=Storage.PACKED), "5000 values of 10 bits take 1563 words"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_is_named(block, message):
    for backend in BACKENDS:
        with pytest.raises(FormatError, match=message):
            decode(block, "u2", 5000, backend)


@settings(max_examples=300)
@given(columns(), st.sampled_from([2, 4, 16]), st.integers(0, 2**32), st.booleans())
def test_damaged_blocks_never_crash_and_every_build_says_the_same(values, streams, seed, in_metadata):
    rng, block = np.random.default_rng(seed), encode_rans(FASTEST, values, streams)
    record = bytearray(stream_metadata([block.metadata]))
    damaged = memoryview(record)[6:] if in_metadata else block.words.view(np.uint8)
    for _ in range(rng.integers(1, 4)):
        damaged[rng.integers(min(len(damaged), rng.choice([50, 10**6])))] ^= 1 << rng.integers(8)
    block = Block(parse_metadata(bytes(record))[0], block.words)

    outcomes = set()
    for backend in BACKENDS:
        try:
            block.metadata.check()
            outcomes.add(decode(block, values.dtype, len(values), backend).tobytes())
        except FormatError as error:
            outcomes.add(str(error))

    assert len(outcomes) == 1


def test_a_flipped_bit_in_a_stream_is_nearly_always_noticed():
    rng, passed = np.random.default_rng(2), 0
    for _ in range(200):
        block = spoilt()
        block.parts()[1][rng.integers(block.metadata.data_words)] ^= 1 << int(rng.integers(32))
        with contextlib.suppress(FormatError):
            decode(block, "u2", 5000)
            passed += 1

    assert passed <= 20
