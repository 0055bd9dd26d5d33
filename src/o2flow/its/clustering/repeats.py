"""Flags the clusters of pixels that have stayed fired since the frame before (repeats.h)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.backend import Backend
from o2flow.compute.headers import constant, dtype_of
from o2flow.compute.memory import Array, Count
from o2flow.its.clustering.decoding import Decoder
from o2flow.its.framing import Framing
from o2flow.its.report import new_tallies
from o2flow.messages.table import Table

_EVIDENCE, _BARRELS = dtype_of("its::RepeatEvidence"), constant("its::kBarrels")
_INNER_LAYERS = constant("its::kVertexerLayers")


class Timeframe(NamedTuple):
    """A whole one, on the device. These are members of the struct RepeatSearch."""

    clusters: Table
    frame_starts: Array
    follows: Array  # Empty if repeats are to stay.
    dictionary: Array
    is_noise: Array


def flag_repeats(backend: Backend, model: np.void, timeframe: Timeframe, tally: Array) -> None:
    """They join the noise, and the tally gets their number. Without repeats, only a sample is searched."""
    if not timeframe.follows.size:
        return
    kernels, room = backend.kernels("its"), timeframe.clusters.size
    with backend.pool.level():
        search = timeframe._asdict() | {
            "is_within_reach": backend.empty(room, np.uint8),
            "listed": backend.empty(room, np.int32),
            "heads": backend.empty(2 * room, np.int32),
            "next": backend.empty(room, np.int32),
            "evidence": backend.zeros(timeframe.follows.size * _BARRELS, _EVIDENCE),
            "first_outer_chip": int(model["layers"]["first_chip"][_INNER_LAYERS]),
        }
        sample, whole = search | {"is_sample": 1}, search | {"is_sample": 0}
        counts = backend.zeros(3, np.int32)
        sampled, if_needed, listed = (Count(counts[place : place + 1], room) for place in range(3))
        kernels.list_for_repeats(Count(timeframe.frame_starts[-1:], room), sample, sampled.value)
        kernels.chain_patches(sampled, sample)
        kernels.match_patches(sampled, sample)
        kernels.judge_repeats(1, sample, if_needed.value)
        kernels.list_for_repeats(if_needed, whole, listed.value)
        kernels.chain_patches(listed, whole)
        kernels.match_patches(listed, whole)
        kernels.flag_repeats(listed, whole, tally)


def find_repeats(backend: Backend, decoder: Decoder, framing: Framing) -> NDArray[np.uint8]:
    """The flags of the framing's clusters, which are not loaded. It waits for the device."""
    compact, frames = framing.clusters.compact, framing.clusters.frames
    with backend.pool.level():
        arrays = (np.cumsum(np.append(0, frames["count"]), dtype=np.int32), framing.follows, decoder.dictionary)
        starts, follows, dictionary = map(backend.lend, arrays)
        flags = backend.zeros(len(compact), np.uint8)
        timeframe = Timeframe(compact.moved(backend.lend), starts, follows, dictionary, flags)
        flag_repeats(backend, decoder.model, timeframe, new_tallies(backend))
        return backend.download(flags)
