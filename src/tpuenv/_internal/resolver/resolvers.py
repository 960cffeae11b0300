"""Running uv or pip-tools. Neither sees the machine's own settings, but for where the index is."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from subprocess import CompletedProcess
from urllib.parse import unquote

import tomli_w
from packaging.utils import canonicalize_name
from packaging.version import Version
from uv import find_uv_bin

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.index.wheels import GLIBC_MINOR, Catalogue, cutoff
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import local_index, resolver_errors, stubs
from tpuenv._internal.resolver.stubs import Stubs
from tpuenv._internal.utils import files, process, variables
from tpuenv.errors import OutsideError

UV_TIMEOUT = 600
PIP_TOOLS_TIMEOUT = 3600
PIP_TOOLS = ("pip-tools>=7.6", "pip>=26")
"""The first releases that can resolve as of a date."""
# Even with --only-binary, pip builds a source that some wheel names by its address, in a child Python.
_PIP_TOOLS_WITH_NO_BUILD = """
import runpy, sys
def refuse(event, arguments):
    if event == "subprocess.Popen" and arguments[0] == sys.executable:
        sys.exit("No matching distribution: a package needs a source by its address, which pip would run.")
sys.addaudithook(refuse)
runpy.run_module("piptools", run_name="__main__")
"""
_FILE_OPTIONS = ("-c", "rules.in", "-o", "out.txt", "target.in")
_SHARED_OPTIONS = ("-q", "--no-header", "--annotation-style=line", *_FILE_OPTIONS)
# A pin is `name==1.0`, or `name @ file:///folder/name-1.0-tags.whl`, and may end in `# via users`.
_PIN = re.compile(r"^([\w.-]+)(?:==| @ file:\S*/[^/\s-]+-)([^\s;\\-]+)(?:.*# via (.*))?", re.MULTILINE)


@dataclass(frozen=True)
class Resolution:
    versions: dict[str, Version]
    via: dict[str, tuple[str, ...]]
    """The packages that need each one."""


Resolver = Callable[[Sequence[str], Sequence[str], Mapping[str, Version]], Resolution]
"""Takes requirements, constraints, and the versions to prefer."""


def parse(text: str) -> Resolution:
    """Reads a file of pins, as both resolvers write it."""
    versions: dict[str, Version] = {}
    users: dict[str, set[str]] = {}
    for spelled, version, via in _PIN.findall(text):
        name = canonicalize_name(spelled)
        versions[name] = Version(unquote(version))
        users[name] = {canonicalize_name(user.strip()) for user in via.split(",")}
    # `via` also names the input files, which are no packages.
    return Resolution(versions, {name: tuple(sorted(users[name] & versions.keys())) for name in versions})


def environment(store: Store) -> dict[str, str]:
    """Gives the variables under which uv and pip use the user's index, and none of their other settings."""
    index = store.settings.pypi
    store.http.permit(index.urls[0], index)
    env = {
        name: value for name, value in os.environ.items() if not name.startswith(("UV_", "PIP_", "PYTHON"))
    }
    settings = {
        "UV_DEFAULT_INDEX": index.urls[0],
        "UV_CACHE_DIR": str(store.cache.path("resolvers", "uv")),
        "UV_PYTHON_DOWNLOADS": "never",
        "UV_HTTP_TIMEOUT": "180",
        "PIP_INDEX_URL": index.urls[0],
        "PIP_CONFIG_FILE": os.devnull,
        "PIP_CACHE_DIR": str(store.cache.path("resolvers", "pip")),
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_DEFAULT_TIMEOUT": "180",
        "NO_COLOR": "1",
        "COLUMNS": "1000",
        **dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT"), index.authority),
        **dict.fromkeys(("SSL_CLIENT_CERT", "PIP_CLIENT_CERT"), index.client_cert),
        **dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), index.proxy),
    }
    return env | {name: value for name, value in settings.items() if value}


@contextmanager
def _uv_settings(catalogue: Catalogue, without: Sequence[str], of_sdists: Stubs | None) -> Iterator[bytes]:
    """Gives the content of `uv.toml`, whose indexes are served for as long as the block lasts."""
    # Our own indexes list nothing past the date, and uv would skip a file with no upload time.
    indexes = [{"url": stubs.index(catalogue, of_sdists).as_uri(), "exclude-newer": False}]
    with ExitStack() as stack:
        if extras := catalogue.origins.others:
            url = stack.enter_context(local_index.serving(catalogue))
            indexes.append({"url": url, "exclude-newer": False})
        # uv never searches an `explicit` index. It only learns from one the login for that host's files.
        for number, extra in enumerate(extras):
            indexes.append({"name": f"login-{number}", "url": extra.authorised, "explicit": True})
        settings = {"exclude-dependencies": without, "index": indexes, "index-strategy": "first-index"}
        yield tomli_w.dumps(settings).encode()


@contextmanager
def _input_files(
    store: Store, requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
) -> Iterator[Path]:
    with store.cache.scratch() as folder:
        (folder / "target.in").write_text("\n".join(requirements), "utf-8")
        (folder / "rules.in").write_text("\n".join(constraints), "utf-8")
        # Both resolvers keep the pins that they find in the output file.
        (folder / "out.txt").write_text("".join(f"{n}=={v}\n" for n, v in prefer.items()), "utf-8")
        yield folder


def _answer(done: CompletedProcess[bytes], folder: Path, catalogue: Catalogue) -> Resolution:
    if done.returncode == 0:
        return parse((folder / "out.txt").read_text("utf-8"))
    if error := resolver_errors.unsolvable(done.stderr):
        error.args = ("\n".join([str(error), *catalogue.origins.limits(error.packages)]),)
        raise error
    output = resolver_errors.output(done.stderr)
    raise OutsideError(f"The resolver failed:\n{output}", "Check pip's index-url and the connection.")


def uv(
    catalogue: Catalogue,
    requirements: Sequence[str],
    constraints: Sequence[str],
    prefer: Mapping[str, Version],
    target: Target | None = None,
    of_sdists: Stubs | None = None,
) -> Resolution:
    """Resolves from wheels alone, so that no package's code runs. `of_sdists` pass for wheels too."""
    store, platform, extras = catalogue.store, catalogue.platform, catalogue.origins.others
    command = [
        *(find_uv_bin(), "pip", "compile", "--only-binary=:all:"),
        # The settings may hold a login, so they get no file that a killed command could leave behind.
        "--config-file=/dev/stdin",
        f"--python={sys.executable}",
        f"--python-version={platform.python}",
        f"--python-platform=x86_64-manylinux_2_{GLIBC_MINOR}",
        f"--exclude-newer={cutoff(platform.as_of).isoformat()}",
        *_SHARED_OPTIONS,
    ]
    env = environment(store)
    if any(variables.VARIABLE.search(extra.url) for extra in extras):
        # uv's cache would keep the files' addresses, with the variables' values in them.
        env["UV_NO_CACHE"] = "1"
    if extras:
        # No proxy can reach our index on loopback.
        direct = env.get("NO_PROXY") or env.get("no_proxy")
        env["NO_PROXY"] = env["no_proxy"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    without = [*target.without, *(package.name for package in target.packages)] if target else []
    with _input_files(store, requirements, constraints, prefer) as folder:
        if target and target.pre:
            command.append("--prerelease=allow")
        if target and target.overrides:
            (folder / "overrides.in").write_text("\n".join(map(str, target.overrides)), "utf-8")
            command.append("--overrides=overrides.in")
        with _uv_settings(catalogue, without, of_sdists) as settings:
            done = process.run(command, stdin=settings, env=env, cwd=folder, timeout=UV_TIMEOUT, check=False)
        return _answer(done, folder, catalogue)


def pip_tools(catalogue: Catalogue, python: Path) -> Resolver:
    """Gives a resolver that runs on `python`, the target's, since pip resolves only for its own."""
    store, platform = catalogue.store, catalogue.platform
    env = environment(store)
    # pip reads the index's page of libtpu whatever else it is given, so we have to know the same releases.
    catalogue.origins.libtpu.ask_index()

    def install(folder: Path) -> None:
        command = [find_uv_bin(), "pip", "install", f"--python={python}", f"--target={folder}", *PIP_TOOLS]
        process.run([*command, "--no-config"], env=env)

    tools = store.cache.tree(files.digest(files.canonical([PIP_TOOLS, platform.minor])), install)
    command: list[str | Path] = [
        *(python, "-s", "-c", _PIP_TOOLS_WITH_NO_BUILD, "compile"),
        *("--no-config", "--allow-unsafe", "--strip-extras", "--no-emit-options"),
        f"--cache-dir={store.cache.path('resolvers', 'pip-tools')}",
        f"--uploaded-prior-to={cutoff(platform.as_of).isoformat()}",
        "--pip-args=--only-binary=:all: --use-feature=fast-deps",
    ]
    env["PYTHONPATH"] = str(tools)

    def resolve(
        requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        links = f"--find-links={stubs.index(catalogue) / LIBTPU}"
        with _input_files(store, requirements, constraints, prefer) as folder:
            whole = [*command, links, *_SHARED_OPTIONS]
            done = process.run(whole, env=env, cwd=folder, timeout=PIP_TOOLS_TIMEOUT, check=False)
            return _answer(done, folder, catalogue)

    return resolve
