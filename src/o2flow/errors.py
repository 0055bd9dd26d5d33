"""The errors whose text is meant for users."""

from collections.abc import Iterable
from difflib import get_close_matches


class UserError(Exception):
    """Bad input, a bad setting or a missing resource. The text names the cause, and is shown without a traceback."""


class FormatError(UserError):
    """Data that does not follow its format. Whoever knows where it came from adds that."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known name is near, in any letter case."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
