"""`requirements.txt`: the same Python environment for pip and pip-sync, in pip-compile's format."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from tpuenv._internal.model.manifest import Manifest, Wheel, site_packages
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.utils import files, logins


def _line(wheel: Wheel) -> str:
    pin = wheel.download
    if pin.url.startswith(PYPI_FILES) and not wheel.asked:
        return f"{wheel.name}=={wheel.version}"
    url = logins.join(wheel.asked or pin.url, pin.login)
    return url if url.startswith("./") else f"{wheel.name} @ {url}"


def body(
    wheels: Sequence[Wheel], hashes: Mapping[str, Sequence[str]], via: Mapping[str, Sequence[str]]
) -> str:
    lines = []
    for wheel in sorted(wheels, key=lambda wheel: wheel.name):
        if wheel.source and not wheel.source.archive:
            continue
        options = (f"    --hash=sha256:{sha256}" for sha256 in hashes[wheel.name])
        lines.append(" \\\n".join([_line(wheel), *options]))
        users = via.get(wheel.name, ())
        if len(users) == 1:
            lines.append(f"    # via {users[0]}")
        elif users:
            lines += ["    # via", *(f"    #   {user}" for user in users)]
    return "\n".join(lines) + "\n"


def digest(text: str) -> str:
    """Hashes what pip reads. Comments, spacing and line ends don't count."""
    tokens = [one for line in text.splitlines() for one in line.partition("#")[0].split() if one != "\\"]
    return files.digest(" ".join(tokens).encode())


def header(lock: Manifest) -> str:
    paragraphs = [
        f"Written by `tpuenv lock {lock.target}` as of {lock.as_of}, for Python {lock.python} on Linux.",
        "Install it with `pip install --require-hashes -r requirements.txt` or `pip-sync`.",
    ]
    if lock.without:
        paragraphs.append(f"It leaves out {', '.join(lock.without)}, so give pip --no-deps.")
    if "overrides" in lock.inputs:
        paragraphs.append("It overrides what some packages declare, so give pip --no-deps.")
    if differences := list(_differences(lock)):
        paragraphs += ["", "Where the image differs:", *(f"- {line}" for line in differences)]
    if lock.forced:
        paragraphs += ["", "Forced against these rules:", *(f"- {line}" for line in lock.forced)]
    wrap = partial(textwrap.wrap, subsequent_indent="  ", break_long_words=False, break_on_hyphens=False)
    lines = [line for paragraph in paragraphs for line in wrap(paragraph, 106) or [""]]
    return "".join(f"# {line}".rstrip() + "\n" for line in ("", *lines, ""))


def _differences(lock: Manifest) -> Iterator[str]:
    if provided := [f"{pin.provides} {pin.version}" for pin in lock.conda if pin.provides]:
        yield f"It has conda-forge's CPU build of {', '.join(provided)}, and no CUDA package."
    for runtime in lock.runtimes:
        subject = f"{runtime.framework}'s runtime is {runtime.name} {runtime.version}"
        place = runtime.path.removeprefix(f"{site_packages(lock.python)}/")
        if runtime.name != "libtpu":
            state = f"sha256 {runtime.sha256}" if runtime.sha256 else "not pinned yet"
            yield f"{subject}, at {place}. It is on no index, so not listed here: {runtime.url} ({state})"
        elif not runtime.sha256:
            yield f"{subject}, at {place}. The index refused it, so it has no hash and is not listed here."
        elif place.startswith("torch_xla/") and lock.unpinned:
            yield f"{subject}, at {place}. pip can install only one libtpu, so it is not listed here."
        elif place.startswith("torch_xla/"):
            yield f"{subject}, at {place}. pip can install only one libtpu, and the one below is jax's."
    for wheel in lock.wheels:
        if not wheel.source or wheel.source.archive:
            continue
        url = f"git+{wheel.source.repository}@{wheel.source.commit}"
        if wheel.source.subdirectory:
            url += f"#subdirectory={wheel.source.subdirectory}"
        yield f"It has {wheel.name} {wheel.version}, which has no hash that pip could check: {url}"
    if any(wheel.patch for wheel in lock.wheels):
        yield "Importing libtpu doesn't set TPU_LIBRARY_PATH, so each framework loads its own."
