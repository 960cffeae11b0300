"""The newest lock that still certifies."""

from collections.abc import Callable
from dataclasses import replace

from packaging.version import Version

from tpuenv._internal.build.stage import build, variant
from tpuenv._internal.certify import stage as certifying
from tpuenv._internal.certify.records import Records
from tpuenv._internal.compare.mixer import Mixer, Pinned
from tpuenv._internal.compare.sides import Held
from tpuenv._internal.compare.trials import Bisection, broken_checks
from tpuenv._internal.compat import rules
from tpuenv._internal.compat.releases import LIBTPUS
from tpuenv._internal.conda.interpreter import require_linux
from tpuenv._internal.engines import choice
from tpuenv._internal.index.wheels import Catalogue, Platform
from tpuenv._internal.lock import project_packages, requirements_from
from tpuenv._internal.lock import stage as locking
from tpuenv._internal.lock.lockfile import Lock
from tpuenv._internal.lock.start import Options
from tpuenv._internal.model import machine
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.model.project import Project
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import ui
from tpuenv.errors import FaultError, InputError

MAX_ROUNDS = 8
_UNCHANGED = "The lock is unchanged."


def _certifier(project: Project, store: Store) -> Callable[[Manifest], Certificate]:
    """Gives a function that builds and certifies a lock. Only passes are stored, as the rest are trials."""
    require_linux("Certifying")
    engine = choice.choose(None, project.os_path, store)
    no_tpu = False

    def certify(lock: Manifest) -> Certificate:
        # Once the variant is taken it stays, so that all trials are alike and the warning comes once.
        nonlocal no_tpu
        no_tpu = variant(lock, store, no_tpu).no_tpu
        image = build(lock, store, no_tpu=no_tpu, unpack=engine.name == "sandbox")
        found = certifying.certify(image, engine, store, project, tpu=machine.detect())
        if found.level != "failed":
            Records().save(found)
        return found

    return certify


def upgrade(project: Project, target: Target, store: Store, options: Options) -> tuple[Lock, list[Held]]:
    """Locks until the result certifies. After each failure, the pin at fault is held where it was."""
    certify = _certifier(project, store)
    working, target = project.find_lock(target), requirements_from.followed(project, target)
    held: list[Held] = []
    for _ in range(MAX_ROUNDS):
        # No package has a release 0, so that bound keeps out one that the working lock didn't have.
        hold = tuple(f"{one.name}=={one.version or 0}" for one in held)
        lock = locking.make(project, target, store, replace(options, hold=hold))
        if (
            found := certify(project_packages.added(lock.manifest, target, project.folder, store))
        ).level != "failed":
            return lock, [*held, *_by_rules(lock.manifest, store)]
        broken = broken_checks(found).replace("\n", "; ")
        if working is None or working.python != lock.manifest.python:
            message = f"The new set fails, and there is no earlier one to compare: {broken}"
            raise FaultError(message, _UNCHANGED)
        ui.say("The new set fails. Looking for the pin at fault.")
        try:
            mixer = Mixer(Pinned(working), Pinned(lock.manifest), store, found.predicate.no_tpu)
            verdict = Bisection(mixer, certify=certify).run()
        except (FaultError, InputError) as error:
            message = f"The new set fails ({broken}), and no pin is to blame. {error.message}"
            raise FaultError(message, _UNCHANGED) from None
        guilty = [x for x in verdict.culprits if x.name != "python" and x.before != x.after]
        if not (more := [x for x in guilty if x.name not in {one.name for one in held}]):
            break
        held += [Held(x.name, x.before, x.after, verdict.failure.partition("\n")[0]) for x in more]
    raise FaultError("No newer set was found that certifies.", f"{_UNCHANGED} Try --upgrade-package.")


def _by_rules(lock: Manifest, store: Store) -> list[Held]:
    """Lists the packages that a compatibility rule keeps from their newest release."""
    catalogue = Catalogue(store, Platform(lock.interpreter.version, lock.as_of))
    versions = {name: Version(version) for name, version in lock.versions.items()}
    found: dict[str, Held] = {}
    for rule in rules.of_environment(versions, catalogue.release):
        if rule.other in versions and rule.other not in (*LIBTPUS, "jaxlib"):
            newest = max((v for v in catalogue.wheels(rule.other) if not v.is_prerelease), default=None)
            if newest and not rule.accepts(newest):
                held = Held(rule.other, lock.versions[rule.other], str(newest), str(rule))
                found.setdefault(rule.other, held)
    return list(found.values())
