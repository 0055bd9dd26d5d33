"""Serves the sample's snapshots by CCDB's protocol, on the loopback interface."""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from o2flow.framework.conditions.objects import LATEST

HOST = "127.0.0.1"


@contextmanager
def serving_conditions(folder: Path) -> Iterator[str]:
    """Yields the server's URL. Every object is valid at all times."""
    objects = {f"/{file.parent.relative_to(folder)}": file.read_bytes() for file in folder.rglob("snapshot.root")}
    with ThreadingHTTPServer((HOST, 0), partial(_Handler, objects)) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def __init__(self, objects: dict[str, bytes], *arguments: Any) -> None:
        self._objects = objects
        with suppress(ConnectionError):  # a failed workflow goes away at any moment
            super().__init__(*arguments)

    def do_GET(self) -> None:
        path, _, timestamp = self.path.rstrip("/").rpartition("/")
        if not timestamp.isdigit() or (content := self._objects.get(path)) is None:
            self.send_error(HTTPStatus.NOT_FOUND)
            return
        etag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
        body = b"" if self.headers["If-None-Match"] == etag else content
        self.send_response(HTTPStatus.OK if body else HTTPStatus.NOT_MODIFIED)
        validity = {"Valid-From": 0, "Valid-Until": LATEST, "Cache-Valid-Until": LATEST}
        for name, value in {"ETag": etag, **validity, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *arguments: Any) -> None:
        """The workflows log what they read."""
