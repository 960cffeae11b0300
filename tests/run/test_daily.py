"""A day's runs on this machine: the live package, a lock that keeps up, silence, and the shortcut."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fixtures import backend, packages
from fixtures.certificates import check
from fixtures.machines import record
from fixtures.world import SITE, locked, read_lock, tpuenv, write_target

from tpuenv._internal.engines.mounts import mount
from tpuenv._internal.model import machine
from tpuenv._internal.run import shortcut, storage
from tpuenv._internal.utils import places, watching
from tpuenv.api import _run_preparing

PROJECT = backend.SYSTEM + '[project]\nname = "app"\nversion = "1.0"\n'
BUILDING = "Building the package"


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


class Day:
    """Runs `true` under a stand-in for bubblewrap, and looks at what the job was given."""

    def __init__(self, programs, monkeypatch):
        self.programs, self.was_prepared = programs, False
        programs.add("bwrap", "sys.exit(7 * (words[-1] == 'false'))")
        prepare = _run_preparing.prepare

        def noted(*arguments):
            self.was_prepared = True
            return prepare(*arguments)

        monkeypatch.setattr(_run_preparing, "prepare", noted)

    def run(self, *flags, command="true", status=0):
        self.was_prepared = False
        return tpuenv("run", "t", "--engine=sandbox", *flags, "--", command, status=status)

    def settle(self):
        """Runs once more if need be, and checks that the next run takes the shortcut."""
        self.run()
        assert self.run().err == "" and not self.was_prepared

    @property
    def line(self):
        return self.programs.calls("bwrap")[-1]

    @property
    def site(self):
        return Path(next(word for word in self.line if word.endswith("/root/opt"))).parent / SITE

    def python(self, code):
        script = f"import site; site.addsitedir({str(self.site)!r}); {code}"
        return subprocess.check_output([sys.executable, "-IB", "-c", script], text=True).split()


@pytest.fixture
def day(mirror, programs, monkeypatch):
    return Day(programs, monkeypatch)


@pytest.fixture
def app(mirror):
    backend.publish(mirror.root)
    write({"pyproject.toml": PROJECT, "src/app/__init__.py": "N = 1", "train.py": ""})
    write_target("t", more='requirements-from = ["."]')


def test_the_package_is_its_folder_and_only_its_metadata_needs_a_build(day, app):
    assert BUILDING in day.run().err
    here = Path.cwd()
    assert day.line[day.line.index("--chdir") + 1] == str(here)
    write({"src/app/__init__.py": "N = 2", "src/app/more/new.py": "M = 3", "train.py": "print()"})
    assert day.run().err == "" and not day.was_prepared
    found = day.python("import app.more.new as x, app; print(app.N, x.M, x.__file__)")
    assert found == ["2", "3", f"{here}/src/app/more/new.py"]
    write({"results.txt": ""})
    assert day.run().err == ""

    write({"pyproject.toml": PROJECT.replace("1.0", "2.0")})
    assert BUILDING in day.run().err
    assert day.python("import importlib.metadata as m; print(m.version('app'))") == ["2.0"]
    write({"src/other/__init__.py": "N = 4"})
    assert BUILDING in day.run().err and day.python("import other; print(other.N)") == ["4"]
    shutil.rmtree("src/app/more")
    assert BUILDING in day.run().err


def test_a_version_in_the_code_reaches_the_metadata(day, app):
    hook = "exec(open('src/app/__init__.py').read(), about); about['version'] = about['__version__']"
    write({"hook.py": hook, "src/app/__init__.py": "__version__ = '3'\n"})
    day.run()
    write({"src/app/__init__.py": "__version__ = '3'\nN = 1\n"})
    assert day.run().err == ""
    write({"src/app/__init__.py": "__version__ = '4'\nN = 1\n"})
    day.run()
    assert day.python("import importlib.metadata as m; print(m.version('app'))") == ["4"]


def test_what_a_build_compiles_is_kept_up_to_date(day, app):
    hook = (
        "pathlib.Path('src/app/{}.abi3.so').write_text('from ' + pathlib.Path('src/app/fast.c').read_text())"
    )
    write({"hook.py": hook.format("fast"), "src/app/fast.c": "one"})
    day.run()
    write({"src/app/__init__.py": "N = 2"})
    assert day.run().err == "" and day.python("import app; print(app.N)") == ["2"]
    write({"src/app/fast.c": "two"})
    assert BUILDING in day.run().err and (day.site / "app/fast.abi3.so").read_text() == "from two"

    write({"src/app/fast.py": "N = 1"})
    assert "runs from its built wheel, and each edit needs a build" in day.run().err
    write({"src/app/fast.py": "N = 2"})
    assert BUILDING in day.run().err and (day.site / "app/fast.py").read_text() == "N = 2"


def test_the_built_wheel_is_taken_when_asked_for_or_when_a_level_is(day, app, engine, tmp_path):
    live = day.run("--json").json
    assert live["image"] == "tpuenv-live:t" and not (day.site / "app").exists()
    certified = tpuenv("certify", "t", "--json").json["digest"]
    for flag in ("--wheel", "--require=simulated", f"--mount={tmp_path}:/work"):
        assert day.run(flag, "--json").json["digest"] == certified != live["digest"]
        assert (day.site / "app/__init__.py").read_text() == "N = 1"
    write({"src/app/__init__.py": "N = 2"})
    assert "has no certificate" in day.run("--require=simulated", status=1).err


def test_notices_are_said_once_and_the_last_word_is_the_programs(day, programs):
    locked("six")
    first = day.run("--json")
    assert "no TPU" in first.err and "no certificate" in first.err and "home is kept" in first.err
    again = day.run("--json", command="false", status=7)
    assert again.err == "" and again.json["warnings"] == first.json["warnings"] != []
    programs.add("docker")
    assert [tpuenv("run", "t", "--", "true").err for _ in range(2)][1] == ""


def test_the_lock_follows_nested_files_and_a_parent_and_keeps_its_other_pins(day, mirror):
    write({"requirements.txt": "-r ../shared/base.txt", "../shared/base.txt": "six"})
    write_target("base")
    write_target("t", extends="base", more='requirements-from = ["requirements.txt"]')
    assert "no lock yet" in day.run("--locked", status=2).err
    day.settle()
    six = read_lock().versions["six"]
    packages.publish(mirror.root, packages.wheel("six", "99"), "2024-01-01")
    day.run("--locked")

    write({"../shared/base.txt": "six\nsympy"})
    assert "is stale" in day.run("--locked", status=1).err
    assert "sympy: new -> 1.0" in day.run().err and read_lock().versions["six"] == six
    assert any(day.site.glob("sympy*"))
    day.settle()
    write({"../shared/base.txt": "six"})
    assert "sympy: 1.0 -> removed" in day.run().err and not any(day.site.glob("sympy*"))
    day.settle()
    write_target("base", "sympy")
    assert "is stale" in day.run("--locked", status=1).err
    assert "sympy: new -> 1.0" in day.run().err and any(day.site.glob("sympy*"))


def keeping_time(path, text):
    before = os.stat(path)
    Path(path).write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_each_change_ends_the_shortcut(day, monkeypatch, tmp_path):
    write({"data/a.txt": "a"})
    locked("six", more='[files]\n"/data" = "data"')
    tpu = machine.detect(record(tmp_path / "root", "v4-8"))
    own = tmp_path / "package/data"
    own.mkdir(parents=True)
    walk = os.walk
    monkeypatch.setattr(
        os, "walk", lambda top, **more: walk(own if top == places.DATA.parent else top, **more)
    )
    changes = {
        "a file, with its size and time": lambda: keeping_time("data/a.txt", "b"),
        "a new file": lambda: write({"data/b.txt": ""}),
        "a new ignore file": lambda: write({".gitignore": "b.txt"}),
        "the lock": lambda: write({"lockfiles/t/requirements.txt": ""}),
        "the OS's pins": lambda: Path("lockfiles/os.json").touch(),
        "a setting": lambda: monkeypatch.setenv("UV_SOME_TOKEN", "s3cret"),
        "tpuenv itself": lambda: (own / "new.py").touch(),
        "the cache": lambda: tpuenv("cache", "prune", "--all"),
        "a TPU": lambda: monkeypatch.setattr(machine, "detect", lambda: tpu),
    }
    for name, change in changes.items():
        day.settle()
        change()
        day.run()
        assert day.was_prepared, name
    assert not any(b"s3cret" in path.read_bytes() for path in (places.cache() / "runs").iterdir())


def test_a_variable_ends_the_shortcut_only_if_it_was_read(day, monkeypatch):
    read = _run_preparing._read
    monkeypatch.setattr(
        _run_preparing, "_read", lambda *given: os.getenv("INNER_TOKEN", "x") and read(*given)
    )
    locked("six")
    day.settle()
    monkeypatch.setenv("SEED", "1")
    day.run()
    assert not day.was_prepared
    monkeypatch.setenv("INNER_TOKEN", "s3cret")
    day.run()
    assert day.was_prepared


def test_a_failed_certificate_stops_the_shortcut_too(day, engine):
    locked("six")
    day.settle()
    engine.checks, engine.status = [check("failed")], 1
    tpuenv("certify", "t", status=1)
    day.run(status=1)
    assert not day.was_prepared


def test_damage_to_the_cache_is_found_and_fixed(day):
    locked("six")
    day.settle()
    module = next(path for path in day.site.glob("six*/*") if path.stat().st_size)
    sound = module.read_text()
    record = max((places.cache() / "runs").iterdir(), key=lambda path: path.stat().st_size)
    for damage in (
        lambda: keeping_time(module, "x" * len(sound)),
        module.unlink,
        lambda: record.write_text("{"),
    ):
        damage()
        assert "damaged" in day.run().err and module.read_text() == sound
        day.settle()


def test_an_index_that_refused_libtpu_is_asked_again_later(day, mirror, monkeypatch):
    locked("jax[tpu]==0.6.2", as_of="2025-07-01")
    mirror.policy = {"libtpu": 403}
    day.settle()
    assert day.run("--json").json["image"] == "tpuenv:t-no-tpu"
    mirror.policy = {}
    monkeypatch.setattr(shortcut, "REFUSAL_SECONDS", 0)
    assert day.run("--json").json["image"] == "tpuenv:t"


@pytest.mark.parametrize(
    ("look", "change"),
    [
        (lambda: os.path.exists("sub/new"), lambda: Path("sub/new").touch()),
        (lambda: Path("sub/new").is_file(), lambda: Path("sub/new").touch()),
        (lambda: Path("sub/new").is_dir(), lambda: Path("sub/new").mkdir()),
        (lambda: list(Path().glob("sub/*.txt")), lambda: Path("sub/new.txt").touch()),
        (lambda: Path("link").read_text(), lambda: Path("other").replace("link")),
        (lambda: Path("link").read_text(), lambda: keeping_time("sub/a", "b")),
    ],
)
def test_each_kind_of_look_is_watched(folder, look, change):
    write({"sub/a": "a", "sub/b": "a"})
    os.symlink("sub/a", "link")
    os.symlink("sub/b", "other")
    with watching.watched() as watch:
        look()
    write({"unseen": ""})
    assert watch.is_complete and watching.is_unchanged(list(watch.looks))
    change()
    assert not watching.is_unchanged(list(watch.looks))


def test_what_a_child_reads_cant_be_watched():
    with watching.watched() as watch:
        subprocess.run(["true"], check=True)
    assert not watch.is_complete


@pytest.mark.parametrize(
    ("project", "mounts", "is_kept"),
    [
        ("/home/me/p", [], True),
        ("/usr/src/app", ["/mnt:/data"], True),
        ("/", [], False),
        ("/tmp", [], False),
        ("/work/p", [], False),
        ("/kaggle", [], False),
        ("/mnt/p", ["/mnt:ro"], False),
        ("/home/me/p", ["/mnt:/work/out"], False),
    ],
)
def test_the_project_keeps_its_path_unless_that_is_taken(project, mounts, is_kept):
    found = storage.project_place(Path(project), [mount(text) for text in mounts], ["/kaggle/input/a"])
    assert found == (project if is_kept else "/work")
