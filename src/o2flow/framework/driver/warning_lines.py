"""The devices' warnings and errors, folded so that a report can hold those of any run."""

import re
from collections import Counter
from dataclasses import dataclass

_TIMEFRAME = re.compile(r"^Timeframe \d+: ")
_NUMBER = re.compile(r"\d+")
_MOST_WORDINGS, _MOST_OF_ONE_WORDING, _LONGEST_TEXT = 100, 8, 1000
_FURTHER = "further lines, which the log has"


@dataclass(frozen=True)
class FoldedWarning:
    device: str
    text: str
    count: int


def wording(text: str) -> str:
    """The same for lines that differ only in their numbers."""
    return _NUMBER.sub("N", text)


class WarningLines:
    def __init__(self) -> None:
        self._counts: Counter[tuple[str, str]] = Counter()
        self._variants: Counter[str] = Counter()

    def add(self, device: str, text: str) -> None:
        """The first few of a wording keep their numbers, which may name a layer or a chip."""
        text = _TIMEFRAME.sub("", text[:_LONGEST_TEXT])
        if (device, text) not in self._counts:
            words = wording(text)
            if words not in self._variants and len(self._variants) == _MOST_WORDINGS:
                text = _FURTHER
            elif self._variants[words] == _MOST_OF_ONE_WORDING:
                text = words
            else:
                self._variants[words] += 1
        self._counts[device, text] += 1

    def folded(self) -> list[FoldedWarning]:
        return [FoldedWarning(*key, count) for key, count in self._counts.items()]
