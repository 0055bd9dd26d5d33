"""Names of inputs, which may be URLs with secrets in them."""

import re

from o2flow.errors import without_passwords

_GOES_ON = r"(?!,\w+://)"  # a comma list may have another URL
_URL = re.compile(rf"(?P<scheme>\b[A-Za-z]\w*)://(?:[^/@\s]*@)?(?P<place>(?:{_GOES_ON}[^?\s])*)(?:{_GOES_ON}[^\s'])*")


def is_url(name: str) -> bool:
    return bool(_URL.match(name))


def for_log(text: str) -> str:
    """For logs and messages. A URL may have a password, and a token in its query; a path may be no UTF-8."""
    return _URL.sub(r"\g<scheme>://\g<place>", without_passwords(text)).encode(errors="replace").decode()
