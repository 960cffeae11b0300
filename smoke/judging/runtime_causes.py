"""Say which framework and which libtpu a failure to load or compile is about."""

from __future__ import annotations

import os
import re

from ..model.report import Evidence, NotPassed
from ..model.spec import Spec

_MISMATCH = re.compile(
    r"plugin PJRT API version \(?(?P<plugin>\d+\.\d+)\)?.*?framework PJRT API version \(?(?P<own>\d+\.\d+)"
)
_UNKNOWN_TOPOLOGY = re.compile(r"INVALID_ARGUMENT|NOT_FOUND|UNIMPLEMENTED|Unsupported|Invalid|does not match")


def client(spec: Spec, framework: str) -> str:
    """Names the distribution that talks to libtpu, with its version."""
    name = "jaxlib" if framework == "jax" else framework
    return f"{name} {spec.packages.get(name.replace('_', '-'), '')}".strip()


def release(spec: Spec, framework: str) -> str:
    return spec.releases.get(framework, "libtpu")


def wrong_file(path: str | None, spec: Spec, framework: str) -> str | None:
    """Gives a message if the framework would not load the libtpu that the spec names."""
    own = spec.runtimes[framework] or ""
    if path and os.path.realpath(path) == os.path.realpath(own):
        return None
    found = f"would load {path}" if path else "finds no libtpu"
    hint = " Unset TPU_LIBRARY_PATH." if path and path == os.environ.get("TPU_LIBRARY_PATH") else ""
    return f"{client(spec, framework)} {found}; its own is {release(spec, framework)} at {own}.{hint}"


def explain(failure: NotPassed, notes: Evidence, spec: Spec, framework: str) -> NotPassed:
    """Adds the libtpu that was loaded to a failure's message and evidence."""
    if "libtpu" not in notes:
        return failure
    message = wrong_file(notes["libtpu"]["path"], spec, framework)
    evidence = {**failure.evidence, "libtpu": notes["libtpu"]}
    return NotPassed(message or _cause(failure, notes, spec, framework), failure.status, **evidence)


def _cause(failure: NotPassed, notes: Evidence, spec: Spec, framework: str) -> str:
    user, libtpu, error = client(spec, framework), release(spec, framework), notes.get("error", "")
    # Older releases of torch_xla abort instead of raising.
    if versions := _MISMATCH.search(error or failure.evidence.get("output", "")):
        return (
            f"{user} refuses {libtpu} at load: PJRT API mismatch "
            f"(the library has {versions['plugin']}, {user} has {versions['own']})."
        )
    if notes["doing"].startswith("describing") and _UNKNOWN_TOPOLOGY.search(error):
        reason = " ".join(error.partition(": ")[2].split())[:300]
        return (
            f"{libtpu}, which {user} loads, does not know the accelerator {spec.accelerator.name}: {reason}"
        )
    text = str(failure)
    return f"{user} with {libtpu}: {text[0].lower()}{text[1:]}"
