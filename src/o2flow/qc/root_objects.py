"""Histograms and curves as ROOT's classes, in forms that stay right when hadd joins files."""

from typing import Any

import numpy as np
from hist import Hist
from hist.axis import Regular

from o2flow.io.root.histograms import Axis, store_histogram, store_profile
from o2flow.io.root.writer import RootWriter
from o2flow.qc.curves import Curve

# ROOT draws no UTF-8.
_ROOT_SPELLING = str.maketrans({"η": "#eta", "φ": "#phi", "χ": "#chi", "λ": "#lambda", "µ": "#mu", "²": "^{2}"})


def store_counts(writer: RootWriter, name: str, histogram: Hist) -> None:
    store_histogram(writer, name, [_for_root(axis) for axis in histogram.axes], histogram.values(flow=True))


def store_curve(writer: RootWriter, name: str, curve: Curve) -> None:
    """hadd would add the values of a TH1D. Those of a TProfile it averages, weighted by their entries."""
    is_known = np.isfinite(curve.values)
    entries, values, errors = (
        np.pad(np.where(is_known, column, 0.0), 1)
        for column in (curve.entries, curve.values, (curve.high - curve.low) / 2)
    )
    sums, squares = entries * values, entries * (values**2 + entries * errors**2)
    store_profile(writer, name, curve.label.translate(_ROOT_SPELLING), _for_root(curve.axis), entries, sums, squares)


def _for_root(axis: Any) -> Axis:
    return Axis(axis.label.translate(_ROOT_SPELLING), axis.edges, isinstance(axis, Regular) and not axis.transform)
