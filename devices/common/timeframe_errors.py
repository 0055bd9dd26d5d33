"""Tells users which timeframe an error belongs to."""

from collections.abc import Iterator
from contextlib import contextmanager

from o2flow.errors import UserError
from o2flow.messages.headers import Timing


@contextmanager
def naming_timeframe(timing: Timing) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(f"Timeframe {timing.tf_counter}: {error}") from None
