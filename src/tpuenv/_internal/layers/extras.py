"""The top layer: the smoke suite, what it is told about the image, start-up code and the loader's links."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from tpuenv._internal.archive.entries import Entry, file, symlink
from tpuenv._internal.compat import rules
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.model import accelerators, detection
from tpuenv._internal.model.manifest import PREFIX, TESTS, Manifest, Pin, site_packages
from tpuenv._internal.utils import files, places

SHARE = "share/tpuenv"
SMOKE = "tpuenv-smoke"
_LIBTPU_MARK = f"{SHARE}/has-libtpu"
_COMPILER_LIBRARIES = {"libstdcxx": "libstdc++.so.6", "libgcc": "libgcc_s.so.1"}
_DEBIAN_GCC = 12
_FRAMEWORKS = Path(__file__).parent / "inside/frameworks.py"
# An earlier release's libtpu may not know the launch barrier's flag, and an unknown flag aborts it.
_FIRST_WITH_BARRIER = {"jax": Version("0.4.36"), "torch-xla": Version("2.6.dev0")}
# Python runs this line as it starts. Outside a rehearsal the variable is unset, and it does nothing.
_VIRTUAL_TPU = (
    "import os; 'TPUENV_VIRTUAL_TPU' in os.environ and "
    "exec(__import__('pathlib').Path(os.environ['TPUENV_VIRTUAL_TPU'], 'start/sitecustomize.py')"
    ".read_bytes(), {})\n"
)
# `import torch` loads TorchTPU, which aborts the process unless it can open a libtpu. So where there is none,
# this line keeps torch from loading it, and makes `import torch_tpu` an ImportError.
_HIDE_TORCH_TPU = (
    "import importlib.util, os, sys; "
    "os.environ.get('TPU_LIBRARY_PATH') or importlib.util.find_spec('libtpu') or "
    "(os.environ.setdefault('TORCH_DEVICE_BACKEND_AUTOLOAD', '0'), sys.modules.setdefault('torch_tpu'))\n"
)


def first_libraries(lock: Manifest) -> list[str]:
    """Lists the libraries that must come from the interpreter's folder, whatever is imported first.

    torch_xla needs libpython. conda-forge's torch needs a newer C++ library than Debian's, and a process
    keeps the first one that it loads.
    """
    names = {f"libpython{lock.python}.so.1.0"}
    for pin in lock.conda:
        library = _COMPILER_LIBRARIES.get(pin.name.removesuffix("-ng"))
        if library and int(pin.version.partition(".")[0]) > _DEBIAN_GCC:
            names.add(library)
    return [f"{PREFIX}/lib/loader/{name}" for name in sorted(names)]


def spec(lock: Manifest, prefix: str = PREFIX) -> dict[str, Any]:
    """Gives the content of `image.json`, from which the smoke suite learns what to check.

    It describes the whole image, so that the `-no-tpu` variant can have the very same layer.
    """
    own = [package.name for package in lock.packages]
    # A version from git changes with each commit, which must rebuild only the layer above this one.
    packages = lock.wanted_versions | dict.fromkeys(own, "")
    has_imports = "imports" in lock.inputs
    # A name in `imports` that isn't installed must fail its check.
    named = [one for one in lock.named if one in packages or (has_imports and one not in LIBTPUS)]
    return {
        "format": 1,
        "target": lock.target,
        "accelerator": lock.accelerator,
        "accelerators": msgspec.to_builtins(accelerators.table()),
        "packages": packages,
        "named": named,
        "own": own,
        "must_import": named if has_imports else [],
        "runtimes": {
            runtime.framework: {
                "name": runtime.name,
                "version": runtime.version,
                "path": prefix + runtime.path.removeprefix(PREFIX),
            }
            for runtime in lock.runtimes
        },
        "libtpu_mark": f"{prefix}/{_LIBTPU_MARK}",
        "checks": lock.checks,
        "deadlines": lock.deadlines,
        **_tests(lock, prefix),
        "test_patterns": lock.test_patterns,
        "left_out": lock.left_out,
    }


def _tests(lock: Manifest, prefix: str) -> dict[str, object]:
    """Tells the files that `tests` names from those that lie in its folders."""
    named: list[str] = []
    folders: dict[str, list[str]] = {}
    for pin in lock.files:
        if not pin.destination.startswith(f"{TESTS}/"):
            continue
        path = prefix + pin.destination.removeprefix(PREFIX)
        if lock.has_tests_at_top and pin.url == "." + pin.destination.removeprefix(TESTS):
            folders.setdefault(".", []).append(path)
        elif inside := pin.destination.removeprefix(f"{TESTS}/").partition("/")[2]:
            folders.setdefault(pin.url.removeprefix("./").removesuffix(f"/{inside}"), []).append(path)
        else:
            named.append(path)
    return {"tests": named, "test_folders": folders}


def libtpu_mark(pins: Iterable[Pin]) -> Iterator[Entry]:
    """Gives the empty file that goes with a libtpu. It tells the smoke suite that the image is whole."""
    if any(pin.name in LIBTPUS for pin in pins):
        yield file(f"{PREFIX}/{_LIBTPU_MARK}", "")


def _framework_entries(lock: Manifest) -> Iterator[Entry]:
    """Gives the start-up code that chooses libtpu's flags, and lets a process load only one libtpu."""
    versions = {name: Version(lock.versions[name]) for name in _FIRST_WITH_BARRIER if name in lock.versions}
    if not versions:
        return
    site, torch_xla = site_packages(lock.python), versions.get("torch-xla")
    libraries = {runtime.framework: runtime.path.removeprefix(f"{site}/") for runtime in lock.runtimes}
    knows_barrier = all(version >= _FIRST_WITH_BARRIER[name] for name, version in versions.items())
    settings = {
        "flags": lock.env.get("LIBTPU_INIT_ARGS", ""),
        "barrier_off": torch_xla is not None and knows_barrier,
        "libraries": libraries if len(set(libraries.values())) > 1 else {},
        "kernel_jaxes": [str(jax) for jax in rules.kernel_jaxes(torch_xla)] if torch_xla else [],
    }
    yield file(f"{site}/tpuenv_frameworks.py", _FRAMEWORKS.read_text("utf-8"))
    start = f"import tpuenv_frameworks; tpuenv_frameworks.run(**{settings!a})\n"
    yield file(f"{site}/tpuenv_frameworks.pth", start)


def entries(lock: Manifest) -> Iterator[Entry]:
    yield file(f"{site_packages(lock.python)}/tpuenv-virtual.pth", _VIRTUAL_TPU)
    if "torch-tpu" in lock.versions:
        yield file(f"{site_packages(lock.python)}/tpuenv_torch_tpu.pth", _HIDE_TORCH_TPU)
    for path in first_libraries(lock):
        yield symlink(path, f"../{path.rpartition('/')[2]}")
    suite = places.bundled() / "smoke"
    for source in sorted(path.relative_to(suite).as_posix() for path in suite.rglob("*.py")):
        # The virtual TPU is handed to a container when it is needed, so that editing it changes no image.
        if source.startswith("virtual/"):
            continue
        # In a checkout `machine.py` is a symbolic link, which Git for Windows turns into a file with a path.
        original = Path(detection.__file__) if source == "model/machine.py" else suite / source
        # The files are read as text, so that a checkout with CRLF gives the same image.
        yield file(f"{PREFIX}/{SHARE}/smoke/{source}", original.read_text("utf-8"))
    yield file(f"{PREFIX}/{SHARE}/image.json", files.pretty(spec(lock)))
    launcher = (
        f"#!{PREFIX}/bin/python\nimport sys\n"
        f"sys.path.insert(0, {f'{PREFIX}/{SHARE}'!r})\nfrom smoke.cli import main\nsys.exit(main())\n"
    )
    yield file(f"{PREFIX}/bin/{SMOKE}", launcher, 0o755)
    yield from _framework_entries(lock)
