"""What a script does to an environment, as a list of steps, and what becomes of those that may not run."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tpuenv._internal.requirements.commands.disk import Disk
from tpuenv._internal.requirements.declared import Install, Refusal

_PLAIN = re.compile(r"([A-Za-z0-9][\w.-]*)([\w\[\],<>=!~*+. -]*)")
_ASKS_IF_PRESENT = re.compile(
    r"\b(command -v|which|type|hash|pip3? (show|list|freeze)|import|find_spec|dpkg)\b"
)
_FOR_A_GPU = re.compile(r"(?i)gpu|cuda|nvidia|rocm")


@dataclass(frozen=True)
class Change:
    """One command of an installer."""

    origin: str = field(compare=False)
    action: Literal["install", "uninstall", "sync", "index", "apt", "apt-remove", "conda"]
    lines: tuple[str, ...]
    """Its packages and options, as a requirements file would have them."""
    projects: tuple[Install, ...] = ()
    """What it takes from folders, whose paths are those on `disk`."""
    upgrades: tuple[str, ...] = ()
    """The packages that don't stay as they are installed. `*` stands for all that it names."""
    has_dependencies: bool = True
    has_uvs_settings: bool = False
    """Whether it obeys the `uv.toml` or the `[tool.uv]` where it runs, as `uv pip` does."""
    places: tuple[str, ...] = ("",)
    """The folders that it may install into. An empty one stands for the system's."""
    folder: str = "/"
    disk: Disk = field(default=Disk(), compare=False)


@dataclass(frozen=True)
class Remark:
    origin: str = field(compare=False)
    kind: Literal["note", "not-carried", "python", "stop"]
    """`stop` says that the rest can't be known, so that not even `--nearest` may go on."""
    text: str


Step = Change | Remark | Refusal


@dataclass(frozen=True)
class Test:
    """A test that can't be decided without running it."""

    origin: str
    text: str

    @property
    def brief(self) -> str:
        """A test with an address or a long word in it may hold a secret, so only its start is shown."""
        words = self.text.split()
        is_safe = not re.search(r"://|(?=\w*\d)\w{20}", self.text)
        return " ".join(words if is_safe else [*words[:1], "..."])[:80]

    def __str__(self) -> str:
        return f"`{self.brief}` ({self.origin})"


def merged(ours: Sequence[Step], theirs: Sequence[Step], test: Test) -> list[Step]:
    """Gives the steps after a test, where each branch has led to one of the two lists."""
    shared = 0
    while shared < min(len(ours), len(theirs)) and ours[shared] is theirs[shared]:
        shared += 1
    left, right = ours[shared:], theirs[shared:]
    if _is_only_if_missing(left, right, test) or _is_only_if_missing(right, left, test):
        return [*ours, *right]
    # A path may stand for another file in each branch.
    in_both = {x for x in {*left} & {*right} if not isinstance(x, Change) or _names(x)}
    steps = list(ours[:shared])
    for step in [*left, *(one for one in right if one not in in_both)]:
        steps += [step] if step in in_both else _doubted(step, test)
    return steps


def _names(change: Change) -> list[str]:
    """Gives the packages of a command that names nothing else, such as a file or an index."""
    found = [_PLAIN.fullmatch(line) for line in change.lines]
    return [one[1] for one in found if one] if all(found) and not change.projects else []


def _doubted(step: Step, test: Test) -> Iterator[Step]:
    if isinstance(step, Remark) and step.kind == "python":
        yield Remark(step.origin, "not-carried", f"Python {step.text}, which depends on {test}")
    elif not isinstance(step, Change) or step.action == "index" or not (step.lines or step.projects):
        yield step
    elif step.action == "apt-remove":
        return
    elif step.action == "apt":
        yield Remark(step.origin, "not-carried", f"{' '.join(step.lines)}, if {test} asks for them")
    else:
        reason = (
            f"Whether this is {'removed' if step.action == 'uninstall' else 'installed'} depends on {test}, "
            "which only running it would tell. Set the test's variables in the file, or remove the test."
        )
        if not _names(step):
            yield Refusal(step.origin, " ".join([*step.lines, *["./"] * bool(step.projects)]), reason)
        for line in step.lines if _names(step) else ():
            is_suggested = step.action == "install" and not _FOR_A_GPU.search(line)
            yield Refusal(step.origin, line, reason, line if is_suggested else "")


def _is_only_if_missing(branch: Sequence[Step], other: Sequence[Step], test: Test) -> bool:
    """`pip show jax || pip install jax` only saves time. In a new environment, it always installs."""
    if not _ASKS_IF_PRESENT.search(test.text) or any(isinstance(step, Change) for step in other):
        return False
    lines = [line for step in branch if isinstance(step, Change) for line in step.lines]
    names = {re.split(r"[^\w.-]", line)[0].lower().replace("-", "_") for line in lines}
    return not names.isdisjoint(re.findall(r"\w+", test.text.lower().replace("-", "_")))
