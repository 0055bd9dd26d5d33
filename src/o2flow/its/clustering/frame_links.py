"""Which of a timeframe's frames the clusterer keeps, and which earlier ones may squash or mask each of them."""

import itertools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.compute.headers import dtype_of
from o2flow.errors import UserError
from o2flow.its.clustering.settings import ClustererSettings
from o2flow.its.frames import Readout, frame_times, stray_frames
from o2flow.its.records import Records

MOST_LINKED_FRAMES = 1000

_LINK = dtype_of("its::FrameLink")


class FrameLinks(NamedTuple):
    links: Records  # struct FrameLink, by frame.
    strays: NDArray[np.uint8]  # FrameFlag, for those that have pixels and get no record.


def unlinked(frames: int) -> FrameLinks:
    """Each frame is kept, and clustered by itself."""
    links = np.zeros(frames, _LINK)
    links["first_masking"] = links["first_sought"] = links["first_involved"] = np.arange(frames)
    links["is_kept"] = 1
    return FrameLinks(links, np.zeros(frames, np.uint8))


def link_frames(
    frames: Records,
    layer_starts: Records | None,
    settings: ClustererSettings,
    readout: Readout,
    first_orbit: int | None,
) -> FrameLinks:
    """As in O2, an empty frame gets no record, and a stray one's pixels can still be squashed into the frame before."""
    links, _ = unlinked(len(frames))
    strays = stray_frames(frames, first_orbit, layer_starts) * (frames["count"] > 0)
    links["is_kept"] = (frames["count"] > 0) & (strays == 0)
    if not frame_times(frames).any():  # Data without times.
        return FrameLinks(links, strays)
    bounds = [0, len(frames)] if layer_starts is None else layer_starts.tolist()
    for number, (first, end) in enumerate(itertools.pairwise(bounds)):
        layer = None if layer_starts is None else number
        length = readout.frame_length(frames[first:end], layer).bc
        _link_run(links[first:end], first, frame_times(frames[first:end]), length, settings, layer)
    if len(links) and (reach := np.arange(len(links)) - links["first_involved"]).max() > MOST_LINKED_FRAMES:
        raise UserError(
            f"readout frame {reach.argmax()} has {reach.max()} frames within the window of masking or squashing; "
            f"the limit is {MOST_LINKED_FRAMES}"
        )
    return FrameLinks(links, strays)


def _link_run(
    links: Records, first: int, times: NDArray[np.int64], length: int, settings: ClustererSettings, layer: int | None
) -> None:
    own, kept = np.arange(len(links)), np.flatnonzero(links["is_kept"])
    follows = np.abs(np.diff(times, prepend=times[:1])) <= length + settings.squash_bias_of(layer)
    depths = np.minimum(own - np.maximum.accumulate(np.where(follows, 0, own)), settings.squash_depth(length, layer))
    masking = own.copy()
    if (window := length + settings.mask_bias) > 0:
        masking[kept] = kept[np.searchsorted(times[kept], times[kept] - window, side="right")]
    masking = np.minimum.accumulate(masking[::-1])[::-1]  # So that a search passes through the frames between.
    links["squash_depth"], links["first_masking"] = depths, first + masking
    links["first_sought"] = first + np.minimum(masking, own - (depths > 0))
    links["first_involved"] = first + masking[own - depths]
