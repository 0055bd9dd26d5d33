"""Serves a directory on the loopback interface, in parts if asked."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class FileServer(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, directory, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.directory, self.serves_parts, self.is_broken, self.parts = directory, True, False, []
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """Clients hang up when they have seen enough."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def do_GET(self):
        path = self.server.directory / self.path.partition("?")[0].lstrip("/")
        if self.server.is_broken or not path.is_file():
            return self.send_error(503 if self.server.is_broken else 404)
        content = path.read_bytes()
        if (asked := self.headers["Range"]) and self.server.serves_parts:
            first, last = map(int, asked.removeprefix("bytes=").split("-"))
            content = content[first : last + 1]
            self.server.parts.append(range(first, first + len(content)))
        self.send_response(206 if asked and self.server.serves_parts else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return self.wfile.write(content * (self.command == "GET"))

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
