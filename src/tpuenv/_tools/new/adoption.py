"""One attempt at a new target, in which a project's dependencies are changed until they can be locked."""

import datetime
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._formats.dependencies.declared import APT, UNNAMED, Dependencies, Line, Refusal, public
from tpuenv._ground.compat.releases import STACK
from tpuenv._ground.model import target
from tpuenv._ground.model.manifest import Wheel, filename
from tpuenv._ground.model.project import Project
from tpuenv._ground.model.target import Target, TargetFile, parse_requirement
from tpuenv._ground.store.downloads import WORKERS, Store
from tpuenv._ground.util import files, parallel
from tpuenv._stages.lock import asked, debian, following, own_code, wording
from tpuenv._stages.lock import stage as locking
from tpuenv._stages.lock.sources import Sources
from tpuenv._stages.lock.stage import Lock, Options
from tpuenv._stages.lock.steer import Contradiction
from tpuenv._stages.lock.wheels import Catalogue
from tpuenv._tools.new import fit, refusing
from tpuenv._tools.new.refusing import Refused
from tpuenv.errors import FaultError, InputError, OutsideError, ResolutionError

MAX_ROUNDS = 40
_CHECKED_OF_A_LISTING = (*STACK, "flax", "optax", "orbax-checkpoint", "transformers")


@dataclass
class Adoption:
    """A new target in the making. Its dependencies are changed until they can be locked."""

    project: Project
    name: str
    parent: Target
    settings: TargetFile
    """What the user chose outright."""
    declared: Dependencies
    nearest: bool
    """Takes the nearest thing that works in place of a refused line."""
    mended: list[Refusal] = field(default_factory=list)
    _released: list[Requirement] = field(default_factory=list)
    _built: list[Wheel] = field(default_factory=list)
    from_index: Collection[str] = ()
    """The packages that the user takes from the index, in place of the sources that the project names."""
    may_loosen: bool = True
    """Whether `nearest` also settles a conflict for which another Python may be the better way out."""
    _instead: dict[str, str] = field(default_factory=dict)

    @property
    def path(self) -> Path:
        return self.project.folder / "images" / f"{self.name}.toml"

    @property
    def kept(self) -> dict[str, Version]:
        return {name: Version(version) for name, version in self.project.lock(self.parent).versions.items()}

    def draft(self) -> Target:
        """Writes the target as the dependencies now stand."""
        declared, content = self.declared, msgspec.structs.replace(self.settings, extends=self.parent.name)
        out = set(map(canonicalize_name, content.without))
        wanted = [line.requirement for line in declared.lines if line.requirement.name not in out]
        if declared.is_complete:
            # Such a list has hundreds of packages, and importing each would prove little.
            names = {requirement.name for requirement in (*wanted, *self.parent.requirements)} - out
            imports = tuple(name for name in _CHECKED_OF_A_LISTING if name in names)
            content = msgspec.structs.replace(content, imports=imports)
        if content.requirements_from:
            content = msgspec.structs.replace(content, instead=self._instead)
            made = following.with_dependencies(self.path, content, declared, self.parent)
        else:
            moving = fit.released(wanted, self.parent, self.project.lock(self.parent))
            loosened = tuple(str(one) for one in (*moving, *self._released) if one.name not in out)
            # Nothing of the index's may stand in for a package of the project's own.
            without = (*content.without, *(package.name for package in declared.packages))
            content = msgspec.structs.replace(content, requirements=loosened, without=without)
            content = following.expanded(content, declared, self.parent)
            made = target.merge(self.path, content, self.parent)
        refusing.refuse_secrets(made)
        table = msgspec.to_builtins(content, builtin_types=(datetime.date,))
        is_set = {key: value for key, value in table.items() if value or (key, value) == ("imports", ())}
        files.write(self.path, tomli_w.dumps(is_set).encode())
        return made

    def lock(self, store: Store) -> Lock:
        return self.save(self.resolve(store))

    def resolve(self, store: Store) -> Lock:
        """Makes the lock, and doesn't write it."""
        self._take_users_choices()
        self._drop_unknown_system_packages(store)
        self._settle(self.declared.refusals + list(self._examine(store)))
        for _ in range(MAX_ROUNDS):
            made = self.draft()
            try:
                found = locking.make(
                    self.project, made, store, Options(upgrade=True, pinned=tuple(self._built))
                )
            except ResolutionError as error:
                self._give_way(error, made)
                continue
            if not self._release({name for one in found.behind for name in one.packages}, made):
                return found
        raise FaultError(f"{MAX_ROUNDS} changes didn't make the requirements agree.", "Start from fewer.")

    def save(self, found: Lock) -> Lock:
        made = self.draft()
        locking.write(self.project, made, found)
        own_code.report_left_out(made, self.project.folder)
        versions = found.manifest.versions
        for one in self.parent.requirements:
            has_moved = one.name in versions and not one.specifier.contains(versions[one.name], True)
            if has_moved and one.name not in STACK:
                self.declared.notes.append(
                    f"{self.parent.name}'s {one} gives way, since the project can't have it."
                )
        self.declared.notes += map(str, found.behind)
        return found

    def _take_users_choices(self) -> None:
        """Applies `--from-index` and `--without` to the lines with an address, so that it isn't fetched."""
        out = set(map(canonicalize_name, self.settings.without))
        sourced = {fit.likely_name(line): line for line in self.declared.lines if line.requirement.url}
        if unknown := set(self.from_index) - sourced.keys():
            raise InputError(f"No line takes {min(unknown)} from an address.", "Check --from-index.")
        for name, line in sourced.items():
            if name in self.from_index:
                plain = target.with_extras(name, line.requirement.extras)
                self._replace([Refusal(line.origin, line.text, "It is taken from the index.", plain)])
            elif name in out:
                self._replace([Refusal(line.origin, line.text, f"{name} is kept out.")])

    def _drop_unknown_system_packages(self, store: Store) -> None:
        """A Dockerfile may be for Ubuntu, or for another release of Debian."""
        named = self.declared.system_packages
        for name in debian.unknown(store, list(named)) if named else ():
            self.declared.not_carried.append(
                f"{named[name]}: the system package {name}, which Debian 12 lacks"
            )
            self._instead[f"{APT} {name}"] = ""
        self.declared.replace_lines(self._instead)

    def _give_way(self, error: ResolutionError, made: Target) -> None:
        """Changes one thing that the error blames, so that the next round may succeed. Or it fails."""
        if isinstance(error, Contradiction):
            if self._leave_out(error):
                return
        elif self._release(error.packages, made):
            return
        may_loosen = self.may_loosen or not wording.is_about_python(error.message)
        blamed = self._blamed(error) if self.nearest and may_loosen else []
        if not blamed:
            raise refusing.unresolved(error, self._named_in(error), self.nearest) from None
        self._settle(blamed)

    def write_unchecked(self) -> None:
        reason = "Its package's name is known only once it is built: write NAME @ ADDRESS, or drop --no-lock."
        self._take_users_choices()
        unnamed = [line for line in self.declared.lines if line.requirement.name == UNNAMED]
        self._settle([*self.declared.refusals, *(Refusal(x.origin, x.text, reason) for x in unnamed)])
        self.draft()

    def check_python(self) -> None:
        python = self.settings.python or self.declared.python or self.parent.python
        if not self.declared.suits(python):
            raise InputError(
                f"The project needs Python {self.declared.requires_python}, and the target has {python}.",
                "Give another with --python.",
            )

    def outlook(self, store: Store) -> Catalogue:
        """Gives the indexes as they are today, or on the user's date."""
        latest = locking.outlook(self.project, self.draft(), store, Options(upgrade=True))
        platform = replace(latest.platform, as_of=self.settings.as_of or latest.platform.as_of)
        return Catalogue(store, platform, origins=latest.origins)

    def _examine(self, store: Store) -> Iterator[Refusal]:
        """Moves the date as far as the lines need, reads each source, and finds what can't be had."""
        catalogue, out = self.outlook(store), set(map(canonicalize_name, self.settings.without))
        lines = [x for x in self.declared.lines if x.requirement.name not in out]
        lines = [line for line in lines if catalogue.platform.applying([line.requirement])]
        listed = [line for line in lines if not line.requirement.url]
        with_xla = any(requirement.name == "torch-xla" for requirement in self.draft().requirements)
        refusals = list(
            filter(None, parallel.each(lambda x: fit.refusal(x, catalogue, with_xla), listed, WORKERS))
        )
        yield from refusals
        if not self.settings.as_of:
            self._move_date(catalogue, [parse_requirement(x.instead) for x in refusals if x.instead])
        sources = locking.begin(self.project, self.draft(), store, Options(upgrade=True)).sources
        refused = {(one.origin, one.text) for one in refusals}
        yield from self._unbuildable([x for x in listed if (x.origin, x.text) not in refused], sources)
        unfetched = []
        for line in (line for line in lines if line.requirement.url):
            try:
                self._built.append(sources.direct(line.requirement.url or ""))
            except (FaultError, InputError, OutsideError) as error:
                refusal = fit.unfetched(line, error, catalogue)
                # Only a wheel's address says which release of the index is the same thing.
                if not (refusal.instead and filename(line.requirement.url or "").endswith(".whl")):
                    unfetched.append(refusal)
                yield refusal
                continue
            if line.requirement.name == UNNAMED:
                line.requirement.name = self._built[-1].name
                self._instead[public(line.text)] = str(line.requirement)
        # Left out, such a name could still come in from the index, as another package's dependency.
        if unfetched and self.nearest:
            raise Refused(unfetched, "Mend each address or login, or name it with --from-index or --without.")

    def _move_date(self, catalogue: Catalogue, suggested: Sequence[Requirement]) -> None:
        made, before = self.draft(), self.project.lock(self.parent).as_of
        names = {one.name for one in suggested}
        mended = replace(
            made, requirements=(*(x for x in made.requirements if x.name not in names), *suggested)
        )
        day, last = asked.needed_day(mended, catalogue, self.kept, before)
        if day > before:
            self.declared.notes.append(f"The date moves from {before} to {day}, for {last}.")
            # A target that follows the project has no date, so that `lock` can move it again.
            if not made.follows:
                self.settings = msgspec.structs.replace(self.settings, as_of=day)

    def _unbuildable(self, lines: Sequence[Line], sources: Sources) -> Iterator[Refusal]:
        """Builds the lines that have only an sdist. A resolver would meet them one by one, which is slow."""
        for line in lines:
            name, bounds = line.requirement.name, line.requirement.specifier
            versions = sorted(bounds.filter(sources.catalogue.sdists(name)))
            if versions and not sources.catalogue.matching(name, bounds):
                try:
                    self._built.append(sources.pin(name, versions[-1], frozenset()))
                except FaultError as error:
                    yield fit.unbuilt(line, error)

    def _settle(self, refusals: Sequence[Refusal]) -> None:
        """Takes what each refusal suggests in place of its line, or fails if the user didn't allow that."""
        if refusals and not self.nearest:
            raise Refused(refusals, "Change those lines, or add --nearest to take what is suggested.")
        self._replace(refusals)
        if not (self.declared.lines or all(one.instead for one in refusals)):
            raise Refused(refusals, "Change those lines: without them, nothing that was asked for is left.")

    def _replace(self, refusals: Sequence[Refusal]) -> None:
        self.mended += refusals
        self._instead |= {one.text: one.instead for one in refusals}
        self.declared.replace_lines(self._instead)

    def _leave_out(self, error: Contradiction) -> bool:
        """Keeps out a package that the stack can't live with, and says whether it did."""
        rule = error.rule
        if rule is None or rule.allowed is not None or rule.other in STACK:
            return False
        own = [line for line in self.declared.lines if line.requirement.name == rule.other]
        if not self.nearest or (own and not self.declared.is_listing):
            error.hint = f"Add --without {rule.other}, or --without {rule.package}."
            return False
        self._settle([Refusal(line.origin, line.text, f"{rule}.") for line in own])
        self.declared.notes.append(f"{rule.other} is left out: {rule}.")
        self.settings = msgspec.structs.replace(self.settings, without=(*self.settings.without, rule.other))
        return True

    def _release(self, packages: Collection[str], made: Target) -> bool:
        """Drops the parent's bounds on these packages, and says whether there were any."""
        own = [line.requirement for line in self.declared.lines]
        inherited = [r for r in self.parent.requirements if r in made.requirements and r not in own]
        blamed = [r for r in inherited if r.specifier and r.name in packages and not made.follows]
        # The TPU stack moves only when nothing else can.
        outside_stack = [r for r in blamed if r.name not in STACK]
        self._released += [Requirement(fit.loosened(one)) for one in outside_stack or blamed]
        return bool(blamed)

    def _named_in(self, error: ResolutionError) -> list[Line]:
        lines = [*self.declared.lines, *self.declared.constraints]
        return [line for line in lines if line.requirement.name in error.packages]

    def _blamed(self, error: ResolutionError) -> list[Refusal]:
        """Chooses the lines to change. The TPU stack's give way last, and only a machine's list loses any."""

        def unbounded(lines: list[Line]) -> list[Refusal]:
            bounded = [line for line in lines if line.requirement.specifier]
            return [Refusal(x.origin, x.text, error.reason, fit.loosened(x.requirement)) for x in bounded]

        lines = [line for line in self._named_in(error) if not line.requirement.url]
        others = [line for line in lines if line.requirement.name not in STACK]
        if found := unbounded(others):
            return found
        if others and self.declared.is_listing:
            return [Refusal(others[0].origin, others[0].text, error.reason)]
        return unbounded(lines)
