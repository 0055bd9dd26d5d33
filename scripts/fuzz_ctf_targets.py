"""Fuzz targets: CTFs of each coder, their dictionaries, and the files that select timeframes."""

import io
import shutil
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
from fuzz_tools import Trial, file_trial, spoilt_array, spoilt_bytes, spoilt_fields, spoilt_text, target

from o2flow.compute.cpu import CpuBackend
from o2flow.ctf.blocks import WORD, Coder
from o2flow.ctf.codec import Codec, make_dictionary
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.dictionary_file import read_dictionary
from o2flow.ctf.encoded import Layout, Share, description_of, from_messages, share_of
from o2flow.ctf.file import CtfFile
from o2flow.ctf.file_writer import CtfTimeframe, write_ctf
from o2flow.ctf.its import ITS, ItsDecoder, ItsEncoder, its_columns
from o2flow.ctf.selections import read_ir_frames, read_time_spans
from o2flow.ctf.tables import Counts
from o2flow.ctf.tpc import TPC, TpcDecoder, TpcTimeframe, encode_tpc, tpc_columns
from o2flow.ctf.tpc_on_gpu import DamagedColumn, GpuEntropyDecoder
from o2flow.errors import UserError
from o2flow.its.records import Clusters
from o2flow.messages.headers import Timing
from o2flow.simulation.sample import SimulationOptions, simulate
from o2flow.simulation.tpc_timeframes import simulate_tpc
from o2flow.tpc.codec.compressed import CompressedArrays, CompressedClusters
from o2flow.tpc.codec.conditions import Conditions
from o2flow.tpc.codec.encoder import Encoder

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))
from ctf_files import entry_of, write_dictionary, write_entries

Sample = tuple[Layout, Share, Dictionary | None]


def sources() -> tuple[Clusters, CompressedClusters]:
    clusters = simulate(SimulationOptions(events=2, noise=0)).timeframes[0].clusters
    return clusters, Encoder(CpuBackend()).encode(*simulate_tpc(5000, Conditions(-5, 14257), (1,)))


def samples(codec: Codec) -> list[Sample]:
    """The dictionaries lack the large values, which are then escaped."""
    clusters, compressed = sources()
    found: list[Sample] = []
    for layout, (fields, columns) in ((ITS, its_columns(clusters)), (TPC, tpc_columns(TpcTimeframe(compressed)))):
        dictionary = make_dictionary(layout, fields, {name: each[each < 250] for name, each in columns.items()}, 1)
        found += [(layout, codec.encode(layout, fields, columns, coder, dictionary), dictionary) for coder in Coder]
        found += [
            (layout, codec.encode(layout, fields, columns, coder), None)
            for coder in (Coder if layout is ITS else [Coder.ANS_1_0])
        ]
    layers = [found[0][1].parts[0]] * ITS.layers
    return [*found, (ITS, share_of(layers, np.concatenate([each.words for each in layers], dtype=WORD)), found[0][2])]


def decoder(codec: Codec) -> Callable[[Layout, Share, Dictionary | None], Any]:
    decoders = {"ITS": ItsDecoder(codec), "TPC": TpcDecoder(codec)}
    return lambda layout, share, dictionary: decoders[layout.detector].decode(share, exact_memory, dictionary)


def exact_memory(nbytes: int) -> np.ndarray:
    return np.empty(nbytes, np.uint8)


@target
def ctf_encoders(_: Path) -> Trial:
    """What is not refused must come back."""
    (clusters, compressed), decode = sources(), decoder(codec := Codec())

    def its_trial(rng: Random) -> None:
        given = spoilt_fields(rng, clusters)
        found = decode(ITS, ItsEncoder(codec).encode(given, exact_memory), None)
        assert np.array_equal(found.compact, given.compact) and np.array_equal(found.patterns, given.patterns)
        assert np.array_equal(found.frames[["orbit", "bc", "count"]], given.frames[["orbit", "bc", "count"]])

    def tpc_trial(rng: Random) -> None:
        given = CompressedClusters(compressed.message.copy())
        for values in rng.sample(list(given.arrays.values()), 3):
            noise = np.random.default_rng(rng.getrandbits(32)).integers(2 ** rng.randrange(33), size=len(values))
            start = rng.choice([0, len(values) - 3])
            values[start:] = noise[start:]
        found = decode(TPC, encode_tpc(codec, TpcTimeframe(given), take_memory=exact_memory), None).compressed
        assert all(np.array_equal(found.arrays[name], values) for name, values in given.arrays.items())

    return lambda rng: rng.choice([its_trial, tpc_trial])(rng)


@target
def ctf_long_columns(_: Path) -> Trial:
    """The GPU's decoder, run on the CPU, must refuse what the host's refuses, and else give its arrays."""
    decoder, backend = TpcDecoder(codec := Codec()), CpuBackend()
    compressed = Encoder(backend).encode(*simulate_tpc(20_000, Conditions(-5, 14257), (1,)))
    sound = [encode_tpc(codec, TpcTimeframe(compressed), joins) for joins in (True, False)]

    def downloaded(whole: CompressedArrays) -> dict[str, np.ndarray]:
        with backend.pool.level():
            arrays = whole.on_device(backend)
            whole.check_residuals()
            return {name: backend.download(array) for name, array in arrays.items()}

    def in_halves(share: Share) -> dict[str, np.ndarray] | None:
        try:
            half, _ = decoder.decode_for_gpu(share, exact_memory, least=1)
            return GpuEntropyDecoder(backend, 1).start(half, downloaded)()
        except (UserError, DamagedColumn):
            return None

    def trial(rng: Random) -> None:
        share = rng.choice(sound)
        description, words = description_of(share), share.words
        if rng.random() < 0.4:
            description = np.frombuffer(spoilt_bytes(rng, description.tobytes()), np.uint8)
        else:
            words = spoilt_array(rng, words.view(np.uint32)).view(WORD)
        found = in_halves(share := from_messages(TPC, description, words))
        try:
            expected = decoder.decode(share, exact_memory).compressed.arrays
        except UserError:
            assert found is None
            raise
        assert found and all(np.array_equal(values, expected[name]) for name, values in found.items())

    return trial


@target
def ctf_blocks(_: Path) -> Trial:
    sound, decode = samples(codec := Codec()), decoder(codec)
    for sample in sound:
        decode(*sample)

    def trial(rng: Random) -> None:
        (layout, share, dictionary), kind = rng.choice(sound), rng.random()
        description, words = description_of(share), share.words
        if kind < 0.4:
            description = np.frombuffer(spoilt_bytes(rng, description.tobytes()), np.uint8)
        elif kind < 0.8 or not dictionary:
            words = spoilt_array(rng, words.view(np.uint32)).view(WORD)
        else:
            counts, slot = list(dictionary.counts), rng.randrange(len(dictionary.counts))
            spoilt = np.resize(spoilt_array(rng, counts[slot].counts), len(counts[slot].counts))
            counts[slot] = Counts(counts[slot].symbols[spoilt > 0], spoilt[spoilt > 0])
            dictionary = replace(dictionary, counts=counts, _tables={})
        decode(layout, from_messages(layout, description, words), dictionary)

    return trial


@target
def ctf_file(folder: Path) -> Trial:
    (_, old, dictionary), decode = samples(codec := Codec())[Coder.OLD_ANS_0_1], decoder(codec)
    timeframes = [CtfTimeframe(Timing(counter, 32 * counter), [old]) for counter in (1, 2)]
    write_ctf(checked := folder / "ctf.root", timeframes)
    write_entries(unchecked := folder / "plain.root", list(map(entry_of, timeframes)))

    def read(path: Path) -> None:
        with CtfFile(str(path)) as file:
            file.orbits_per_timeframe(0)
            for entry in range(len(file)):
                file.timing(entry)
                if "ITS" in file.detectors(entry):
                    decode(ITS, file.read([ITS], entry, exact_memory)[0], dictionary)

    trials = [file_trial(path, read) for path in (checked, unchecked)]
    return lambda rng: rng.choice(trials)(rng)


@target
def ctf_dictionary(folder: Path) -> Trial:
    (_, encoded, dictionary), decode = samples(codec := Codec())[Coder.ANS_0_1], decoder(codec)
    assert dictionary
    write_dictionary(path := folder / "dictionary.root", [(ITS, dictionary)])
    return file_trial(path, lambda path: decode(ITS, encoded, read_dictionary(io.BytesIO(path.read_bytes()), ITS, "")))


@target
def ir_frames(folder: Path) -> Trial:
    made_by_root = sorted(Path(__file__).parents[1].glob("tests/ctf/ir_frames_*.root"))
    trials = [
        file_trial(Path(shutil.copy(path, folder)), lambda path: read_ir_frames(path).within(1, 32))
        for path in made_by_root
    ]
    return lambda rng: rng.choice(trials)(rng)


@target
def time_spans(folder: Path) -> Trial:
    (path := folder / "spans").write_text('Run;From;To\n# bad\n550000 1000 2000 why\n"550001",30,40\n')
    return file_trial(path, read_time_spans, spoilt_text)
