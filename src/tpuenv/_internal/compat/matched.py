"""Finds the releases that go with a release, and writes them as a `pip install` command."""

import shlex
from collections.abc import Iterable, Iterator

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import releases, rules
from tpuenv._internal.compat.releases import Release

_JAX_PAGES = "https://storage.googleapis.com/jax-releases"
JAXLIB_PAGE = f"{_JAX_PAGES}/jax_releases.html"


def libtpu_page(framework: str) -> str:
    """Gives the page that has a framework's builds of libtpu from before PyPI had any."""
    if framework == "jax":
        return f"{_JAX_PAGES}/libtpu_releases.html"
    return "https://storage.googleapis.com/libtpu-releases/index.html"


def runs_on(release: Release, python: Version | None) -> bool:
    if python is None:
        return True
    minor = f"{python.major}.{python.minor}"
    return minor in release.wheels if release.wheels else f"{minor}.99" in SpecifierSet(release.python)


def available(
    package: str, python: Version | None = None, allowed: SpecifierSet | None = None
) -> list[Version]:
    known = releases.table().get(package, {})
    return sorted(v for v in known if runs_on(known[v], python) and (allowed is None or v in allowed))


def nearest(package: str, version: Version | None, python: Version | None = None) -> Version:
    """Gives that release if it exists for this Python, or else the next one that does, or the newest."""
    found = available(package, python) or available(package)
    if version is None:
        return found[-1]
    return next((other for other in found if other >= Version(version.base_version)), found[-1])


def exact_pins(bounds: SpecifierSet) -> list[Version]:
    return [Version(part.version) for part in bounds if part.operator == "==" and "*" not in part.version]


def jaxlib_of(jax: Version) -> Version:
    """Gives the jaxlib that this jax came out with.

    A jax from before the `tpu` extra gets the jaxlib of the first release that has one.
    """
    table = releases.table()["jax"]
    bounds = next(table[v].tpu["jaxlib"] for v in sorted(table) if v >= jax and "jaxlib" in table[v].tpu)
    # A jax that came out alone allows a jaxlib of its own number, which doesn't exist.
    allowed = SpecifierSet(bounds)
    return max(available("jaxlib", allowed=allowed) or [Version(part.version) for part in allowed])


def _limits(package: str, version: Version) -> Iterator[str]:
    """Gives the bounds on NumPy and SciPy that the release's metadata lacks, and pip would cross."""
    return (rule.wanted for rule in rules.of_release(package, version) if rule.other in ("numpy", "scipy"))


def _is_off_the_index(runtime: Requirement | None) -> bool:
    return runtime is not None and not available(runtime.name, allowed=runtime.specifier)


def jax_arguments(version: Version, with_runtime: bool = True) -> list[str]:
    """Gives the arguments of `pip install` for a release of jax with its matched set."""
    jaxlib, runtime = jaxlib_of(version), rules.runtime("jax", version) if with_runtime else None
    arguments = [f"jax[tpu]=={version}"] if runtime else [f"jax=={version}", f"jaxlib=={jaxlib}"]
    arguments += [*_limits("jax", version), *_limits("jaxlib", jaxlib)]
    if _is_off_the_index(runtime):
        arguments += ["-f", libtpu_page("jax")]
    if not releases.find("jaxlib", jaxlib):
        arguments += ["-f", JAXLIB_PAGE]
    return arguments


def torch_of(torch_xla: Version) -> Version:
    """Gives the newest torch of that torch_xla's minor release."""
    return available("torch", allowed=SpecifierSet(f"=={torch_xla.major}.{torch_xla.minor}.*"))[-1]


def torch_arguments(
    version: Version, also: Iterable[str] = (), with_runtime: bool = True, installed: Version | None = None
) -> list[str]:
    """Gives the arguments of `pip install` for a release of torch_xla with its matched set.

    `also` may name torchvision and torchaudio. An `installed` torch stays if it suits.
    """
    torch = torch_of(version)
    if installed and installed.release[:2] == torch.release[:2] and releases.find("torch", installed):
        torch = Version(installed.public)
    extra = "[tpu]" if with_runtime else ""
    arguments = [f"torch=={torch}", f"torch_xla{extra}=={version}", *_limits("torch", torch)]
    for name in also:
        if partners := built_with(name, torch):
            arguments.append(f"{name}=={partners[-1]}")
    if with_runtime and _is_off_the_index(rules.runtime("torch-xla", version)):
        arguments += ["-f", libtpu_page("torch-xla")]
    return arguments


def built_with(package: str, torch: Version) -> list[Version]:
    """The releases of torchvision or torchaudio that declare exactly this torch."""
    known = releases.table().get(package, {})
    return sorted(v for v in known if known[v].needs.get("torch") == f"=={torch.base_version}")


def maxtext_install(version: Version) -> str:
    """MaxText's lower bounds are the releases that it was tested with, and only uv can ask for those."""
    return f"uv pip install 'maxtext[tpu]=={version}' --resolution=lowest"


def pip_install(arguments: Iterable[str]) -> str:
    return shlex.join(["pip", "install", *arguments])
