"""The search for the changes that break an environment. Each trial's result is kept until it ends."""

import os
from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from tpuenv._internal.certify.stage import certify_installed
from tpuenv._internal.compare import sides
from tpuenv._internal.compare.mixer import Mixer
from tpuenv._internal.compare.sides import Change, Verdict
from tpuenv._internal.engines.base import ON_CPU
from tpuenv._internal.install import stage as install
from tpuenv._internal.model import machine
from tpuenv._internal.model.certificate import Certificate
from tpuenv._internal.model.manifest import Manifest
from tpuenv._internal.prefix import record, suite
from tpuenv._internal.utils import files, process, ui
from tpuenv.errors import FaultError, InputError, NotStartedError

DEFAULT_TIMEOUT = 600
_NOT_FOUND = 127


class Bisection:
    def __init__(
        self,
        mixer: Mixer,
        command: Sequence[str] = (),
        timeout: int | None = None,
        certify: Callable[[Manifest], Certificate] | None = None,
    ) -> None:
        """With no command, the smoke suite decides, and `timeout` is for each of its checks.

        A trial is a prefix on this machine, unless `certify` is given to try it as an image.
        """
        self._certify = certify
        self._mixer, self._store, self._command, self._timeout = mixer, mixer.store, command, timeout
        question = [
            mixer.good.digest,
            mixer.bad.digest,
            [[(x.name, x.version, x.text) for x in side] for side in (mixer.good_patches, mixer.bad_patches)],
            command,
            timeout,
            os.path.abspath(self._store.project_folder),
        ]
        self._key = files.digest(files.canonical(question))
        self._journal = self._store.cache.path("trials", self._key)
        self._failures = self._store.cache.read_record("trials", self._key, dict[str, str]) or {}
        """How each trial failed, by the changes that it applied. A pass has an empty text."""
        if self._failures:
            ui.say(f"Resuming after {ui.count(len(self._failures), 'trial')}")

    def forget(self) -> None:
        self._failures.clear()

    def run(self) -> Verdict:
        mixer = self._mixer
        if not mixer.changes:
            raise InputError("The two have the same packages.", "`tpuenv diff` shows what else differs.")
        ui.say(f"{ui.count(len(mixer.changes), 'change')}: {', '.join(mixer.changes)}")
        if failure := self._failure(()):
            self._journal.unlink()
            raise FaultError(f"The good side fails too:\n{failure}", "Start from one that works.")
        if not self._failure(mixer.changes):
            self._journal.unlink()
            raise FaultError("The bad side passes.", "Give a command that shows the fault, after --.")
        found = culprits(mixer.changes, lambda applied: bool(self._failure(applied)))
        failure, applied = self._failure(found), mixer.closure(found)
        self._journal.unlink()
        versions = self._versions(applied)
        moved = sides.changes(sides.Side(self._versions(())), sides.Side(versions))
        guilty = [change for change in moved if mixer.group(change.name) in found]
        # A culprit may differ only in its bytes, such as by another commit, and so not be listed yet.
        unlisted = set(found) - {mixer.group(change.name) for change in guilty}
        guilty += [Change(name, versions.get(name), versions.get(name)) for name in sorted(unlisted)]
        needed = [change for change in moved if change not in guilty]
        return Verdict(guilty, needed, failure, len(self._failures))

    def _versions(self, applied: Collection[str]) -> dict[str, str]:
        found = sides.of_lock(self._mixer.mix(applied)).versions
        for patch in self._mixer.patches(applied):
            found[patch.name] = f"{patch.version or ''} {patch.text}".strip()
        return {name: version for name, version in found.items() if version}

    def _failure(self, changes: Sequence[str]) -> str:
        """Says how the environment with these changes fails. The text is empty if it passes."""
        applied = self._mixer.closure(changes)
        if (key := " ".join(sorted(applied))) not in self._failures:
            self._failures[key] = self._try(applied)
            self._store.cache.write_record("trials", self._key, self._failures)
            what = ", ".join(sorted(applied)) if 0 < len(applied) < 6 else ui.count(len(applied), "change")
            result = "fails" if self._failures[key] else "passes"
            ui.say(f"Trial {len(self._failures)}, with {what}: {result}")
        return self._failures[key]

    def _try(self, applied: frozenset[str]) -> str:
        if self._certify:
            return broken_checks(self._certify(self._mixer.mix(applied)))
        with self._store.cache.scratch() as scratch:
            name = install.lay_down(self._mixer.mix(applied), scratch / "env", self._store)
            if patches := self._mixer.patches(applied):
                for patch in patches:
                    patch.apply(scratch / "env")
                # The smoke suite is run only on files that the record vouches for.
                record.write(scratch / "env", name, scratch / "env")
            return self._try_prefix(scratch / "env")

    def _try_prefix(self, prefix: Path) -> str:
        tpu = machine.detect()
        if not self._command:
            return broken_checks(certify_installed(prefix, tpu=tpu, deadline=self._timeout, quiet=True))
        seconds = self._timeout or DEFAULT_TIMEOUT
        isolation = process.without_network() if self._store.settings.index_only else []
        env = suite.environment(prefix, {} if tpu else ON_CPU)
        folder = str(self._store.project_folder)
        try:
            status, output = process.with_deadline([*isolation, *self._command], env, seconds, folder)
        except NotStartedError as error:
            status, output = _NOT_FOUND, error.message
        if status == 0:
            return ""
        ending = f"It still ran after {seconds} s." if status is None else f"It ended with status {status}."
        return ui.plain(f"{process.tail(output.encode(), 8)}\n{ending}".strip())


def broken_checks(found: Certificate) -> str:
    return "\n".join(f"{check.name}: {check.message}" for check in found.predicate.checks if check.broke)


def culprits(changes: Sequence[str], fails: Callable[[Sequence[str]], bool]) -> list[str]:
    """Finds changes that fail together, of which none can be left out.

    All `changes` together must fail, and applying none must pass. The shortest run from the start that
    fails ends in a culprit. With that one applied, the search goes on before it, so each culprit costs
    about log2(n) trials.
    """
    found: list[str] = []
    rest = list(changes)
    while rest and not (found and fails(found)):
        # The whole of `rest` is known to fail, so the search leaves its last position untried.
        ends = range(len(rest) - 1)
        last = bisect_left(ends, True, key=lambda end: fails([*found, *rest[: end + 1]]))
        found.append(rest[last])
        del rest[last:]
    return found
