"""Connections to servers, which are kept open between requests, with or without the grid token."""

import ssl
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import requests
from requests.adapters import HTTPAdapter

from o2flow.errors import UserError
from o2flow.framework.conditions.tls import Token, find_token, tls_context


class Connections:
    def __init__(self) -> None:
        self._token: Token | None = None
        self._with_token: requests.Session | None = None
        self._why_none = ""

    def get(self, url: str, headers: Mapping[str, str], seconds: float, shows_token: bool) -> requests.Response:
        """Follows no redirect, and leaves the content to be read."""
        session = (shows_token and self._session_with_token()) or self._anonymous
        return session.get(url, headers=headers, timeout=seconds, stream=True, allow_redirects=False)

    def about_token(self, was_to_be_shown: bool) -> str:
        """For a refusal. A token that cannot be used is no error before that, since a server may need none."""
        if not was_to_be_shown:
            return "No grid token was sent, since a server without TLS has led there"
        if self._token:
            return f"The grid token of {self._token.origin} was sent"
        return f"No grid token was sent: {self._why_none}. alien-token-init makes one"

    def _session_with_token(self) -> requests.Session | None:
        """The user may renew the token while a run lasts."""
        if not self._token or self._token.has_expired:
            try:
                self._with_token, self._token = _Session(tls_context(token := find_token())), token
            except UserError as error:
                self._with_token, self._token, self._why_none = None, None, str(error)
        return self._with_token

    @cached_property
    def _anonymous(self) -> requests.Session:
        return _Session(tls_context(None))


class _Session(requests.Session):
    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self.mount("https://", _Adapter(context))

    def get_redirect_target(self, resp: requests.Response) -> None:
        """CCDB lists several replicas, of which the library would look at the first, whatever its scheme."""

    def __del__(self) -> None:
        self.close()


class _Adapter(HTTPAdapter):
    def __init__(self, context: ssl.SSLContext) -> None:
        super().__init__()
        self._context = context

    def build_connection_pool_key_attributes(self, *arguments: Any, **options: Any) -> Any:
        host, pool = super().build_connection_pool_key_attributes(*arguments, **options)
        return host, {**pool, "ssl_context": self._context}
