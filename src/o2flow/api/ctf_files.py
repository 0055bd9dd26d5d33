"""One detector's timeframes in a CTF file."""

from collections.abc import Callable, Iterator
from pathlib import Path

from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.compute.memory import Result
from o2flow.ctf.encoded import Encoded, Layout
from o2flow.ctf.file import TREE, CtfFile
from o2flow.errors import UserError
from o2flow.io.access import reading
from o2flow.io.names import is_url
from o2flow.io.root.reading import root_directory
from o2flow.messages.headers import Timing


def is_ctf(name: str) -> bool:
    """Of a file that cannot be opened, the other reader names the fault."""
    if is_url(name):
        return True
    try:
        with root_directory(Path(name)) as directory:
            return TREE in directory
    except UserError:
        return False


def ctf_timeframes(
    name: str, layout: Layout, decode: Callable[[Encoded, TakeMemory], Result]
) -> Iterator[tuple[Timing, Result]]:
    with CtfFile(name) as file:
        for entry in range(len(file)):
            if layout.detector not in file.detectors(entry):
                raise UserError(f"{file.place_of(entry)} has no {layout.detector} data")
            timing, (encoded,) = file.timing(entry), file.read([layout], entry, mapped_bytes)
            with reading(encoded.origin):
                decoded = decode(encoded, mapped_bytes)
            yield timing, decoded
