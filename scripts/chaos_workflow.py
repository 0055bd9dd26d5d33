"""The workflow that chaos.py disturbs. It has lanes, conditions, a join, and both small and shared payloads.

chaos.py adds ctf-writer, for which `fold` wraps its numbers as a CTF's column.
"""

import ctypes
import hashlib
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from o2flow.ctf.blocks import EMPTY_BLOCK, WORD, Block, Metadata, Storage
from o2flow.ctf.encoded import Encoded, description_of
from o2flow.ctf.its import ITS
from o2flow.dpl import Timing, device, log, main, output_file

TIMEFRAMES = 40
_SECONDS_PER_TIMEFRAME = 0.01

Numbers = NDArray[np.int64]


def order_file(work: Path, victim: str) -> Path:
    return work.parent / f"order-{victim}"


def _work(name: str) -> None:
    """Takes its time, and misbehaves once if chaos.py has ordered so."""
    time.sleep(_SECONDS_PER_TIMEFRAME)
    taken = Path(f"../taken-by-{os.getpid()}")
    try:
        order_file(Path.cwd(), name).rename(taken)
    except FileNotFoundError:
        return
    match taken.read_text():
        case "raise":
            raise RuntimeError("ordered to fail")
        case "exit":
            os._exit(0)
        case "crash":
            ctypes.string_at(0)
    while True:
        ctypes.PyDLL(None).sleep(600)


@device(outputs="numbers:TEST/NUMBERS/0")
def source() -> Iterator[Numbers]:
    for counter in range(TIMEFRAMES):
        _work("source")
        generator = np.random.default_rng(counter)
        yield generator.integers(0, 1000, generator.choice([0, 100, 20_000, 200_000]))


@device("numbers:TEST/NUMBERS/0;factor:TEST/FACTOR?lifetime=condition&ccdb-path=TEST/Factor", "scaled:TEST/SCALED/0")
def scale(numbers: Numbers, factor: bytes) -> Numbers:
    _work("scale")
    return numbers * int(factor)


@device("scaled:TEST/SCALED/0", "summed:TEST/SUMMED/0;words:ITS/CTFDATA/0;description:ITS/CTFDATA/1")
def fold(scaled: Numbers) -> dict[str, NDArray[Any]]:
    _work("fold")
    column = Block(Metadata(opt=Storage.PLAIN, data_words=len(scaled)), scaled.astype(WORD))
    encoded = Encoded.of_blocks(ITS, {}, [column, *[EMPTY_BLOCK] * (len(ITS.columns) - 1)])
    return {"summed": np.cumsum(scaled), "words": encoded.words, "description": description_of(encoded)}


@device("numbers:TEST/NUMBERS/0;summed:TEST/SUMMED/0")
def writer(numbers: Numbers, summed: Numbers, timing: Timing, outfile: Path = output_file("digests.txt")) -> None:
    _work("writer")
    with outfile.open("a") as file:
        print(timing.tf_counter, hashlib.sha256(numbers.tobytes() + summed.tobytes()).hexdigest(), file=file)
    log.info("wrote %d.", timing.tf_counter)


if __name__ == "__main__":
    main(source, scale, fold, writer)
