"""ROOT's histograms, for RootWriter. All arrays of cells include under- and overflow."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from o2flow.io.root.layouts import layout
from o2flow.io.root.root_classes import ROOT_CLASSES
from o2flow.io.root.streaming import object_bytes
from o2flow.io.root.writer import RootWriter

Floats = NDArray[np.float64]

HISTOGRAM_CLASSES = (
    layout(
        "TAttAxis",
        4,
        "int fNdivisions; short fAxisColor; short fLabelColor; short fLabelFont; float fLabelOffset; float fLabelSize;"
        "float fTickLength; float fTitleOffset; float fTitleSize; short fTitleColor; short fTitleFont",
    ),
    layout(
        "TAxis",
        10,
        "BASE TNamed; BASE TAttAxis; int fNbins; double fXmin; double fXmax; TArrayD fXbins; int fFirst; int fLast;"
        "unsigned short fBits2; bool fTimeDisplay; TString fTimeFormat; THashList* fLabels; TList* fModLabs",
    ),
    layout(
        "TH1",
        8,
        "BASE TNamed; BASE TAttLine; BASE TAttFill; BASE TAttMarker; int fNcells; TAxis fXaxis; TAxis fYaxis;"
        "TAxis fZaxis; short fBarOffset; short fBarWidth; double fEntries; double fTsumw; double fTsumw2;"
        "double fTsumwx; double fTsumwx2; double fMaximum; double fMinimum; double fNormFactor; TArrayD fContour;"
        "TArrayD fSumw2; TString fOption; TList* fFunctions; int fBufferSize; double* fBuffer[fBufferSize];"
        "enum TH1::EBinErrorOpt fBinStatErrOpt; enum TH1::EStatOverflows fStatOverflows",
    ),
    layout("TH1D", 3, "BASE TH1; BASE TArrayD"),
    layout("TH2", 5, "BASE TH1; double fScalefactor; double fTsumwy; double fTsumwy2; double fTsumwxy"),
    layout("TH2D", 4, "BASE TH2; BASE TArrayD"),
    layout(
        "TProfile",
        7,
        "BASE TH1D; TArrayD fBinEntries; enum EErrorType fErrorMode; double fYmin; double fYmax; double fTsumwy;"
        "double fTsumwy2; TArrayD fBinSumw2",
    ),
)

# What a new object has in ROOT.
_NOT_SET = -1111
_AXIS_DEFAULTS = {
    **{"fNdivisions": 510, "fAxisColor": 1, "fTickLength": 0.03},
    **{"fLabelColor": 1, "fLabelFont": 42, "fLabelOffset": 0.005, "fLabelSize": 0.035},
    **{"fTitleColor": 1, "fTitleFont": 42, "fTitleOffset": 1, "fTitleSize": 0.035},
    **{"fFirst": 0, "fLast": 0, "fBits2": 0, "fTimeDisplay": False, "fTimeFormat": ""},
    **{"fLabels": None, "fModLabs": None},
}
_DEFAULTS = {
    **{"fLineColor": 602, "fLineStyle": 1, "fLineWidth": 1, "fFillColor": 0, "fFillStyle": 1001},
    **{"fMarkerColor": 1, "fMarkerStyle": 1, "fMarkerSize": 1, "fBarOffset": 0, "fBarWidth": 1000},
    **{"fMaximum": _NOT_SET, "fMinimum": _NOT_SET, "fNormFactor": 0, "fContour": (), "fSumw2": (), "fOption": ""},
    **{"fBufferSize": 0, "fBuffer": (), "fBinStatErrOpt": 0, "fStatOverflows": 2},
    **{"fScalefactor": 1, "fErrorMode": 0, "fYmin": 0, "fYmax": 0},
    "fFunctions": object_bytes("TList", [], ROOT_CLASSES),  # never null, so it lies in place
}


class Axis(NamedTuple):
    title: str
    edges: Floats
    is_even: bool  # ROOT then keeps only the ends

    @property
    def centres(self) -> Floats:
        return (self.edges[1:] + self.edges[:-1]) / 2


_UNUSED_AXIS = Axis("", np.array([0.0, 1.0]), True)


def store_histogram(writer: RootWriter, name: str, axes: Sequence[Axis], counts: Floats) -> None:
    """A TH1D, or with two axes a TH2D, of entries without weights."""
    members = _members(name, "", axes, counts) | {"fArray": counts.ravel("F")}
    if len(axes) == 2:
        inside, (x, y) = counts[1:-1, 1:-1], (axis.centres for axis in axes)
        members |= _moments("y", axes[1], inside.sum(axis=0)) | {"fTsumwxy": x @ inside @ y}
    writer.store(name, f"TH{len(axes)}D", members, HISTOGRAM_CLASSES)


def store_profile(
    writer: RootWriter, name: str, title: str, axis: Axis, entries: Floats, sums: Floats, squares: Floats
) -> None:
    """From each cell's number of values, their sum, and the sum of their squares."""
    members = _members(name, title, [axis], entries) | {"fTsumwy": sums[1:-1].sum(), "fTsumwy2": squares[1:-1].sum()}
    members |= {"fArray": sums, "fSumw2": squares, "fBinEntries": entries, "fBinSumw2": entries}
    writer.store(name, "TProfile", members, HISTOGRAM_CLASSES, title)


def _members(name: str, title: str, axes: Sequence[Axis], counts: Floats) -> dict[str, Any]:
    """Those of TH1. ROOT's statistics leave out what lies beyond an axis."""
    inside = counts[(slice(1, -1),) * counts.ndim]
    all_axes = zip("xyz", (*axes, _UNUSED_AXIS, _UNUSED_AXIS), strict=False)
    return {
        **_DEFAULTS,
        **{"fName": name, "fTitle": title, "fNcells": counts.size},
        **{f"f{letter.upper()}axis": _axis_members(letter, axis) for letter, axis in all_axes},
        **{"fEntries": counts.sum(), "fTsumw": inside.sum(), "fTsumw2": inside.sum()},
        **_moments("x", axes[0], inside.reshape(len(inside), -1).sum(axis=1)),
    }


def _moments(letter: str, axis: Axis, counts: Floats) -> dict[str, Any]:
    return {f"fTsumw{letter}": counts @ axis.centres, f"fTsumw{letter}2": counts @ axis.centres**2}


def _axis_members(letter: str, axis: Axis) -> dict[str, Any]:
    edges = axis.edges
    bins = {"fNbins": len(edges) - 1, "fXmin": edges[0], "fXmax": edges[-1], "fXbins": () if axis.is_even else edges}
    return _AXIS_DEFAULTS | {"fName": f"{letter}axis", "fTitle": axis.title, **bins}
