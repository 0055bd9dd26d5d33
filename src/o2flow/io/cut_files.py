"""Tells whoever reads a file that it has only a part of its run."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any


class CutFileWarning(UserWarning):
    pass


def warn_if_cut(path: Path, why_cut: object) -> None:
    if why_cut is not None:
        warnings.warn(f"{path} has only a part of its run: {why_cut}", CutFileWarning, stacklevel=1)


def show_cut_warnings(show: Callable[[str], object]) -> None:
    """A command gives them in its own form, and not as a line of Python."""
    show_others = warnings.showwarning

    def show_any(message: Warning | str, category: type[Warning], *place: Any) -> None:
        if category is CutFileWarning:
            show(str(message))
        else:
            show_others(message, category, *place)

    warnings.showwarning = show_any  # type: ignore[assignment]
    warnings.simplefilter("default", CutFileWarning)
