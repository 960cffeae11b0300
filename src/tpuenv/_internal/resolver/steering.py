"""Steering a resolver by the compatibility rules.

The resolver answers; every rule that the answer breaks becomes a constraint, and it is asked again. Where
a release's rules can't be met, that release is ruled out and the next one is tried.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tpuenv._internal.compat import releases, rules
from tpuenv._internal.compat.families import framework_of
from tpuenv._internal.compat.releases import FRAMEWORKS, LIBTPU, LIBTPUS
from tpuenv._internal.compat.rules import Rule
from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.resolver.resolver_errors import Unsolvable
from tpuenv._internal.resolver.resolvers import Resolution, Resolver
from tpuenv._internal.utils.ui import display
from tpuenv.errors import InputError, ResolutionError

MAX_ROUNDS = 60
FORCE_HINT = "`--force` writes the lock anyway."
ALWAYS = ("pip", "pytest")
"""Every image can install more, and can run its smoke suite."""


class Contradiction(ResolutionError):
    """A rule can't be met. `--force` overrides this, and nothing else."""

    rule: Rule | None = None


def shares_runtime(requirements: Iterable[Requirement]) -> bool:
    """Says whether the requirements bound libtpu itself, which sets one libtpu for both frameworks."""
    return any(one.specifier for one in requirements if one.name in LIBTPUS)


@dataclass
class Steering:
    requirements: Sequence[Requirement]
    resolver: Resolver
    catalogue: Catalogue
    prefer: Mapping[str, Version]
    workloads: Sequence[str] = ()
    constraints: Sequence[str] = ()
    only_matched_sets: bool = False
    """Whether to skip the rules about packages outside the TPU stack, as a plain installer would."""
    _rounds: int = field(default=0, init=False)

    def asked(self, package: str) -> SpecifierSet | None:
        """Gives the target's bounds on a package, or None if the target doesn't name it."""
        found = [str(r.specifier) for r in self.requirements if r.name == package]
        return SpecifierSet(",".join(found)) if found else None

    def with_pins(self, pins: Mapping[str, Version]) -> "Steering":
        exact = [f"{name}=={version}" for name, version in pins.items()]
        return replace(self, constraints=[*self.constraints, *exact])

    def resolve_without_rules(self) -> Resolution:
        """Asks the resolver only once, and so finds out quickly if nothing meets the requirements."""
        return self._resolve((), ())

    def solve(self, hold: Mapping[str, Version]) -> Resolution:
        """Finds a set that breaks no rule. It has the `hold` versions, if there is such a set."""
        for need, refusal in self._workload_needs():
            if refusal:
                hint = f"Drop the check, or change the requirement. {FORCE_HINT}"
                raise Contradiction(f"{refusal}.", hint, packages=[need.name])
        ruled_out = tuple(self._ruled_out())
        for pins in self._ways_to_hold(hold):
            try:
                also_out = [line for line in self._ruled_out_by(pins) if line not in ruled_out]
            except Contradiction:
                continue
            try:
                return self._search((), (*ruled_out, *also_out, *pins))
            except (Contradiction, Unsolvable) as error:
                self._rounds = 0
                if isinstance(error, Contradiction) and error.rule and error.rule.allowed is None:
                    # Holding less of the stack won't take an unwanted package away.
                    break
        try:
            return self._search((), ruled_out)
        except Unsolvable:
            # We ask again without our constraints, so that the explanation is about the target alone.
            self._resolve_or_explain()
            self._rounds = 0
            return self._search((), ())

    def _ways_to_hold(self, hold: Mapping[str, Version]) -> list[tuple[str, ...]]:
        """Lists the pins to try: the whole stack, then only jax's side of it, then only torch's."""
        pins = {}
        for name, version in hold.items():
            if (self.asked(name) or SpecifierSet()).contains(version, prereleases=True):
                pins[name] = f"{name}=={version}"
        of_torch = tuple(pin for name, pin in pins.items() if framework_of(name) == "torch-xla")
        of_jax = tuple(pin for pin in pins.values() if pin not in of_torch)
        return [way for way in dict.fromkeys([tuple(pins.values()), of_jax, of_torch]) if way]

    def force(self) -> tuple[Resolution, list[str]]:
        """Resolves the target as it stands, meeting each rule that can still be met. Also lists the rest."""
        added: list[str] = []
        constraints: list[str] = []
        tried: set[Rule] = set()
        found = self._resolve_or_explain()
        while rule := next((rule for rule in self._unmet(found) if rule not in tried), None):
            tried.add(rule)
            if rule.allowed is not None and not self._clash(rule):
                more = [f"{rule.package}=={rule.version}", rule.wanted]
                extra = [rule.other] if rule.required else []
                try:
                    found = self._resolve([*added, *extra], [*constraints, *more])
                except Unsolvable:
                    continue
                added, constraints = added + extra, constraints + more
        broken = [
            f"{rule}, and the lock has {display(rule.other)} {found.versions.get(rule.other, 'nowhere')}"
            for rule in self._unmet(found)
        ]
        return found, [*broken, *(refusal for _, refusal in self._workload_needs() if refusal)]

    def _workload_needs(self) -> Iterator[tuple[Requirement, str]]:
        """Gives each need of the listed workloads, with why the target rules it out, if it does."""
        for name in self.workloads:
            for need, why in rules.workloads()[name].items():
                asked, other = self.asked(need.name), display(need.name)
                both = asked & need.specifier if asked and need.specifier else None
                if both and not self.catalogue.matching(need.name, both):
                    needs = f"The check {name} needs {other}{need.specifier} ({why})"
                    yield need, f"{needs}, but the target asks for {other}{asked}"
                else:
                    yield need, ""

    def _resolve_or_explain(self) -> Resolution:
        """Resolves the target with no rule, and turns a failure into an error for the user."""
        try:
            return self.resolve_without_rules()
        except Unsolvable as error:
            platform = self.catalogue.platform
            hint = "Loosen one of them, or move the target's python or as-of."
            if unknown := sorted(name for name in error.unknown if self.asked(name) is not None):
                hint = f"Check the spelling of {', '.join(unknown)}, or add the index that has it."
            raise ResolutionError(
                f"Nothing meets the requirements on Python {platform.minor} as of {platform.as_of}:\n{error}",
                hint,
                packages=error.packages,
                reason=error.reason,
            ) from None

    def _search(self, added: tuple[str, ...], constraints: tuple[str, ...]) -> Resolution:
        """Resolves until no rule is broken. `added` are the packages that the rules have asked for so far."""
        found = self._resolve(added, constraints)
        first: Contradiction | None = None
        while unmet := self._unmet(found):
            package, version = unmet[0].package, unmet[0].version
            of_package = [rule for rule in unmet if rule.package == package]
            try:
                return self._meet(of_package, found, added, constraints)
            except Contradiction as error:
                first = first or error
            constraints += (f"{package}!={version}",)
            if self._rounds > MAX_ROUNDS:
                raise first
            try:
                found = self._resolve(added, constraints)
            except Unsolvable:
                raise first from None
            if package not in found.versions:
                raise first
        if extras := tuple(name for name in self._tpu_extras(found) if name not in found.versions):
            return self._search((*added, *extras), constraints)
        return found

    def _meet(
        self, unmet: list[Rule], found: Resolution, added: tuple[str, ...], constraints: tuple[str, ...]
    ) -> Resolution:
        """Resolves again with one release held, and with its `unmet` rules as constraints."""
        for rule in unmet:
            if reason := self._clash(rule):
                raise _contradiction(rule, reason)
            if rule.allowed is None:
                users = found.via.get(rule.other, ())
                who = ", ".join(users) or "the target"
                raise _contradiction(rule, f"{who} needs {display(rule.other)}", users)
        subject = f"{unmet[0].package}=={unmet[0].version}"
        try:
            return self._search(
                (*added, *(rule.other for rule in unmet if rule.required)),
                (*constraints, subject, *(rule.wanted for rule in unmet)),
            )
        except Unsolvable as error:
            named = next((rule for rule in unmet if rule.other in error.packages), unmet[0])
            reason = f"the other requirements don't allow that:\n{error}"
            refusal = _contradiction(named, reason, error.packages)
            refusal.reason = error.reason
            raise refusal from None

    def _clash(self, rule: Rule) -> str:
        """Says why the target or the index leaves no release that the rule accepts, if that is so."""
        asked = self.asked(rule.other)
        said = f"the target asks for {display(rule.other)}{asked}"
        if rule.allowed is None:
            # A libtpu that is asked for with no version stands for whichever one the framework needs.
            is_asked_for = bool(asked) if rule.other in LIBTPUS else asked is not None
            return said if is_asked_for else ""
        if rule.other == "libtpu-nightly":
            return said if asked and not rule.accepts(self._nightly()["libtpu-nightly"]) else ""
        if asked and not self.catalogue.matching(rule.other, asked & rule.allowed):
            return said
        if rule.required and not self.catalogue.matching(rule.other, rule.allowed):
            platform = self.catalogue.platform
            return f"the index has no such wheel for Python {platform.minor} as of {platform.as_of}"
        return ""

    def _ruled_out(self) -> Iterator[str]:
        """Gives constraints against the releases that the target contradicts outright.

        That spares the resolver a round for each of them.
        """
        for package in FRAMEWORKS:
            if (asked := self.asked(package)) is None:
                continue
            offered = self.catalogue.matching(package, asked)
            bad = {version: rule for version in offered if (rule := self._contradicted(package, version))}
            if len(bad) < len(offered):
                yield from (f"{package}!={version}" for version in bad)
            elif offered:
                rule = bad[offered[-1]]
                # A clash over libtpu isn't final, since torch_xla can get a copy of its own.
                if rule.other not in LIBTPUS:
                    raise _contradiction(rule, self._clash(rule))

    def _ruled_out_by(self, pins: Sequence[str]) -> Iterator[str]:
        """Does the same for the pins that are to be held, and fails if they leave a framework no release."""
        held = [pin for pin in map(Requirement, pins) if pin.name not in LIBTPUS]
        return replace(self, requirements=[*self.requirements, *held])._ruled_out()

    def _contradicted(self, package: str, version: Version) -> Rule | None:
        """Finds a rule of that release which the target's own bounds go against."""
        own = rules.of_release(package, version, releases.find)
        return next((rule for rule in own if self.asked(rule.other) and self._clash(rule)), None)

    def _unmet(self, found: Resolution) -> list[Rule]:
        versions = found.versions
        is_shared = shares_runtime(self.requirements) or rules.is_pallas_pair(versions)
        own = "jax" in versions and not is_shared
        return [
            rule
            for rule in rules.of_environment(versions, self.catalogue.release, own_runtime=own)
            if (rule.broken(versions) or (rule.required and rule.other not in versions))
            and (rule.other in releases.STACK or not self.only_matched_sets)
        ]

    def _tpu_extras(self, found: Resolution) -> Iterator[str]:
        """Names what `[tpu]` adds beside the runtime. jax's is always wanted, as a slice needs `requests`."""
        with_extra = {"jax"} | {r.name for r in self.requirements if "tpu" in r.extras}
        for package in FRAMEWORKS:
            if package in with_extra and package in found.versions:
                release = self.catalogue.release(package, found.versions[package])
                yield from (name for name in (release.tpu if release else ()) if name not in releases.STACK)

    def _nightly(self) -> dict[str, Version]:
        if not (asked := self.asked("libtpu-nightly")):
            return {}
        exact = [part.version for part in asked if part.operator == "==" and "*" not in part.version]
        if not exact:
            raise InputError(
                "libtpu-nightly is on no index, so it can only be asked for by its exact version.",
                "Drop it, and each framework gets the one that it was released with.",
            )
        return {"libtpu-nightly": Version(exact[0])}

    def _resolve(self, added: Sequence[str], constraints: Sequence[str]) -> Resolution:
        self._rounds += 1
        lines = []
        for requirement in map(copy.copy, self.requirements):
            if requirement.name in FRAMEWORKS:
                # jax's and torch_xla's `[tpu]` name different libtpus, and a resolver can take only one.
                requirement.extras = requirement.extras - {"tpu"}
            if rules.asks_for_pallas(requirement) and not requirement.url:
                # A resolver ignores an extra that a release lacks, so it could go back that far to keep jax.
                requirement.specifier &= f">={min(rules.with_pallas())}"
            # The rules choose a libtpu that has no bounds, and libtpu-nightly is on no index.
            is_any_libtpu = requirement.name == "libtpu" and not (requirement.specifier or requirement.url)
            if not is_any_libtpu and requirement.name != "libtpu-nightly":
                requirement.marker = None
                lines.append(str(requirement))
        lines += [str(need) for need, refusal in self._workload_needs() if not refusal]
        found = self._ask([*lines, *ALWAYS, *added], [*self.constraints, *constraints])
        return Resolution(found.versions | self._nightly(), found.via)

    def _ask(self, requirements: Sequence[str], constraints: Sequence[str]) -> Resolution:
        """Runs the resolver. The index is asked for libtpu only when an earlier pin of it can't stay."""
        libtpu, prefer = self.catalogue.origins.libtpu, self.prefer
        if not libtpu.is_asked:
            try:
                found = self.resolver(requirements, constraints, prefer)
                version = found.versions.get(LIBTPU)
                stays = version == prefer.get(LIBTPU) and version in self.catalogue.pinnable(LIBTPU)
                if version is None or stays:
                    return found
            except Unsolvable as error:
                if LIBTPU not in error.packages:
                    raise
            libtpu.ask_index()
        pinned = self.catalogue.pinnable(LIBTPU) if libtpu.is_refused else ()
        if not pinned:
            return self.resolver(requirements, constraints, prefer)
        # A release with a hash is worth more than a later one that would have none.
        found = self.resolver(requirements, constraints, {LIBTPU: max(pinned), **prefer})
        if (version := found.versions.get(LIBTPU)) and version not in pinned:
            # The rules also accept what a patch release patches, and a parent may have that for torch_xla.
            patched = [one for one in pinned if one.release[:3] == version.release[:3]]
            if patched:
                return self.resolver(requirements, constraints, {**prefer, LIBTPU: max(patched)})
        return found


def _contradiction(rule: Rule, reason: str, also_to_blame: Iterable[str] = ()) -> Contradiction:
    other = display(rule.other)
    if rule.instead:
        step = f"Use {rule.instead} in place of {other}."
        if rule.other not in LIBTPUS:
            step += f' `without = ["{other}"]` keeps it out.'
    elif rule.allowed is None:
        step = f"Give {other} a target of its own."
    else:
        step = f"Ask for {other}{rule.allowed}, or change {display(rule.package)}."
    # A reason of several lines ends with the resolver's own full stop.
    stop = "" if "\n" in reason else "."
    blamed = [rule.package, rule.other, *also_to_blame]
    found = Contradiction(f"{rule}, but {reason}{stop}", f"{step} {FORCE_HINT}", packages=blamed)
    found.rule = rule
    return found
