"""O2's MC2ROF records: for each simulated collision, the readout frames that have its signals."""

import numpy as np

from o2flow.io.labels import ClusterLabels, Labels, split_labels
from o2flow.its.frames import frame_times
from o2flow.its.framing import check_ranges
from o2flow.its.records import EVENT_FRAMES, Records

_IN_NO_FRAME = np.array((0, -1, 2**32 - 1, 0), EVENT_FRAMES)  # as O2's digitiser leaves it


def from_labels(labels: Labels, first_frames: Records, last_frames: Records) -> Records:
    """A record for each event from the lowest to the highest that is named. A label in frame -1 does not count."""
    _, events, _ = split_labels(labels)
    counts = (events >= 0) & (first_frames >= 0)
    if not len(events := events[counts]):
        return np.zeros(0, EVENT_FRAMES)
    numbers = np.arange(events.min(), events.max() + 1)
    first, last = np.full(len(numbers), np.iinfo(np.int32).max, np.int32), np.full(len(numbers), -1, np.int32)
    np.minimum.at(first, events - numbers[0], first_frames[counts])
    np.maximum.at(last, events - numbers[0], last_frames[counts])
    return _records(numbers, first, last)


def of_clusters(frames: Records, labels: ClusterLabels) -> Records:
    check_ranges(frames, len(labels.first) - 1)
    filled = np.flatnonzero(frames["count"])
    filled = filled[np.argsort(frames["first"][filled], kind="stable")]
    first, count = frames["first"][filled], frames["count"][filled]
    ends = np.minimum(first + count, np.append(first, len(labels.first))[1:])  # stray frames may overlap others
    borders = labels.first[np.stack([first, ends], axis=1).ravel()].astype(np.int64)
    stretches = np.full(len(borders) + 1, -1, np.int32)  # before, between and behind the frames
    stretches[1::2] = filled
    frame = np.repeat(stretches, np.diff(borders, prepend=0, append=len(labels.labels)))
    return from_labels(labels.labels, frame, frame)


def refiled(records: Records, frames: Records, kept: Records) -> Records:
    """From these frames to those of them that are kept, whose times rise."""
    first = records["first_frame"].astype(np.int64)
    last = np.minimum(first + records["max_rof"] - records["min_rof"], len(frames) - 1)
    times, kept_times, is_filed = np.append(frame_times(frames), 0), frame_times(kept), (first >= 0) & (first <= last)
    first = np.searchsorted(kept_times, times[np.where(is_filed, first, -1)])
    last = np.searchsorted(kept_times, times[np.where(is_filed, last, -1)], "right") - 1
    return _records(records["event"], first, np.where(is_filed, last, -1))


def _records(events: Records, first: Records, last: Records) -> Records:
    records = np.empty(len(events), EVENT_FRAMES)
    records["first_frame"], records["min_rof"], records["max_rof"] = first, first, last
    records[first > last] = _IN_NO_FRAME
    records["event"] = events
    return records
