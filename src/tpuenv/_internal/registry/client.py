"""One repository of a registry, by the OCI distribution protocol."""

import base64
import io
import threading
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Annotated
from urllib.parse import urlsplit

import msgspec
import requests
from requests.utils import parse_dict_header

from tpuenv._internal.network.http import TIMEOUT, Http, followed, origin, retrying
from tpuenv._internal.network.settings import Service, authority, is_loopback
from tpuenv._internal.oci.reference import Reference
from tpuenv._internal.registry import refusals
from tpuenv._internal.registry.refusals import Refusal
from tpuenv._internal.utils import files, parallel
from tpuenv.errors import OutsideError, UnreachableError

MANIFEST_TYPES = (
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
MAX_DOCUMENT = 32 << 20
UPLOAD_TIMEOUT = (180, 900)
"""urllib3 sends a body under the first timeout, and a registry may take minutes to store a large layer."""
_MAX_REDIRECTS = 10
_NOT_OFFERED = (400, 404, 405, 406, 501)
_MAX_PAGES = 100
_ACCEPT = {"Accept": ", ".join(MANIFEST_TYPES)}
_Token = Annotated[str, msgspec.Meta(pattern=r"^[!-~]*\Z")]
"""A token goes into a header, so it may hold only visible ASCII."""


class _Upload(io.FileIO):
    """A file that is sent in large blocks. Its upload ends when the thread pool is cancelled."""

    def read(self, size: int | None = -1) -> bytes:
        parallel.checkpoint()
        return super().read(files.CHUNK)


def _check_cached(path: Path, digest: str) -> None:
    """A registry would refuse a damaged layer, with a message that names neither the cache nor the disk."""
    if f"sha256:{files.file_hash(path)}" != digest:
        path.unlink(missing_ok=True)
        raise OutsideError(
            f"The layer {digest} in the cache is damaged, and was removed.",
            "Run the command again, which makes it anew.",
        )


class Repository:
    def __init__(self, reference: Reference, http: Http, *, push: bool = False) -> None:
        self.reference, self._http = reference.tagged(""), http
        self._service = Service((), authority=authority())
        self._scope = f"repository:{reference.repository}:{'pull,push' if push else 'pull'}"
        self._authorization = ""
        self._logging_in = threading.Lock()

    @cached_property
    def _base(self) -> str:
        host = "registry-1.docker.io" if self.reference.host == "docker.io" else self.reference.host
        scheme = "https"
        if is_loopback(f"//{host}"):
            # A TLS server answers plain HTTP with 400, or not at all.
            with suppress(requests.RequestException):
                ask = partial(self._http.cookieless.get, timeout=TIMEOUT, allow_redirects=False)
                plain = parallel.abandonable(lambda: ask(f"http://{host}/v2/"))
                scheme = "https" if plain.status_code == 400 else "http"
        return f"{scheme}://{host}/v2/{self.reference.repository}/"

    def digest_of(self, version: str) -> str | None:
        """Gives the digest that a tag points at, if the tag exists."""
        try:
            path = f"manifests/{version}"
            response = retrying(self._base + path, lambda: self._request("HEAD", path, _ACCEPT))
            if response.status_code == 404:
                return None
            if (digest := response.headers.get("Docker-Content-Digest", "")).startswith("sha256:"):
                return digest
        except Refusal:
            # An answer to HEAD has no body, so only GET learns the reason, which may be a rate limit.
            pass
        manifest = self.manifest(version)
        return None if manifest is None else files.digest(manifest)

    def manifest(self, version: str) -> bytes | None:
        return self.document(f"manifests/{version}", version)

    def blob(self, digest: str) -> bytes | None:
        return self.document(f"blobs/{digest}", digest)

    def pages(self, path: str, *, patient: bool = True) -> Iterator[bytes]:
        """Gives the pages of a listing. A listing that the registry doesn't offer has none."""
        url = followed(self._base, path)
        for _ in range(_MAX_PAGES):
            page, following = retrying(url, partial(self._page, url), patient=patient)
            if page is not None:
                yield page
            if not following:
                return
            url = followed(url, following)
        raise OutsideError(f"{self.reference} sent a listing of over {_MAX_PAGES} pages.")

    def document(self, path: str, version: str = "") -> bytes | None:
        """Reads something small. What is asked for by its digest is checked against it."""
        found = retrying(self._base + path, lambda: self._body(self._request("GET", path, _ACCEPT)))
        if found is not None and version.startswith("sha256:") and files.digest(found) != version:
            raise OutsideError(
                f"{self.reference} sent other bytes than {version}.", "Don't trust this registry."
            )
        return found

    def _page(self, url: str) -> tuple[bytes | None, str]:
        """Gives the body, and the address of the next page."""
        response = self._request("GET", url, _ACCEPT, missing=_NOT_OFFERED, follow=False)
        if response.is_redirect:
            response.close()
            # ghcr.io has no listings, and sends us to a page of github.com, which may answer anything.
            try:
                response = self._request("GET", followed(url, response.headers["Location"]), _ACCEPT)
            except (requests.RequestException, OutsideError):
                return None, ""
        if "html" in response.headers.get("Content-Type", ""):
            response.close()
            return None, ""
        return self._body(response), response.links.get("next", {}).get("url", "")

    def _body(self, response: requests.Response) -> bytes | None:
        data = bytearray()
        with response:
            if not response.ok:
                return None
            for chunk in response.iter_content(files.CHUNK):
                data += chunk
                if len(data) > MAX_DOCUMENT:
                    raise OutsideError(f"{self.reference} sent a document of over {MAX_DOCUMENT >> 20} MB.")
        return bytes(data)

    def put_manifest(self, version: str, media_type: str, data: bytes) -> Mapping[str, str]:
        """Gives the answer's headers."""
        path, headers = f"manifests/{version}", {"Content-Type": media_type}
        return retrying(self._base + path, lambda: self._request("PUT", path, headers, data)).headers

    def put_blob(self, digest: str, content: bytes | Path) -> int:
        """Uploads a blob in one piece, since Artifact Registry takes no chunks. Gives the bytes sent."""

        def attempt() -> int:
            # A refusal of HEAD gives no reason. If it is real, the POST is refused too, with one.
            if self._request("HEAD", f"blobs/{digest}", missing=(403, 404)).ok:
                return 0
            if isinstance(content, Path):
                _check_cached(content, digest)
            started = self._request("POST", "blobs/uploads/")
            url = followed(started.url, started.headers.get("Location", ""))
            url += f"{'&' if '?' in url else '?'}digest={digest}"
            body = content if isinstance(content, bytes) else lambda: _Upload(content)
            try:
                self._request("PUT", url, {"Content-Type": "application/octet-stream"}, body)
            except Refusal as refusal:
                if refusal.status in (404, 416):
                    # The registry has forgotten the upload, as it may after a stall or a new login.
                    raise requests.HTTPError(f"HTTP {refusal.status} for an upload it had begun") from None
                raise
            return len(content) if isinstance(content, bytes) else content.stat().st_size

        return retrying(f"{self._base}blobs/{digest}", attempt)

    def _request(
        self,
        method: str,
        path: str,
        headers: Mapping[str, str] | None = None,
        body: bytes | Callable[[], IO[bytes]] = b"",
        missing: Container[int] = (404,),
        follow: bool = True,
    ) -> requests.Response:
        """Makes one attempt. A status in `missing` is an answer to a read, and fails a write."""
        url, challenged = followed(self._base, path), False
        for _ in range(_MAX_REDIRECTS):
            self._http.permit(url, self._service)
            # Blobs often lie in a storage service, which must not see the registry's credentials.
            own = origin(url) == origin(self._base)
            offered = self._authorization if own else ""
            all_headers = dict(headers or {})
            if offered:
                all_headers["Authorization"] = offered
            with body() if callable(body) else io.BytesIO(body) as data:
                response = self._http.cookieless.request(
                    method,
                    url,
                    headers=all_headers,
                    data=data if body else None,
                    # With no `auth` at all, requests would put a login from .netrc in place of our header.
                    auth=lambda request: request,
                    stream=method == "GET",
                    allow_redirects=False,
                    timeout=UPLOAD_TIMEOUT if callable(body) else TIMEOUT,
                    verify=self._service.authority or True,
                )
            if response.is_redirect and follow:
                url = followed(url, response.headers["Location"])
            elif response.status_code == 401 and own and not challenged:
                challenged = True
                self._log_in(response.headers.get("WWW-Authenticate", ""), offered)
            elif response.ok or (response.status_code in missing and method in ("GET", "HEAD")):
                return response
            else:
                raise refusals.failure(str(self.reference), self.reference.host, response)
            response.close()
        raise UnreachableError(f"{self.reference}: too many redirects.")

    def _log_in(self, challenge: str, refused: str) -> None:
        with self._logging_in:
            if self._authorization == refused:
                host = self.reference.host
                self._authorization = _authorization(challenge, host, self._scope, self._http, self._service)


class _Grant(msgspec.Struct):
    token: _Token | None = None
    access_token: _Token | None = None


def _stored_login(host: str) -> tuple[str, str, str]:
    """Gives the user, the password and the refresh token. What Docker hasn't stored is empty."""
    from docker import auth
    from docker.credentials.errors import StoreError
    from docker.errors import DockerException

    try:
        found = auth.load_config().resolve_authconfig(host) or {}
    except (DockerException, StoreError, ValueError, LookupError, TypeError, AttributeError) as error:
        raise OutsideError(
            f"Docker's credentials for {host} can't be read: {error}",
            "Check ~/.docker/config.json, and the credential helper that it names.",
        ) from None
    plain = {key.lower(): value for key, value in found.items()}
    return plain.get("username") or "", plain.get("password") or "", plain.get("identitytoken") or ""


def _authorization(challenge: str, host: str, scope: str, http: Http, service: Service) -> str:
    """Answers a challenge with Docker's stored login. The header is empty when we have nothing to offer."""
    scheme, _, rest = challenge.partition(" ")
    user, password, refresh_token = _stored_login(host)
    if scheme.lower() != "bearer":
        if not user:
            return ""
        return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()
    fields = parse_dict_header(rest)  # type: ignore[no-untyped-call]
    realm = followed(f"//{host}", fields.get("realm") or "")
    if urlsplit(realm).scheme != "https" and not (is_loopback(realm) and is_loopback(f"//{host}")):
        raise OutsideError(
            f"{host} asks for a login at {realm!r}, which is not HTTPS.", "Check the registry."
        )
    http.permit(realm, service)
    query = {"service": fields.get("service") or "", "scope": scope}
    ask = partial(
        http.cookieless.request,
        url=realm,
        timeout=TIMEOUT,
        verify=service.authority or True,
        allow_redirects=False,
    )
    if refresh_token:
        form = {"grant_type": "refresh_token", "refresh_token": refresh_token, "client_id": "tpuenv"}
        response = ask("POST", data=query | form)
    else:
        response = ask("GET", params=query, auth=(user, password) if user else None)
    if not response.ok:
        if response.status_code in (400, 401, 403) and not refusals.is_rate_limit(response, response.text):
            return ""
        raise refusals.failure(f"The login service of {host}", host, response)
    try:
        grant = msgspec.json.decode(response.content, type=_Grant)
    except (msgspec.DecodeError, RecursionError):
        grant = _Grant()
    if not (token := grant.token or grant.access_token):
        raise OutsideError(f"The login service of {host} sent no token.", "Check the registry and the proxy.")
    return f"Bearer {token}"
