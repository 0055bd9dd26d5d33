"""Tracks and vertices from arrays of space points, without a workflow. docs/how-to/other-detectors.md is the guide."""

from o2flow.api.points import TrackingResult, track_points
from o2flow.errors import UserError

__all__ = ["TrackingResult", "UserError", "track_points"]
