"""Small timeframes for the CTF tests, and ways to spoil them."""

import functools
from dataclasses import replace

import numpy as np
from tpc_inputs import rough_input

from o2flow.ctf.codec import Codec
from o2flow.ctf.encoded import Encoded
from o2flow.ctf.file_writer import CtfTimeframe
from o2flow.ctf.its import ITS, ItsDecoder, encode_its, its_columns
from o2flow.ctf.tpc import TPC, TRIGGER, TpcDecoder, TpcTimeframe, encode_tpc, tpc_columns
from o2flow.its.records import COMPACT_CLUSTER, FRAME, Clusters, with_ranges
from o2flow.messages.headers import Timing
from o2flow.messages.table import Table

CODEC = Codec()
DECODERS = {"ITS": ItsDecoder(CODEC), "TPC": TpcDecoder(CODEC)}


def dirty_memory(nbytes):
    return np.full(nbytes, 0xAA, np.uint8)


def decode(encoded, take_memory=dirty_memory):
    return DECODERS[encoded.layout.detector].decode(encoded, take_memory)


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


def with_values(detector, column, change):
    """Soundly encoded, after `change` has altered the column."""
    layout, (fields, columns) = (
        (ITS, its_columns(its_clusters())) if detector == "ITS" else (TPC, tpc_columns(tpc_timeframe()))
    )
    columns[column] = columns[column].copy()
    change(columns[column])
    return Encoded.of_blocks(layout, fields, CODEC.encode(list(columns.values())))


def with_flipped_bit(encoded, column):
    words, slot = encoded.words.copy(), [each.name for each in encoded.layout.columns].index(column)
    words[sum(record.words for record in encoded.metadata[:slot]) + encoded.metadata[slot].table_words + 5] ^= 1 << 9
    return replace(encoded, words=words)
