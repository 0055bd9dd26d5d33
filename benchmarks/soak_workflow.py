"""The workflow of soak.py: a fast source, three devices and a slow writer."""

import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from o2flow.dpl import device, main, output_file

Numbers = NDArray[np.int64]


@device(outputs="numbers:TEST/NUMBERS/0")
def source(timeframes: int = 100_000) -> Iterator[Numbers]:
    for counter in range(timeframes):
        yield np.full(128, counter)


@device("numbers:TEST/NUMBERS/0", "numbers:TEST/NUMBERS/1")
def add_one(numbers: Numbers) -> Numbers:
    return numbers + 1


@device("numbers:TEST/NUMBERS/1", "numbers:TEST/NUMBERS/2")
def double(numbers: Numbers) -> Numbers:
    return numbers * 2


@device("numbers:TEST/NUMBERS/2", "total:TEST/TOTAL/0")
def add_up(numbers: Numbers) -> np.int64:
    return numbers.sum()


@device("total:TEST/TOTAL/0")
class Writer:
    def __init__(self, outfile: Path = output_file("totals.txt")) -> None:
        self._file = outfile.open("w")

    def process(self, total: Numbers) -> None:
        time.sleep(0.0003)
        print(total, file=self._file)

    def finish(self) -> None:
        self._file.close()


main(source, add_one, double, add_up, Writer)
