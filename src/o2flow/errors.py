"""The errors whose text is meant for users."""

import re
from collections.abc import Iterable
from difflib import get_close_matches

_CREDENTIALS = re.compile(
    r"(?<=://)(?:"
    r"[^\s/:@\[]*:(?!//|\d+(?:[/,;\s]|$))(?:(?!://)\S)*@"  # USER:PASSWORD@, whatever signs the password has
    r"|(?:(?<=http://)|(?<=https://))[^\s/]*@"  # a token may stand alone
    r")"
)


def without_passwords(text: str) -> str:
    """Each URL in it loses its credentials."""
    return _CREDENTIALS.sub("", text) if "@" in text else text


class UserError(Exception):
    """Bad input, a bad setting or a missing resource. The text names the cause, and is shown without a traceback."""

    def __str__(self) -> str:
        return without_passwords(super().__str__())


class FormatError(UserError):
    """Data that does not follow its format. Whoever knows where it came from adds that."""


class NotSupportedError(UserError):
    """A setting asks for a result that o2flow cannot give. A pipe gathers these, and tells them all at once."""


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to append to an error, or nothing if no known name is near, in any letter case."""
    by_lower_case = {each.lower(): each for each in known}
    nearest = get_close_matches(name.lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[nearest[0]]}?" if nearest else ""
