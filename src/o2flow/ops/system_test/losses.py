"""The checks that nothing is lost or changed on the way into the CTFs and out of them."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from o2flow.compute.backends import open_backend
from o2flow.compute.host_memory import mapped_bytes
from o2flow.ctf.codec import Codec
from o2flow.ctf.encoded import Layout, Share
from o2flow.ctf.file import CtfFile
from o2flow.ctf.its import ITS, ItsDecoder
from o2flow.ctf.tpc import TPC, TpcDecoder
from o2flow.errors import UserError
from o2flow.io.access import reading
from o2flow.io.junit import PASSED, Case
from o2flow.its.clustering.digits import Digits
from o2flow.its.clustering.spreading import Spreader
from o2flow.its.files.cluster_file import ClusterFile as ItsClusterFile
from o2flow.its.files.condition_files import DICTIONARY_PATH, parse_dictionary_shapes
from o2flow.its.files.digit_file import DIGIT_FILE_NAME, DigitFile
from o2flow.its.files.track_file import read_tracks
from o2flow.ops.system_test.stages import CONDITIONS_FOLDER, CTF_NAMES, Pass
from o2flow.ops.system_test.verdicts import Arrays, in_order, judged, same_timeframes
from o2flow.tpc.clusters import first_difference
from o2flow.tpc.codec.decoder import Decoder
from o2flow.tpc.files.cluster_file import CLUSTER_FILE_NAME, ClusterFile

_LEAST_ON_TRACKS = 0.3


def _ctf_paths(this: Pass) -> list[Path]:
    return sorted(Path(this.ctfs).glob(CTF_NAMES))


def _ctf_entries(this: Pass) -> Iterator[tuple[CtfFile, int]]:
    for path in _ctf_paths(this):
        with CtfFile(str(path)) as file:
            yield from ((file, entry) for entry in range(len(file)))


def _stored(this: Pass, layout: Layout) -> Iterator[Share]:
    """Reading verifies the checksums."""
    for file, entry in _ctf_entries(this):
        if layout.detector not in file.detectors(entry):
            raise UserError(f"{file.place_of(entry)} has no {layout.detector} data")
        yield file.read([layout], entry, mapped_bytes)[0]


def its_clusters_in(name: str) -> Iterator[Arrays]:
    with ItsClusterFile(Path(name)) as file:
        yield from (vars(file.read(entry)) for entry in range(len(file)))


def whole_ctfs(this: Pass, count: int) -> Case:
    tracked = {entry.tf_counter: (entry.first_orbit, entry.run_number) for entry in read_tracks(this.tracks)}
    counters = []
    for file, entry in _ctf_entries(this):
        timing = file.timing(entry)
        if file.coverage != "all":
            return judged(False, f"{file.name} lacks checksums")
        if tracked.get(timing.tf_counter) != (timing.first_orbit, timing.run_number):
            return judged(False, f"{this.tracks} has nothing with the orbit and the run of {file.place_of(entry)}")
        counters.append(timing.tf_counter)
    return in_order(this.ctfs, counters, count, ctfsize=sum(path.stat().st_size for path in _ctf_paths(this)))


def stored_its_clusters(this: Pass) -> Case:
    decoder = ItsDecoder(Codec())
    decoded = (vars(decoder.decode(share, mapped_bytes)) for share in _stored(this, ITS))
    return same_timeframes(decoded, its_clusters_in(this.its_clusters))


def stored_tpc_clusters(this: Pass) -> Case:
    entropy_decoder, decoder = TpcDecoder(Codec()), Decoder(open_backend("cpu"))
    headers = []

    def decoded() -> Iterator[Arrays]:
        for share in _stored(this, TPC):
            compressed = entropy_decoder.decode(share, mapped_bytes).compressed
            headers.append(compressed.header)
            yield {"clusters": decoder.decode(compressed)[0].message}

    with ClusterFile(CLUSTER_FILE_NAME) as file:
        case = same_timeframes(decoded(), ({"clusters": file.read(entry)[0].message} for entry in range(len(file))))
    attached, total = (sum(getattr(header, name) for header in headers) for name in ("attached", "clusters"))
    if case.outcome == PASSED and attached < _LEAST_ON_TRACKS * total:
        return judged(False, f"only {attached:,} of {total:,} clusters are stored on tracks")
    return case


def its_pixels(this: Pass) -> Case:
    """From the first pass's input to the second's clusters. Squashing only moves a pixel, or drops its repeat."""
    with reading(dictionary := Path(CONDITIONS_FOLDER, DICTIONARY_PATH, "snapshot.root")):
        spreader = Spreader(parse_dictionary_shapes(dictionary.read_bytes()))
    with DigitFile(DIGIT_FILE_NAME) as digits, ItsClusterFile(Path(this.its_clusters)) as clusters:
        return same_timeframes(
            (_fired(spreader.digits_of(clusters.read(entry))) for entry in range(len(clusters))),
            (_fired(digits.read(entry)) for entry in range(len(digits))),
        )


def _fired(timeframe: Digits) -> Arrays:
    digits = timeframe.digits
    keys = np.sort(digits["chip"].astype(np.int64) << 32 | digits["column"].astype(np.int64) << 16 | digits["row"])
    return {"the pixels that have fired": keys[np.diff(keys, prepend=-1) != 0]}


def tpc_clusters(this: Pass) -> Case:
    total = 0
    with ClusterFile(CLUSTER_FILE_NAME) as simulated, ClusterFile(this.tpc_clusters) as decoded:
        if len(decoded) != len(simulated):
            return judged(False, f"{this.tpc_clusters} has {len(decoded)} of {len(simulated)} timeframes")
        for entry in range(len(simulated)):
            sides = {"the simulation": simulated.read(entry)[0], "the decoder": decoded.read(entry)[0]}
            if difference := first_difference(sides):
                return judged(False, f"timeframe {entry}: {difference}")
            total += len(sides["the decoder"].clusters)
    return judged(total, f"{total:,} clusters, bit for bit", tpcclusters=total)
