"""Servers with TLS on the loopback interface, which ask for a client certificate."""

import hashlib
import ssl
from datetime import UTC, datetime

import pytest
import trustme
from cryptography import x509
from grid import Grid

from o2flow.errors import UserError
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.conditions.sources import Sources
from o2flow.framework.declaring.specs import ConditionSpec

PATH = "TOY/Factor"
EXPIRED = {"not_before": datetime(2020, 1, 1, tzinfo=UTC), "not_after": datetime(2020, 1, 31, 12, 5, tzinfo=UTC)}


@pytest.fixture
def grid(tmp_path, monkeypatch, server):
    return Grid(tmp_path, monkeypatch)


@pytest.fixture
def guarded(grid):
    with grid.server() as server:
        server.upload(PATH, b"bytes")
        yield server


def fetch(server, *timestamps):
    sources = Sources(ConditionSettings(server.url), [ConditionSpec("factor", PATH)])
    return {sources.find(PATH, timestamp).content for timestamp in timestamps or [1]}.pop()


@pytest.mark.parametrize("place", ["default files", "named files", "text", "user certificate"])
def test_the_token_is_found_where_the_grid_keeps_it(grid, guarded, monkeypatch, place):
    names = ["X509_USER_CERT", "X509_USER_KEY"] if "user" in place else ["JALIEN_TOKEN_CERT", "JALIEN_TOKEN_KEY"]
    for name, file in zip(names, grid.make_token(), strict=True):
        if place != "default files":
            moved = file.rename(file.with_name(name))
            monkeypatch.setenv(name, moved.read_text() if place == "text" else str(moved))

    assert fetch(guarded, 1, 2, 3) == b"bytes"
    assert [client["subjectAltName"] for client in guarded.clients] == [(("DNS", "physicist.example"),)]


def test_a_refusal_says_what_is_wrong_with_the_token_and_never_shows_it(grid, guarded, monkeypatch, caplog):
    def refusal():
        with pytest.raises(UserError, match="the TLS connection has failed") as error:
            fetch(guarded)
        return str(error.value)

    assert "No grid token was sent: there is none in " in refusal()
    grid.make_token(**EXPIRED)
    assert "has expired on 2020-01-31 at 12:05 UTC. alien-token-init makes one" in refusal()
    certificate, key = grid.make_token(trustme.CA())
    assert f"The grid token of {certificate} was sent" in refusal()
    secret = key.read_text()
    monkeypatch.setenv("JALIEN_TOKEN_CERT", grid.make_token()[0].read_text())
    assert "JALIEN_TOKEN_KEY is empty" in refusal()
    monkeypatch.setenv("JALIEN_TOKEN_KEY", secret)
    assert "the key for JALIEN_TOKEN_CERT is damaged, has a pass phrase, or is another's" in refusal()
    monkeypatch.setenv("JALIEN_TOKEN_KEY", line := secret.splitlines()[1])
    assert "cannot read the file that JALIEN_TOKEN_KEY names" in refusal()
    monkeypatch.setenv("JALIEN_TOKEN_CERT", secret)
    monkeypatch.setenv("JALIEN_TOKEN_KEY", secret)
    assert "JALIEN_TOKEN_CERT holds no certificate" in refusal()
    assert "No grid token" in caplog.text
    assert line not in caplog.text
    assert guarded.requests == []


def test_a_server_that_needs_no_token_works_with_an_expired_one_and_its_403_names_that(grid):
    grid.make_token(**EXPIRED)
    with grid.server(tokens=ssl.CERT_OPTIONAL) as lenient:
        lenient.upload(PATH, b"bytes")

        assert (fetch(lenient), lenient.clients) == (b"bytes", [None])
        lenient.faults = [403]
        with pytest.raises(UserError, match=r"HTTP 403 Forbidden. No grid token was sent: .* has expired"):
            fetch(lenient)


def test_a_server_is_verified_by_the_grids_authorities(grid, guarded, monkeypatch, tmp_path):
    grid.make_token()
    monkeypatch.delenv("REQUESTS_CA_BUNDLE")
    monkeypatch.setenv("X509_CERT_DIR", str(tmp_path))
    with pytest.raises(UserError, match=r"its certificate is not trusted .* X509_CERT_DIR"):
        fetch(guarded)
    assert guarded.clients == []

    (tmp_path / "authority.pem").rename(tmp_path / f"{hashed_name(grid.authority)}.0")
    assert fetch(guarded) == b"bytes"


def hashed_name(authority):
    """OpenSSL finds an authority by a hash of its name's parts, in lower case."""
    subject = x509.load_pem_x509_certificate(authority.cert_pem.bytes()).subject
    parts = [x509.Name([x509.NameAttribute(each.oid, each.value.lower())]).public_bytes()[2:] for each in subject]
    return hashlib.sha1(b"".join(parts)).digest()[3::-1].hex()


def test_the_token_follows_a_redirect_only_if_tls_has_vouched_for_it(grid, guarded, server):
    grid.make_token()
    with grid.server("localhost", ssl.CERT_OPTIONAL) as replica:
        for each in server, replica:
            each.upload(PATH, b"bytes")
        guarded.replicas = server.replicas = ["alien:///grid", f"{replica.url}{{}}"]
        fetch(guarded)
        fetch(server)
        guarded.replicas = [f"{server.url}/{PATH}/1/"]
        fetch(guarded)

        assert list(map(bool, replica.clients)) == [True, False, False]
    server.replicas, guarded.replicas = [f"{guarded.url}{{}}"], None
    assert fetch(server) == b"bytes"  # the host that the user has named, on its port for TLS
