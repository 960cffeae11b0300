"""Which index each package comes from, and what the user is told when that changes.

The target's `[package-indexes]` decides first, and then the package's earlier pin. A name that has
neither belongs to the first private index with a file of that name which the main index lacks.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import InvalidVersion
from pypi_simple import DistributionPackage

from tpuenv._internal.compat.releases import LIBTPU, LIBTPUS, STACK
from tpuenv._internal.index import extra_indexes
from tpuenv._internal.index.extra_indexes import Extra, canonical, is_vendors
from tpuenv._internal.index.libtpu_files import LibtpuFiles
from tpuenv._internal.model.manifest import Pin, Wheel
from tpuenv._internal.model.target import MAIN_INDEX, Target
from tpuenv._internal.network.downloads import WORKERS, Store
from tpuenv._internal.network.settings import PYPI_FILES
from tpuenv._internal.utils import logins, parallel, ui
from tpuenv.errors import NotFoundError, UnreachableError

ANY = "*"
Listing = tuple[Extra | None, list[DistributionPackage]]
"""An index, with its files of one package. None stands for the main index."""


def is_from_main(pin: Pin) -> bool:
    return not pin.index and pin.url.startswith(f"{PYPI_FILES}/")


def remembered(wheels: Iterable[Wheel]) -> dict[str, Pin]:
    """Gives the pin that says where each package came from, build tools included.

    A later wheel wins, except that a name which was private in any of the locks stays so.
    """
    found: dict[str, Pin] = {}
    for wheel in wheels:
        for one in (*(wheel.source.tools if wheel.source else ()), wheel):
            pin = one.download
            if one.asked or one.name == "libtpu-nightly":
                found.pop(one.name, None)
            elif one.name not in found or is_from_main(found[one.name]) or not is_from_main(pin):
                found[one.name] = pin
    return found


def has_file(listed: Iterable[DistributionPackage], pin: Pin) -> bool:
    """Says whether an index lists the pinned file. If it gives no hashes, the file's name decides."""
    return any(
        file.filename == pin.filename and file.digests.get("sha256", pin.sha256) == pin.sha256
        for file in listed
    )


class Origins:
    def __init__(
        self,
        store: Store,
        target: Target | None = None,
        earlier: Sequence[Wheel] = (),
        wanted: Sequence[Requirement] = (),
        upgrading: Collection[str] = (),
        has_new_indexes: bool = False,
    ) -> None:
        """`upgrading` are the packages that may leave an index which the target no longer names.

        With `has_new_indexes`, the earlier pins were chosen before the target named the indexes that it does.
        """
        self.store, self.wanted, self.upgrading = store, wanted, upgrading
        self.earlier = remembered(earlier)
        self.libtpu = LibtpuFiles(store, (pin for pin in earlier if pin.name == LIBTPU and is_from_main(pin)))
        self.extras = list(extra_indexes.reachable(target, store)) if target else []
        """The indexes that are searched for any name."""
        self.named = set(map(canonical, (*target.extra_indexes, *target.find_links) if target else ()))
        """The address of each of the target's extra indexes and pages, even of one that gave no answer."""
        self.chosen = {name: self._at(url) for name, url in target.package_indexes.items()} if target else {}
        """What `[package-indexes]` says."""
        inherited = (
            (*target.parent.extra_indexes, *target.parent.find_links) if target and target.parent else ()
        )
        self._new = self.named - set(map(canonical, inherited)) if has_new_indexes else set()
        self._no_fallback = target.no_fallback if target else ()
        self._decided: dict[str, list[Listing]] = {}

    def _at(self, address: str) -> Extra | None:
        if address == MAIN_INDEX:
            return None
        known = {canonical(extra.url): extra for extra in self.extras}
        return known.get(canonical(address)) or Extra(canonical(address), logins.split(address)[1])

    @property
    def others(self) -> list[Extra]:
        """Every index but the main one."""
        found = {extra.url: extra for extra in (*self.chosen.values(), *self.extras) if extra}
        return list(found.values())

    def listings(self, package: str) -> list[Listing]:
        """Gives the only files that the package may be chosen from."""
        if package not in self._decided:
            self._decided[package] = self._without_fallback(package, self._decide(package))
        return self._decided[package]

    def is_on_main_alone(self, package: str) -> bool:
        return all(extra is None for extra, _ in self.listings(package))

    def _without_fallback(self, package: str, found: list[Listing]) -> list[Listing]:
        """Withholds the main index's files of a package that the project doesn't take from there."""
        is_new = package not in self.earlier and package not in STACK
        is_guarded = package in self._no_fallback or (is_new and ANY in self._no_fallback)
        if not is_guarded or package in self.chosen or found[0][0] is not None:
            return found
        # An index that lists the main one's files is a mirror, so the project gets those too.
        if any(extra.files(self.store, package) for extra in self.extras):
            return found
        private = [extra for extra in self.extras if not is_vendors(extra.url)]
        if private and ANY in self._no_fallback:
            # With no files in place of an error, the resolver can try a release that doesn't need it.
            return [(private[-1], [])]
        raise NotFoundError(
            f"The project doesn't take {package} from the main index, and no source of the target has it.",
            "Check the project's index and its login, or ask for the package with its source. If you mean "
            f'the main index\'s, write {package} = "{MAIN_INDEX}" under [package-indexes] in the target, or '
            f"give `new` --from-index {package}.",
        )

    def _decide(self, package: str) -> list[Listing]:
        if package in self.chosen:
            return [self._only(self.chosen[package], package)]
        pin = self.earlier.get(package)
        if pin is None:
            return self._first_choice(package)
        if is_from_main(pin):
            if self._lacks_wanted_release(package, None):
                return self._first_choice(package)
            new = [extra for extra in self.extras if canonical(extra.url) in self._new]
            if any(self._has_another(extra, package) for extra in new):
                return self._first_choice(package)
            return [self._only(None, package)]
        extra = self._index_of(package, pin)
        if extra is None:
            return self._without_its_index(package, pin)
        if is_vendors(extra.url) and self._lacks_wanted_release(package, extra):
            return self._first_choice(package)
        listed = extra.files(self.store, package)
        # Some indexes serve PyPI's package in place of one that they no longer have.
        if not (has_file(listed, pin) or self._has_own_file(package, listed)):
            raise _gone(package, extra.url)
        return [(extra, listed)]

    def _files(self, extra: Extra | None, package: str) -> list[DistributionPackage]:
        if extra:
            return extra.files(self.store, package)
        return self.libtpu.files if package == LIBTPU else self.store.index.files(package)

    def _only(self, extra: Extra | None, package: str) -> Listing:
        listed = self._files(extra, package)
        if extra and not listed:
            raise _gone(package, extra.url)
        return extra, listed

    def _first_choice(self, package: str) -> list[Listing]:
        """Gives a private package its one index. Any other has the main index and the vendors'."""
        of_vendors: list[Listing] = []
        for extra in self.extras:
            listed = extra.files(self.store, package)
            if not self._has_own_file(package, listed):
                continue
            if not is_vendors(extra.url):
                return [(extra, listed)]
            of_vendors.append((extra, listed))
        return [self._only(None, package), *of_vendors]

    def _has_own_file(self, package: str, listed: Sequence[DistributionPackage]) -> bool:
        """Says whether an index has a file that the main one lacks. Otherwise it is only a mirror."""
        if not listed:
            return False
        if package == LIBTPU:
            self.libtpu.ask_index()
        public = {file.digests.get("sha256") for file in self._files(None, package)} - {None}
        return any(
            file.digests.get("sha256") not in public and not file.url.startswith(f"{PYPI_FILES}/")
            for file in listed
        )

    def _lacks_wanted_release(self, package: str, extra: Extra | None) -> bool:
        """Says whether the target has changed to a release that a public index lacks, like `2.8.0+cpu`."""
        bounds = SpecifierSet(",".join(str(one.specifier) for one in self.wanted if one.name == package))
        if bounds.contains(self.earlier[package].version, prereleases=True):
            return False
        for file in self._files(extra, package):
            with suppress(InvalidVersion):
                if file.version and bounds.contains(file.version, prereleases=True):
                    return False
        return True

    def _index_of(self, package: str, pin: Pin) -> Extra | None:
        if pin.index:
            return next((extra for extra in self.extras if canonical(extra.url) == pin.index), None)
        # Older locks name no index, so it is the one with the file, or the one on the file's host.
        for extra in self.extras:
            if has_file(extra.files(self.store, package), pin):
                return extra
        on_its_host = [extra for extra in self.extras if urlsplit(extra.url)[:2] == urlsplit(pin.url)[:2]]
        return on_its_host[0] if len(on_its_host) == 1 else None

    def _without_its_index(self, package: str, pin: Pin) -> list[Listing]:
        """Decides for a pin whose index gave no answer, or is no longer in the target."""
        found = self._first_choice(package)
        if any(has_file(listed, pin) for _, listed in found):
            return found
        where = pin.index or urlsplit(pin.url).netloc
        may_be_named = pin.index in self.named if pin.index else bool(self.named)
        if may_be_named:
            raise _gone(package, where)
        is_still_private = found[0][0] is not None
        if is_still_private or package in self.upgrading:
            return found
        raise NotFoundError(
            logins.redact(f"{package} came from {where}, which the target no longer names."),
            f"Name it again. If the main index's {package} is the one that you mean, lock with -P {package}.",
        )

    def passed_over(self, package: str) -> Extra | None:
        """Finds a private index with a package of this name, where an earlier pin kept the main one's."""
        if package in self.chosen or package not in self.earlier or not self.is_on_main_alone(package):
            return None
        for extra in self.extras:
            # The pin doesn't depend on that index, so its failure changes nothing.
            with suppress(UnreachableError):
                if self._has_another(extra, package):
                    return extra
        return None

    def _has_another(self, extra: Extra, package: str) -> bool:
        """Says whether a private index has a package of its own in place of the pinned one."""
        if is_vendors(extra.url):
            return False
        listed = extra.files(self.store, package)
        return not has_file(listed, self.earlier[package]) and self._has_own_file(package, listed)

    def limits(self, packages: Iterable[str]) -> Iterator[str]:
        """Explains which of these packages were looked for on one index alone, where there are more."""
        for package in sorted(self._decided.keys() & set(packages)):
            extra = self._decided[package][0][0]
            if extra or self.passed_over(package):
                where = logins.redact(extra.url) if extra else "the main index"
                yield f"{package} is taken only from {where}; [package-indexes] can name another."


def _gone(package: str, where: str) -> NotFoundError:
    return NotFoundError(
        logins.redact(f"{package} can't be had from {where}, and no other index stands in for it."),
        "Check that index and its login. To take it from elsewhere, write "
        f'{package} = "ADDRESS" or {package} = "{MAIN_INDEX}" under [package-indexes] in the target.',
    )


def _source(wheel: Wheel) -> str:
    """Names where the wheel came from. That is empty for a pin of an older lock, which names no index."""
    pin = wheel.download
    return wheel.asked or ("the main index" if is_from_main(pin) else pin.index)


def _warn(message: str) -> None:
    ui.warn(logins.redact(message))


def report_changes(before: Iterable[Wheel], after: Sequence[Wheel], origins: Origins) -> None:
    """Warns of each package whose source is not what the user may think."""
    earlier = {wheel.name: wheel for wheel in before if not wheel.member}
    for wheel in after:
        old = earlier.get(wheel.name)
        if old is None or wheel.asked or old.download.sha256 == wheel.download.sha256:
            continue
        if _source(old) != _source(wheel) and (_source(old) or is_from_main(wheel.download)):
            _warn(f"{wheel.name} now comes from {_source(wheel)}, and came from {_source(old) or old.url}")
        elif old.download.filename == wheel.download.filename:
            _warn(f"{wheel.download.filename} on {_source(wheel)} differs from the file that was pinned")

    names = [wheel.name for wheel in after if not wheel.asked]
    for name, extra in zip(names, parallel.each(origins.passed_over, names, WORKERS), strict=True):
        if extra:
            _warn(
                f"{name} stays with the main index, though {extra.url} has one of its own. "
                f'Choose under [package-indexes]: {name} = "{extra.url}", or {name} = "main"'
            )

    tools = [tool for wheel in after if wheel.source for tool in wheel.source.tools]
    used = {wheel.download.index for wheel in (*after, *tools)}
    for extra in origins.extras:
        if canonical(extra.url) not in used:
            _warn(f"no package comes from {extra.url}; if one should, check that address and its login")


def refuse_another_main_index(before: Iterable[Wheel], after: Sequence[Wheel], store: Store) -> None:
    """Refuses to replace a pin whose file the main index lacks.

    A lock doesn't name the machine's main index. If that was a private one, and now is PyPI, this is the
    only sign that a name has come to stand for a stranger's package.
    """
    now = {wheel.name: wheel.download for wheel in after if not wheel.asked}
    for wheel in before:
        old, new = wheel.download, now.get(wheel.name)
        # No private package is called libtpu, and the index may refuse to list it.
        if wheel.asked or wheel.name in LIBTPUS or new is None or new.sha256 == old.sha256:
            continue
        if is_from_main(old) and is_from_main(new) and not has_file(store.index.files(wheel.name), old):
            raise NotFoundError(
                f"The main index lacks the pinned {old.filename}, so its {wheel.name} may be another's.",
                f"Check pip's index-url. To take its {new.filename}, lock with -P {wheel.name}.",
            )
