"""The checks that a fix must pass, against the report, before it is printed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import chips, companions, matched, rules
from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.doctor import known, projects
from tpuenv._internal.doctor.context import Context
from tpuenv._internal.doctor.fix import ANY_RUNTIME, ANY_TYPE, Fix
from tpuenv._internal.logs.demands import Command, requirement
from tpuenv._internal.logs.versions import Certainty

_OF_A_STACK = (*STACK, *companions.WHOLE_STACKS)


def objection(fix: Fix, context: Context) -> str:
    """Gives the first reason not to print this fix, or nothing."""
    plan = _Plan(fix, context)
    checks = (
        _has_its_values,
        _changes_something,
        _is_not_what_failed,
        _keeps_to_the_report,
        _agrees_with_compat,
    )
    return next((reason for check in checks for reason in check(plan)), "")


@dataclass
class _Plan:
    """What a fix would do to the environment of the report."""

    fix: Fix
    context: Context

    @cached_property
    def python(self) -> Version | None:
        return Version(self.fix.python) if self.fix.python else self.context.python

    @cached_property
    def before(self) -> Mapping[str, Version]:
        """Gives the versions that the installer would find."""
        seen = {} if self.fix.python else self.context.report.versions.seen
        # What a failed command asked for was never installed.
        least = Certainty.LISTED if "install-failed" in self.context.facts else Certainty.MENTIONED
        sure = {name: found.version for name, found in seen.items() if found.certainty >= least}
        return {name: version for name, version in sure.items() if name not in self.fix.removes}

    def is_met(self, wanted: Requirement) -> bool:
        found = None if self.fix.in_step_with else self.before.get(wanted.name)
        return found is not None and wanted.specifier.contains(found, prereleases=True)

    @cached_property
    def moved(self) -> dict[str, Requirement]:
        """Gives the requirements that the installed packages aren't known to meet."""
        found = self.fix.requirements.values()
        return {one.name: one for one in found if not self.is_met(one) or self._is_upgraded(one)}

    def _is_upgraded(self, wanted: Requirement) -> bool:
        if not self.fix.upgrade or matched.exact_pins(wanted.specifier):
            return False
        newest = self.options(wanted)[-1:]
        return not newest or newest[0] > self.before[wanted.name]

    def options(self, wanted: Requirement) -> list[Version]:
        return known.meeting(wanted.name, wanted.specifier, self.python)

    @cached_property
    def after(self) -> dict[str, Version]:
        """Gives the versions that the installer would leave, as far as they can be told."""
        found = {name: version for name, version in self.before.items() if name not in self.moved}
        for name, wanted in self.moved.items():
            is_bounded = wanted.specifier or self.fix.upgrade
            if is_bounded and (taken := matched.exact_pins(wanted.specifier) or self.options(wanted)):
                found[name] = taken[-1]
        return found

    @cached_property
    def unmet(self) -> set[str]:
        """Names what the fix is meant to install, and isn't known to be there."""
        return {one.name for one in self._brought() if not self.is_met(one) or one.name in self.moved}

    @property
    def replaces_something(self) -> bool:
        return not self.before.keys().isdisjoint({*self.unmet, *self.moved})

    @property
    def removes_something(self) -> bool:
        context = self.context
        if context.report.demands.removed >= set(self.fix.removes):
            return False
        return not context.is_complete or any(map(context.has, self.fix.removes))

    def _brought(self) -> Iterator[Requirement]:
        """Gives what the fix is meant to install, with the runtime that an extra or a whole stack brings."""
        for wanted in filter(None, map(requirement, self.fix.installs)):
            yield wanted
            if (version := self.after.get(wanted.name)) is None:
                continue
            if wanted.name in companions.WHOLE_STACKS:
                needs = companions.needs(wanted.name, version)
                yield from (Requirement(f"{name}{needs[name]}") for name in needs if name in _OF_A_STACK)
            elif wanted.extras:
                yield rules.runtime(wanted.name, version) or Requirement("libtpu")
                # An unlisted jaxlib is taken to be right, unless the report complains of it.
                in_doubt = "jaxlib" in self.before or "jaxlib-version" in self.context.facts
                if wanted.name == "jax" and in_doubt and version in known.table("jax"):
                    yield Requirement(f"jaxlib=={matched.jaxlib_of(version)}")


def _has_its_values(plan: _Plan) -> Iterator[str]:
    """It has no empty value, and describes no machine of another kind than the report's."""
    fix, context = plan.fix, plan.context
    values = [*fix.removes, *fix.installs, *fix.unsets, *fix.sets.values(), *(fix.creates or ())]
    if not all(values) or not fix.command() or not all(map(requirement, fix.installs)):
        yield "It has an empty value."
    own = context.accelerator.accelerator_type if context.accelerator else ANY_TYPE
    if fix.creates and fix.creates != (own, context.runtime_version if context.generation else ANY_RUNTIME):
        yield "It creates another kind of machine."
    if fix.sets.get("TPU_ACCELERATOR_TYPE", own) != own:
        yield "It describes another kind of machine."


def _changes_something(plan: _Plan) -> Iterator[str]:
    fix, context, report = plan.fix, plan.context, plan.context.report
    if fix.creates and fix.creates[1] == report.machine.get("runtime"):
        yield "The machine has that runtime version already."
    if fix.sets and not fix.unsets and fix.sets.items() <= report.demands.variables.items():
        yield "The variables have those values already."
    if fix.removes and not fix.installs and not plan.removes_something:
        yield "What it removes is not installed."
    if not fix.installs or plan.removes_something or plan.replaces_something:
        return
    # Installing a library again brings a module that it declares and lacks.
    is_repair = (
        any("reinstall" in option for option in fix.options) or context.lacking & fix.requirements.keys()
    )
    if not is_repair and not plan.unmet:
        yield "All that it asks for is installed."


def _is_not_what_failed(plan: _Plan) -> Iterator[str]:
    fix, context = plan.fix, plan.context
    if fix.python and context.python and str(context.python).split(".")[:2] == fix.python.split("."):
        yield "That is the Python that failed."
    if not fix.installs or fix.python:
        return
    commands = context.report.demands.commands
    tried = {word for command in commands for word in command.words}
    for name, bounds in context.requested.items():
        if name in plan.after and plan.after[name] in bounds and _pages(fix) <= tried:
            yield f"It asks again for the {name} that the installer couldn't find."
    if fix.in_step_with and any(word.startswith(f"{fix.installs[0]}==$(") for word in tried):
        yield "It is a command that was just run."
    related = [command for command in commands if command.requirements.keys() & {*STACK, *fix.requirements}]
    if plan.removes_something or not related or not _has_the_options(related[-1], plan):
        return
    if {*fix.installs, *fix.holds} <= related[-1].words:
        yield "It is the command that was just run."
    if not plan.replaces_something and _asks_the_same(related[-1], plan):
        yield "The command that was just run asked for the same."


def _pages(fix: Fix) -> set[str]:
    return {option.partition("=")[2] or option for option in fix.options if "://" in option}


def _has_the_options(command: Command, plan: _Plan) -> bool:
    fix = plan.fix
    needed = {option for option in fix.options if option.startswith("--") and "://" not in option}
    # Another page to look on matters only to an installer that failed.
    if "install-failed" in plan.context.facts:
        needed |= _pages(fix)
    upgraded = not command.words.isdisjoint({"-U", "--upgrade"})
    return needed <= command.words and (upgraded or not fix.upgrade) and not fix.in_step_with


def _asks_the_same(command: Command, plan: _Plan) -> bool:
    for wanted in filter(None, map(requirement, plan.fix.installs)):
        asked = command.requirements.get(wanted.name)
        if asked is None or not wanted.extras <= asked.extras:
            return False
        if asked.specifier != wanted.specifier and not plan.is_met(wanted):
            return False
    return True


def _keeps_to_the_report(plan: _Plan) -> Iterator[str]:
    """It meets every requirement that the report shows, and adds no package that the report lacks."""
    fix, context = plan.fix, plan.context
    for name in fix.requirements.keys() - projects.with_implied(context.shown):
        yield f"The report has no {name}."
    if fix.target and context.shown.isdisjoint({"jax", "torch", "torch-xla"}):
        yield "The report has none of the target's frameworks."
    stated = context.report.demands.bounds
    # A package that moves takes its bounds with it, and a line that no release meets has to change.
    bounds = [(x.name, x.specifier) for owner, x in stated if owner not in (*plan.moved, *fix.removes)]
    bounds += [(name, x) for name, x in context.requested.items() if known.meeting(name, x)]
    for name, allowed in bounds:
        if name in plan.moved and name in plan.after and not _allows(allowed, plan.after[name]):
            yield f"The report asks for {name}{allowed}."


def _allows(bounds: SpecifierSet, version: Version) -> bool:
    return SpecifierSet(",".join(str(part).partition("+")[0] for part in bounds)).contains(version, True)


def _agrees_with_compat(plan: _Plan) -> Iterator[str]:
    """Each release that it asks for exists for this Python, knows the chip, and suits the frameworks."""
    after = {name: Version(version.public) for name, version in plan.after.items()}
    for name, wanted in plan.moved.items():
        # The tables lack the builds on Google's own pages, and the releases since they were made.
        is_elsewhere = "-f" in plan.fix.options and not known.meeting(name, wanted.specifier)
        is_new = name in after and known.is_too_new(name, after[name])
        if known.table(name) and not (plan.options(wanted) or is_elsewhere or is_new):
            yield f"No release for this Python meets {wanted}."
        if name in after and chips.is_too_old(name, after[name], plan.context.generation):
            yield f"{wanted} is older than the chip."
    # Within a range, the installer itself looks for a release that suits the others.
    ranges = {name for name, wanted in plan.moved.items() if not matched.exact_pins(wanted.specifier)}
    for framework in (after.keys() - ranges) & set(companions.FRAMEWORKS):
        for rule in companions.bounds(framework, after[framework]):
            options = plan.options(plan.moved[rule.other]) if rule.other in plan.moved else []
            if options and not any(map(rule.accepts, options)):
                yield f"{rule}."
            if rule.other == "torch" and not options and framework in plan.moved and rule.broken(after):
                yield f"{rule}."
