"""The grid token, which is a client certificate, and the grid's authorities, both where JAliEn's clients look."""

import os
import re
import ssl
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from o2flow.errors import UserError

_TOKEN_VARIABLES = ("JALIEN_TOKEN_CERT", "JALIEN_TOKEN_KEY")
_USER_VARIABLES = ("X509_USER_CERT", "X509_USER_KEY")
_AUTHORITY_FOLDERS = ("/cvmfs/alice.cern.ch/etc/grid-security/certificates", "/etc/grid-security/certificates")
_PEM_BEGIN = "-----BEGIN "
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
# In DER: the two times of a certificate's validity. The ssl module tells them only for a peer's certificate.
_VALIDITY = re.compile(rb"[\x17\x18][\x0d\x0f]\d{12,14}Z[\x17\x18][\x0d\x0f](\d{12,14})Z")


@dataclass(frozen=True)
class Token:
    origin: str
    expiry: datetime
    certificate: str = field(repr=False)
    key: str = field(repr=False)

    @property
    def has_expired(self) -> bool:
        return self.expiry.timestamp() <= time.time()


def find_token() -> Token:
    """A variable holds a file's name or, in a grid job, the PEM text itself. Raises UserError if none can be used."""
    folder = Path(os.environ.get("TMPDIR") or "/tmp")
    files = [folder / f"token{part}_{os.getuid()}.pem" for part in ("cert", "key")]
    if _TOKEN_VARIABLES[0] in os.environ:
        return _token(_TOKEN_VARIABLES[0], *map(_pem_of_variable, _TOKEN_VARIABLES))
    if os.access(files[0], os.F_OK):
        if files[0].stat().st_uid != os.getuid():
            raise UserError(f"{files[0]} belongs to another user")
        return _token(str(files[0]), *(_pem_of_file(file, str(file)) for file in files))
    if _USER_VARIABLES[0] in os.environ:
        return _token(_USER_VARIABLES[0], *map(_pem_of_variable, _USER_VARIABLES))
    raise UserError(f"there is none in {files[0]}, and {_TOKEN_VARIABLES[0]} is not set")


def _pem_of_variable(name: str) -> str:
    """No error shows the value, which may be a key."""
    if not (value := os.environ.get(name)):
        raise UserError(f"{name} is empty")
    return value if _PEM_BEGIN in value else _pem_of_file(Path(value), f"the file that {name} names")


def _pem_of_file(file: Path, name: str) -> str:
    try:
        return file.read_text("ascii", "replace")
    except OSError as error:
        raise UserError(f"cannot read {name} ({error.strerror})") from None


def _token(origin: str, certificate: str, key: str) -> Token:
    try:
        [first, *_] = _CERTIFICATE.findall(certificate)
        [end, *_] = _VALIDITY.findall(ssl.PEM_cert_to_DER_cert(first))
        expiry = datetime.strptime(end.decode().rjust(14, "_").replace("__", "20"), "%Y%m%d%H%M%S")
    except ValueError:
        raise UserError(f"{origin} holds no certificate in PEM form") from None
    token = Token(origin, expiry.replace(tzinfo=UTC), certificate, key)
    if token.has_expired:
        raise UserError(f"the one of {origin} has expired on {token.expiry:%Y-%m-%d at %H:%M} UTC")
    return token


def tls_context(token: Token | None) -> ssl.SSLContext:
    """It verifies servers with the grid's authorities, to which `requests` adds its own."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    named = os.environ.get("X509_CERT_DIR")
    for folder in [named] if named else filter(os.path.isdir, _AUTHORITY_FOLDERS):
        context.load_verify_locations(capath=folder)
    if token:
        try:
            with _as_files(token.certificate, token.key) as (certificate, key):
                context.load_cert_chain(certificate, key, password="")  # without one, OpenSSL would prompt
        except ssl.SSLError:
            raise UserError(f"the key for {token.origin} is damaged, has a pass phrase, or is another's") from None
    return context


@contextmanager
def _as_files(*texts: str) -> Iterator[list[str]]:
    """The ssl module reads only files, and a key must not reach the disk."""
    with ExitStack() as stack:
        files = [stack.enter_context(os.fdopen(os.memfd_create("token"), "w")) for _ in texts]
        for file, text in zip(files, texts, strict=True):
            print(text, file=file, flush=True)
        yield [f"/proc/self/fd/{file.fileno()}" for file in files]
