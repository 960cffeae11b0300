"""Mirrors, proxies and certificates, from the user's own pip, conda and apt settings.

Only where to download from is read. Extra indexes, local folders and constraints would make a lock
depend on the machine, so they are ignored.
"""

import configparser
import ipaddress
import os
import shutil
import sys
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import platformdirs

from tpuenv._internal.utils import files, logins, process
from tpuenv.errors import InputError

PYPI = "https://pypi.org/simple"
PYPI_FILES = "https://files.pythonhosted.org"
CONDA_FORGE = "https://conda.anaconda.org/conda-forge"
DEBIAN = "https://deb.debian.org"
DEBIAN_SNAPSHOT = "https://snapshot.debian.org"
DEBIAN_ARCHIVES = ("debian", "debian-security")
_DEBIAN_RELEASES = {"bullseye", "bookworm", "trixie", "forky", "oldstable", "stable", "testing"}


@dataclass(frozen=True)
class Service:
    """How to reach one kind of index."""

    urls: tuple[str, ...]
    proxy: str = ""
    authority: str = ""
    client_cert: str = ""
    is_configured: bool = True
    """Whether the machine's own settings name it. TPUENV_INDEX_ONLY permits no other service."""


def authority(configured: object = None) -> str:
    """Gives the file of certificate authorities to trust: the configured one, or a variable's."""
    names = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    if isinstance(configured, str) and os.path.exists(configured):
        return configured
    return next((os.environ[name] for name in names if os.environ.get(name)), "")


def _pip_files() -> list[str]:
    """Lists pip's configuration files as pip does, with the strongest last. Asking pip would take 0.3 s."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    system = platformdirs.site_config_dir("pip", multipath=True).split(os.pathsep)
    user = platformdirs.user_config_dir("pip")
    if sys.platform != "darwin":
        system.append("/etc")
    elif not os.path.isdir(user):
        user = os.path.expanduser("~/.config/pip")
    users = [] if os.path.exists(named) else [os.path.expanduser("~/.pip"), user]
    return [*(f"{folder}/pip.conf" for folder in (*system, *users, sys.prefix)), named]


def _pip_settings() -> dict[str, str]:
    """Gives the values in pip's files, by keys like `global.index-url`."""
    found = {}
    for path in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path)
        except (configparser.Error, UnicodeError):
            # The parser's message quotes the line, which may hold a password.
            raise InputError(f"{path} is not a pip settings file.", "`pip config list` says why.") from None
        for section in parser.sections():
            for name, value in parser.items(section):
                found[f"{section}.{name.replace('_', '-').removeprefix('--')}"] = value
    return found


@dataclass
class Settings:
    index_only: bool = field(default_factory=lambda: os.environ.get("TPUENV_INDEX_ONLY", "") not in ("", "0"))
    offline: bool = False

    @cached_property
    def pypi(self) -> Service:
        found = _pip_settings()

        def option(name: str) -> str:
            from_variable = os.environ.get(f"PIP_{name.upper().replace('-', '_')}")
            return from_variable or found.get(f"install.{name}") or found.get(f"global.{name}", "")

        url = option("index-url").rstrip("/") or PYPI
        return Service((url,), option("proxy"), authority(option("cert")), option("client-cert"))

    @cached_property
    def conda(self) -> Service:
        import yaml

        found: dict[str, Any] = {}
        for name in ("/etc/conda/.condarc", "~/.config/conda/.condarc", "~/.condarc", os.getenv("CONDARC")):
            if name and (path := Path(name).expanduser()).is_file():
                try:
                    found |= yaml.safe_load(files.read_text(path, 1 << 20)) or {}
                except (yaml.YAMLError, TypeError, ValueError) as error:
                    said = logins.redact(f"{path} is not a conda settings file: {error}")
                    raise InputError(said, "Fix it.") from None
        host = (
            os.environ.get("CONDA_CHANNEL_ALIAS")
            or (found.get("custom_channels") or {}).get("conda-forge")
            or found.get("channel_alias")
        )
        mirrors = (found.get("mirrored_channels") or {}).get("conda-forge") or [CONDA_FORGE]
        urls = [f"{host.rstrip('/')}/conda-forge"] if host else [url.rstrip("/") for url in mirrors]
        proxy = (found.get("proxy_servers") or {}).get("https", "")
        return Service(
            tuple(urls), proxy, authority(os.getenv("CONDA_SSL_VERIFY") or found.get("ssl_verify"))
        )

    @cached_property
    def debian(self) -> dict[str, Service]:
        """Each archive's service. apt's own mirrors come first, and Debian's network after them."""
        if host := os.environ.get("TPUENV_DEBIAN_MIRROR", "").rstrip("/"):
            return {name: Service((f"{host}/{name}",), "", authority()) for name in DEBIAN_ARCHIVES}
        mirrors: dict[str, list[str]] = {name: [] for name in DEBIAN_ARCHIVES}
        proxy = ""
        if shutil.which("apt-get"):
            fields = "$(REPO_URI) $(RELEASE) $(COMPONENT)"
            query = ["apt-get", "indextargets", "--no-release-info", "--format", fields]
            for line in process.run(query, check=False).stdout.decode().splitlines():
                url, release, component = (*line.split(), "", "")[:3]
                name, _, pocket = release.partition("-")
                usable = url.startswith("http") and not url.startswith("http://deb.debian.org/")
                if usable and component == "main" and name in _DEBIAN_RELEASES and pocket in ("", "security"):
                    mirrors["debian-security" if pocket else "debian"].append(url.rstrip("/"))
            query = ["apt-config", "dump", "--format", "%v%n", "Acquire::http::Proxy"]
            proxy = process.run(query, check=False).stdout.decode().partition("\n")[0]
        proxy = proxy if "://" in proxy else ""
        return {
            name: Service(tuple(dict.fromkeys([*urls, f"{DEBIAN}/{name}"])), proxy, authority())
            for name, urls in mirrors.items()
        }

    @property
    def snapshot(self) -> str:
        return os.environ.get("TPUENV_DEBIAN_SNAPSHOT", DEBIAN_SNAPSHOT).rstrip("/")

    @property
    def other(self) -> Service:
        """The service for addresses that belong to no index."""
        return Service((), self.pypi.proxy, self.pypi.authority)

    def at(self, url: str, login: str = "") -> Service:
        """Gives the service for an address that a target names, with its login."""
        return replace(self.other, urls=(logins.expanded(url, login).rstrip("/"),), is_configured=False)


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
