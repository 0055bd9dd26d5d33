"""ROOT files on HTTP and XRootD servers, of which uproot fetches the baskets that are asked for."""

import importlib.util
from collections.abc import Iterator
from contextlib import contextmanager
from queue import Queue
from typing import Any

import fsspec
import uproot

from o2flow.errors import FormatError, UserError
from o2flow.io.names import for_log
from o2flow.io.root.reading import check_whole_root

_PACKAGES = {"http": "aiohttp", "https": "aiohttp", "root": "fsspec_xrootd", "roots": "fsspec_xrootd"}
_PATIENCE_SECONDS = 60


def check_can_open(url: str) -> None:
    scheme = url.partition(":")[0]
    if scheme not in _PACKAGES:
        raise UserError(
            f"cannot read {for_log(url)}: only {', '.join(_PACKAGES)} URLs are opened; others need --copy-cmd"
        )
    if not importlib.util.find_spec(_PACKAGES[scheme]):
        raise UserError(f"cannot read {for_log(url)}: URLs need an extra: pip install 'o2flow[remote]'")


def open_root_url(url: str) -> Any:
    """The top directory of a complete ROOT file."""
    check_can_open(url)
    options = _http_options() if url.startswith("http") else {"timeout": _PATIENCE_SECONDS}
    with _asking_server():
        files, path = fsspec.url_to_fs(url, **options)
        with files.open(path, cache_type="none") as stream:
            try:
                check_whole_root(stream)
                stream.read(1)
            except ValueError:
                raise FormatError("its server does not serve parts of a file, so it needs --copy-cmd") from None
    return uproot.open({url: None}, handler=_Server, object_cache=None, array_cache=None, **options)


def _http_options() -> dict[str, Any]:
    import aiohttp

    timeout = aiohttp.ClientTimeout(sock_connect=_PATIENCE_SECONDS, sock_read=_PATIENCE_SECONDS)
    return {"client_kwargs": {"timeout": timeout, "trust_env": True}}


@contextmanager
def _asking_server() -> Iterator[None]:
    """A failed request is no damage to the file."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
        text = for_log(str(cause)).strip()
        raise FormatError(f"the request has failed ({text or type(cause).__name__})") from error


class _Server(uproot.source.fsspec.FSSpecSource):  # type: ignore[misc]
    def chunk(self, start: int, stop: int) -> Any:
        with _asking_server():
            return super().chunk(start, stop)

    def chunks(self, ranges: list[tuple[int, int]], notifications: Queue[Any]) -> list[Any]:
        chunks = [self.chunk(*each) for each in ranges]
        for chunk in chunks:
            notifications.put(chunk)
        return chunks
