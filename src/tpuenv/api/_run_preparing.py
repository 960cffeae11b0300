"""The slow part of `run`: bring the lock up to date, and make the image and the engine ready."""

from contextlib import ExitStack, suppress

from tpuenv._internal.conda import interpreter
from tpuenv._internal.context import secrets
from tpuenv._internal.engines.mounts import WORK
from tpuenv._internal.engines.sandbox import Sandbox
from tpuenv._internal.lock import freshness, requirements_from
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.run import choice, live, stage
from tpuenv._internal.run.chosen import Ready
from tpuenv._internal.run.notices import Notices
from tpuenv._internal.run.request import Request
from tpuenv._internal.run.shortcut import Shortcut
from tpuenv._internal.utils import ui, watching
from tpuenv.api._call import Call
from tpuenv.errors import TpuenvError


def prepare(
    request: Request, call: Call, notices: Notices, shortcut: Shortcut | None, using_cache: ExitStack
) -> Ready:
    """If the job will run from the cache, `using_cache` is left holding that."""
    store = call.store(request.offline, request.find_links)
    if "/" in request.target:
        return _published(request, call, store, notices)
    lock, no_tpu = _current_lock(request, call, store, notices)
    if not request.dry_run:
        interpreter.require_linux("Building an image")
    using_cache.enter_context(store.cache.in_use())
    engine = stage.choose_engine(request, call.project.os_path, store, notices)
    earlier = len(notices.given)
    if request.dry_run and not request.require:
        chosen, image = choice.unbuilt(lock, no_tpu), None
    else:
        chosen, image = choice.built(
            request, lock, no_tpu, call.folder, store, notices, isinstance(engine, Sandbox)
        )
    if isinstance(engine, Sandbox):
        assert image
        ready = Ready(chosen, engine.unpacked(image))
        # Any other warning is about something wrong, which the next run must find and say again.
        if shortcut and call.warnings == notices.given:
            standing = notices.given[earlier:]
            if watch := _read_again(request, call, store, lock):
                shortcut.remember(watch, ready, standing)
        return ready
    if image and not request.dry_run:
        engine.load(image)
    # A long job in a container must not hold up pruning.
    using_cache.close()
    return Ready(chosen, engine)


def _published(request: Request, call: Call, store: Store, notices: Notices) -> Ready:
    from tpuenv._internal.publish import signing, verify

    signer = signing.to_trust(call.key(request.key), request.identity, request.issuer)
    image = verify.published(request.target, signer)
    chosen = choice.published(image)
    if not request.is_here:
        return Ready(chosen, None, image)
    engine = stage.choose_engine(request, call.project.os_path, store, notices)
    assert not isinstance(engine, Sandbox)
    return Ready(chosen, engine, image)


def _current_lock(request: Request, call: Call, store: Store, notices: Notices) -> tuple[Manifest, bool]:
    """Reads the target's lock, and renews it first if it is missing or stale and the user allows that."""
    target = call.project.target_of_image(request.target)
    may_lock = not (request.locked or request.dry_run)
    if not may_lock or call.project.find_lock(target):
        try:
            return _read(request, call, store, notices)
        except freshness.StaleLock:
            if not may_lock:
                raise
    # The resolvers take long to import, and a current lock doesn't need them.
    from tpuenv._internal.lock.stage import renew

    with store.cache.in_use():
        renew(call.project, target, store)
    return _read(request, call, store, notices)


def _read(request: Request, call: Call, store: Store, notices: Notices) -> tuple[Manifest, bool]:
    """Gives the lock with the project's own packages, and says whether the `-no-tpu` variant is wanted."""
    project = call.project
    target = project.target_of_image(request.target)
    if request.is_live and interpreter.can_run():
        followed = requirements_from.followed(project, target)
        has_code = any(package.code for package in followed.packages)
        if has_code and any(mount.target == WORK for mount in request.job().mounts):
            notices.say(f"Your package runs from its built wheel, since another folder is mounted as {WORK}.")
        elif has_code:
            lock = freshness.checked_lock(project, target)
            with store.cache.in_use():
                found = live.added(lock, followed, project.folder, store, notices)
            if found:
                call.checks.append(secrets.check_lock(found, target, project.folder, store.cache))
                return found, request.no_tpu or request.target.lower() == f"{lock.target}-no-tpu"
    return call.lock(request.target, request.no_tpu, store)


def _read_again(request: Request, call: Call, store: Store, used: Manifest) -> watching.Watch | None:
    """Learns which files the lock in use depends on. By now, reading them locks and builds nothing."""
    with suppress(TpuenvError), ui.directed_to(None) as warnings:
        with watching.watched() as watch:
            lock, _ = _read(request, call, store, Notices())
        if watch.is_complete and lock == used and not warnings:
            return watch
    return None
