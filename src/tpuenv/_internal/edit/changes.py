"""Choosing the line or the list that an `add` or a `remove` is about, and editing it in a draft."""

import difflib
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tpuenv._internal.edit.draft import Draft, real
from tpuenv._internal.edit.lists import Editable, Item
from tpuenv._internal.edit.text_lists import RequirementsFile
from tpuenv._internal.model import markers
from tpuenv._internal.model.target import Target, parse_requirement, with_extras
from tpuenv.errors import InputError

_NAME = re.compile(r"[\w.-]+")


@dataclass(frozen=True)
class Edit:
    """One line that was added, replaced or removed."""

    name: str
    path: Path
    before: str | None
    after: str | None


class Editor:
    """`file` and `extra` narrow the lists down to those that the user means. `target` is read whole."""

    def __init__(self, draft: Draft, target: Target, root: Path, file: Path | None, extra: str) -> None:
        self._draft, self._target, self._root = draft, target, real(root)
        self._file, self._extra = file and real(file), canonicalize_name(extra)
        self._lists = [one for one in draft.lists if self._is_meant(one)]
        if not self._lists:
            known = ", ".join(dict.fromkeys(map(self._flags, draft.lists)))
            asked = (f" --file {self._short(file)}" if file else "") + (f" --extra {extra}" if extra else "")
            raise InputError(f"{target.name} has no list that can be edited at{asked}.", f"It has: {known}.")

    def _is_meant(self, place: Editable) -> bool:
        if not (self._file or self._extra):
            return True
        return self._file in (None, place.path) and place.extra == self._extra

    def _short(self, path: Path | str) -> str:
        return os.path.relpath(path, self._root)

    def _flags(self, place: Editable) -> str:
        return f"--file {self._short(place.path)}" + (f" --extra {place.extra}" if place.extra else "")

    def add(self, line: str) -> Edit:
        wanted = parse_requirement(line)
        name = wanted.name
        self._check_wanted(name)
        holders = self._draft.holders(name)
        if not (self._file or self._extra):
            self._refuse_fixed_lines(name, len(holders))
        holders = [(place, item) for place, item in holders if place in self._lists]
        same = [(place, item) for place, item in holders if item.requirement.marker == wanted.marker]
        # A line for another Python or system is none of this target's business.
        applying = [(place, item) for place, item in holders if self._applies(item.requirement)]
        holders = (same if wanted.marker else []) or (applying if self._applies(wanted) else [])
        if len(holders) > 1:
            raise self._ambiguous(f"{name} is asked for in {len(holders)} lines", [x for x, _ in holders])
        if holders:
            return self._replace(*holders[0], line)
        place = self._home()
        if place == self._draft.own_list:
            # The target's own line takes the place of its parent's, whose extras would be lost.
            inherited = (one for one in self._target.requirements if one.name == name and not one.marker)
            line = _completed(line, next(inherited, wanted))
        self._set(place, place.append(self._draft.text(place.path), line))
        return Edit(name, place.path, None, line)

    def _set(self, place: Editable, text: str) -> None:
        if isinstance(place, RequirementsFile):
            place.check(self._draft.text(place.path))
        self._draft.set_text(place.path, text)

    def _check_wanted(self, name: str) -> None:
        path = self._short(self._target.path)
        if name in (parse_requirement(one).name for one in self._draft.own.without):
            raise InputError(f"{name} is under `without` in {path}.", "Take it out of there first.")
        if any(package.name == name for package in self._target.packages):
            raise InputError(
                f"{name} is the project's own package.", f"Its extras go under `extras` in {path}."
            )

    def _applies(self, requirement: Requirement) -> bool:
        environment = markers.environment(f"{self._target.python}.99") | {"extra": ""}
        return requirement.marker is None or requirement.marker.evaluate(environment)

    def _replace(self, place: Editable, item: Item, line: str) -> Edit:
        line = _completed(line, item.requirement)
        self._set(place, place.replace(self._draft.text(place.path), item, line))
        return Edit(item.requirement.name, place.path, item.text, line)

    def _home(self) -> Editable:
        """Chooses the list for a package that is new."""
        draft, own = self._draft, self._draft.own_list
        if self._lists == [own] and (self._file or not draft.own.requirements_from):
            return own
        first = {x.path: x for x in reversed(self._lists) if x.extra == self._extra and x != own}
        read = [place for _, place in sorted(first.items()) if draft.is_read(place)]
        # A file that the target names comes before those that it leads to.
        named = [real(self._root / name) for name in draft.own.requirements_from]
        direct = [one for one in read if one.path in named or (one.path.parent in named and _is_toml(one))]
        included = set() if direct else draft.included()
        found = direct or [one for one in read if one.path not in included] or read
        if len(found) > 1:
            raise self._ambiguous(f"{self._target.name} takes requirements from {len(found)} files", found)
        if found:
            return found[0]
        if self._extra:
            raise InputError(
                f"{self._target.name} doesn't take the extra or group {self._extra}.",
                f"Put it under `extras` in {self._short(own.path)}.",
            )
        source = self._short(self._file) if self._file else ", ".join(draft.own.requirements_from)
        raise InputError(
            f"{source} has no list of {self._target.name}'s requirements that tpuenv can edit exactly.",
            f"Edit it and run `tpuenv lock {self._target.name}`, or add to the target: {self._flags(own)}.",
        )

    def _ambiguous(self, reason: str, places: Sequence[Editable]) -> InputError:
        choices = list(dict.fromkeys(map(self._flags, places)))
        if len(choices) == 1:
            return InputError(
                f"{reason} of {self._short(places[0].path)}.", "Keep one, or edit them by hand."
            )
        return InputError(f"{reason}.", f"Say which: {', or '.join(choices)}.")

    def _refuse_fixed_lines(self, name: str, editable: int) -> None:
        """Fails if more lines than the `editable` ones ask for the package."""
        origins = [origin for asked, origin in self._draft.asked() if asked == name]
        if len(origins) <= editable:
            return
        paths = {str(place.path) for place, _ in self._draft.holders(name)}
        fixed = [x for x in origins if str(real(re.sub(r":\d+$", "", x))) not in paths] or origins
        raise InputError(
            f"{name} is asked for in {self._short(fixed[0])}, which tpuenv can't edit exactly.",
            f"Edit it there, and run `tpuenv lock {self._target.name}`.",
        )

    def remove(self, text: str) -> list[Edit]:
        name, draft = parse_requirement(text).name, self._draft
        edits: list[Edit] = []
        while holders := [(place, item) for place, item in draft.holders(name) if place in self._lists]:
            place, item = holders[-1]
            self._set(place, draft.without(place, item))
            edits.insert(0, Edit(name, place.path, item.text, None))
        if not (self._file or self._extra):
            self._refuse_fixed_lines(name, 0)
        if not edits:
            raise self._not_asked_for(name)
        return edits

    def _not_asked_for(self, name: str) -> InputError:
        target, counts = self._target, self._draft.counts()
        if elsewhere := [place for place, _ in self._draft.holders(name)]:
            return InputError(f"{name} is not in that list.", f"It is at {self._flags(elsewhere[0])}.")
        without = f'put it under `without` in {self._short(target.path)}, like without = ["{name}"]'
        if target.parent and name not in counts and any(one.name == name for one in target.requirements):
            reason = f"Only the parent, {target.parent.name}, asks for {name}."
            return InputError(reason, f"To keep it out of {target.name}, {without}.")
        near = difflib.get_close_matches(name, counts.keys() - {name}, 1)
        hint = f"Did you mean {near[0]}?" if near else f"If another package brings it in, {without}."
        return InputError(f"{target.name} doesn't ask for {name} in a list that can be edited.", hint)


def _is_toml(place: Editable) -> bool:
    return not isinstance(place, RequirementsFile)


def _completed(line: str, old: Requirement) -> str:
    """Gives the line the extras and the marker of the one that it replaces, unless it has its own."""
    new = parse_requirement(line)
    name = _NAME.match(line)
    assert name
    rest = line[name.end() :]
    if not rest.lstrip().startswith("["):
        line = with_extras(name[0], old.extras) + rest
    if old.marker and not new.marker:
        line += f"{' ' if new.url else ''}; {old.marker}"
    return line
