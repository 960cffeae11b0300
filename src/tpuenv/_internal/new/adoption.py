"""One attempt at a new target, in which a project's dependencies are changed until they can be locked."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import msgspec
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from tpuenv._internal.compat.families import JAX
from tpuenv._internal.compat.releases import STACK
from tpuenv._internal.context import project_files
from tpuenv._internal.debian import pinning
from tpuenv._internal.index.wheels import Catalogue
from tpuenv._internal.lock import pallas, requirements_from
from tpuenv._internal.lock import stage as locking
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.start import Options, Start, latest_catalogue
from tpuenv._internal.model import target
from tpuenv._internal.model.manifest import Wheel, filename
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import MAIN_INDEX, Target, TargetFile, parse_requirement
from tpuenv._internal.network.downloads import WORKERS, Store
from tpuenv._internal.new import availability, refusals
from tpuenv._internal.new.availability import loosened
from tpuenv._internal.new.refusals import Refused
from tpuenv._internal.requirements.declared import APT, UNNAMED, Dependencies, Line, Refusal, public
from tpuenv._internal.resolver import newest, resolver_errors
from tpuenv._internal.resolver.sources import Sources
from tpuenv._internal.resolver.steering import Contradiction
from tpuenv._internal.utils import parallel
from tpuenv.errors import FaultError, InputError, OutsideError, ResolutionError

MAX_ROUNDS = 40
_CHECKED_OF_A_LISTING = (*STACK, "flax", "optax", "orbax-checkpoint", "transformers")


@dataclass
class Adoption:
    """A new target in the making. Its dependencies are changed until they can be locked."""

    project: Project
    path: Path
    parent: Target
    settings: TargetFile
    """What the user chose outright."""
    declared: Dependencies
    nearest: bool
    """Whether a refused line is replaced by the nearest thing that works."""
    from_index: Collection[str] = ()
    """The packages that the user takes from the index, in place of the sources that the project names."""
    may_loosen: bool = True
    """Whether `nearest` also settles a conflict for which another Python may be the better way out."""
    sourceless: dict[str, Refusal] = field(default_factory=dict)
    """The packages whose path or address is left out, and which therefore must not be in the lock."""

    def __post_init__(self) -> None:
        self.changed: list[Refusal] = []
        self._released: list[Requirement] = []
        self._built: list[Wheel] = []
        self._may_hold_jax = True
        self._private: dict[str, str] = {}
        """The lines whose packages are on another index than the main one, each with its package."""
        self._instead = dict(self.settings.instead)
        self.declared.replace_lines(self._instead)
        if self.declared.nameless:
            raise Refused(self.declared.nameless, "Change the lines that name those folders.")

    @property
    def kept(self) -> dict[str, Version]:
        return {name: Version(version) for name, version in self.project.lock(self.parent).versions.items()}

    @property
    def _without(self) -> set[str]:
        return set(map(canonicalize_name, self.settings.without))

    def content(self) -> TargetFile:
        """Gives what the target's file would say, as the dependencies now stand."""
        declared, content, out = self.declared, self.settings, self._without
        wanted = [line.requirement for line in declared.lines if line.requirement.name not in out]
        if declared.is_complete and content.imports is None:
            # Such a list has hundreds of packages, and importing each would prove little.
            names = {requirement.name for requirement in (*wanted, *self.parent.requirements)} - out
            imports = tuple(name for name in _CHECKED_OF_A_LISTING if name in names)
            content = msgspec.structs.replace(content, imports=imports)
        content = msgspec.structs.replace(
            content, requirements=(*content.requirements, *self._pallas_lines())
        )
        if content.requirements_from:
            return msgspec.structs.replace(content, instead=dict(self._instead))
        moving = availability.released(wanted, self.parent, self.project.lock(self.parent))
        unbounded = [str(one) for one in (*moving, *self._released) if one.name not in out]
        # The index must not supply a package with the name of one of the project's own.
        own = declared.packages_for(content.python or declared.python or self.parent.python)
        without = (*content.without, *(package.name for package in own))
        requirements = (*unbounded, *content.requirements)
        content = msgspec.structs.replace(content, requirements=requirements, without=without)
        return requirements_from.expanded(content, declared, self.parent)

    def _pallas_lines(self) -> tuple[str, ...]:
        """Asks for the jax of torch_xla's kernels, if the project uses torch_xla and leaves jax open."""
        if not self._may_hold_jax:
            return ()
        lines = [line.requirement for line in self.declared.lines]
        lines += map(parse_requirement, self.settings.requirements)
        wanted = [one for one in lines if one.name not in self._without]
        return pallas.for_project(wanted, self._without, self.parent, self.kept)

    def draft(self) -> Target:
        """Gives the target as the dependencies now stand. Nothing is written."""
        content = self.content()
        if content.requirements_from:
            made = requirements_from.with_dependencies(self.path, content, self.declared, self.parent)
        else:
            made = target.merge(self.path, content, self.parent)
        refusals.refuse_secrets(made)
        return made

    def resolve(self, store: Store) -> Lock:
        """Makes the lock, and doesn't write it."""
        self._take_users_choices()
        self._drop_unknown_system_packages(store)
        self._settle(self.declared.refusals + self._examine(store))
        for _ in range(MAX_ROUNDS):
            made, options = self.draft(), Options(upgrade=True, pinned=tuple(self._built))
            try:
                found = locking.make(self.project, made, store, options)
            except ResolutionError as error:
                self._give_way(error, made)
                continue
            in_the_way = {name for one in found.behind for name in one.packages}
            is_released = self._release_jax(in_the_way) or self._release(in_the_way, made)
            if not (is_released or self._guard_sources(found)):
                return found
        raise FaultError(f"{MAX_ROUNDS} changes didn't make the requirements agree.", "Start from fewer.")

    def _guard_sources(self, found: Lock) -> bool:
        """Fails if a change has moved a package to the index. Says whether it has kept any more out."""
        refusals.refuse_strangers(self.sourceless, found.manifest)
        changed = {one.text: one for one in self.changed}
        private = {name: changed[text] for text, name in self._private.items() if text in changed}
        refusals.refuse_strangers(private, found.manifest, only_main=True)
        # Otherwise a later `lock` would take them from the index, once a new dependency asks for them.
        names = {name for name, one in self.sourceless.items() if one.text in changed}
        more = sorted(names - found.manifest.versions.keys() - set(self.settings.without))
        self._keep_out(more)
        return bool(more)

    def _keep_out(self, names: Sequence[str]) -> None:
        self.settings = msgspec.structs.replace(self.settings, without=(*self.settings.without, *names))

    def explain(self, found: Lock) -> None:
        """Notes what the user may not expect of the lock."""
        project_files.report_left_out(self.draft(), self.project.folder)
        versions, notes = found.manifest.versions, self.declared.notes
        for one in self.parent.requirements:
            has_moved = one.name in versions and not one.specifier.contains(versions[one.name], True)
            if has_moved and one.name not in STACK:
                notes.append(f"{self.parent.name}'s {one} gives way, since the project can't have it.")
        if self._pallas_lines():
            notes.append(f"jax is {versions['jax']}, which torch_xla's Pallas kernels need.")
        notes.extend(map(str, found.behind))

    def _take_users_choices(self) -> None:
        """Applies `--from-index` and `--without` to the lines with an address, so that it isn't fetched."""
        sourced: list[tuple[str, Line | Refusal, set[str]]] = []
        for refusal in self.declared.refusals:
            sourced.append((refusals.package_of(refusal.text), refusal, set()))
        for one in self.declared.lines:
            if one.requirement.url:
                sourced.append((availability.likely_name(one), one, one.requirement.extras))
        guarded = self.declared.no_fallback | self.declared.unasked
        freed = {name: MAIN_INDEX for name in self.from_index if name in guarded or "*" in guarded}
        self.settings = msgspec.structs.replace(
            self.settings, package_indexes=self.settings.package_indexes | freed
        )
        if (
            unknown := set(self.from_index)
            - {name for name, _, _ in sourced}
            - self.sourceless.keys()
            - freed.keys()
        ):
            raise InputError(f"No line takes {min(unknown)} from an address.", "Check --from-index.")
        self.sourceless = {name: one for name, one in self.sourceless.items() if name not in self.from_index}
        for name, line, extras in sourced:
            if name in self.from_index:
                plain = target.with_extras(name, extras)
                self._replace([Refusal(line.origin, line.text, "It is taken from the index.", plain)])
            elif name in self._without:
                self._replace([Refusal(line.origin, line.text, f"{name} is kept out.")])

    def _drop_unknown_system_packages(self, store: Store) -> None:
        """Drops the system packages that Debian lacks, since a Dockerfile may be for another system."""
        named, not_carried = self.declared.system_packages, self.declared.not_carried
        for name in pinning.unknown(store, list(named)) if named else ():
            not_carried.append(f"{named[name]}: the system package {name}, which Debian 12 lacks")
            self._instead[f"{APT} {name}"] = ""
        self.declared.replace_lines(self._instead)

    def _give_way(self, error: ResolutionError, made: Target) -> None:
        """Changes one thing that the error blames, so that the next round may succeed, or else fails."""
        if self._release_jax(error.packages):
            return
        if isinstance(error, Contradiction):
            if self._leave_out(error):
                return
        elif self._release(error.packages, made):
            return
        may_loosen = self.may_loosen or not resolver_errors.is_about_python(error.message)
        blamed = self._blamed(error) if self.nearest and may_loosen else []
        if not blamed:
            raise refusals.unresolved(error, self._named_in(error), self.nearest) from None
        self._settle(blamed)

    def settle_unchecked(self) -> None:
        """Does what can be done of `resolve` with no network, for `--no-lock`."""
        reason = "Its package's name is known only once it is built: write NAME @ ADDRESS, or drop --no-lock."
        self._take_users_choices()
        unnamed = [line for line in self.declared.lines if line.requirement.name == UNNAMED]
        refused = [*self.declared.refusals, *(Refusal(x.origin, x.text, reason) for x in unnamed)]
        self._settle(refused, can_check=False)
        if names := sorted(self.sourceless):
            self.declared.notes.append(f"These are kept out, since no index gave them: {', '.join(names)}.")
            self._keep_out(names)
        self.draft()

    def catalogue(self, store: Store) -> Catalogue:
        """Gives the indexes as they are today, or on the user's date."""
        latest = latest_catalogue(self.project, self.draft(), store, Options(upgrade=True))
        return latest.at(as_of=self.settings.as_of)

    def _examine(self, store: Store) -> list[Refusal]:
        """Moves the date as far as the lines need, reads each source, and finds what can't be had."""
        catalogue = self.catalogue(store)
        lines = [line for line in self.declared.lines if line.requirement.name not in self._without]
        lines = [line for line in lines if catalogue.platform.applying([line.requirement])]
        placed = {line.requirement.name for line in lines if line.requirement.url}
        listed = [line for line in lines if line.requirement.name not in placed]
        with_xla = any(requirement.name == "torch-xla" for requirement in self.draft().requirements)
        answers = parallel.each(lambda line: availability.refusal(line, catalogue, with_xla), listed, WORKERS)
        refused = [answer for answer in answers if answer]
        for line in listed:
            name = line.requirement.name
            if name not in STACK and catalogue.origins.listings(name)[0][0]:
                self._private[public(line.text)] = name
        if not self.settings.as_of:
            self._move_date(catalogue, [parse_requirement(x.instead) for x in refused if x.instead])
        builder = Start(self.project, self.draft(), store, Options(upgrade=True)).sources
        available = [line for line, answer in zip(listed, answers, strict=True) if not answer]
        refused += self._unbuildable(available, builder)
        return refused + self._unfetchable([x for x in lines if x.requirement.url], builder, catalogue)

    def _unfetchable(self, lines: Sequence[Line], builder: Sources, latest: Catalogue) -> list[Refusal]:
        """Fetches the lines with an address, and refuses those that fail. A bare address gets its name."""
        refused, unsafe = [], []
        for line in lines:
            address = line.requirement.url or ""
            try:
                self._built.append(builder.direct(address))
            except (FaultError, InputError, OutsideError) as error:
                refused.append(availability.unfetched(line, error, latest))
                # Only the address of a public wheel says which release of the index is the same thing.
                is_public_wheel = filename(address).endswith(".whl") and refusals.is_public(address)
                if not (refused[-1].instead and is_public_wheel):
                    unsafe.append(refused[-1])
                continue
            if line.requirement.name == UNNAMED:
                line.requirement.name = self._built[-1].name
                self._instead[public(line.text)] = str(line.requirement)
        # Left out, such a name could still come in from the index, as another package's dependency.
        if unsafe and self.nearest:
            raise Refused(unsafe, "Fix each address or login, or name it with --from-index or --without.")
        return refused

    def _move_date(self, catalogue: Catalogue, suggested: Sequence[Requirement]) -> None:
        made, before = self.draft(), self.project.lock(self.parent).as_of
        names = {one.name for one in suggested}
        others = [one for one in made.requirements if one.name not in names]
        fixed = replace(made, requirements=(*others, *suggested))
        day, last = newest.needed_day(fixed, catalogue, self.kept, before)
        if day > before:
            self.declared.notes.append(f"The date moves from {before} to {day}, for {last}.")
            # A target that follows the project has no date, so that `lock` can move it again.
            if not made.follows:
                self.settings = msgspec.structs.replace(self.settings, as_of=day)

    def _unbuildable(self, lines: Sequence[Line], builder: Sources) -> Iterator[Refusal]:
        """Builds the lines that have only an sdist. A resolver would meet them one by one, which is slow."""
        for line in lines:
            name, bounds = line.requirement.name, line.requirement.specifier
            versions = sorted(bounds.filter(builder.catalogue.sdists(name)))
            if versions and not builder.catalogue.matching(name, bounds):
                try:
                    self._built.append(builder.pin(name, versions[-1]))
                except FaultError as error:
                    yield Refusal(line.origin, line.text, availability.reason_of(error))

    def _settle(self, refused: Sequence[Refusal], can_check: bool = True) -> None:
        """Takes what each refusal suggests in place of its line, or fails if the user didn't allow that."""
        if refused and not self.nearest:
            raise Refused(refused, "Change those lines, or add --nearest to take what is suggested.")
        self.sourceless = self.sourceless | refusals.left_out(refused, can_check)
        self._replace(refused)
        if not (self.declared.lines or all(one.instead for one in refused)):
            raise Refused(refused, "Change those lines: without them, nothing that was asked for is left.")

    def _replace(self, refused: Sequence[Refusal]) -> None:
        self.changed += refused
        self._instead |= {one.text: one.instead for one in refused}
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
        self._keep_out([rule.other])
        return True

    def _release_jax(self, packages: Collection[str]) -> bool:
        """Drops our own `torch_xla[pallas]` if its jax is among these packages, and says whether it did."""
        is_in_the_way = bool(self._pallas_lines()) and not JAX.isdisjoint(packages)
        if is_in_the_way:
            self._may_hold_jax = False
            self.declared.notes.append("torch_xla's Pallas kernels won't run: the project needs another jax.")
        return is_in_the_way

    def _release(self, packages: Collection[str], made: Target) -> bool:
        """Drops the parent's bounds on these packages, and says whether there were any."""
        own = [line.requirement for line in self.declared.lines]
        inherited = [r for r in self.parent.requirements if r in made.requirements and r not in own]
        blamed = [r for r in inherited if r.specifier and r.name in packages and not made.follows]
        # The TPU stack moves only when nothing else can.
        outside_stack = [r for r in blamed if r.name not in STACK]
        self._released += [Requirement(loosened(one)) for one in outside_stack or blamed]
        return bool(blamed)

    def _named_in(self, error: ResolutionError) -> list[Line]:
        lines = [*self.declared.lines, *self.declared.constraints]
        return [line for line in lines if line.requirement.name in error.packages]

    def _blamed(self, error: ResolutionError) -> list[Refusal]:
        """Chooses the lines to loosen, the TPU stack's last. Only a machine's list may lose a line."""

        def unbounded(lines: list[Line]) -> list[Refusal]:
            bounded = [line for line in lines if line.requirement.specifier]
            return [Refusal(x.origin, x.text, error.reason, loosened(x.requirement)) for x in bounded]

        lines = [line for line in self._named_in(error) if not line.requirement.url]
        others = [line for line in lines if line.requirement.name not in STACK]
        if found := unbounded(others):
            return found
        if others and self.declared.is_listing:
            return [Refusal(others[0].origin, others[0].text, error.reason)]
        return unbounded(lines)
