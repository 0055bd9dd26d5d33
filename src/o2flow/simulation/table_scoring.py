"""Scores the tracks and vertices of a whole sample of points, as o2flow.tracking gives them."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from o2flow.errors import UserError
from o2flow.its.plain_results import PLAIN_VERTEX
from o2flow.its.records import FRAME, TRACK, VERTEX, Reconstruction, Records
from o2flow.messages.table import Table
from o2flow.simulation.scoring import Score, score_tracks
from o2flow.simulation.truth import Truth


def score_plain_tracks(
    truth: Truth,
    tracks: Records,
    point_indices: NDArray[np.int64],
    vertices: Records | None,
    min_pt: float | None = None,
) -> Score:
    """The indices count through all timeframes, as the truth's clusters do."""
    given = np.empty(0, PLAIN_VERTEX) if vertices is None else vertices
    score = score_tracks(truth, _reconstructions(truth, tracks, point_indices, given), min_pt)
    return replace(score, vertex_efficiency=float("nan")) if vertices is None else score


def _reconstructions(
    truth: Truth, tracks: Records, point_indices: NDArray[np.int64], vertices: Records
) -> Iterator[Reconstruction]:
    """With only the fields that scoring reads."""
    timeframe_of = truth["cluster_tf"]
    track, layer = np.nonzero(point_indices >= 0)
    used = point_indices[track, layer]
    if (used >= len(timeframe_of)).any() or (timeframe_of[used] != tracks["timeframe"][track]).any():
        raise UserError("the tracks use points that the sample does not have")
    for number in range(int(timeframe_of.max(initial=-1)) + 1):
        own_tracks, own_vertices = tracks["timeframe"] == number, vertices[vertices["timeframe"] == number]
        fitted, found = np.zeros(own_tracks.sum(), TRACK), np.zeros(len(own_vertices), VERTEX)
        fitted["inner"]["q2pt"] = tracks["q2pt"][own_tracks]
        fitted["inner"]["cov"][:, -1] = tracks["sigma_q2pt"][own_tracks] ** 2
        found["z"], found["frame"] = own_vertices["z"], own_vertices["frame"]
        clusters = np.maximum(point_indices[own_tracks] - np.searchsorted(timeframe_of, number), -1)
        no_frames = np.empty(0, FRAME)
        yield Reconstruction(Table.of(fitted), clusters.astype(np.int32), no_frames, Table.of(found), no_frames)
