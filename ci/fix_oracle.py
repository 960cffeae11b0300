"""Checks doctor's printed findings against the text of a report, and varies reports to find more faults.

It imports nothing from tpuenv, so that it shares no mistake with doctor. It reads the tables as plain JSON,
and trusts only the lines of a report that can be read in one way.
"""

import json
import random
import re
import shlex
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

DATA = Path(__file__).parent.parent / "src/tpuenv/data"
PYTHONS = [f"3.{minor}" for minor in range(8, 15)]
MACHINES = ("v2-8", "v3-32", "v4-8", "v4-64", "v5litepod-4", "v5p-8", "v6e-1", "v6e-16", "tpu7x-8", "tpu7x")
VARIED = ("jax", "jaxlib", "libtpu", "torch", "torch-xla", "torchvision", "flax", "numpy", "scipy", "optax")
_MACHINE = re.compile(r"(?i)(?<![\w.])(?:v[2-4]|v5e|v5p|v5litepod|v6e|tpu7x)-\d+\b")
_PYTHON = re.compile(r"(?i)(?<![\w-])(python(?: version)?[ :=]{0,30})(3\.\d+)")
_PIN = re.compile(r"([\w.-]+)==(\d[\w.+]*\w)(?!\S)")
_FREEZE = re.compile(r"(?m)^[\w.-]+==.*")
_BOUNDS = r"([\w-]+)(?:\[\w+\])?((?:[<>=~!]=?\d[\w.*]*,?)+)(?![\w+]|\.\w)"
# A report shows a package by its name, or by one of these.
_TRACES = {
    "jax": r"jax|flax|optax|chex|orbax|haiku|equinox|initialize backend|falling back to cpu|known backends",
    "torch-xla": r"torch.?xla|_xlac|xmp|nprocs|pjrt_device|statusor|tpu-pytorch|env-setup|xla conf|xrt",
    "torch": r"torch|_xlac|_zn|libc10|xmp\.|pjrt_device|statusor",
    "vllm-tpu": r"vllm|tpu.inference|infer device type|tpuplatform",
    "tensorflow-cpu": r"tensorflow",
    "tensorflow-tpu": r"tensorflow|opkernel",
    "tf-keras": r"keras",
    "protobuf": r"protobuf|descriptors|messagefactory",
    "pip": r"",
}
_COMES_WITH = {"jaxlib": "jax", "libtpu": "jax", "libtpu-nightly": "jax", "numpy": "torch", "scipy": "jax"}


@cache
def releases(name: str) -> dict[Version, dict[str, Any]]:
    rows = _table("releases.json").get(name) or _table("companions.json").get(name, {})
    return {Version(version): row for version, row in rows.items()}


@cache
def _table(name: str) -> dict[str, Any]:
    return dict(json.loads((DATA / name).read_bytes()))


def _runs_on(row: dict[str, Any], python: str) -> bool:
    if row.get("wheels"):
        return python in row["wheels"]
    return f"{python}.99" in SpecifierSet(row.get("python", ""))


def _name(spelled: str) -> str:
    return spelled.lower().replace("_", "-")


def _only(values: list[str]) -> str | None:
    return values[0] if len(set(values)) == 1 else None


def _frozen(report: str) -> dict[str, Version]:
    """Gives the pins of a freeze, without those that any other line may contradict."""
    found, report = {}, re.sub(r" requires \S+", "", report)
    for name, version in _PIN.findall(" ".join(_FREEZE.findall(report))):
        others = re.findall(
            rf"(?i)(?<![\w-]){re.sub('[-_]', '.', name)}(?![\w-])[^\d\n]{{0,30}}(\d+\.\d[\w.+]*)", report
        )
        if releases(_name(name)) and set(others) == {version}:
            found[_name(name)] = Version(version)
    return found


def _installs(command: str) -> list[Requirement]:
    found = []
    for arguments in re.findall(r"pip install ([^&#]*)", command.partition("  # ")[0]):
        for word in shlex.split(re.sub(r'"(\S+)==\$\(.*?\)\.\*"', r"\1", arguments)):
            try:
                found.append(Requirement(_name(word)))
            except InvalidRequirement:
                continue
    return [wanted for wanted in found if wanted.name != "requirements.txt"]


def faults(report: str, printed: str) -> Iterator[str]:
    """Names each way in which the text that `tpuenv doctor` printed for a report breaks its promises."""
    for cause in re.findall(r"(?m)^\d+\. \w+ \([\w-]+\): (.*)", printed):
        yield from (f"{fault}: {cause}" for fault in _false_statements(cause))
    others = re.findall(r"(?m)^ +check: .*?`((?:uv )?pip (?:un)?install [^-].*?)`", printed)
    for command in (*re.findall(r"(?m)^ +fix: +(.*)", printed), *others):
        checks = _changes_nothing, _leaves_the_report, _has_wrong_values, _asks_for_the_impossible
        yield from (f"{fault}: {command}" for check in checks for fault in check(report, command))
    for check in re.findall(r"(?m)^ +check: +(.*)", printed):
        if "pip install" in re.sub("`.*?`", "", check):
            yield f"a command runs into a sentence: {check}"


def _changes_nothing(report: str, command: str) -> Iterator[str]:
    bare, wanted, frozen = (
        command.partition("  # ")[0].removeprefix("uv "),
        _installs(command),
        _frozen(report),
    )
    if not bare.startswith("pip install "):
        return
    if re.findall(r"pip install .*", report)[-1:] == [bare]:
        yield "it is the last command"
    brings_more = any(one.extras or one.name.endswith("-tpu") for one in wanted)
    if (
        brings_more
        or re.search("--upgrade|reinstall", bare)
        or re.search("No module|cannot open shared", report)
    ):
        return
    if "$(" not in bare and all(one.name in frozen and frozen[one.name] in one.specifier for one in wanted):
        yield "it changes nothing"


def _is_shown(name: str, report: str) -> bool:
    if re.search(
        _TRACES.get(name, re.sub("-", ".?", name.removesuffix("-checkpoint"))), report, re.IGNORECASE
    ):
        return True
    if name in _COMES_WITH:
        return any(_is_shown(other, report) for other in (_COMES_WITH[name], "jax", "torch-xla"))
    return False


def _leaves_the_report(report: str, command: str) -> Iterator[str]:
    wanted, frozen = _installs(command), _frozen(report)
    needed = {
        other for one in wanted for row in releases(one.name).values() for other in row.get("needs", ())
    }
    for name in {one.name for one in wanted} - (needed - {"jax", "torch", "torch-xla"}):
        if not _is_shown(name, report):
            yield f"it adds {name}"
    lines = re.findall(rf"(?:satisfies the requirement|distribution found for) {_BOUNDS}", report)[:1]
    for owner, name, bounds in re.findall(rf"([\w-]+) [\d.]+ requires {_BOUNDS}", report):
        if _name(owner) not in {one.name for one in wanted} and "uninstall" not in command:
            lines.append((name, bounds))
    for name, bounds in lines:
        allowed = list(SpecifierSet(bounds.rstrip(",.")).filter(releases(_name(name))))
        for one in (one for one in wanted if one.name == _name(name) and allowed):
            is_held = (one.name in frozen and frozen[one.name] in one.specifier) or f"{one}" in report
            is_held = is_held or any(
                part.version.strip(".*") in report for part in one.specifier if part.operator == "=="
            )
            exact = [
                part.version for part in one.specifier if part.operator == "==" and "*" not in part.version
            ]
            inside = (
                SpecifierSet(bounds.rstrip(",.")).filter(exact) if exact else one.specifier.filter(allowed)
            )
            if not is_held and not any(inside):
                yield f"it breaks {name}{bounds}"


def _has_wrong_values(report: str, command: str) -> Iterator[str]:
    if re.search(
        r"[\w-]=(?: |$)|=''|(?: install|unset|-y) *(?:$|&&)|\{\w+\}|\bNone --", command.partition("  # ")[0]
    ):
        yield "it has an empty value"
    machines = {found.lower().replace("v5e", "v5litepod") for found in _MACHINE.findall(report)}
    for machine in re.findall(r"(?:--accelerator-type=|TPU_ACCELERATOR_TYPE(?:=|'\] = '))([\w-]+)", command):
        if machine not in ("TYPE", *machines):
            yield f"the report has no {machine}"


def _asks_for_the_impossible(report: str, command: str) -> Iterator[str]:
    pythons = re.findall(r"--python (3\.\d+)", command) or [found[1] for found in _PYTHON.findall(report)]
    python, pins = _only(pythons), {}
    for one in _installs(command):
        exact = [part.version.partition("+")[0] for part in one.specifier if part.operator == "=="]
        if not exact or "*" in exact[0] or not releases(one.name):
            continue
        version = pins[one.name] = Version(exact[0])
        # The pin of a release that the report has is no claim of doctor's.
        if exact[0].removesuffix(".0") in report and "--python" not in command:
            continue
        if version not in releases(one.name):
            yield from [] if " -f " in command else [f"there is no {one}"]
        elif python and not _runs_on(releases(one.name)[version], python):
            yield f"{one} is not for Python {python}"
    if {"torch", "torch-xla"} <= pins.keys() and pins["torch"].release[:2] != pins["torch-xla"].release[:2]:
        yield "torch and torch_xla don't match"


def _false_statements(cause: str) -> Iterator[str]:
    if found := re.match(r"([\w-]+)(\S*) needs Python (3\.\d+) (?:or later|to (3\.\d+))", cause):
        rows = [row for v, row in releases(_name(found[1])).items() if v in SpecifierSet(found[2])]
        for python in filter(None, found.groups()[2:]):
            if not any(_runs_on(row, python) for row in rows):
                yield f"none is for Python {python}"
        # jax also needs a jaxlib for that Python, which only narrows its upper end.
        earlier = f"3.{int(found[3][2:]) - 1}"
        if earlier in PYTHONS and found[1] != "jax" and any(_runs_on(row, earlier) for row in rows):
            yield f"one is for Python {earlier}"
    if found := re.match(r"(?:The index offers no ([\w-]+)([^\s+]*)\. |([\w-]+)([^\s+]*) exists, )", cause):
        name, bounds = found[1] or found[3], found[2] or found[4] or ""
        if any(SpecifierSet(bounds).filter(releases(_name(name)))) != bool(found[3]):
            yield "the table says otherwise"
    for name, version, other, bounds in re.findall(r"(\w+) ([\d.]+) needs (libtpu)(==[\d.]*\d)", cause):
        own = releases(_name(name)).get(Version(version), {}).get("tpu", {}).get(other)
        if own and bounds not in own:
            yield f"it came out with {other}{own}"


def varied(report: str, draw: random.Random) -> str:
    """Changes some versions, the Python and the machine, and drops or adds some lines."""

    def another(found: re.Match[str]) -> str:
        rows = releases(_name(found[1]))
        return f"{found[1]}{found[2]}{draw.choice(list(rows))}" if draw.random() < 0.5 else found[0]

    names = "|".join(name.replace("-", "[-_]") for name in VARIED)
    report = re.sub(rf"\b({names})((?:\[tpu\])?(?:[=>~]=|:? +))\d+\.\d[\w.]*", another, report)
    if draw.random() < 0.5:
        python, machine = draw.choice(PYTHONS), draw.choice(MACHINES)
        report = _MACHINE.sub(machine, _PYTHON.sub(rf"\g<1>{python}", report))
    name, other = draw.sample(VARIED, 2)
    version, bound = (draw.choice(list(releases(one))) for one in (name, other))
    added = [
        f"Python {draw.choice(PYTHONS)}.1",
        f"accelerator: {draw.choice(MACHINES)}",
        f"{name}=={version}",
        f"mytool 1.0 requires {other}{draw.choice(['>=', '<', '=='])}{bound}, which is not met.",
        draw.choice(["$ uv pip freeze", "/kaggle/working", "OS: Ubuntu 18.04", "docker run image"]),
    ]
    lines = [line for line in report.splitlines() if draw.random() < 0.9]
    return "\n".join([*(line for line in added if draw.random() < 0.3), *lines, "."])
