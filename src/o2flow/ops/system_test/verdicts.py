"""The outcomes of checks. `run_checks` names them."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from o2flow.io.junit import FAILED, PASSED, Case

Arrays = Mapping[str, Any]


def judged(holds: object, message: str, **figures: float) -> Case:
    return Case("", "", PASSED if holds else FAILED, message, figures=figures)


def in_order(name: str, counters: Sequence[int], count: int, **figures: float) -> Case:
    for found, due in itertools.zip_longest(counters, range(count)):
        if found != due:
            has, expected = ("none" if number is None else f"timeframe {number}" for number in (found, due))
            return judged(False, f"{name} has {has} where {expected} is due")
    return judged(True, f"{name} has all {count}", **figures)


def same_timeframes(ours: Iterable[Arrays], theirs: Iterable[Arrays]) -> Case:
    count = 0
    for one, other in itertools.zip_longest(ours, theirs):
        if one is None or other is None:
            return judged(False, f"only one side has timeframe {count}")
        if wrong := [name for name in one if name not in other or one[name].tobytes() != other[name].tobytes()]:
            return judged(False, f"timeframe {count} differs in {', '.join(wrong)}")
        count += 1
    return judged(count, f"{count} timeframes, bit for bit")
