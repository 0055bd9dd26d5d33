"""Compares the ITS clusterer with O2's, on the digits of the reference samples.

Usage: check_clusterer_reference.py FOLDER [BACKEND]

Entry 0 must give O2's clusters bit for bit. Entry 1 is designed to be hard, and a chip of it may differ only where O2
is known to be wrong. Each such difference is named and counted.
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np

from o2flow.compute.backends import open_backend
from o2flow.io.labels import ClusterLabels
from o2flow.its.clustering.clusterer import Clustered, Clusterer
from o2flow.its.clustering.digits import DictionaryShapes
from o2flow.its.clustering.settings import clusterer_settings
from o2flow.its.clustering.spreading import Spreader
from o2flow.its.files.cluster_file import ClusterFile
from o2flow.its.files.condition_files import parse_dictionary_shapes
from o2flow.its.files.digit_file import DigitFile
from o2flow.its.frames import Readout, frame_times
from o2flow.its.records import FRAME, NO_TOPOLOGY, Clusters, cluster_fields, with_ranges

FRAME_LENGTH, MASK_WINDOW, TILE = 198, 208, 128
MODES = {
    "plain": {"maxBCDiffToMaskBias": -FRAME_LENGTH},
    "masked": {},
    "squashed": {"maxBCDiffToMaskBias": -10, "maxBCDiffToSquashBias": 10},
}

Pixel = tuple[int, int]


class Cluster(NamedTuple):
    data: int
    pixels: frozenset[Pixel]
    labels: tuple[int, ...]


def by_chip(
    clusters: Clusters, labels: ClusterLabels, shapes: DictionaryShapes
) -> dict[tuple[int, int], list[Cluster]]:
    """By the frame's time and the chip."""
    alone = with_ranges(np.zeros(len(clusters.compact), FRAME), np.ones(len(clusters.compact), int))
    spread = Spreader(shapes).digits_of(Clusters(clusters.compact, clusters.patterns, alone))
    pixels = list(zip(spread.digits["row"].tolist(), spread.digits["column"].tolist(), strict=True))
    times, chips = np.repeat(frame_times(clusters.frames), clusters.frames["count"]), defaultdict(list)
    for index, (first, count) in enumerate(spread.frames[["first", "count"]].tolist()):
        own = tuple(labels.labels[labels.first[index] : labels.first[index + 1]].tolist())
        cluster = Cluster(int(clusters.compact["data"][index]), frozenset(pixels[first : first + count]), own)
        chips[int(times[index]), int(clusters.compact["chip"][index])].append(cluster)
    return chips


def widened(pixels: set[Pixel]) -> set[Pixel]:
    return {(row + down, column + across) for row, column in pixels for down in (-1, 0, 1) for across in (-1, 0, 1)}


def pitfalls(ours: list[Cluster], theirs: list[Cluster], fired_before: set[Pixel]) -> list[str]:
    """What explains each of our clusters that O2 lacks. `fired_before` is from the timeframe before."""
    own, other = ({each[:2]: each for each in side} for side in (ours, theirs))
    if [key for key in own if key in other] != [key for key in other if key in own]:
        return ["UNEXPLAINED order"]
    found, unmatched = [], [pixels for key in other if key not in own for pixels in key[1:]]
    for cluster in (each for key, each in own.items() if key not in other):
        parts = [pixels for pixels in unmatched if pixels <= cluster.pixels]
        unmatched = [pixels for pixels in unmatched if pixels not in parts]
        missing = cluster.pixels.difference(*parts)
        is_thin = min(len(set(side)) for side in zip(*cluster.pixels, strict=True)) == 1
        if not missing and len(parts) > 1:
            found.append("O2 cuts a branched shape apart")
        elif (
            not parts
            and is_thin
            and cluster_fields(np.array(cluster.data))[2] == NO_TOPOLOGY
            and is_tile(cluster, ours)
        ):
            found.append("O2 loses a last tile of one row or column")
        elif missing and missing <= widened(fired_before):
            found.append("O2 masks with the timeframe before")
        else:
            found.append("UNEXPLAINED cluster")
    for key in own.keys() & other.keys():
        if set(other[key].labels) < set(own[key].labels):
            found.append("O2 misses a label")
        elif set(other[key].labels) != set(own[key].labels):
            is_lone = len(ours) == len(key[1]) == 1
            is_full = len(own[key].labels) == 10
            found.append(
                "O2 misses a label"
                if is_full
                else "O2 mislabels a chip's lone pixel"
                if is_lone
                else "UNEXPLAINED labels"
            )
    return found + ["UNEXPLAINED cluster of O2"] * len(unmatched)


def is_tile(cluster: Cluster, of_chip: list[Cluster]) -> bool:
    """Whether it touches another cluster."""
    return any(other != cluster and other.pixels & widened(set(cluster.pixels)) for other in of_chip)


def same_bits(ours: Clusters, theirs: Clusters) -> bool:
    return all(getattr(ours, name).tobytes() == getattr(theirs, name).tobytes() for name in vars(theirs))


def last_pixels(digit_file: DigitFile, time: int) -> dict[int, set[Pixel]]:
    """By chip, those of entry 0 that O2 would mask a frame at this time with."""
    earlier, pixels = digit_file.read(0), {}
    for start, (first, count) in zip(frame_times(earlier.frames), earlier.frames[["first", "count"]], strict=True):
        of_frame = defaultdict(set)
        for chip, row, column in np.asarray(earlier.digits[first : first + count]).tolist():
            of_frame[chip].update([(row, column)] if abs(time - start) < MASK_WINDOW else [])
        pixels |= of_frame
    return pixels


def main(shared: Path, backend_name: str = "cpu") -> int:
    folder, failures = shared / "reference/its-digits", 0
    shapes = parse_dictionary_shapes((shared / "reference/ccdb/ITS/Calib/ClusterDictionary/snapshot.root").read_bytes())
    with (
        DigitFile(folder / "itsdigits.root") as digit_file,
        ClusterFile(shared / "reference/its/smoke/o2clus_its.root") as smoke,
    ):
        stored, digits = smoke.read(0), digit_file.read(0)
        is_equal = Spreader(shapes).digits_of(stored).digits.tobytes() == digits.digits.tobytes()
        print(f"stored clusters as digits: {'equal to O2' if is_equal else 'DIFFERENT'}")
        failures += not is_equal
        for mode, members in MODES.items():
            settings = clusterer_settings({f"ITSClustererParam.{name}": str(value) for name, value in members.items()})
            readout = Readout({"roFrameLengthInBC": FRAME_LENGTH})
            clusterer = Clusterer(open_backend(backend_name), settings, shapes, readout, mode != "plain")
            with ClusterFile(folder / f"o2clus_its-{mode}.root") as o2_file:
                for entry in range(len(digit_file)):
                    digits = digit_file.read(entry)
                    ours: Clustered = clusterer.run(digits, digit_file.read_labels(entry, len(digits.digits)))
                    theirs = o2_file.read(entry)
                    assert ours.labels
                    own, other = (
                        by_chip(ours.clusters, ours.labels, shapes),
                        by_chip(theirs, o2_file.read_labels(entry), shapes),
                    )
                    start = int(frame_times(ours.clusters.frames)[0])
                    before = last_pixels(digit_file, start) if entry and mode == "masked" else {}
                    found = Counter(
                        why
                        for key in own.keys() | other.keys()
                        for why in pitfalls(
                            own[key], other[key], before.get(key[1], set()) if key[0] == start else set()
                        )
                    )
                    if not np.array_equal(frame_times(ours.clusters.frames), frame_times(theirs.frames)):
                        found["UNEXPLAINED frames"] += 1
                    if entry == 0 and not all(
                        same_bits(each, theirs) for each in (ours.clusters, clusterer.run(stored).clusters)
                    ):
                        found["UNEXPLAINED bits"] += 1
                    print(f"{mode}, entry {entry}: {len(ours.clusters.compact)} clusters, O2 has {len(theirs.compact)}")
                    for why, count in sorted(found.items()):
                        print(f"    {count:5} times: {why}")
                    failures += any(why.startswith("UNEXPLAINED") for why in found)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), *sys.argv[2:]))
