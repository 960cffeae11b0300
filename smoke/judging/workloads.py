"""Judges the workloads: whether the image has what each needs, and whether its measurements are right."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from ..model.report import Evidence, NotPassed
from ..tasks.corpus import Corpus
from . import judge

PACKAGES = {
    "bert-flax": ("jax", "flax", "optax", "transformers"),
    "gemma-fsdp": ("torch", "torch-xla", "transformers"),
    "orbax": ("jax", "orbax-checkpoint"),
}


@dataclass(frozen=True)
class Feature:
    """A name that only some releases of a package have."""

    package: str
    name: str
    fix: str
    since: tuple[int, ...] = ()
    removed: tuple[int, ...] | None = None

    def is_absent_from(self, version: str) -> bool:
        release = tuple(map(int, re.findall(r"\d+", version)[:3]))
        return release < self.since or (self.removed is not None and release >= self.removed)


FEATURES = (
    Feature("torch-xla", "set_global_mesh", "FSDPv2 needs torch_xla 2.3 or later", since=(2, 3)),
    Feature("transformers", "GemmaConfig", "Gemma needs transformers 4.38 or later", since=(4, 38)),
    Feature("transformers", "FlaxBertForMaskedLM", "Flax models need transformers<5", removed=(5,)),
    # orbax-checkpoint 0.4.2 to 0.4.4 call this, yet accept a tensorstore without it.
    Feature(
        "tensorstore",
        "experimental_copy_range_to",
        "orbax-checkpoint 0.4.2 and later need tensorstore 0.1.46 or later",
        since=(0, 1, 46),
    ),
)


@contextmanager
def explained(workload: str, packages: Mapping[str, str]) -> Iterator[None]:
    """Give a failure its cause and fix where those are known, and the installed versions otherwise.

    A version alone fails nothing, since a patched or nightly build may have what its release lacks.
    """
    needed = PACKAGES[workload]
    versions = {name: packages[name] for name in needed if name in packages}
    if missing := [_spelled(name) for name in needed if name not in packages]:
        raise NotPassed(
            f"{workload} needs {', '.join(missing)}, which this image lacks; "
            f"add {'them' if missing[1:] else 'it'} to the target's requirements.",
            versions=versions,
        )
    try:
        yield
    except NotPassed as failure:
        # A skip is about the machine, not about these packages.
        if failure.status == "skipped":
            raise
        installed = ", ".join(f"{_spelled(name)} {version}" for name, version in versions.items())
        message = _known_cause(str(failure), packages) or f"{failure} ({installed})"
        raise NotPassed(message, failure.status, **failure.evidence, versions=versions) from failure


def _known_cause(message: str, packages: Mapping[str, str]) -> str | None:
    for feature in FEATURES:
        version = packages.get(feature.package)
        if version and feature.name in message and feature.is_absent_from(version):
            return f"{_spelled(feature.package)} {version} has no {feature.name}; {feature.fix}."
    return None


def _spelled(package: str) -> str:
    return "torch_xla" if package == "torch-xla" else package


def masked_lm(found: Evidence, task: Corpus, tolerance: float) -> Evidence:
    judge.sharding(found, rows=len(task["tokens"]))
    expected = _cross_entropy(found["logits"], task)
    error = _agreement("first loss", found["losses"][:1], [expected], "NumPy's", tolerance)
    _falls(found["losses"])
    return {"reference_loss": expected, "relative_error": error, "tolerance": tolerance}


def fsdp(found: Evidence, task: Corpus, tolerance: float) -> Evidence:
    judge.sharding(found, rows=len(task["tokens"]))
    if not found["parameters"]:
        raise NotPassed("The wrapped model has no parameters.")
    for name, parameter in found["parameters"].items():
        shape, shards = parameter["shape"], parameter["shards"]
        if not any(shards == [share] * found["local_count"] for share in _shares(shape, found["count"])):
            raise NotPassed(
                f"The parameter {name} of shape {shape} is not sharded over {found['count']} devices: "
                f"this host holds {shards}."
            )
    losses, expected = found["losses"], found["reference_losses"]
    _agreement("first loss", losses[:1], expected[:1], "plain torch's", tolerance)
    _falls(losses)
    # A gradient that misses some devices' rows still lowers the loss, but not by the same amount.
    error = _agreement("loss after updates", losses, expected, "plain torch's", tolerance)
    return {"relative_error": error, "tolerance": tolerance, "sharded_parameters": len(found["parameters"])}


def round_trip(found: Evidence) -> Evidence:
    saved, restored = found["saved"], found["restored"]
    pieces = [len({str(index) for _, index in leaf["sharding"]}) for leaf in saved.values()]
    if found["count"] not in pieces:
        raise NotPassed(f"No array of the saved state is sharded over {found['count']} devices.")
    if lost := sorted(set(saved) ^ set(restored)):
        raise NotPassed(f"The saved and the restored state do not both have {', '.join(lost)}.")
    for name, before in saved.items():
        after = restored[name]
        for aspect in ("shape", "dtype"):
            if after[aspect] != before[aspect]:
                raise NotPassed(f"{name} came back with {aspect} {after[aspect]}, not {before[aspect]}.")
        for aspect in ("sharding", "values"):
            if after[aspect] != before[aspect]:
                raise NotPassed(f"{name} came back with different {aspect}.", saved=before, restored=after)
    return {"arrays": {name: f"{leaf['dtype']}{leaf['shape']}" for name, leaf in saved.items()}}


def _cross_entropy(logits: object, task: Corpus) -> float:
    # Images without a framework have no NumPy.
    import numpy as np

    scores, tokens = np.asarray(logits, dtype=np.float64), np.asarray(task["tokens"])
    if scores.shape != (*tokens.shape, task["vocabulary"]):
        raise NotPassed(f"The logits have shape {scores.shape}, not {(*tokens.shape, task['vocabulary'])}.")
    masked = np.asarray(task["masked"], dtype=bool)
    scores, tokens = scores[masked], tokens[masked]
    return float(np.mean(np.logaddexp.reduce(scores, axis=1) - scores[np.arange(len(tokens)), tokens]))


def _shares(shape: list[int], count: int) -> list[list[int]]:
    """Lists a shard's possible shapes. Releases split different axes, and pad an uneven one."""
    return [[*shape[:axis], math.ceil(size / count), *shape[axis + 1 :]] for axis, size in enumerate(shape)]


def _agreement(
    what: str, measured: Sequence[float], expected: Sequence[float], source: str, tolerance: float
) -> float:
    from ..tasks.reference import relative_error

    error = relative_error(measured, expected)
    # The comparison is negated so that an error of NaN fails too.
    if not error <= tolerance:
        raise NotPassed(
            f"The {what} differs from {source} by {error:.1e}, over the tolerance of {tolerance:g}.",
            reference_losses=list(expected),
        )
    return error


def _falls(losses: Sequence[float]) -> None:
    if len(losses) < 2 or not all(after < before for before, after in zip(losses, losses[1:])):
        raise NotPassed(f"The loss does not fall at every step: {list(losses)}.")
