"""Histograms and curves as ROOT's classes, in forms that stay right when hadd joins files."""

from typing import Any

import numpy as np
import uproot
from hist import Hist
from uproot.writing.identify import to_TProfile

from o2flow.qc.curves import Curve

_ROOT_SPELLING = str.maketrans({"η": "#eta", "φ": "#phi", "χ": "#chi", "λ": "#lambda", "µ": "#mu", "²": "^{2}"})


def for_root(histogram: Hist) -> Hist:
    """ROOT draws no UTF-8."""
    copy = histogram.copy()
    for axis in copy.axes:
        axis.label = axis.label.translate(_ROOT_SPELLING)
    return copy


def as_profile(curve: Curve) -> Any:
    """hadd would add the values of a TH1D. Those of a TProfile it averages, weighted by their entries."""
    is_known = np.isfinite(curve.values)
    entries, values, errors = (
        np.pad(np.where(is_known, column, 0.0), 1)
        for column in (curve.entries, curve.values, (curve.high - curve.low) / 2)
    )
    sums, squares = entries * values, entries * (values**2 + entries * errors**2)
    total, x = entries.sum(), np.pad(curve.axis.centers, 1)
    return to_TProfile(
        fName=None,
        fTitle=curve.label.translate(_ROOT_SPELLING),
        data=sums,
        fEntries=total,
        fTsumw=total,
        fTsumw2=total,
        fTsumwx=entries @ x,
        fTsumwx2=entries @ x**2,
        fTsumwy=sums.sum(),
        fTsumwy2=squares.sum(),
        fSumw2=squares,
        fBinEntries=entries,
        fBinSumw2=entries,
        fXaxis=uproot.to_writable(for_root(Hist(curve.axis))).member("fXaxis"),
    )
