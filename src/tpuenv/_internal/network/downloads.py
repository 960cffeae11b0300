"""Files by their sha256: downloaded in parallel, verified, retried and cached."""

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from tpuenv._internal.cache import disk_space
from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.model.manifest import Deb, Pin
from tpuenv._internal.network.settings import CONDA_FORGE, DEBIAN, PYPI, PYPI_FILES, Service, Settings
from tpuenv._internal.utils import files, parallel, ui, variables
from tpuenv._internal.utils.logins import redact
from tpuenv.errors import DeniedError, InputError, NotFoundError, OutsideError, UnreachableError

if TYPE_CHECKING:
    from tpuenv._internal.network.http import Http
    from tpuenv._internal.network.index import Index

WORKERS = 8
Advance = Callable[[int], None]


class Store:
    """The cache and the network together. The network's libraries load only when they are needed."""

    def __init__(
        self,
        cache: Cache | None = None,
        settings: Settings | None = None,
        find_links: Sequence[Path] = (),
        project_folder: Path = Path(),
        checks: Sequence[Callable[[Pin], None]] = (),
    ) -> None:
        self._checks = checks
        """Each is shown every file that is fetched, and may refuse it."""
        self.project_folder = project_folder
        """Where the files lie that a lock names as `./PATH`."""
        self.cache = cache or Cache()
        self.settings = settings or Settings()
        self.find_links = tuple(find_links)
        self.skipped: set[str] = set()
        """Extra indexes that gave no answer, and aren't asked again."""
        self._verified: set[str] = set()

    @cached_property
    def http(self) -> "Http":
        from tpuenv._internal.network.http import Http

        return Http(self.settings)

    @cached_property
    def index(self) -> "Index":
        from tpuenv._internal.network.index import Index

        return Index(self.http)

    def fetch_all(self, pins: Iterable[Pin]) -> None:
        """Downloads what isn't cached or is damaged there, largest first."""
        with self.downloading(sorted(pins, key=lambda pin: -pin.size)) as download:
            download()

    @contextmanager
    def downloading(self, pins: Iterable[Pin]) -> Iterator[Callable[[], object]]:
        """Checks the cached files, and gives the function that downloads the rest, in this order."""
        wanted = list({pin.sha256: pin for pin in pins}.values())
        cached = parallel.each(self._is_cached, wanted, parallel.cores())
        order = [pin for pin, is_cached in zip(wanted, cached, strict=True) if not is_cached]
        if not order:
            yield lambda: None
            return
        disk_space.require(self.cache, "Downloading", self.download_size(order))
        # The index client is made now, so that the threads don't each make one.
        _ = self.index
        total = sum(pin.size for pin in order)
        with ui.progress(f"Downloading {ui.count(len(order), 'file')}", total) as advance:
            yield lambda: parallel.each(lambda pin: self.fetch(pin, advance), order, WORKERS)

    def is_fetched(self, pin: Pin) -> bool:
        """Says whether this command has the file already, and has checked it."""
        return pin.sha256 in self._verified

    def download_size(self, pins: Iterable[Pin]) -> int:
        """Adds up the files that the cache lacks. It reads none, so a damaged one counts as there."""
        sizes = {self.cache.path("files", pin.sha256): pin.size for pin in pins}
        return sum(size for path, size in sizes.items() if not os.path.lexists(path))

    def fetch(self, pin: Pin, advance: Advance = lambda _: None) -> Path:
        """Gives the pinned file. A cached copy is hashed again, and replaced if it has changed."""
        path = self.cache.path("files", pin.sha256)
        if pin.sha256 not in self._verified:
            with self.cache.lock("files", pin.sha256):
                if not self._is_cached(pin):
                    self.cache.remove(path)
                    self._obtain(pin, path, advance)
            self._verified.add(pin.sha256)
        for check in self._checks:
            check(pin)
        return path

    def _is_cached(self, pin: Pin) -> bool:
        if pin.sha256 in self._verified:
            return True
        path = self.cache.path("files", pin.sha256)
        if not os.path.lexists(path):
            return False
        if not (path.is_file() and os.access(path, os.R_OK) and files.file_hash(path) == pin.sha256):
            self.cache.report_damage(path, pin.filename)
            return False
        os.utime(path)
        self._verified.add(pin.sha256)
        return True

    def add(self, source: Path) -> tuple[str, int]:
        """Copies a file into the cache, and gives its sha256 and size."""
        sha256 = files.file_hash(source)
        path = self.cache.path("files", sha256)
        if path.is_dir():
            self.cache.remove(path)
        with source.open("rb") as stream, files.atomic(path) as copy:
            shutil.copyfileobj(stream, copy, files.CHUNK)
        return sha256, source.stat().st_size

    def download(self, url: str, service: Service, path: Path, advance: Advance = lambda _: None) -> None:
        """Writes `url` to `path`, unverified. A cut connection goes on from where it stopped."""
        from tpuenv._internal.network.http import retrying

        with path.open("wb") as stream:

            def attempt() -> None:
                have = stream.tell()
                headers = {"Accept-Encoding": "identity"}
                if have:
                    headers["Range"] = f"bytes={have}-"
                with self.http.open(url, service, headers) as response:
                    if have and response.status_code != 206:
                        advance(-have)
                        stream.seek(0)
                        stream.truncate()
                    for chunk in response.iter_content(1 << 18):
                        parallel.checkpoint()
                        stream.write(chunk)
                        advance(len(chunk))

            retrying(url, attempt)

    def has(self, pin: Pin) -> bool:
        """Says whether the file can be had without a download."""
        return self._is_cached(pin) or self._local(pin) is not None

    def is_at_hand(self, pin: Pin) -> bool:
        """Answers as `has` does, but doesn't read the cached file, so a damaged one counts as there."""
        return not self.download_size([pin]) or self._local(pin) is not None

    def is_refused(self, pin: Pin) -> bool:
        """Says whether each server of the file answers 403 or 404. Any other failure is raised.

        Offline, the last answer stands.
        """
        from tpuenv._internal.network.http import retrying

        if self.settings.offline or "://" not in pin.url:
            return bool(self.cache.read_record("refusals", pin.sha256, bool))
        failures: list[OutsideError] = []
        for url, service in self._locations(pin, failures):
            try:
                retrying(url, partial(self.http.open, url, service, {"Range": "bytes=0-0"})).close()
            except UnreachableError as error:
                failures.append(error)
            else:
                self.cache.remove(self.cache.path("refusals", pin.sha256))
                return False
        if not all(isinstance(error, DeniedError) for error in failures):
            raise _not_downloaded(pin, failures)
        self.cache.write_record("refusals", pin.sha256, True)
        return True

    def _local(self, pin: Pin) -> Path | None:
        paths = [folder / pin.filename for folder in self.find_links]
        if pin.url.startswith("./"):
            paths.append(self.project_folder / pin.url)
        return next((path for path in paths if path.is_file() and files.file_hash(path) == pin.sha256), None)

    def _obtain(self, pin: Pin, path: Path, advance: Advance) -> None:
        if local := self._local(pin):
            advance(self.add(local)[1])
            return
        if "://" not in pin.url and not variables.VARIABLE.match(pin.url):
            raise InputError(
                f"{pin.url} is missing, or has changed since the lock.", "Run `tpuenv lock` again."
            )
        failures: list[OutsideError] = []
        with self.cache.scratch() as scratch:
            draft = scratch / "file"
            for url, service in self._locations(pin, failures):
                try:
                    self.download(url, service, draft, advance)
                except UnreachableError as error:
                    failures.append(error)
                    continue
                if (found := files.file_hash(draft)) == pin.sha256:
                    self._mark_if_public(pin)
                    os.replace(draft, path)
                    return
                advance(-draft.stat().st_size)
                failures.append(
                    OutsideError(
                        redact(f"{url} has sha256 {found}, and the lock says {pin.sha256}."),
                        "It was not kept. Check the mirror or proxy; relock only if you trust the change.",
                    )
                )
        raise _not_downloaded(pin, failures)

    def _mark_if_public(self, pin: Pin) -> None:
        """Marks a file as safe to drop if its archive keeps its files. Another host may change them."""
        if pin.url.startswith((f"{PYPI_FILES}/", f"{CONDA_FORGE}/", f"{DEBIAN}/")):
            mark = self.cache.public_mark(pin.sha256)
            mark.parent.mkdir(exist_ok=True)
            mark.touch()

    def _locations(self, pin: Pin, failures: list[OutsideError]) -> Iterator[tuple[str, Service]]:
        """Gives the addresses to try: the lock's public one, as this machine's mirrors spell it."""
        settings = self.settings
        if pin.url.startswith(f"{CONDA_FORGE}/"):
            for mirror in settings.conda.urls:
                yield mirror + pin.url.removeprefix(CONDA_FORGE), settings.conda
        elif isinstance(pin, Deb):
            archive, _, rest = pin.url.removeprefix(f"{DEBIAN}/").partition("/")
            service = settings.debian.get(archive, settings.other)
            for mirror in service.urls:
                yield f"{mirror}/{rest}", service
            yield f"{settings.snapshot}/file/{pin.sha1}", service
        elif pin.url.startswith(f"{PYPI_FILES}/"):
            if settings.pypi.urls == (PYPI,):
                yield pin.url, settings.pypi
            try:
                listed = [file.url for file in self.index.files(pin.name) if file.filename == pin.filename]
            except UnreachableError as error:
                failures.append(error)
                return
            if not listed:
                failures.append(NotFoundError("The configured package index doesn't list it."))
            yield from ((url, settings.pypi) for url in listed if url != pin.url)
        else:
            yield variables.filled(pin.url), settings.at(pin.url, pin.login)


def _not_downloaded(pin: Pin, failures: Sequence[OutsideError]) -> UnreachableError:
    reasons = ui.indented(dict.fromkeys(error.message for error in failures))
    hint = next((error.hint for error in failures if error.hint), "Run `tpuenv lock` to pin what exists now.")
    if isinstance(pin, Deb):
        hint += " If it has left Debian's mirrors, `tpuenv lock --upgrade-os` moves to the current packages."
    return UnreachableError(f"{pin.filename} can't be downloaded:{reasons}", hint)
