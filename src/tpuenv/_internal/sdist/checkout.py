"""A source's files in a folder: a git commit, or an unpacked archive."""

import os
import shutil
import tarfile
import zipfile
from pathlib import Path
from urllib.parse import urlsplit

from tpuenv._internal.archive import folder
from tpuenv._internal.archive.entries import file, from_tar, unpacking
from tpuenv._internal.model.manifest import Source
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import logins, process
from tpuenv.errors import FaultError, OutsideError, UnreachableError

GIT_TIMEOUT = 1800


class Repository:
    def __init__(self, url: str, login: str, path: Path, store: Store) -> None:
        """Clones the repository into `path`."""
        if urlsplit(url).scheme != "file":
            store.http.permit(url, store.settings.other)
        if not shutil.which("git"):
            raise OutsideError(f"{url} needs git, which is not installed.", "Install it.")
        # The login goes in variables, so that it is neither on a command line nor in the clone.
        settings = {"core.autocrlf": "false", f"url.{logins.expanded(url, login)}.insteadOf": url}
        self._env = os.environ | {"GIT_TERMINAL_PROMPT": "0", "GIT_CONFIG_COUNT": str(len(settings))}
        if store.settings.index_only:
            # A submodule could name any host, so git is held to the protocol that was permitted.
            self._env["GIT_ALLOW_PROTOCOL"] = urlsplit(url).scheme
        for number, (key, value) in enumerate(settings.items()):
            self._env |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        self.url, self._path = url, path
        path.mkdir()
        self._git("clone", "--quiet", "--no-checkout", "--filter=blob:none", "--", url, ".")

    def _git(self, *arguments: str) -> str:
        try:
            done = process.run(["git", *arguments], env=self._env, cwd=self._path, timeout=GIT_TIMEOUT)
        except OutsideError as error:
            message = f"{self.url}: {error.message}"
            raise UnreachableError(message, "Check the address and its login.") from None
        return done.stdout.decode(errors="replace").strip()

    def _named(self, name: str) -> str:
        query = ["git", "rev-parse", "--quiet", "--verify", "--end-of-options", f"{name}^{{commit}}"]
        return process.run(query, env=self._env, cwd=self._path, check=False).stdout.decode().strip()

    def commit(self, ref: str, before: str = "") -> str:
        """Gives the commit that `ref` names. For a branch, it is the last one `before` that time, if any."""
        if branch := self._named(f"refs/remotes/origin/{ref}" if ref else "HEAD"):
            if not before:
                return branch
            return self._git("rev-list", "-1", "--first-parent", f"--before={before}", branch) or branch
        if found := self._named(ref):
            return found
        try:
            self._git("fetch", "--quiet", "--end-of-options", "origin", ref)
        except UnreachableError:
            message = f"{self.url} has no branch, tag or commit {ref!r}."
            raise FaultError(message, "Name one that it has.") from None
        return self._named("FETCH_HEAD")

    def check_out(self, commit: str) -> None:
        self._git("checkout", "--quiet", "--detach", self.commit(commit))
        self._git("submodule", "update", "--quiet", "--init", "--recursive")


def write(source: Source, path: Path, store: Store) -> None:
    """Makes the folder `path`, with the source's files in it."""
    if source.archive is None:
        Repository(source.repository, source.login, path, store).check_out(source.commit)
        return
    packed, unpacked = store.fetch(source.archive), path.with_name("unpacked")
    unpacked.mkdir()
    try:
        if zipfile.is_zipfile(packed):
            with unpacking(), zipfile.ZipFile(packed) as zipped:
                members = (name for name in zipped.namelist() if not name.endswith("/"))
                folder.write((file(f"/{name}", zipped.read(name)) for name in members), unpacked)
        else:
            with unpacking(), tarfile.open(packed) as archive:
                folder.write(from_tar(archive), unpacked)
    except (tarfile.TarError, zipfile.BadZipFile) as error:
        message = f"{source.archive.filename} can't be unpacked: {error}"
        raise FaultError(message, "Name a wheel or an sdist.") from None
    tops = list(unpacked.iterdir())
    if len(tops) == 1 and tops[0].is_dir():
        tops[0].rename(path)
    else:
        unpacked.rename(path)
