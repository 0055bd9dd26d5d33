"""One detector's timeframes in a CTF file."""

import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache

from o2flow.api.arguments import conditions_url
from o2flow.compute.host_memory import TakeMemory, mapped_bytes
from o2flow.compute.memory import Result
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.encoded import Layout, Share
from o2flow.ctf.file import CtfFile
from o2flow.devices.ctf.dictionaries import Dictionaries
from o2flow.devices.ctf.specs import DICTIONARIES
from o2flow.errors import UserError
from o2flow.framework.conditions.contents import ConditionContents
from o2flow.messages.headers import Timing


def ctf_timeframes(
    name: str,
    layout: Layout,
    decode: Callable[[Share, TakeMemory, Dictionary | None], Result],
    ctf_dict: str | os.PathLike[str],
    conditions: str | os.PathLike[str] | None,
) -> Iterator[tuple[Timing, Result]]:
    spec = replace(DICTIONARIES[layout.detector], on_demand=False)
    contents = cache(lambda: ConditionContents(conditions_url(conditions), [spec]))  # Most files need none.
    dictionaries = Dictionaries(layout, os.fspath(ctf_dict), lambda timing: contents().at(timing).get(spec.binding))
    with CtfFile(name) as file:
        for entry in range(len(file)):
            if layout.detector not in file.detectors(entry):
                raise UserError(f"{file.place_of(entry)} has no {layout.detector} data")
            timing, (encoded,) = file.timing(entry), file.read([layout], entry, mapped_bytes)
            with file.reading(layout.detector, entry):
                decoded = decode(encoded, mapped_bytes, dictionaries.needed_by(encoded, timing))
            yield timing, decoded
