"""Small timeframes for the CTF tests, and ways to spoil them."""

import functools
import re
from dataclasses import replace

import numpy as np
from hypothesis import strategies as st
from tpc_inputs import rough_input

from o2flow.compute.cpu import CpuBackend, usable_instructions
from o2flow.ctf.blocks import Coder
from o2flow.ctf.codec import Codec, make_dictionary
from o2flow.ctf.file_writer import CtfTimeframe
from o2flow.ctf.its import ITS, ItsDecoder, encode_its, its_columns
from o2flow.ctf.tpc import TPC, TpcDecoder, TpcTimeframe, encode_tpc, tpc_columns
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters, with_ranges
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table
from o2flow.tpc.triggers import TRIGGER

CODEC = Codec()
DECODERS = {"ITS": ItsDecoder(CODEC), "TPC": TpcDecoder(CODEC)}
BACKENDS = [CpuBackend() for _ in usable_instructions()]
for each, name in zip(BACKENDS, usable_instructions(), strict=True):
    each.instructions = name
READER = "o2flow-ctf-reader-workflow"
ITS_READER = f"DPL_REPORT_PROCESSING=1 {READER} --onlyDet ITS"


def decoded_counters(log):
    return list(map(int, re.findall(r"its-entropy-decoder.*Done processing.*tfCounter:(\d+)", log)))


@st.composite
def columns(draw):
    """A few frequent values and many rare ones, from any part of the type's range."""
    dtype = np.dtype(draw(st.sampled_from(["u1", "u2", "i2", "u4", "i4"])))
    rng, limits = np.random.default_rng(draw(st.integers(0, 2**32))), np.iinfo(dtype)
    anywhere = st.integers(limits.min, limits.max) | st.sampled_from([limits.min, limits.max])
    low, high = sorted(draw(st.tuples(anywhere, anywhere)))
    alphabet = np.append([low, high], rng.integers(low, high, 2000, endpoint=True))
    length = draw(st.integers(1, 70) | st.sampled_from([2047, 2048, 2049, 9001]))
    return alphabet[rng.zipf(draw(st.sampled_from([1.1, 2, 6])), length) % len(alphabet) - 1].astype(dtype)


def dirty_memory(nbytes):
    return np.full(nbytes, 0xAA, np.uint8)


def decode(encoded, take_memory=dirty_memory, dictionary=None):
    return DECODERS[encoded.parts[0].layout.detector].decode(encoded, take_memory, dictionary)


def its_clusters(seed=1, counts=(0, 300, 1, 0, 700), chips=24120):
    """Frames, chips and pixel columns are in no order."""
    rng, total = np.random.default_rng(seed), sum(counts)
    frames, compact = np.zeros(len(counts), FRAME), np.zeros(total, COMPACT_CLUSTER)
    frames["orbit"] = rng.choice([0, 7, 2**32 - 1], len(counts))
    frames["bc"] = rng.integers(3564, size=len(counts))
    compact["chip"] = rng.integers(chips, size=total + 1)[np.cumsum(rng.random(total) < 0.4)]
    compact["data"] = rng.integers(2**19, size=total) | rng.choice([0, 0, 0, 0, 1, 2047], total) << 19
    return Clusters(
        Table.of(compact), rng.integers(256, size=50, dtype=np.uint8), with_ranges(frames, np.array(counts, int))
    )


@functools.cache
def tpc_timeframe(seed=1):
    compressed = rough_input(seed)
    for name in ("qMaxA", "qMaxU"):
        compressed.arrays[name] %= 1024
    words = [[0x8000 | 100, 0xF000 | 3563, 0x9000 | 5, 0, 0, 0, 0, 0], [0xA000 | 7] * 8]
    return TpcTimeframe(compressed, np.array([(words[0], 2**32 - 1), (words[1], 3)], TRIGGER))


def timeframe(tf_counter, detectors=("ITS", "TPC")):
    encoded = {"ITS": encode_its(CODEC, its_clusters(tf_counter)), "TPC": encode_tpc(CODEC, tpc_timeframe())}
    timing = Timing(tf_counter, 32 * tf_counter, 550_000, 1_700_000_000_000 + tf_counter)
    return CtfTimeframe(timing, [encoded[name] for name in detectors])


@functools.cache
def dictionaries(seconds=1_665_792_000):
    """From other data than the timeframes have, so that many values are escaped. Its counts take 5 MB in a file."""
    fields, columns = tpc_columns(tpc_timeframe())
    tpc = {name: values[::2][values[::2] < 2**18] for name, values in columns.items()}
    its = make_dictionary(ITS, *its_columns(its_clusters(99)), seconds)
    return (ITS, its), (TPC, make_dictionary(TPC, fields, tpc, seconds))


def older_timeframe(tf_counter, coder=Coder.ANS_0_1, seconds=1_665_792_000):
    """It needs the dictionaries."""
    (_, its), (_, tpc) = dictionaries(seconds)
    encoded = [
        encode_its(CODEC, its_clusters(tf_counter), coder, its),
        encode_tpc(CODEC, tpc_timeframe(), True, coder, tpc),
    ]
    return timeframe(tf_counter, ())._replace(detectors=encoded)


def with_values(detector, column, change):
    """Soundly encoded, after `change` has altered the column."""
    layout, (fields, columns) = (
        (ITS, its_columns(its_clusters())) if detector == "ITS" else (TPC, tpc_columns(tpc_timeframe()))
    )
    columns[column] = columns[column].copy()
    change(columns[column])
    return CODEC.encode(layout, fields, columns)


def with_flipped_bit(encoded, column):
    words, slot = encoded.words.copy(), [each.name for each in encoded.layout.columns].index(column)
    words[sum(record.words for record in encoded.metadata[:slot]) + encoded.metadata[slot].table_words + 5] ^= 1 << 9
    return replace(encoded, words=words)
