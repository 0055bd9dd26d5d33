"""A grid of the tests' own: a certificate authority, tokens, and servers on the loopback interface that want one."""

import os
import ssl

import trustme
from ccdb_server import CcdbServer

VARIABLES = ("JALIEN_TOKEN_CERT", "JALIEN_TOKEN_KEY", "X509_USER_CERT", "X509_USER_KEY", "REQUESTS_CA_BUNDLE")


class Grid:
    def __init__(self, folder, monkeypatch):
        self.authority, self._folder = trustme.CA(), folder
        self.authority.cert_pem.write_to_path(folder / "authority.pem")
        for name in VARIABLES:
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(folder / "authority.pem"))
        monkeypatch.setenv("TMPDIR", str(folder))  # so that no token of the user's is found
        monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")

    def server(self, host="127.0.0.1", tokens=ssl.CERT_REQUIRED):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
        self.authority.configure_trust(context)
        context.verify_mode = tokens
        return CcdbServer(context, host)

    def make_token(self, authority=None, **options):
        """Where alien-token-init puts it. Returns the two files."""
        token = (authority or self.authority).issue_cert("physicist.example", **options)
        files = [self._folder / f"token{part}_{os.getuid()}.pem" for part in ("cert", "key")]
        token.cert_chain_pems[0].write_to_path(files[0])
        token.private_key_pem.write_to_path(files[1])
        return files
