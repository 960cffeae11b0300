"""uv and pip-tools behind one call. Neither sees the machine's own settings, but for where the index is."""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import tomli_w
from packaging.version import Version
from uv import find_uv_bin

from tpuenv._internal.compat.releases import LIBTPU
from tpuenv._internal.index.wheels import GLIBC_MINOR, Catalogue, cutoff
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.resolver import local_index, resolver_errors, stubs
from tpuenv._internal.resolver.resolution import Resolution, Resolver, parse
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
_SHARED_OPTIONS = (
    "-q",
    "--no-header",
    "--annotation-style=line",
    "-c",
    "rules.in",
    "-o",
    "out.txt",
    "target.in",
)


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
def _uv_settings(catalogue: Catalogue, without: Sequence[str], of_sdists: Stubs | None) -> Iterator[str]:
    """Gives `uv.toml`, which holds for as long as the block lasts."""
    settings: dict[str, object] = {"exclude-dependencies": without} if without else {}
    # Our own indexes hold to the date already, and uv would pass over a file with no upload time.
    first = {"url": stubs.index(catalogue, of_sdists).as_uri(), "exclude-newer": False}
    settings |= {"index": [first], "index-strategy": "first-index"}
    if not catalogue.extras:
        yield tomli_w.dumps(settings)
        return
    # uv searches no `explicit` index by itself. From these it only learns the login for each host's files.
    for_logins = [
        {"name": f"login-{number}", "url": extra.authorised, "explicit": True}
        for number, extra in enumerate(catalogue.extras)
    ]
    with local_index.serving(catalogue) as url:
        settings["index"] = [first, {"url": url, "exclude-newer": False}, *for_logins]
        yield tomli_w.dumps(settings)


def _resolver(
    catalogue: Catalogue,
    command: Sequence[str | Path],
    env: Mapping[str, str],
    timeout: int,
    without: Sequence[str] = (),
    overrides: Sequence[str] = (),
    of_sdists: Stubs | None = None,
) -> Resolver:
    def resolve(
        requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        with catalogue.store.cache.scratch() as folder:
            (folder / "target.in").write_text("\n".join(requirements), "utf-8")
            (folder / "rules.in").write_text("\n".join(constraints), "utf-8")
            (folder / "overrides.in").write_text("\n".join(overrides), "utf-8")
            # Both resolvers keep the pins that they find in the output file.
            (folder / "out.txt").write_text("".join(f"{n}=={v}\n" for n, v in prefer.items()), "utf-8")
            with _uv_settings(catalogue, without, of_sdists) as settings:
                # The settings may hold a login, so they get no file that a killed command could leave.
                done = process.run(
                    [*command, *_SHARED_OPTIONS],
                    stdin=settings.encode(),
                    env=env,
                    cwd=folder,
                    timeout=timeout,
                    check=False,
                )
            if done.returncode == 0:
                return parse((folder / "out.txt").read_text("utf-8"))
        if error := resolver_errors.unsolvable(done.stderr):
            error.args = ("\n".join([str(error), *catalogue.origins.limits(error.packages)]),)
            raise error
        raise OutsideError(
            f"The resolver failed:\n{resolver_errors.output(done.stderr)}",
            "Check pip's index-url and the connection.",
        )

    return resolve


def uv(
    catalogue: Catalogue,
    pre: bool = False,
    without: Sequence[str] = (),
    overrides: Sequence[str] = (),
    of_sdists: Stubs | None = None,
) -> Resolver:
    """uv takes only wheels, so it runs no package's code. `of_sdists` are shown to it as wheels too."""
    store, platform = catalogue.store, catalogue.platform
    command = [
        *(find_uv_bin(), "pip", "compile", "--only-binary=:all:"),
        "--config-file=/dev/stdin",
        f"--python={sys.executable}",
        f"--python-version={platform.python}",
        f"--python-platform=x86_64-manylinux_2_{GLIBC_MINOR}",
        f"--exclude-newer={cutoff(platform.as_of).isoformat()}",
    ]
    if pre:
        command.append("--prerelease=allow")
    if overrides:
        command.append("--overrides=overrides.in")
    env = environment(store)
    if catalogue.extras:
        if any(variables.VARIABLE.search(extra.url) for extra in catalogue.extras):
            # uv's cache would keep the files' addresses, with the values in them.
            env["UV_NO_CACHE"] = "1"
        # No proxy can reach the relay.
        direct = env.get("NO_PROXY") or env.get("no_proxy")
        env["NO_PROXY"] = env["no_proxy"] = f"{direct},127.0.0.1" if direct else "127.0.0.1"
    return _resolver(catalogue, command, env, UV_TIMEOUT, without, overrides, of_sdists)


def pip_tools(catalogue: Catalogue, python: Path) -> Resolver:
    """pip resolves only for the interpreter that it runs on, so it runs on `python`, the target's."""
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
        *("--no-config", "--allow-unsafe", "--strip-extras"),
        "--no-emit-options",
        f"--cache-dir={store.cache.path('resolvers', 'pip-tools')}",
        f"--uploaded-prior-to={cutoff(platform.as_of).isoformat()}",
        "--pip-args=--only-binary=:all: --use-feature=fast-deps",
    ]
    env["PYTHONPATH"] = str(tools)

    def resolve(
        requirements: Sequence[str], constraints: Sequence[str], prefer: Mapping[str, Version]
    ) -> Resolution:
        links = f"--find-links={stubs.index(catalogue) / LIBTPU}"
        with_stubs = _resolver(catalogue, [*command, links], env, PIP_TOOLS_TIMEOUT)
        return with_stubs(requirements, constraints, prefer)

    return resolve
