"""Findings from versions alone, by the rules that `lock` obeys.

`lock` wants the very set that was released together. A machine that differs from it may still work, so only
what is known to break is an error.
"""

from collections.abc import Iterator, Mapping, Sequence

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import chips, companions, matched, releases, rules
from tpuenv._internal.compat.families import framework_of
from tpuenv._internal.compat.releases import FRAMEWORKS, LIBTPUS
from tpuenv._internal.compat.rules import Rule
from tpuenv._internal.doctor import installs, known, recipes, stacks, unavailable
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import CPU_TORCH, Draft, Fix
from tpuenv._internal.logs.versions import Certainty
from tpuenv._internal.model.finding import severity
from tpuenv._internal.utils.ui import display

BREAKS, SUSPECT = 46, 25
"""The scores of a mismatch that is known to break, and of one that may work."""
_EXPLAINS = 91
"""The score of a mismatch that explains a message in the report better than its usual causes do."""
_UNSURE = 35
"""The highest score of a finding whose versions were only mentioned in passing."""
_MAY_WORK = "Some such machines work; suspect it if there is a crash or a hang."

_LIBTPU_SLACK = range(-8, 5)
"""Colab has run with a libtpu 6 releases older than the framework's, and Kaggle broke on one 6 newer."""


def _jaxlib(versions: Mapping[str, Version]) -> Iterator[Rule]:
    """Gives the bounds that jax itself enforces at import, also for a release that the table lacks."""
    if jax := versions.get("jax"):
        release = releases.find("jax", jax)
        declared = SpecifierSet(release.needs.get("jaxlib", "") if release else "")
        lowest = [str(part) for part in declared if part.operator == ">="]
        allowed = SpecifierSet(",".join([*lowest, f"<={jax.base_version}"]))
        yield Rule("jax", jax, "jaxlib", allowed, "it can't use any other")


def _of_whole_stacks(versions: Mapping[str, Version]) -> list[Rule]:
    """Gives what vLLM, MaxText and TorchTPU ask of the frameworks and of each other."""
    chosen = (*releases.STACK, *companions.WHOLE_STACKS)
    present = [name for name in companions.WHOLE_STACKS if name in versions]
    return [
        rule for name in present for rule in companions.bounds(name, versions[name]) if rule.other in chosen
    ]


def _score(rule: Rule, versions: Mapping[str, Version]) -> int:
    if rule.package in companions.WHOLE_STACKS:
        # TorchTPU is compiled against its set. People run the others with newer frameworks than they pin.
        return BREAKS if rule.package == "torch-tpu" else SUSPECT
    if rule.other in LIBTPUS:
        others = (rules.runtime(name, versions[name]) for name in FRAMEWORKS if name in versions)
        suits_one = any(
            x and x.name == rule.other and x.specifier.contains(versions[rule.other].public, True)
            for x in others
        )
        if rule.allowed and rule.other == "libtpu" and not suits_one:
            own = Version(next(iter(rule.allowed)).version.removesuffix(".*"))
            return SUSPECT if versions["libtpu"].micro - own.micro in _LIBTPU_SLACK else BREAKS
        return SUSPECT
    if rule.allowed is None or (rule.other == "jaxlib" and rule.required):
        return SUSPECT
    # These packages break only the programs that import them. An installed torchvision usually is imported.
    if rule.other == "torchvision":
        return BREAKS - 1
    if rule.other in ("torchaudio", "tensorstore", "orbax-checkpoint"):
        return SUSPECT
    return SUSPECT if rule.kind == "numpy-abi" and rule.package == "torch" else BREAKS


def _fixes(rule: Rule, context: Context) -> Iterator[Fix]:
    if rule.package in companions.WHOLE_STACKS:
        yield from filter(None, [stacks.install(context.installed)])
    elif rule.allowed is None and rule.other not in LIBTPUS:
        yield Fix(removes=(rule.other,))
    elif rule.package == "torch" and rule.other.startswith("torch"):
        if context.has("torch-xla"):
            yield installs.own_set(context, "torch-xla")
        yield installs.torch_set(context, Version(rule.version.public))
    elif rule.other in releases.STACK:
        fix = installs.own_set(context, rule.package, runtime=rule.other in LIBTPUS)
        yield installs.with_one_libtpu(fix) if rule.allowed is None else fix
    else:
        yield installs.beside(context, rule.wanted)


def _is_leftover(rule: Rule, versions: Mapping[str, Version]) -> bool:
    """An empty libtpu-nightly of that date exists only to uninstall an older one."""
    return rule.other == "libtpu-nightly" and "cleanup" in (versions[rule.other].local or "")


def broken_rules(context: Context) -> Iterator[Draft]:
    seen = context.report.versions.seen
    versions = {name: found.version for name, found in seen.items()}
    # A build like 2.2.0+libtpu has its runtime inside.
    torch_xla = versions.get("torch-xla")
    bundled = context.report.own_runtime or (torch_xla is not None and "libtpu" in (torch_xla.local or ""))
    reported: set[tuple[str, str]] = set()
    of_stacks = _of_whole_stacks(versions)
    # A stack that chooses its libtpu was tested with that one, whichever its jax came out with.
    if any(rule.other == "libtpu" for rule in of_stacks):
        reported.add(("jax", "libtpu"))
    for rule in (*_jaxlib(versions), *of_stacks, *rules.of_environment(versions, own_runtime=bundled)):
        pair = rule.package, rule.other
        if rule.other not in versions or pair in reported or _is_leftover(rule, versions):
            continue
        # A nightly build counts as the release that it leads to.
        found = versions[rule.other]
        if rule.accepts(found if rule.other in LIBTPUS else Version(found.base_version)):
            continue
        reported.add(pair)
        sure = all(seen[name].certainty > Certainty.MENTIONED for name in pair)
        score = min(_score(rule, versions), BREAKS if sure else _UNSURE)
        yield Draft(
            kind=rule.kind,
            severity=severity(score),
            score=score,
            cause=f"{rule}.",
            evidence=tuple(f"{display(name)} {versions[name]}" for name in pair),
            packages=pair,
            fixes=tuple(_fixes(rule, context)),
            check="" if score > _UNSURE else _MAY_WORK,
        )


def broken_sets(involved: Sequence[str], context: Context) -> list[str]:
    """Names the frameworks of these packages that can't be imported, because their own set is broken."""
    versions = context.installed
    used = set(map(framework_of, context.solver().with_needs(involved)))
    pairs = (*_jaxlib(versions), *rules.of_environment(versions))
    broken = {
        framework_of(rule.package)
        for rule in pairs
        if rule.other in ("jaxlib", "torch", "torchvision") and rule.broken(versions)
        if _score(rule, versions) > SUSPECT
    }
    return [name for name in FRAMEWORKS if name in used & broken and name in versions]


def misfits(context: Context) -> Iterator[Draft]:
    """Blames a failure on a library in its traceback that breaks a bound, or is far from jax's date."""
    if "failed" in context.facts and (found := context.solver().misfits(context.involved)):
        pair, cause = found[0]
        yield Draft(
            kind="api-mismatch",
            severity="error",
            score=BREAKS,
            cause=f"{cause}, and the traceback leads to it.",
            evidence=tuple(f"{display(name)} {context.installed[name]}" for name in pair),
            packages=pair,
            fixes=tuple(installs.upgrades(context, pair)),
        )


def absences(context: Context) -> Iterator[Draft]:
    """Finds a libtpu that a complete list lacks, and a release that doesn't exist for this Python."""
    versions = context.report.versions
    listed = versions.at_least(Certainty.LISTED)
    for name in FRAMEWORKS:
        if (version := versions.get(name)) is None:
            continue
        said = (f"{display(name)} {version}",)
        is_known = version in known.table(name) and name not in (*listed, *context.requested)
        if is_known and not matched.runs_on(known.table(name)[version], context.python):
            found = Draft(
                kind="unsupported-python",
                severity="error",
                score=BREAKS,
                cause="",
                evidence=said,
                packages=(name,),
            )
            yield unavailable.for_other_python(found, context, name, SpecifierSet(f"=={version}"))
        has_runtime = (
            "has:libtpu" in context.facts or version.local or (name != "jax" and context.report.own_runtime)
        )
        if name in listed and context.is_complete and rules.runtime(name, version) and not has_runtime:
            score = BREAKS if "chips" in context.facts else SUSPECT
            yield Draft(
                kind="missing-libtpu",
                severity=severity(score),
                score=score,
                evidence=said,
                packages=("libtpu", name),
                cause=f"No libtpu is installed, so {display(name)} can't use a TPU.",
                fixes=(installs.own_set(context, name, runtime=True),),
            )


def older_than_chip(context: Context) -> Iterator[Draft]:
    for name in context.older_than_chip[:1]:
        said, first = (
            f"{display(name)} {context.installed[name]}",
            chips.first_release(name, context.generation),
        )
        score = _EXPLAINS if {"no-device", "not-started", "global-topology"} & context.facts else _UNSURE
        yield Draft(
            kind="version-skew",
            severity=severity(score),
            score=score,
            cause=f"{said} is older than the {context.generation} chip, which needs {first} or later.",
            evidence=(said,),
            packages=tuple(dict.fromkeys([name, "libtpu"])),
            fixes=tuple(recipes.for_chip(context, context.framework)),
        )


def cuda_builds(context: Context) -> Iterator[Draft]:
    """Finds an extension that was built for CUDA, beside the build of its torch that has none."""
    listed = context.report.versions.at_least(Certainty.LISTED)
    torch = listed.get("torch")
    if torch is None or torch.local != "cpu":
        return
    for name in ("torchvision", "torchaudio"):
        own = listed.get(name)
        if own and own.local != "cpu" and Version(own.public) in matched.built_with(name, torch):
            score = _EXPLAINS if "torch-symbol" in context.facts else SUSPECT
            yield Draft(
                kind="version-skew",
                severity=severity(score),
                score=score,
                cause=f"torch is the build for the CPU, and can't load this {name}, which is for CUDA.",
                evidence=(f"torch {torch}", f"{name} {own}"),
                packages=(name, "torch"),
                fixes=(Fix(installs=(f"{name}=={own.public}+cpu",), options=(CPU_TORCH,)),),
            )
