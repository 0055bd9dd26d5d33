import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from o2flow.errors import UserError
from o2flow.framework.runtime.replay import ReadAheadSource
from o2flow.messages.headers import Timing
from o2flow.threads import thread_count


class Entries(ReadAheadSource):
    def __init__(self, entries, nbytes=8, bad_entry=None, **options):
        self.loaded, self.pauses, self.has_loaded = [], [], threading.Semaphore(0)
        self.nbytes, self.bad_entry = nbytes, bad_entry
        options = {"max-tf": options.pop("max_tf", -1), "loop": 0, "delay": 0} | options
        context = SimpleNamespace(
            options=options,
            note_counts=lambda _: None,
            note_progress=lambda _: None,
            note_input=lambda path: None,
            pause=self.pauses.append,
        )
        super().__init__(context, Path("entries"), entries)

    def load(self, entry):
        self.loaded.append(entry)
        self.has_loaded.release()
        if entry == self.bad_entry:
            raise UserError(f"entry {entry} is damaged")
        return {"entry": np.broadcast_to(np.uint8(entry), self.nbytes)}

    def announce(self, count, entry, outputs):
        return Timing(count)


def test_a_resumed_loop_loads_each_timeframe_anew_and_none_beyond_the_last():
    source = Entries(3, loop=-1, max_tf=8, delay=2)

    sent = [(timing.tf_counter, outputs["entry"][0]) for timing, outputs in source.timeframes_from(2)]

    assert sent == [(2, 2), (3, 0), (4, 1), (5, 2), (6, 0), (7, 1)]
    assert sorted(source.loaded) == [0, 0, 1, 1, 2, 2]
    assert source.pauses == [2] * 5


def test_a_file_without_entries_ends_an_endless_loop():
    assert list(Entries(0, loop=-1).timeframes()) == []


def test_a_bad_entry_is_reported_in_its_turn():
    timeframes = Entries(9, bad_entry=2).timeframes()

    assert [next(timeframes)[0].tf_counter for _ in range(2)] == [0, 1]
    with pytest.raises(UserError, match="entry 2 is damaged"):
        next(timeframes)


@pytest.mark.parametrize(("nbytes", "ahead"), [(8, thread_count()), (1 << 30, 1)])
def test_entries_are_loaded_unasked_but_only_a_few(nbytes, ahead):
    source = Entries(100, nbytes)

    next(source.timeframes())

    assert all(source.has_loaded.acquire(timeout=60) for _ in range(1 + ahead))
    assert not source.has_loaded.acquire(timeout=0.1)
