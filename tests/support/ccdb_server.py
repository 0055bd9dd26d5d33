"""A CCDB server on the loopback interface, which misbehaves on request."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class CcdbServer(ThreadingHTTPServer):
    def __init__(self, tls=None, host="127.0.0.1"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http{'s' * bool(tls)}://{host}:{self.server_port}"
        self.tls, self.clients = tls, []  # an SSLContext; each connection's client certificate
        self.uploads, self.requests, self.codes = [], [], []
        self.faults = []  # one for each of the next requests: a status, "silence", "trickle" or "cut"
        self.replicas = None  # redirect to these, where {} stands for the path of the bytes
        self.credentials = None  # the Authorization header that it insists on
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def finish_request(self, request, address):
        with suppress(OSError), self.tls.wrap_socket(request, True) if self.tls else request as connection:
            self.clients.append(connection.getpeercert() if self.tls else None)
            super().finish_request(connection, address)

    def codes_of(self, path):
        return [code for (asked, _), code in zip(self.requests, self.codes, strict=True) if path in asked]

    def upload(self, path, content, valid_from=0, valid_until=2**62, created=1, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        identity = {"ETag": f'"upload-{len(self.uploads)}"', "Valid-From": valid_from, "Valid-Until": valid_until}
        self.uploads.append((path, content, created, identity | headers))


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        server = self.server
        if server.stopping.is_set():  # on a connection that is still open
            self.close_connection = True
            return None
        server.requests.append((self.path, self.headers))
        if server.credentials not in (None, self.headers["Authorization"]):
            return self.reply(401)
        if server.faults:
            return self.misbehave(server.faults.pop(0))
        if self.path.startswith("/download/"):
            return self.reply(200, [("ETag", '"of-the-file"')], server.uploads[int(self.path.split("/")[2])][1])
        asked, _, run = self.path.strip("/").partition("/runNumber=")
        path, _, timestamp = asked.rpartition("/")
        bounds = int(self.headers.get("If-Not-Before", 0)), int(self.headers.get("If-Not-After", 2**62))
        for number, (stored_path, content, created, headers) in reversed(list(enumerate(server.uploads))):
            is_valid = stored_path == path and headers["Valid-From"] <= int(timestamp) < headers["Valid-Until"]
            if is_valid and run in ("", str(headers.get("runNumber"))) and bounds[0] <= created <= bounds[1]:
                return self.answer(number, content, list(headers.items()))
        return self.reply(404)

    def answer(self, number, content, headers):
        if self.headers["If-None-Match"] == dict(headers)["ETag"]:
            return self.reply(304, headers)
        if self.server.replicas is None:
            return self.reply(200, headers, content)
        first, *others = (replica.format(f"/download/{number}") for replica in self.server.replicas)
        return self.reply(303, [*headers, ("Location", first), *(("Content-Location", other) for other in others)])

    def misbehave(self, fault):
        self.close_connection = isinstance(fault, str)
        if fault == "silence":
            self.server.stopping.wait()
        elif fault == "trickle":
            self.wfile.write(b"HTTP/1.1 200 OK\r\nSlow: ")
            while not self.server.stopping.wait(0.05):
                self.wfile.write(b".")
        elif fault == "cut":
            self.reply(200, content=b"half", length=8)
        else:
            self.reply(fault)

    def reply(self, code, headers=(), content=b"", length=None):
        self.server.codes.append(code)
        self.send_response(code)
        for name, value in (*headers, ("Content-Length", length or len(content))):
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
