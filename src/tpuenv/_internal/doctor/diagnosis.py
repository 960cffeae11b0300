"""From a report to its findings, likeliest first."""

import re
import shlex
from collections.abc import Callable, Iterator

import tomli
from msgspec.structs import replace
from packaging.version import Version

from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.doctor import fixes, mismatches, missing_names, projects, report, stacks
from tpuenv._internal.doctor.context import COLLECT, CPU_TORCH, NEWEST, Context
from tpuenv._internal.doctor.report import Cause, Hit, Report
from tpuenv._internal.model import accelerators
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.finding import ERROR, FATAL, WARNING, Finding, severity
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.utils import places

_MERELY_LOGGED = re.compile(r"\b(?:WARNING|INFO)\b|Warning: |^[IW]\d{4} |: [IW] ")
_PIP = re.compile(r"(?<!uv )\bpip (install|uninstall|freeze|show)\b(?: -y)?")
_KEEP_IN_PROJECT = "Put the same pins into pyproject.toml, or the project's lock undoes them."
_FIXED_BY_A_TARGET = (
    *("version-skew", "api-mismatch", "numpy-abi", "missing-libtpu", "missing-system-library"),
    *("legacy-tpu-node", "unsupported-python", "unavailable-package"),
)


def diagnose(report: Report) -> list[Finding]:
    context = Context(report)
    by_versions = [*mismatches.broken_rules(context), *mismatches.absences(context)]
    if any(found.kind == "version-skew" and found.score >= ERROR for found in by_versions):
        context.facts.add("skew")
    if any(set(found.packages) & set(LIBTPUS) for found in by_versions):
        context.facts.add("libtpu-skew")
    found = [*missing_names.findings(context), *_by_symptoms(context, last_resort=False)]
    if not any(one.score >= ERROR for one in (*found, *by_versions)):
        found += _by_symptoms(context, last_resort=True)
        # The libraries on jax are pure Python, so they are not blamed for a crash or a hang.
        if all(one.kind == "api-mismatch" for one in found if one.score >= ERROR):
            found += mismatches.misfits(context)
    ranked = sorted([*found, *by_versions], key=lambda one: -one.score)
    found = _merged([fixes.solved(one, context) for one in ranked])
    if "worked" in context.facts and "failed" not in context.facts:
        found = [replace(x, severity="warning") if ERROR <= x.score < FATAL else x for x in found]
    if not {"failed", "on-cpu"} & context.facts:
        found = [replace(x, severity="warning") if _was_survived(x) else x for x in found]
    if not any(one.severity == "error" for one in found):
        found += _unknown(context, found)
    found = [_for_installer(one, context) for one in found]
    return [_with_target(one, context) for one in sorted(found, key=lambda one: -one.score)]


def of_certificate(failed: Certificate) -> list[Finding]:
    """Diagnoses the checks that broke."""
    report = Report()
    report.read_certificate(failed)
    beside_the_point = {"harmless"}
    if failed.predicate.no_tpu:
        beside_the_point.add("missing-libtpu")
    # When only the user's own tests failed, their messages are enough, and "unknown" would add nothing.
    if all(check.name.startswith(("test:", "left-out:")) for check in failed.predicate.checks if check.broke):
        beside_the_point.add("unknown")
    return [finding for finding in diagnose(report) if finding.kind not in beside_the_point]


def of_output(output: str, lock: Manifest, accelerator: str) -> list[Finding]:
    """Names the faults of a locked environment that explain what a program printed as it crashed."""
    report = Report()
    report.read(output)
    report.set_environment({"python": lock.interpreter.version} | lock.versions, accelerator)
    return [one for one in diagnose(report) if one.severity == "error" and one.kind in _FIXED_BY_A_TARGET]


def _was_survived(found: Finding) -> bool:
    """Says whether the program only logged it and went on."""
    return found.severity == "error" and all(map(_MERELY_LOGGED.search, found.evidence))


def _by_symptoms(context: Context, last_resort: bool) -> Iterator[Finding]:
    hits = dict(context.report.hits)
    if "wrong-runtime" in context.facts:
        hits["wrong-runtime"] = Hit(f"{context.generation} with {context.report.machine['runtime']}")
    for name, symptom in report.symptoms().items():
        if (hit := hits.get(name)) is None:
            continue
        if symptom.harmless and not last_resort:
            yield Finding(
                kind="harmless", severity="note", cause=symptom.harmless, evidence=(hit.line,), fix=""
            )
        causes = (
            _of_cause(cause, hit, context)
            for cause in symptom.causes
            if (cause.last_resort or symptom.vague) == last_resort
        )
        ranked = sorted((found for found in causes if found.score > 0), key=lambda found: -found.score)
        yield from ranked[:1]
        yield from (replace(x, severity="warning" if x.score >= WARNING else "note") for x in ranked[1:])


def _of_cause(cause: Cause, hit: Hit, context: Context) -> Finding:
    def filled(template: str, in_command: bool = False) -> str:
        def value(found: re.Match[str]) -> str:
            text = _placeholder(context, found[1], hit)
            return shlex.quote(text) if in_command and found[1] in hit.groups else text

        return re.sub(r"\{(\w+)\}", value, template)

    facts = context.facts | (set() if hit.frames else {"no-library-frames"})
    score = cause.score + sum(change for fact, change in cause.given.items() if fact in facts)
    return Finding(
        kind=cause.kind,
        severity=severity(score),
        score=score,
        cause=filled(cause.cause),
        evidence=(hit.line,),
        packages=tuple(dict.fromkeys(filter(None, map(filled, cause.packages)))),
        fix=filled(cause.fix, in_command=True),
        check=filled(cause.check),
    )


def _topology(row: accelerators.Accelerator) -> str:
    bounds = {1: "1,1,1", 4: "2,2,1", 8: "2,4,1"}[row.chips // row.hosts]
    return (
        f"export TPU_SKIP_MDS_QUERY=1 TPU_ACCELERATOR_TYPE={row.accelerator_type} TPU_WORKER_ID=0"
        f" TPU_WORKER_HOSTNAMES=localhost TPU_HOST_BOUNDS=1,1,1 TPU_CHIPS_PER_HOST_BOUNDS={bounds}"
        f"  # for one host of a {row.accelerator_type}"
    )


def _system_package(context: Context, library: str) -> str:
    known = tomli.loads((places.DATA / "libraries.toml").read_text(encoding="utf-8"))
    if library.startswith(("libcu", "libnv", "libnccl")):
        # Where the rest of CUDA is there already, installing torch again brings the part that is missing.
        if any(name.startswith("nvidia-") for name in context.installed):
            return context.install("torch-xla")
        return f"{context.install('torch-xla')} --force-reinstall --extra-index-url {CPU_TORCH}"
    if package := known.get(library.partition(".so")[0] + ".so"):
        return f"sudo apt-get update && sudo apt-get install -y {package}"
    search = shlex.join(["apt-file", "search", library])
    return f"sudo apt-get install -y apt-file && sudo apt-file update && {search}"


def _placeholder(context: Context, name: str, hit: Hit) -> str:
    """Gives the text that stands for `{name}` in a cause in `data/symptoms/`."""
    row = context.accelerator or accelerators.find("v4-8")
    packages = list(dict.fromkeys(map(projects.distribution, reversed(hit.frames))))
    numpy = context.report.versions.get("numpy")
    values: dict[str, Callable[[], str]] = {
        "framework": lambda: context.framework,
        "jax": lambda: context.matched_set("jax"),
        "torch_xla": lambda: context.matched_set("torch-xla"),
        "stack": lambda: context.matched_set(context.framework),
        "newest": lambda: context.install(context.framework, NEWEST, runtime=True),
        "vllm": lambda: stacks.vllm(context.installed),
        "tensorflow": lambda: stacks.tensorflow(context.installed),
        "flax_models": lambda: context.install_beside("transformers<5"),
        "switch": context.switch,
        "culprit": lambda: packages[0] if packages else "",
        "upgrade": lambda: context.upgrade(packages),
        "provider": lambda: packages[1] if packages[1:] else "",
        "newer_numpy": lambda: "numpy" if numpy and numpy >= Version("1.26") else "'numpy<2'",
        "system_package": lambda: _system_package(context, hit.groups.get("library", "")),
        "holder": lambda: (
            f"ps -fp {hit.groups['pid']}  # then, if it may end: kill {hit.groups['pid']}"
            if "pid" in hit.groups
            else "sudo lsof -w /dev/accel* /dev/vfio/*  # then end the process that it names"
        ),
        "devices": lambda: "ls -l /dev/accel* /dev/vfio/*",
        "container": lambda: (
            "docker run --privileged --network=host --shm-size=16g --ulimit memlock=-1 IMAGE"
        ),
        "everywhere": lambda: "gcloud compute tpus tpu-vm ssh NAME --worker=all --command='python train.py'",
        "create_vm": lambda: (
            f"gcloud compute tpus tpu-vm create NAME --accelerator-type={row.accelerator_type}"
            f" --version={row.runtime_version}"
        ),
        "topology": lambda: _topology(row),
    }
    return values[name]() if name in values else hit.groups.get(name, "")


def _merged(ranked: list[Finding]) -> list[Finding]:
    """Joins the findings of one kind that have one remedy, and keeps all their evidence."""
    found: dict[tuple[str, str], Finding] = {}
    for one in ranked:
        key = one.kind, one.fix or one.cause
        first = found.setdefault(key, one)
        found[key] = replace(
            first,
            evidence=tuple(dict.fromkeys([*first.evidence, *one.evidence])),
            packages=tuple(dict.fromkeys([*first.packages, *one.packages])),
        )
    return list(found.values())


def _unknown(context: Context, others: list[Finding]) -> list[Finding]:
    failure = context.report.hits.get("failed")
    if not failure and (others or context.report.versions.seen or "worked" in context.facts):
        return []
    cause = "I don't know: this has no version or message that I recognise."
    if failure:
        cause = "I don't know what caused this."
    return [
        Finding(
            kind="unknown",
            severity="warning",
            score=WARNING,
            cause=cause,
            evidence=(failure.line,) if failure else (),
            fix=COLLECT,
            check="Also run `tpuenv doctor` on the machine itself, and read /tmp/tpu_logs/tpu_driver.INFO.",
        )
    ]


def _for_installer(found: Finding, context: Context) -> Finding:
    """Rewrites the commands for uv. Its environments have no pip, and the path's is another Python's."""
    if "locked-project" in context.facts and "pip install " in found.fix:
        found = replace(found, check=f"{found.check} {_KEEP_IN_PROJECT}".strip())
    if "uv" not in context.facts:
        return found
    return replace(found, fix=_PIP.sub(r"uv pip \1", found.fix), check=_PIP.sub(r"uv pip \1", found.check))


def _with_target(found: Finding, context: Context) -> Finding:
    if found.target is None and found.kind in _FIXED_BY_A_TARGET and found.severity != "note":
        return replace(found, target=context.target())
    return replace(found, target=found.target or None)
