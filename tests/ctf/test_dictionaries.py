"""ANS 0.1 and external dictionaries: scaling counts, decoding with them, and their files."""

import io
import math
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from ctf_files import dictionary_entry, write_dictionary, write_entries
from ctf_inputs import (
    BACKENDS,
    CODEC,
    columns,
    decode,
    dictionaries,
    dirty_memory,
    its_clusters,
    older_timeframe,
    tpc_timeframe,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from o2flow.ctf import codec
from o2flow.ctf.blocks import WORD, Block, Coder, Metadata, Refusal, Storage
from o2flow.ctf.column_decoder import ColumnDecoder, Target
from o2flow.ctf.column_encoder import counts_of, encode_counted
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.dictionary_file import read_dictionary
from o2flow.ctf.encoded import DictionaryStamp
from o2flow.ctf.its import ITS, encode_its
from o2flow.ctf.tables import Counts, Table
from o2flow.ctf.tpc import TPC, TpcDecoder
from o2flow.errors import FormatError, UserError
from o2flow.io.root.writer import Compression, RootWriter

COUNTS = st.lists(st.integers(1, 5) | st.integers(1, 2**32 - 1) | st.integers(1, 3000), min_size=1, max_size=12)


def frequencies(counts, coder, bits):
    return Counts(np.arange(len(counts), dtype="u4"), np.array(counts, "u4")).frequencies(coder, bits).tolist()


def test_counts_are_scaled_as_worked_out_by_hand():
    # Of 16 slots, the count 1 and the escape get one each. The others end at 60 * 14 // 92 and 91 * 14 // 92 + 1.
    assert frequencies([60, 1, 30], Coder.ANS_0_1, 4) == [9, 1, 4, 2]
    # The count 1 is escaped. 10.55 and 5.27 are rounded, and the rarer gives way to the escape.
    assert frequencies([60, 1, 30], Coder.ANS_1_0, 4) == [11, 0, 4, 1]
    assert frequencies([], Coder.ANS_0_1, 4) == frequencies([], Coder.ANS_1_0, 4) == [16]
    with pytest.raises(FormatError, match="has 17 symbols for 16 slots"):
        frequencies([1] * 16, Coder.ANS_0_1, 4)


@given(COUNTS, st.integers(6, 20))
def test_version_1_scales_as_one_step_after_the_other_does(counts, bits):
    def rounded(value):
        return math.floor(value) + (value * value > math.floor(value) * (math.floor(value) + 1))

    slots, shares, escaped = 2**bits, [count / sum(counts) for count in counts], 0.0
    for share in shares:
        escaped += share * (share < 1 / slots)
    wanted = [0 if share < 1 / slots else rounded(share * slots) for share in shares] + [max(1, int(escaped * slots))]
    total = sum(wanted)
    for index in sorted((index for index in range(len(counts)) if wanted[index] > 1), key=wanted.__getitem__):
        if left := slots - sum(wanted):
            low, high = sorted((left, left // abs(left)))
            step = min(max(rounded(wanted[index] * (slots / total)) - wanted[index], low), high)
            wanted[index] = max(1, wanted[index] + step)

    if sum(wanted) == slots:
        assert frequencies(counts, Coder.ANS_1_0, bits) == wanted
    else:
        with pytest.raises(FormatError, match="cannot be scaled"):
            frequencies(counts, Coder.ANS_1_0, bits)


@given(COUNTS, st.integers(4, 26))
def test_version_0_gives_each_symbol_a_slot_and_fills_all(counts, bits):
    scaled = frequencies(counts, Coder.ANS_0_1, bits)

    assert min(scaled) >= 1 and sum(scaled) == 2**bits


def decoder_of(values, coder, bits, backend):
    counts = counts_of(values[::3])
    block = encode_counted(CODEC.backend, values, coder, counts, bits)
    return ColumnDecoder(
        backend, block, values.dtype, len(values), coder, lambda bits: Table.of_counts(backend, counts, coder, bits)
    )


@settings(max_examples=60)
@given(st.lists(columns(), min_size=1, max_size=4), st.sampled_from(Coder), st.sampled_from([12, 16, 20, 22]))
def test_columns_come_back_alone_and_in_step(several, coder, bits):
    for backend in BACKENDS:
        decoders = [
            decoder_of(values, coder, min(bits + number, coder.most_bits), backend)
            for number, values in enumerate(several)
        ]
        alone, targets = np.zeros_like(several[0]), [Target(np.zeros_like(values)) for values in several]

        decoders[0].decode_into(alone)
        findings = ColumnDecoder.decode_in_step(decoders, targets)

        assert not findings["fault"].any()
        np.testing.assert_equal([alone, *(target.first for target in targets)], [several[0], *several])


@pytest.mark.parametrize(("coder", "unused"), [(Coder.ANS_0_1, []), (Coder.OLD_ANS_0_1, [123])])
def test_a_block_that_was_made_by_the_rules(coder, unused):
    """The counts of 5 and 7 and the escape take 2, 1 and 1 of 4 slots. The values are 7 and the literal -2."""
    words = [2, 0, 1, *unused, 2, 3, 2, 2, 0xFFFE]
    sizes = {"table_words": 3, "data_words": 4 + len(unused), "literal_words": 1}
    metadata = Metadata(length=2, literals=1, value_bytes=2, bits=2, opt=Storage.RANS, min=5, max=8, **sizes)
    values = np.zeros(2, "i2")

    ColumnDecoder(CODEC.backend, Block(metadata, np.array(words, WORD)), "i2", 2, coder).decode_into(values)

    assert values.tolist() == [7, -2]


def test_only_the_old_coder_keeps_the_order_of_an_unsigned_table():
    wide = Dictionary(DictionaryStamp(1), 0, [Counts(np.array([1, 65535], "u4"), np.array([5, 9], "u4"))])

    assert wide.counts_for(0, Coder.OLD_ANS_0_1, "i2").counts.tolist() == [5, 9]
    assert wide.counts_for(0, Coder.ANS_0_1, "i2").counts.tolist() == [9, 5]


@pytest.mark.parametrize("coder", Coder)
@pytest.mark.parametrize("threads", [1, 2])
def test_timeframes_come_back_and_tables_are_built_once(monkeypatch, coder, threads):
    monkeypatch.setattr(codec, "_COST_OF_A_THREAD", 1000)
    (its, tpc), decoder = older_timeframe(1, coder).detectors, TpcDecoder(codec.Codec(threads))
    (_, its_dictionary), (_, tpc_dictionary) = dictionaries()
    assert sum(record.literals for record in tpc.metadata) and not any(each.table_words for each in its.metadata)

    assert decode(its, dictionary=its_dictionary).compact.tobytes() == its_clusters().compact.tobytes()
    assert decode(encode_its(CODEC, its_clusters(counts=[9]), coder)).frames["count"].tolist() == [9]
    compressed, triggers = decoder.decode(tpc, dirty_memory, tpc_dictionary)
    assert compressed.message.tobytes() == tpc_timeframe().compressed.message.tobytes()
    assert triggers.tobytes() == tpc_timeframe().triggers.tobytes()
    monkeypatch.setattr(Table, "of_counts", pytest.fail)
    decode(its, dictionary=its_dictionary)


def test_damage_is_named_in_either_of_two_columns_in_step():
    sound, (_, dictionary) = older_timeframe(1).detectors[0], dictionaries()[0]
    for slot, name in ((6, "row"), (7, "colInc")):
        words = sound.words.copy()
        words[sum(record.words for record in sound.metadata[:slot]) + 5] ^= 1 << 30
        with pytest.raises(FormatError, match=f"column {name}: its stream"):
            decode(replace(sound, words=words), dictionary=dictionary)


def test_a_wrong_dictionary_is_refused_with_both_time_stamps():
    tpc, (_, right) = older_timeframe(1).detectors[1], dictionaries()[1]
    wrong = {
        r"1665792000 \(version 1.0\), but the dictionary has time stamp 7 ": replace(right, stamp=DictionaryStamp(7)),
        r"has time stamp 1665792000 \(version 1.1\)": replace(right, stamp=right.stamp._replace(minor=1)),
        "differ in whether columns are joined": replace(right, flags=0),
        "needs the external dictionary of time stamp 1665792000": None,
    }
    for message, dictionary in wrong.items():
        with pytest.raises(Refusal, match=message):
            decode(tpc, pytest.fail, dictionary)


def read(path, layout):
    return read_dictionary(io.BytesIO(path.read_bytes()), layout, path.name)


@pytest.mark.parametrize("compression", [Compression.NONE, Compression.ZSTD])
def test_a_file_is_thinned_out_without_being_held_whole(tmp_path, compression):
    (_, tpc), symbols = dictionaries()[1], np.array([7, 2**22 - 1, 2**22, 2**24 + 5], "u4")
    tpc = replace(tpc, counts=[Counts(symbols, np.array([1, 2**32 - 1, 3, 4], "u4")), *tpc.counts[1:]])
    write_entries(tmp_path / "a", [dictionary_entry([(TPC, tpc)])], compression=compression, tree_name="ccdb_object")

    tracemalloc.start()
    with (tmp_path / "a").open("rb") as stream:
        found = read_dictionary(stream, TPC, "a")
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    np.testing.assert_equal(found.counts, tpc.counts)
    assert (found.stamp, found.flags) == (tpc.stamp, 1)
    assert held < 30e6 and peak < 60e6  # The first slot alone has 67 MB.
    assert read(tmp_path / "a", ITS) is None


def test_damaged_and_flat_dictionaries_are_named(tmp_path):
    write_dictionary(tmp_path / "sound", dictionaries()[:1])
    (tmp_path / "cut").write_bytes((tmp_path / "sound").read_bytes()[:2000])
    entry = dictionary_entry(dictionaries()[:1])
    write_entries(tmp_path / "short", [entry | {"ITS_block.6.payload": np.zeros(5, "u1")}], tree_name="ctf_dictionary")
    write_entries(tmp_path / "other", [entry])
    with RootWriter(tmp_path / "flat", None) as file:
        file.store("ccdb_object", "vector<char>", bytes(10))

    for name, message in {
        "cut": "cannot read the dictionary cut: it is cut short",
        "short": "cannot read the dictionary short: ITS, column row: its payload has 4 bytes",
        "other": "it has no TTree 'ctf_dictionary' or 'ccdb_object'",
        "flat": "the dictionary flat has the flat form.*convCTFDict.C",
    }.items():
        with pytest.raises(UserError, match=message):
            read(tmp_path / name, ITS)
