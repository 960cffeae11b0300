"""HTTP with retries, under the rule of `TPUENV_INDEX_ONLY` and `--offline`."""

import math
import ssl
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from http.cookiejar import DefaultCookiePolicy
from itertools import count
from typing import TypeVar
from urllib.parse import urljoin, urlsplit

import requests
from requests.adapters import HTTPAdapter, Retry
from urllib3.exceptions import InvalidHeader

from tpuenv._internal.network.settings import PYPI_FILES, Service, Settings, is_loopback
from tpuenv._internal.utils import parallel, ui
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import DeniedError, NotFoundError, UnreachableError

T = TypeVar("T")
ATTEMPTS = 4
ATTEMPTS_WHEN_BUSY = 6
ATTEMPTS_WHEN_LIMITED = 9
FIRST_PAUSE = 0.25
"""Each pause is three times the one before, up to a minute. The three budgets take 3 s, 30 s and 210 s."""
MAX_WAIT = 600
"""The most seconds that one request waits in all, whatever `Retry-After` asks for."""
TIMEOUT = (15, 180)
TRANSIENT = {408, 425, 429, 500, 502, 503, 504}
_BUSY = {502, 503, 504}
_LONGEST_PAUSE = 240
"""No pause is longer than this many times the first."""
_CAUTION = 60
"""For this many seconds after a host has limited our rate, it gets one request at a time."""
_MAX_REDIRECTS = 10


class Passing(requests.HTTPError):
    """The server answered with an error that may pass, so the request is worth repeating."""

    def __init__(self, answer: str, response: requests.Response, *, is_limit: bool = False) -> None:
        super().__init__(answer)
        self.retry_after = 0.0
        with suppress(InvalidHeader, ValueError, OverflowError):
            self.retry_after = Retry().parse_retry_after(response.headers.get("Retry-After", ""))
        self.is_limit = is_limit or response.status_code == 429 or self.retry_after > 0
        self.is_busy = response.status_code in _BUSY


@dataclass
class _Host:
    turn: threading.Lock = field(default_factory=threading.Lock)
    cautious_until: float = -math.inf


_hosts: dict[str, _Host] = {}
"""A server counts the requests of the whole process, so all threads and calls share this."""


def origin(url: str) -> tuple[str, str | None, int | None]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or {"http": 80, "https": 443}.get(parts.scheme)


def followed(url: str, location: str) -> str:
    """Gives the address to which an answer from `url` points."""
    try:
        target = urljoin(url, location)
        origin(target)
    except ValueError:
        host = urlsplit(url).hostname
        raise UnreachableError(f"{host} points to a malformed address.", "Check the server.") from None
    return target


def retrying(url: str, attempt: Callable[[], T], *, patient: bool = True) -> T:
    """Repeats `attempt` while it fails in a way that may pass. It must not call `retrying` itself.

    Only a `patient` call waits for a busy server or a rate limit.
    """
    name = urlsplit(url).netloc.rpartition("@")[2]
    host = _hosts.setdefault(name, _Host())
    # Debian's snapshot archive limits each client strictly, so it always gets one request at a time.
    is_snapshot = url.startswith(f"{Settings().snapshot}/file/")
    has_turn, resume, waited = False, 0.0, 0.0
    with ExitStack() as stack:
        for number in count(1):
            if not has_turn and (is_snapshot or time.monotonic() < host.cautious_until):
                # The turn is kept through the pauses, so that the other threads wait them out too.
                stack.enter_context(parallel.holding(host.turn))
                has_turn = True
            parallel.sleep(resume - time.monotonic())
            parallel.checkpoint()
            try:
                return parallel.abandonable(attempt)
            except requests.RequestException as error:
                failure = error
            pause = FIRST_PAUSE * min(3 ** (number - 1), _LONGEST_PAUSE)
            if patient and isinstance(failure, Passing) and failure.is_limit:
                pause = max(pause, failure.retry_after)
                host.cautious_until = time.monotonic() + min(pause, MAX_WAIT) + _CAUTION
            waited += pause
            if number >= _attempts(failure, patient, is_snapshot) or waited > MAX_WAIT:
                break
            if pause >= 3:
                ui.say(redact(f"{name}: {_root_cause(failure)}. Trying again in {pause:.0f} s"))
            resume = time.monotonic() + pause
    raise _given_up(url, failure, number)


def _attempts(failure: requests.RequestException, patient: bool, is_snapshot: bool) -> int:
    if _is_distrust(failure):
        return 1
    if not patient:
        return ATTEMPTS
    if isinstance(failure, Passing) and (failure.is_limit or is_snapshot):
        return ATTEMPTS_WHEN_LIMITED
    if is_snapshot or (isinstance(failure, Passing) and failure.is_busy):
        return ATTEMPTS_WHEN_BUSY
    return ATTEMPTS


def _is_distrust(failure: requests.RequestException) -> bool:
    """Says whether TLS failed for good. A cut connection gives a TLS error too, but that one may pass."""
    was_cut = isinstance(_root_cause(failure), ssl.SSLEOFError | ssl.SSLZeroReturnError | ConnectionError)
    return isinstance(failure, requests.exceptions.SSLError) and not was_cut


def _given_up(url: str, failure: requests.RequestException, attempts: int) -> UnreachableError:
    cause = _root_cause(failure)
    if _is_distrust(failure):
        return UnreachableError(
            redact(f"{url}: TLS failed: {cause}."),
            "If your network has its own certificate authority, name its file in SSL_CERT_FILE.",
        )
    hint = "Check the connection, the proxy and your pip, conda and apt mirrors, then run the command again."
    if isinstance(failure, Passing) and failure.is_limit:
        when = f"in {failure.retry_after:.0f} s" if failure.retry_after else "in a few minutes"
        hint = f"The server limits the rate of requests. Run the command again {when}; what is done is kept."
    return UnreachableError(redact(f"{url}: {cause} ({ui.count(attempts, 'attempt')})."), hint)


def _root_cause(error: BaseException) -> BaseException:
    while not isinstance(error, requests.HTTPError) and (inner := error.__cause__ or error.__context__):
        error = inner
    return error


def _session() -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = "tpuenv"
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=16))
    # requests would otherwise read the body and the Location of a redirect that it isn't to follow.
    session.get_redirect_target = lambda resp: None  # type: ignore[method-assign]
    return session


class Http:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.session = _session()
        self.cookieless = _session()
        """Harbor takes a request with its cookie for a browser's, and demands a CSRF token of it."""
        self.cookieless.cookies.set_policy(DefaultCookiePolicy(allowed_domains=[]))

    def permit(self, url: str, service: Service) -> None:
        """Raises if `--offline` or TPUENV_INDEX_ONLY forbids connecting to `url`."""
        if self.settings.offline:
            raise UnreachableError(
                redact(f"{url} is not in the cache, and --offline forbids downloads."),
                "Run the command once without --offline.",
            )
        if not self.settings.index_only or is_loopback(url):
            return
        hosts = {
            urlsplit(index).hostname
            for index in service.urls
            if service.is_configured and not is_loopback(index)
        }
        if hosts and service == self.settings.pypi:
            hosts.add(urlsplit(PYPI_FILES).hostname)
        if (host := urlsplit(url).hostname) not in hosts:
            raise UnreachableError(
                f"TPUENV_INDEX_ONLY forbids connecting to {host}, which is no configured package index.",
                "Unset TPUENV_INDEX_ONLY to allow it.",
            )

    def open(self, url: str, service: Service, headers: Mapping[str, str] | None = None) -> requests.Response:
        """Makes one attempt, and leaves the body unread. Every hop of a redirect has to be permitted."""
        for _ in range(_MAX_REDIRECTS):
            self.permit(url, service)
            use_proxy = service.proxy and not is_loopback(url)
            response = self.session.get(
                url,
                headers=headers,
                auth=_credentials(url, service),
                stream=True,
                allow_redirects=False,
                timeout=TIMEOUT,
                proxies={"http": service.proxy, "https": service.proxy} if use_proxy else None,
                verify=service.authority or True,
                cert=service.client_cert or None,
            )
            if response.ok and not response.is_redirect:
                return response
            response.close()
            if response.is_redirect:
                url = followed(url, response.headers["Location"])
                continue
            answer = f"HTTP {response.status_code} {response.reason}"
            if response.status_code in TRANSIENT:
                raise Passing(answer, response)
            if response.status_code in (404, 410):
                raise NotFoundError(redact(f"{url}: {answer}."))
            failure = DeniedError if response.status_code == 403 else UnreachableError
            raise failure(redact(f"{url}: {answer}."), "Check the address and its credentials.")
        raise UnreachableError(redact(f"{url}: too many redirects."))

    def get(self, url: str, service: Service, headers: Mapping[str, str] | None = None) -> requests.Response:
        """Reads a whole response, with retries."""

        def attempt() -> requests.Response:
            response = self.open(url, service, headers)
            _ = response.content
            return response

        return retrying(url, attempt)


def _credentials(url: str, service: Service) -> tuple[str, str] | None:
    """Gives an index's login for any address on its own host, since it links to its files there."""
    for index in service.urls:
        if urlsplit(index).username and origin(index) == origin(url):
            return requests.utils.get_auth_from_url(index)
    return None
