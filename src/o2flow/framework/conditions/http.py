"""CCDB's protocol: one object from a list of servers, with redirects, retries and a deadline."""

import math
import os
import queue
import socket
import ssl
import threading
import time
from collections.abc import Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import urljoin, urlsplit

import requests
from requests.structures import CaseInsensitiveDict
from tenacity import Retrying, retry_if_result, stop_after_attempt, stop_before_delay, wait_exponential
from urllib3.exceptions import HTTPError

from o2flow.errors import UserError
from o2flow.framework.conditions.connections import Connections
from o2flow.framework.conditions.objects import EARLIEST, LATEST, ConditionObject, Validity, not_found, split_query
from o2flow.framework.conditions.settings import ConditionSettings
from o2flow.framework.log import log
from o2flow.io.names import for_log

MAX_OBJECT_BYTES = 1 << 30
_MAX_REQUESTS = 16  # of one attempt, with its redirects and replicas
_ROUNDS, _FIRST_PAUSE = 6, 0.25  # over the hosts; each pause, in seconds, is twice the last
_SHORT_SECONDS = 5  # for hosts that the run can do without
_PASSING_CODES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS, *range(500, 600))
_REFUSING_CODES = (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
_SHORT_REPLY_BYTES = 1 << 16
_TIMED_OUT = "Timeout was reached"

_Headers = CaseInsensitiveDict[str]


class OutOfReachError(UserError):
    """No host has said whether it has the object."""


class _AttemptError(Exception):
    def __init__(self, reason: str, code: int = 0, may_pass: bool = True) -> None:
        super().__init__(reason)
        self.code, self.may_pass = code, may_pass
        self.has_object = code == HTTPStatus.OK  # the host has shown that there is one, and yet not given it

    @property
    def is_absence(self) -> bool:
        return self.code == HTTPStatus.NOT_FOUND and not self.has_object


_Failures = dict[str, _AttemptError]  # by host


class _Question(NamedTuple):
    path: str
    timestamp: int
    held: ConditionObject | None
    is_optional: bool
    wants_content: bool = True


class Servers:
    def __init__(self, hosts: Sequence[str], settings: ConditionSettings) -> None:
        self._hosts, self._settings = list(hosts), settings
        self._connections = Connections()
        self._failing: set[str] = set()  # the hosts that did not answer their last question
        self.is_needed = False  # whether they have given the run a required object
        self.is_down = False  # whether the run has given them up for what the cache has
        self.agent = f"{socket.gethostname()}-{int(time.time())}-{os.urandom(3).hex()}"
        bounds = {"If-Not-Before": settings.not_before, "If-Not-After": settings.not_after}
        self._headers = {"User-Agent": self.agent} | {key: str(ms) for key, ms in bounds.items() if ms is not None}

    def fetch(
        self, path: str, timestamp: int, held: ConditionObject | None, can_do_without_hosts: bool = False
    ) -> ConditionObject:
        """If the held object is still the right one, its bytes do not travel again."""
        found = self._ask(_Question(path, timestamp, held, is_optional=False), can_do_without_hosts)
        assert found
        self.is_needed, self.is_down = True, False
        return found

    def find(
        self, path: str, timestamp: int, held: ConditionObject | None, can_do_without_hosts: bool = False
    ) -> ConditionObject | None:
        """For an optional object: None after a 404."""
        return self._ask(_Question(path, timestamp, held, is_optional=True), can_do_without_hosts)

    def describe(self, path: str, timestamp: int) -> Mapping[str, str] | None:
        """Only an object's headers, for which no replica is needed. None after a 404."""
        found = self._ask(_Question(path, timestamp, None, is_optional=True, wants_content=False), False)
        return found.headers if found else None

    def _ask(self, question: _Question, can_do_without_hosts: bool) -> ConditionObject | None:
        """Raises OutOfReachError only if the caller can do without hosts."""
        seconds = min(self._settings.seconds_per_object, _SHORT_SECONDS if can_do_without_hosts else math.inf)
        failures: _Failures = {}
        rounds = Retrying(
            retry=retry_if_result(lambda is_settled: not is_settled),
            wait=wait_exponential(_FIRST_PAUSE),
            stop=stop_after_attempt(_ROUNDS) | stop_before_delay(seconds),
            retry_error_callback=lambda _: None,
        )
        outcome = rounds(self._ask_in_turn, question, failures, deadline=time.monotonic() + seconds)
        found = outcome if isinstance(outcome, ConditionObject) else None
        if found or (question.is_optional and _says_absent(failures)):
            self._put_failing_hosts_last(failures)
            return found
        if can_do_without_hosts and not any(error.has_object or error.is_absence for error in failures.values()):
            raise OutOfReachError(_causes(failures))
        raise self._give_up(question.path, question.timestamp, failures)

    def _ask_in_turn(self, question: _Question, failures: _Failures, deadline: float) -> ConditionObject | bool:
        """One round, which adds to `failures`. Without an object, it says whether a further one would be in vain."""
        hosts = [host for host in self._hosts if host not in failures or failures[host].may_pass]
        for index, host in enumerate(hosts):
            if question.is_optional and host in self._failing and _says_absent(failures):
                return True  # a mirror that is down must not hold up every such question
            try:
                found = self._attempt_within((deadline - time.monotonic()) / (len(hosts) - index), host, question)
            except _AttemptError as error:
                failures[host] = error
                if not (question.is_optional and error.is_absence):
                    log.warning("%s has not given %s: %s", host, question.path, error)
                continue
            failures.pop(host, None)
            self._failing.discard(host)
            return found
        return not any(error.may_pass for error in failures.values())

    def _put_failing_hosts_last(self, failures: _Failures) -> None:
        self._failing = (self._failing - failures.keys()) | {host for host in failures if failures[host].may_pass}
        self._hosts.sort(key=self._failing.__contains__)

    def _attempt_within(self, seconds: float, host: str, question: _Question) -> ConditionObject:
        """The library's time-outs cover silence, but neither a name look-up nor a reply that trickles."""
        outcome: queue.SimpleQueue[ConditionObject | Exception] = queue.SimpleQueue()
        attempt = _Attempt(self._connections, self._headers, self._settings.seconds_of_silence, host, question)

        def run() -> None:
            try:
                outcome.put(attempt.get())
            except Exception as error:
                outcome.put(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            result = outcome.get(timeout=max(seconds, 0))
        except queue.Empty:
            attempt.is_abandoned = True
            raise _AttemptError(_TIMED_OUT) from None
        if isinstance(result, Exception):
            raise result
        return result

    def _give_up(self, path: str, timestamp: int, failures: _Failures) -> UserError:
        """Logs O2's lines."""
        for host, error in failures.items():
            if not error.code:
                log.error("CCDBDownloader CURL transfer error - %s", error)
            finished = f"{host}/{path} for {timestamp} (agent_id: {self.agent}) with http code: {error.code}"
            log.error("CcdbDownloader finished transfer %s", finished)
        log.error("File %s could not be retrieved. No more hosts to try.", path)
        return not_found(path, timestamp, _causes(failures))


def _says_absent(failures: _Failures) -> bool:
    errors = failures.values()
    return any(error.is_absence for error in errors) and not any(error.has_object for error in errors)


def _causes(failures: _Failures) -> str:
    return "; ".join(f"{host}: {error}" for host, error in failures.items())


class _Attempt:
    """One question to one host."""

    def __init__(
        self,
        connections: Connections,
        headers: Mapping[str, str],
        seconds_of_silence: float,
        host: str,
        question: _Question,
    ) -> None:
        self._connections, self._host, self._question, held = connections, host, question, question.held
        self._held = held if held and held.etag else None
        self._headers = dict(headers) | ({"If-None-Match": held.etag} if held and held.etag else {})
        self._seconds_of_silence = seconds_of_silence
        self._requests = 0
        self.is_abandoned = False

    def get(self) -> ConditionObject:
        (path, run_filter), timestamp = split_query(self._question.path), self._question.timestamp
        content, headers = self._follow(f"{self._host}/{path}/{timestamp}/{run_filter}", CaseInsensitiveDict(), True)
        earlier, etag = Validity(), headers.get("ETag")
        if content is None:
            assert self._held
            content, earlier, etag = self._held.content, self._held.validity, self._held.etag
        validity = _validity(headers, timestamp, earlier)
        version = (etag or "").strip('"')
        location = f"{for_log(self._host)}/{path}/{max(validity.valid_from, 0)}/{version}"
        return ConditionObject(content, location, validity, etag, headers)

    def _follow(self, url: str, kept: _Headers, is_vouched: bool) -> tuple[bytes | None, _Headers]:
        """No content means that the held object is right. A redirect's headers win over those of its replica.

        The token is for the host that the user has named, and for those that it vouches for by redirects over TLS.
        """
        self._requests += 1
        if self._requests > _MAX_REQUESTS or self.is_abandoned:
            raise _AttemptError(f"more than {_MAX_REQUESTS} redirects", HTTPStatus.FOUND, may_pass=False)
        has_tls, shows_token = url.startswith("https://"), False
        try:
            shows_token = has_tls and (is_vouched or urlsplit(url).hostname == urlsplit(self._host).hostname)
            with self._connections.get(url, self._headers, self._seconds_of_silence, shows_token) as reply:
                code, headers = reply.status_code, CaseInsensitiveDict(reply.headers)
                headers.update(kept)
                if not self._question.wants_content and (code == HTTPStatus.OK or "Valid-From" in headers):
                    return b"", headers
                if code == HTTPStatus.OK:
                    return self._content(reply), headers
                replicas = [*reply.raw.headers.getlist("Location"), *reply.raw.headers.getlist("Content-Location")]
                if (reply.raw.length_remaining or 0) < _SHORT_REPLY_BYTES and not reply.raw.chunked:
                    reply.raw.read(_SHORT_REPLY_BYTES)  # so the connection serves again
        except (OSError, ValueError, HTTPError) as error:
            raise self._failure(error, has_tls, shows_token) from None
        if code == HTTPStatus.NOT_MODIFIED and self._held:
            return None, headers
        if code // 100 != 3 or not replicas:
            token = f". {self._connections.about_token(shows_token)}" if has_tls and code in _REFUSING_CODES else ""
            raise _AttemptError(f"HTTP {code} {reply.reason}".strip() + token, code, code in _PASSING_CODES)
        return self._first_replica(url, code, replicas, headers, shows_token)

    def _failure(self, error: BaseException, has_tls: bool, shows_token: bool) -> _AttemptError:
        error = _innermost(error)
        if isinstance(error, TimeoutError):
            return _AttemptError(_TIMED_OUT)
        if isinstance(error, ssl.SSLCertVerificationError):
            advice = "X509_CERT_DIR names the folder of the grid's certificate authorities"
            return _AttemptError(f"its certificate is not trusted ({error.verify_message}). {advice}", may_pass=False)
        cause = getattr(error, "strerror", None) or f"{error}"[:200]
        if has_tls and isinstance(error, ssl.SSLError | ConnectionResetError | BrokenPipeError):
            # A server that wants another client certificate sends an alert, or just hangs up.
            reason = (getattr(error, "reason", None) or cause).lower().replace("_", " ")
            token = self._connections.about_token(shows_token)
            return _AttemptError(f"the TLS connection has failed ({reason}). {token}", may_pass="alert" not in reason)
        return _AttemptError(cause)

    def _first_replica(
        self, url: str, code: int, replicas: list[str], kept: _Headers, is_vouched: bool
    ) -> tuple[bytes | None, _Headers]:
        reason = f"its replicas, such as {replicas[0]:.80}, need the grid's own client, and o2flow reads only HTTP"
        failure = _AttemptError(reason, code, may_pass=False)
        for replica in dict.fromkeys(replicas):
            if "://" not in replica or replica.startswith(("http://", "https://")):
                try:
                    return self._follow(replica if "://" in replica else urljoin(url, replica), kept, is_vouched)
                except _AttemptError as error:
                    failure = _AttemptError(str(error), error.code, error.may_pass or failure.may_pass)
                    failure.has_object = error.has_object
        failure.has_object |= "Valid-From" in kept  # a lost replica, unlike a 404 from a server that has moved
        raise failure

    def _content(self, reply: requests.Response) -> bytes:
        too_large = _AttemptError(f"the object is over the limit of {MAX_OBJECT_BYTES} bytes", HTTPStatus.OK, False)
        if int(reply.headers.get("Content-Length", 0)) > MAX_OBJECT_BYTES:
            raise too_large
        content = bytearray()
        for chunk in reply.iter_content(1 << 16):
            content += chunk
            if len(content) > MAX_OBJECT_BYTES or self.is_abandoned:
                raise too_large
        return bytes(content)


def _innermost(error: BaseException) -> BaseException:
    """The libraries wrap the system's error several times."""
    wrapped = (each for each in (error.__cause__, error.__context__, *error.args) if isinstance(each, BaseException))
    return _innermost(inner) if (inner := next(wrapped, None)) else error


def _validity(headers: _Headers, timestamp: int, earlier: Validity) -> Validity:
    def milliseconds(name: str, default: int) -> int:
        try:
            return min(max(int(headers.get(name, default)), EARLIEST), LATEST)
        except ValueError:
            raise _AttemptError(f"its {name} is '{headers[name]:.40}', not a time", HTTPStatus.OK, False) from None

    start, end = milliseconds("Valid-From", earlier.valid_from), milliseconds("Valid-Until", earlier.valid_until)
    if not start <= timestamp < end:
        raise _AttemptError(f"its object is valid only from {start} until {end}", HTTPStatus.OK, may_pass=False)
    if "Cache-Valid-Until" not in headers:  # a newer upload may hide it at any other time
        return Validity(start, end, timestamp, timestamp + 1)
    good_from = min(max(milliseconds("Cache-Valid-From", timestamp), start), timestamp)
    return Validity(start, end, good_from, max(min(milliseconds("Cache-Valid-Until", end), end), timestamp + 1))
