"""--ctf-dict. The conditions are asked only when a timeframe needs a dictionary, so all others need none at all."""

import io
from collections.abc import Callable
from pathlib import Path

from o2flow.ctf.blocks import Refusal
from o2flow.ctf.dictionary import Dictionary
from o2flow.ctf.dictionary_file import read_dictionary
from o2flow.ctf.encoded import Layout, Share
from o2flow.devices.ctf.specs import DICTIONARIES, FROM_CONDITIONS, NO_DICTIONARY
from o2flow.io.access import open_regular_file, reading
from o2flow.messages.headers import Timing


class Dictionaries:
    """For one detector. `fetch` gives the conditions' object for a timeframe, or None."""

    def __init__(self, layout: Layout, choice: str, fetch: Callable[[Timing], bytes | None]) -> None:
        self._layout, self._choice, self._fetch = layout, choice or FROM_CONDITIONS, fetch
        self.file = None if self._choice in (FROM_CONDITIONS, NO_DICTIONARY) else Path(choice)
        self._name = choice if self.file else f"{DICTIONARIES[layout.detector].path} of the conditions"
        self._held: Dictionary | None = None
        if self.file:
            with reading(f"the dictionary {choice}"), open_regular_file(self.file) as stream:
                self._held = read_dictionary(stream, layout, choice)

    def needed_by(self, share: Share, timing: Timing) -> Dictionary | None:
        """Whether it is the right one is for the decoder to check."""
        if not (stamp := next((part.stamp for part in share.parts if part.needs_dictionary), None)):
            return None
        need, detector = f"it needs the external dictionary of {stamp}", self._layout.detector
        if self._choice == NO_DICTIONARY:
            raise Refusal(f"{need}, but --ctf-dict is {NO_DICTIONARY}. Give {FROM_CONDITIONS} or the dictionary's file")
        if not self.file and not (self._held and self._held.stamp == stamp):
            if (content := self._fetch(timing)) is None:
                raise Refusal(
                    f"{need}, but the conditions have no {DICTIONARIES[detector].path} for {timing.creation}. "
                    "Name a snapshot or a server with --condition-backend, or the dictionary's file with --ctf-dict"
                )
            self._held = read_dictionary(io.BytesIO(content), self._layout, self._name)
        if not self._held:
            raise Refusal(f"{need}, but the dictionary {self._name} has no {detector} part")
        return self._held
