"""A seeded walk through edits, locks, builds, installs, certificates, pruning, damage and kills.

Whatever the order, a certificate is about what the user has now, one lock gives one digest, and nothing of
the user's is lost. WALKS and STEPS in the environment make it longer.
"""

import os
import random
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from fixtures import mishaps, packages
from fixtures.certificates import Scripted
from fixtures.pinned import SITE
from fixtures.world import read_lock, tpuenv, write_target

from tpuenv._internal.engines import choice, sandbox
from tpuenv._internal.model.manifest import PREFIX, TESTS
from tpuenv._internal.prefix import suite
from tpuenv._internal.utils import files, places

WALKS = int(os.environ.get("WALKS", "1"))
STEPS = int(os.environ.get("STEPS", "24"))
SIX = f"{SITE}/six/__init__.py"
AREAS = ["files", "blobs", "layers", "bytecode", "trees", "twins"]


@dataclass(frozen=True)
class Content:
    """What a project, a lock or a prefix holds."""

    six: str = "1.0"
    test: str = "# 0"

    def assert_is_in(self, environment):
        assert (environment / SIX).read_text() == f"VERSION = {self.six!r}\n"
        (test,) = (environment / TESTS.removeprefix(f"{PREFIX}/")).rglob("test_own.py")
        assert test.read_text() == self.test


@dataclass
class Prefix:
    path: Path
    content: Content | None = None
    """This is None before the first install, and after a killed one."""
    data: dict = field(default_factory=dict)
    """The user's files, which must stay where they are."""
    edits: list = field(default_factory=list)
    """The user's texts within the environment, which must stay somewhere in the prefix."""
    changes: dict = field(default_factory=dict)
    """What the user did since the last install: a text by each path, or None for a deletion."""

    def is_changed(self):
        def text(name):
            return (self.path / name).read_text() if (self.path / name).exists() else None

        return any(text(name) == changed for name, changed in self.changes.items())


class Walk:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.prefixes = [Prefix(Path(name).absolute()) for name in ("one", "two")]
        self.digests, self.texts, self.was_damaged = {}, 0, False
        self.set_project(Content())
        self.lock()
        self.build()
        for prefix in self.prefixes:
            self.install(prefix)

    def run(self, *words, status=0):
        ran = tpuenv(*words, "--json", status=status)
        assert self.was_damaged or "damaged" not in ran.err
        return ran

    def new_text(self):
        self.texts += 1
        return f"# {self.texts}"

    def set_project(self, content):
        self.project = content
        write_target("t", f"six=={content.six}", more='tests = ["test_own.py"]')
        Path("test_own.py").write_text(content.test)

    def in_image(self, image, container):
        """Stands for the sandbox, and sees the files that it would."""
        with image.cache.scratch() as root:
            sandbox.assemble(image, root)
            self.project.assert_is_in(root / PREFIX[1:])
        return Scripted().run(image, container)

    def in_prefix(self, path, container):
        (prefix,) = (prefix for prefix in self.prefixes if prefix.path == path)
        assert not prefix.is_changed()
        self.project.assert_is_in(path)
        return Scripted().run(path, container)

    def note_digest(self, digest):
        assert self.digests.setdefault(read_lock().digest, digest) == digest

    def assert_nothing_is_lost(self):
        for prefix in self.prefixes:
            assert {name: (prefix.path / name).read_text() for name in prefix.data} == prefix.data
            places_of_edits = [*prefix.path.glob("set-aside-*/**/*.py"), *prefix.path.glob(f"{SITE}/**/*.py")]
            assert set(prefix.edits) <= {path.read_text() for path in places_of_edits}

    # Each of the methods below is a step.

    def edit_project(self):
        """The edit is refused at once, and is usually locked next."""
        other = "2.0" if self.project.six == "1.0" else "1.0"
        six, test = self.project.six, self.project.test
        self.set_project(self.random.choice([Content(other, test), Content(six, self.new_text())]))
        self.certify()
        self.certify_prefix()
        if self.random.random() < 0.7:
            self.lock()

    def lock(self):
        self.run("lock", "t")
        self.locked = self.project

    def build(self):
        built = self.run("build", "t", "--no-load", status=self.build_status()).json
        if built["ok"]:
            self.note_digest(built["digest"])
            for digest in (layer["digest"].removeprefix("sha256:") for layer in built["layers"]):
                assert files.file_hash(places.cache() / "blobs" / digest) == digest

    def build_status(self):
        """The locked test exists only in the cache once the user has edited it, and may be lost there."""
        return (0,) if self.locked.test == self.project.test else (0, 2)

    def certify(self):
        if self.locked == self.project:
            self.note_digest(self.run("certify", "t").json["digest"])
        else:
            assert "tpuenv lock t" in self.run("certify", "t", status=1).json["error"]["hint"]

    def install(self, prefix=None):
        prefix = prefix or self.random.choice(self.prefixes)
        words = ["install", "t", "--no-kernel", "--exact", "--prefix", prefix.path]
        if self.run(*words, status=self.build_status()).status:
            return
        self.locked.assert_is_in(prefix.path)
        assert not prefix.is_changed()
        prefix.content, prefix.changes = self.locked, {}
        assert not [*Path().glob(f".{prefix.path.name}-*"), *prefix.path.glob(".tpuenv-*")]

    def certify_prefix(self):
        prefix = self.random.choice(self.prefixes)
        is_current = prefix.content == self.locked == self.project and not prefix.changes
        status = (0, 1) if prefix.content is None else int(not is_current)
        ran = self.run("certify", "--prefix", prefix.path, status=status)
        assert ran.json["ok"] or "`tpuenv " in ran.json["error"]["hint"]

    def save_data(self):
        prefix = self.random.choice(self.prefixes)
        name = self.random.choice(["ckpt/model", "notes.txt", "share/mine/x", "bin/mine", ".hidden/x"])
        prefix.data[name] = self.new_text()
        (prefix.path / name).parent.mkdir(parents=True, exist_ok=True)
        (prefix.path / name).write_text(prefix.data[name])

    def edit_prefix(self):
        prefix = self.random.choice(self.prefixes)
        name = self.random.choice([SIX, f"{SITE}/added.py", f"lib/python{packages.PYTHON}/where.py"])
        if prefix.content is None or name in prefix.changes:
            return
        if name.endswith("where.py"):
            prefix.changes[name] = None
            (prefix.path / name).unlink()
        else:
            prefix.changes[name] = self.new_text()
            prefix.edits.append(prefix.changes[name])
            (prefix.path / name).write_text(prefix.changes[name])

    def prune(self):
        area = self.random.choice(AREAS)
        self.run("cache", "prune", *self.random.choice([["--area", area], ["--max-size=100kB"], ["--all"]]))
        assert not list(places.cache().glob("tmp/*"))

    def damage(self, areas=()):
        self.was_damaged = True
        for area in areas or self.random.sample(AREAS, 3):
            paths = sorted(path for path in (places.cache() / area).rglob("*") if path.is_file())
            paths = [path for path in paths if not path.is_symlink()]
            # Most files are the smoke suite's, so those that the walk looks at get a turn of their own.
            watched = [path for path in paths if path.match("six/__init__.py")]
            for path in sorted({*self.random.sample(paths, min(len(paths), 4)), *watched}):
                self.random.choice([*mishaps.DAMAGES, os.unlink])(path)
        # A short walk might prune the damage away before anything had met it.
        if self.random.random() < 0.7:
            self.certify()

    def kill_install(self):
        prefix = self.random.choice(self.prefixes)
        prefix.content = None
        mishaps.killed(lambda: self.install(prefix), self.random.randint(1, 12), ["os.rename"])

    def kill_other(self):
        step = self.random.choice([self.build, self.certify, self.prune])
        mishaps.killed(step, self.random.randint(1, 20), ["os.rename", "os.remove"])


DECK = [
    *(Walk.edit_project, Walk.lock, Walk.build, Walk.certify, Walk.prune, Walk.kill_install, Walk.kill_other),
    *(Walk.save_data, Walk.edit_prefix, Walk.damage, Walk.install, Walk.certify_prefix) * 3,
    *(Walk.build, Walk.certify),
]


@pytest.mark.parametrize("seed", range(WALKS))
def test_no_order_of_steps_gives_a_false_certificate_another_digest_or_a_loss(mirror, monkeypatch, seed):
    walk, engine = Walk(seed), Scripted()
    engine.run = walk.in_image
    monkeypatch.setattr(choice, "choose", lambda *_: engine)
    monkeypatch.setattr(suite, "run", walk.in_prefix)
    steps = []
    while len(steps) < STEPS:
        steps += walk.random.sample(DECK, len(DECK))
    for step in steps[:STEPS]:
        print(step.__name__)
        step(walk)
        walk.assert_nothing_is_lost()

    # Whatever happened, the usual commands mend it, and an empty cache agrees with the used one.
    walk.lock()
    walk.certify()
    walk.damage(AREAS)
    walk.certify()
    for prefix in walk.prefixes:
        walk.install(prefix)
        walk.run("certify", "--prefix", prefix.path)
    walk.assert_nothing_is_lost()
    shutil.rmtree(places.cache())
    walk.build()
