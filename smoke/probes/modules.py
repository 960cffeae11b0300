"""Which modules a distribution offers, according to its installed metadata."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Callable, Iterable, Iterator
from importlib import metadata
from pathlib import Path

from ..model.spec import normalise

# These modules are private or shipped by accident, and importing one may do anything.
_STRAYS = re.compile(
    r"_.*|test_.*|.*_test|.*__mypyc|(benchmark|doc|example|script|test|tool)s?|conftest|setup"
)

# Importing these packages leaves out parts that people use, and those break first under a new jax or torch.
_PARTS = {
    "jax": (
        "jax.numpy",
        "jax.experimental.mesh_utils",
        "jax.experimental.multihost_utils",
        "jax.experimental.pallas",
        "jax.experimental.pallas.tpu",
    ),
    "flax": ("flax.linen", "flax.nnx", "flax.training.train_state"),
    "torch": ("torch.nn", "torch.optim", "torch.utils.data", "torch.distributed"),
    "torch_xla": (
        "torch_xla.core.xla_model",
        "torch_xla.runtime",
        "torch_xla.distributed.parallel_loader",
        "torch_xla.distributed.spmd",
        "torch_xla.distributed.xla_multiprocessing",
    ),
}


def public_modules(distribution: metadata.Distribution) -> list[str]:
    """Gives the module that has the distribution's name or, without one, all that look public.

    The other modules need not import: flax ships the unbuilt sources of an extension, and torch_xla ships
    torchax without depending on jax.
    """
    found = _installed(distribution)
    own = normalise(distribution.metadata["Name"])
    return [module for module in found if normalise(module) == own] or found


def parts(module: str, distribution: metadata.Distribution) -> list[str]:
    """Gives the submodules that people use, of those that this release has."""
    found = []
    for part in _PARTS.get(module, ()):
        path = Path(str(distribution.locate_file(part.replace(".", "/"))))
        if path.with_suffix(".py").exists() or (path / "__init__.py").exists():
            found.append(part)
    return found


def own_modules(distribution: metadata.Distribution) -> list[str]:
    """Gives the public modules of the project's own wheel, or its private ones if it has no others."""
    files = files_of(distribution)
    return from_files(files) or from_files(files, str.isidentifier)


def files_of(distribution: metadata.Distribution) -> dict[str, str]:
    """Gives each file's path in the wheel, with where it lies."""
    rows = csv.reader((distribution.read_text("RECORD") or "").splitlines())
    # An editable package's RECORD lacks the files that stay in the project.
    in_project = json.loads(distribution.read_text("tpuenv-editable.json") or "{}")
    return {**{row[0]: row[0] for row in rows if row}, **in_project.get("files", {})}


def _installed(distribution: metadata.Distribution) -> list[str]:
    if files := files_of(distribution):
        return from_files(files)
    # This list is a last resort: it stops at a namespace package, and may name what was never installed.
    listed = (distribution.read_text("top_level.txt") or "").split()
    return sorted({name for name in listed if _is_public(name)})


def _is_public(name: str) -> bool:
    return name.isidentifier() and not _STRAYS.fullmatch(name)


def from_files(files: Iterable[str], is_wanted: Callable[[str], bool] = _is_public) -> list[str]:
    return sorted(_outermost({module for file in files if (module := _module_path(file))}, is_wanted))


def _module_path(file: str) -> tuple[str, ...] | None:
    *folders, name = file.split("/")
    stem, _, suffix = name.partition(".")
    # An untagged `libfoo.so` is a plain shared library.
    extension = suffix.endswith(".so") or (suffix == "so" and not stem.startswith("lib"))
    return (*folders, stem) if suffix == "py" or extension else None


def _outermost(paths: set[tuple[str, ...]], is_wanted: Callable[[str], bool]) -> Iterator[str]:
    for name in {path[0] for path in paths if is_wanted(path[0])}:
        inside = {path[1:] for path in paths if path[0] == name}
        if () in inside or ("__init__",) in inside:
            yield name
        else:
            # Importing a namespace package such as `orbax` runs no code, so it would prove nothing.
            yield from (f"{name}.{child}" for child in _outermost(inside, is_wanted))
