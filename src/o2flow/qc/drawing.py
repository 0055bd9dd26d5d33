"""What all plots of the page share: their look, and their way into the page."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import mplhep
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from o2flow.qc.run import Run

COLOURS = ("#1f5fbf", "#e07b00")  # of the run and of its overlay; told apart also by the colour-blind
WIDTH, HEIGHT = 4.4, 3.3  # inches

_STYLE = {
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize"), 11),
    **dict.fromkeys(("xtick.labelsize", "ytick.labelsize", "legend.fontsize"), 9.5),
    **{f"{axis}tick.{kind}.size": size for axis in "xy" for kind, size in (("major", 5), ("minor", 2.5))},
    **{f"{axis}tick.major.pad": 4 for axis in "xy"},
    **{f"{axis}tick.minor.visible": False for axis in "xy"},  # they would take a third of the time
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans"],
    "mathtext.fontset": "dejavusans",
    "mathtext.default": "regular",
    "axes.labelpad": 3,
    "axes.linewidth": 0.9,
    "lines.linewidth": 1.3,
    "savefig.bbox": None,
    "savefig.transparent": False,
    "svg.hashsalt": "o2flow",  # the same run gives the same page
}
_SYMBOLS = {"pT": "$p_T$", "d_xy": "$d_{xy}$", "d_z": "$d_z$"}
_LONGEST_LEGEND = 30


@contextmanager
def page_style() -> Iterator[None]:
    """The user's matplotlibrc has no say."""
    with matplotlib.style.context([mplhep.style.ALICE, _STYLE], after_reset=True), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a label in a script that the font lacks; the page's text has it
        yield


def new_figure(width: float = WIDTH, height: float = HEIGHT) -> Figure:
    """With fixed margins, since a layout engine would double the time."""
    figure = Figure((width, height))
    figure.subplots_adjust(0.8 / width, 0.5 / height, 1 - 0.22 / width, 1 - 0.12 / height, hspace=0.07)
    return figure


def typeset(label: str) -> str:
    for plain, formula in _SYMBOLS.items():
        label = label.replace(plain, formula)
    return label


def plain_logarithmic(axis: Any, steps: Sequence[int] = (1,)) -> None:
    """0.1, 1, 10 read faster than powers of ten."""
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axis.set_minor_formatter(NullFormatter())


def add_legend(axes: Axes, runs: Sequence[Run], notes: Sequence[str] = ()) -> None:
    """One run needs no name."""
    names = [run.facts.label[:_LONGEST_LEGEND].replace("$", r"\$") if len(runs) > 1 else "" for run in runs]
    texts = [": ".join(filter(None, pair)) for pair in zip(names, notes or [""] * len(runs), strict=True)]
    if any(texts):
        axes.legend([Line2D([], [], color=colour) for colour in COLOURS[: len(runs)]], texts, handlelength=1.2)


def as_data_url(figure: Figure) -> str:
    content = io.BytesIO()
    figure.savefig(content, format="svg", dpi=200, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))
    return f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
