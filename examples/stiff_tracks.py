#!/usr/bin/env python3
"""A device that picks the ITS tracks above a transverse momentum. docs/how-to/python.md runs it."""

from o2flow.dpl import device, main


@device(inputs="tracks:ITS/TRACKS/0", outputs="stiff:USR/STIFFTRACKS/0")
def stiff_tracks(tracks, min_pt=1.0):
    """Pick the tracks above --min-pt, in GeV/c."""
    return tracks[abs(tracks["inner"]["q2pt"]) < 1 / min_pt]


main(stiff_tracks)
