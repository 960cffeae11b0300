"""The Python package index: which files a project has, and a wheel's contents without its download."""

from __future__ import annotations

import io
import re
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from tpuenv._internal.network.http import Http
from tpuenv._internal.network.settings import Service
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import NotFoundError, UnreachableError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer
    from pypi_simple import DistributionPackage
    from requests import Response

COMPILED = re.compile(r"-cp3.*linux")
"""This finds a wheel that is compiled for some Python on some Linux."""
OUR_LINUX = re.compile(r"(?<!musl)linux\w*_x86_64")
"""This finds a wheel for x86-64 Linux with glibc."""
_FOREIGN = re.compile(rf"[^-]+-(?P<version>[^-]+)-(?!.*([-.]any\.|{OUR_LINUX.pattern})).*\.whl")
"""This matches a wheel that is neither for that nor for any system."""
_JSON = "application/vnd.pypi.simple.v1+json"
_ACCEPT = f"{_JSON}, application/vnd.pypi.simple.v1+html;q=0.5, text/html;q=0.01"


def refuse_sign_in_page(url: str, answer: Response, listed: Sequence[DistributionPackage]) -> None:
    """Refuses a gateway's own page, which comes with status 200 and would pass for an empty index."""
    if any(file.version for file in listed):
        return
    asked, given = (urlsplit(one).path.rstrip("/").rpartition("/")[2] for one in (url, answer.url))
    if b"<form" in answer.content.lower() or canonicalize_name(asked) != canonicalize_name(given):
        raise UnreachableError(
            redact(f"{url} answers with a page that lists no package, such as one to sign in on."),
            "Check the address and its credentials.",
        )


def _listed(project: str, answer: Response) -> list[DistributionPackage]:
    # This import takes 0.2 s, which a build need not pay to learn that libtpu is refused.
    from pypi_simple import ProjectPage

    if not answer.headers.get("Content-Type", "").startswith(_JSON):
        return ProjectPage.from_response(answer, project).packages
    page = answer.json()
    # Most files are wheels for other systems, and parsing them would take half of a lock's time.
    # A page of another shape goes on as it is, so that the library refuses it.
    with suppress(TypeError, LookupError):
        page["files"] = list(_worth_parsing(page["files"]))
    return ProjectPage.from_json_data(page, answer.url).packages


def _worth_parsing(files: Iterable[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """Keeps enough of the wheels for other systems to show each release, and whether it is compiled."""
    seen = set()
    for file in files:
        if wheel := _FOREIGN.fullmatch(file["filename"]):
            kind = wheel["version"], bool(COMPILED.search(file["filename"]))
            if kind in seen:
                continue
            seen.add(kind)
        yield file


class Index:
    def __init__(self, http: Http) -> None:
        self.http = http
        self._pages: dict[str, list[DistributionPackage]] = {}

    def files(self, project: str, service: Service | None = None) -> list[DistributionPackage]:
        """Lists a project's files, less most wheels for other systems. An unknown project has none."""
        service = service or self.http.settings.pypi
        if (url := f"{service.urls[0]}/{project}/") not in self._pages:
            try:
                response = self.http.get(url, service, {"Accept": _ACCEPT})
                listed = _listed(project, response)
                refuse_sign_in_page(url, response, listed)
                self._pages[url] = listed
            except NotFoundError:
                self._pages[url] = []
            except ValueError:
                said = redact(f"{url} is not a package index's page.")
                raise UnreachableError(said, "Check pip's index-url.") from None
        return self._pages[url]

    @contextmanager
    def peek(self, wheel: DistributionPackage, service: Service | None = None) -> Iterator[zipfile.ZipFile]:
        """Opens a wheel, of which only the parts that are read are downloaded."""
        remote = _Remote(self.http, wheel.url, service or self.http.settings.pypi)
        with zipfile.ZipFile(io.BufferedReader(remote, 1 << 18)) as archive:
            yield archive

    def metadata(self, wheel: DistributionPackage, service: Service | None = None) -> bytes:
        if wheel.has_metadata:
            return self.http.get(wheel.metadata_url, service or self.http.settings.pypi).content
        with self.peek(wheel, service) as archive:
            return wheel_metadata(archive)


def wheel_metadata(archive: zipfile.ZipFile) -> bytes:
    for name in archive.namelist():
        if name.endswith(".dist-info/METADATA") and name.count("/") == 1:
            return archive.read(name)
    raise zipfile.BadZipFile("it has no METADATA")


class _Remote(io.RawIOBase):
    """A file read by range requests. A server that ignores ranges sends it whole, once."""

    def __init__(self, http: Http, url: str, service: Service) -> None:
        self._http, self._url, self._service, self._position = http, url, service, 0
        first = self._range(0, 0)
        self._whole = None if first.status_code == 206 else first.content
        self._size = len(self._whole or b"") or int(first.headers["Content-Range"].rpartition("/")[2])

    def _range(self, first: int, last: int) -> Response:
        headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
        return self._http.get(self._url, self._service, headers)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._size}
        self._position = max(0, starts[whence] + offset)
        return self._position

    def readinto(self, buffer: WriteableBuffer) -> int:
        view = memoryview(buffer)
        start, end = self._position, min(self._position + len(view), self._size)
        if start >= end:
            return 0
        data = self._whole[start:end] if self._whole else self._range(start, end - 1).content
        view[: len(data)] = data
        self._position += len(data)
        return len(data)
