"""Each named distribution imports alone, and the frameworks import together in either order."""

from __future__ import annotations

import os
from collections.abc import Iterator

from ..harness.check import Check, Trial, planned_by
from ..model.report import Level, NotPassed
from ..model.spec import Spec

FRAMEWORKS = {
    "jax": ("jax",),
    "tensorflow": ("tensorflow", "tensorflow-cpu", "tensorflow-tpu", "tf-nightly"),
    "torch_xla": ("torch-xla",),
}

#: The suite trains with these, so it imports them even if only another package asked for them.
_ALWAYS_IMPORTED = ("jax", "flax", "torch", "torch-xla", "torch-tpu")
#: Later checks are forks of the process that has imported one of these.
_SHARED = {"jax": "jax", "torch-xla": "torch_xla"}


def distributions(spec: Spec) -> Iterator[Check]:
    # A target that lists its `imports` gets no others.
    implied = () if spec.must_import else filter(spec.holds, _ALWAYS_IMPORTED)
    for name in dict.fromkeys((*spec.named, *implied)):
        level: Level = "compiled" if _lacks_libtpu_to_import(name, spec) else "simulated"
        shared = _SHARED.get(name, "")
        yield Check(
            f"import:{name}", (name,), deadline="import", level=level, forks=shared, serves=bool(shared)
        )


def _lacks_libtpu_to_import(name: str, spec: Spec) -> bool:
    """TorchTPU opens libtpu as it is imported. The virtual TPU's client will do in its place."""
    return name == "torch-tpu" and not (spec.holds("libtpu") or os.environ.get("TPU_LIBRARY_PATH"))


def orders(spec: Spec) -> Iterator[Check]:
    modules = tuple(module for module, names in FRAMEWORKS.items() if any(map(spec.holds, names)))
    needs = tuple(f"import:{name}" for module in modules for name in FRAMEWORKS[module])
    if len(modules) > 1:
        for order in (modules, modules[::-1]):
            yield Check(f"import-order:{','.join(order)}", order, needs, deadline="import", forks=order[0])


@planned_by(distributions)
def test_distribution_imports(trial: Trial) -> None:
    (name,) = trial.check.subjects
    if _lacks_libtpu_to_import(name, trial.spec):
        message = "TorchTPU opens libtpu as it is imported, and this image has none."
        raise NotPassed(message, "skipped", absent="libtpu")
    found = trial.probe("imports.distribution", name=name, is_own=name in trial.spec.own)
    if found["shadowed"]:
        raise NotPassed(f"Python doesn't take these from {name}: {', '.join(found['shadowed'])}.")
    if found["modules"]:
        said = [f"Imported {', '.join(found['modules'])} from {name} {found['version']}."]
        said += [
            f"{part} needs {package}, which is not installed." for part, package in found["lacking"].items()
        ]
        trial.passed(" ".join(said))
    elif name in trial.spec.own:
        raise NotPassed(f"The wheel of {name} has no module. Tell its build backend where the code is.")
    elif name in trial.spec.must_import:
        raise NotPassed(f"`imports` names {name}, which has no public module to import.")
    else:
        trial.passed(f"{name} {found['version']} is installed and has no public module to import.")


@planned_by(orders)
def test_frameworks_import_together(trial: Trial) -> None:
    try:
        found = trial.probe("imports.in_order", modules=trial.check.subjects)
    except NotPassed as failure:
        packages = trial.spec.packages
        tensorflow = next((name for name in FRAMEWORKS["tensorflow"] if name in packages), None)
        if not (tensorflow and "torch-xla" in packages and failure.status == "crashed"):
            raise
        cause = (
            f"{tensorflow} {packages[tensorflow]} and torch_xla {packages['torch-xla']} each bring a copy "
            "of XLA, and can't share a process; remove one of them."
        )
        raise NotPassed(f"{failure} {cause}", failure.status, **failure.evidence) from None
    order = ", then ".join(found["modules"])
    for framework, path in found["libtpu"].items():
        own = trial.spec.runtimes.get(framework)
        if path and own and os.path.realpath(path) != os.path.realpath(own):
            raise NotPassed(f"After importing {order}, {framework} would load {path}, not its own libtpu.")
    trial.passed(f"Imported {order}.")
