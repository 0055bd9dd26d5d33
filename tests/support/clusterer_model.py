"""The clusterer's rules in plain Python, frame by frame, on sets of (column, row)."""

import itertools
from typing import NamedTuple

import numpy as np

from o2flow.io.labels import ClusterLabels
from o2flow.its.clustering.digits import DIGIT, DictionaryShapes, Digits
from o2flow.its.records import COMPACT_CLUSTER, FRAME, NO_TOPOLOGY, Clusters, cluster_words, with_ranges
from o2flow.messages.table import Table


class Stored(NamedTuple):
    chip: int
    row: int
    column: int
    pattern_id: int
    pattern: bytes  # Empty if the dictionary has it.
    labels: frozenset = frozenset()


def pattern_of(pixels, left, top, columns, rows):
    bits = [(left + column, top + row) in pixels for row in range(rows) for column in range(columns)]
    return bytes([rows, columns]) + np.packbits(bits).tobytes()


def box_of(pixels):
    columns, rows = zip(*pixels, strict=True)
    return min(columns), min(rows), max(columns) - min(columns) + 1, max(rows) - min(rows) + 1


class Dictionary:
    """It lists the given shapes, and has groups for up to 16 rows."""

    def __init__(self, shapes=(), has_groups=True):
        patterns = list(dict.fromkeys(pattern_of(pixels, *box_of(pixels)) for pixels in shapes))
        groups = list(range(4 * 32)) if has_groups else []
        self.ids = {key: number for number, key in enumerate(patterns + groups)}
        stream = b"".join(patterns) + b"\1\1\x80" * len(groups)
        self.shapes = DictionaryShapes(np.frombuffer(stream, "u1"), np.array([-1] * len(patterns) + groups, "i4"))

    def store(self, chip, pixels):
        left, top, columns, rows = box_of(pixels)
        pattern = pattern_of(pixels, left, top, columns, rows)
        if pattern in self.ids:
            return Stored(chip, top, left, self.ids[pattern], b"")
        if (group := 32 * ((rows - 1) // 4) + (columns - 1) // 4) not in self.ids:
            return Stored(chip, top, left, NO_TOPOLOGY, pattern)
        column, row = np.floor(np.mean(list(pixels), axis=0) + 0.5).astype(int).tolist()
        return Stored(chip, row, column, self.ids[group], pattern)


def widened(pixels, distance=1):
    steps = list(itertools.product(range(-distance, distance + 1), repeat=2))
    return {(column + across, row + down) for column, row in pixels for across, down in steps}


def flood(seeds, pixels, distance=1):
    reached = front = seeds & pixels
    while front := (widened(front, distance) & pixels) - reached:
        reached = reached | front
    return reached


def stored_clusters(chip, labels_by_pixel, dictionary, drops_huge=False):
    rest = set(labels_by_pixel)
    while rest:
        rest -= (pixels := flood({min(rest)}, rest))
        labels = frozenset().union(*(labels_by_pixel[pixel] for pixel in pixels))
        left, top, columns, rows = box_of(pixels)
        if max(rows, columns) <= 128:
            yield dictionary.store(chip, pixels)._replace(labels=labels)
        elif not drops_huge:
            for across, down in itertools.product(range(0, columns, 128), range(0, rows, 128)):
                spans = min(columns - across, 128), min(rows - down, 128)
                if any((pattern := pattern_of(pixels, left + across, top + down, *spans))[2:]):
                    yield Stored(chip, top + down, left + across, NO_TOPOLOGY, pattern, labels)


def cluster(frames, settings, frame_length, dictionary):
    """Takes (time, {chip: {pixel: labels}}) for each frame, with no stray one fuller than the one that it repeats."""
    untaken = [{chip: dict(pixels) for chip, pixels in chips.items()} for _, chips in frames]
    result, last_fired, depth = [], {}, settings.squash_depth(frame_length)
    for number, (time, chips) in enumerate(frames):
        if not chips or (result and time <= result[-1][0]):
            continue
        result.append((time, []))
        for chip in sorted(chips):
            fired = untaken[number][chip]
            for later in range(number + 1, min(number + depth + 1, len(frames))):
                gap = abs(frames[later][0] - frames[later - 1][0])
                if gap > frame_length + settings.squash_bias or chip not in untaken[later]:
                    break
                theirs = untaken[later][chip]
                for pixel in flood(widened(fired, settings.distance), set(theirs), settings.distance):
                    fired.setdefault(pixel, theirs.pop(pixel))
            then, masking = last_fired.get(chip, (time, ()))
            last_fired[chip] = time, fired
            masked = widened(masking, settings.distance) if time - then < frame_length + settings.mask_bias else ()
            left = {pixel: labels for pixel, labels in fired.items() if pixel not in masked}
            result[-1][1].extend(stored_clusters(chip, left, dictionary, settings.drops_huge_clusters))
    return result


def frame_records(times, counts):
    frames = with_ranges(np.zeros(len(times), FRAME), np.array(counts, int))
    frames["orbit"], frames["bc"] = np.divmod(np.array(times, int), 3564)
    return frames


def as_digits(frames):
    rows = [
        (chip, row, column, labels)
        for _, chips in frames
        for chip in sorted(chips)
        for (column, row), labels in sorted(chips[chip].items())
    ]
    records = frame_records([time for time, _ in frames], [sum(map(len, chips.values())) for _, chips in frames])
    first = np.cumsum([0, *(len(row[3]) for row in rows)]).astype("u4")
    labels = ClusterLabels(first, np.array([label for row in rows for label in row[3]], "u8"))
    return Digits(Table.of(np.array([row[:3] for row in rows], DIGIT)), records), labels


def as_clusters(frames):
    """Takes (time, [Stored]) for each frame."""
    stored = [each for _, clusters in frames for each in clusters]
    chip, row, column, pattern_id = np.array([each[:4] for each in stored], int).reshape(-1, 4).T
    compact = Table.empty(len(stored), COMPACT_CLUSTER)
    compact["chip"], compact["data"] = chip, cluster_words(row, column, pattern_id)
    patterns = np.frombuffer(b"".join(each.pattern for each in stored), "u1")
    return Clusters(compact, patterns, frame_records([time for time, _ in frames], [len(each) for _, each in frames]))


def assert_same_clusters(found, expected):
    assert found.frames.tolist() == expected.frames.tolist()
    assert np.asarray(found.compact).tolist() == np.asarray(expected.compact).tolist()
    assert found.patterns.tobytes() == expected.patterns.tobytes()
