"""The project's own package is the wheel that its backend makes."""

import hashlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest
from fixtures import backend, sources
from fixtures.world import SITE, image_files, read_lock, tpuenv, write_target
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuenv._internal.context import package_source, package_wheel
from tpuenv._internal.layers import plan
from tpuenv._internal.lock import build_tools, freshness
from tpuenv._internal.model import manifest
from tpuenv._internal.model.manifest import OwnPackage
from tpuenv._internal.model.project import Project
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.sdist import from_project
from tpuenv._internal.utils import files
from tpuenv._internal.wheel import editable
from tpuenv.errors import FaultError

PROJECT = backend.SYSTEM + '[project]\nname = "app"\ndependencies = ["six"]\n'


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.fixture
def project(mirror):
    backend.publish(mirror.root)
    write({"pyproject.toml": PROJECT + 'version = "1.0"', "layout": "lib app", "lib/__init__.py": "N = 1"})
    write_target("t", more='requirements-from = ["."]')
    tpuenv("lock", "t")
    return mirror


def in_use():
    return freshness.current_lock(Project(), Project().target("t"), Store())


def tree():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def run_in(prefix, code):
    script = f"import site; site.addsitedir({str(prefix / SITE.removeprefix('opt/tpuenv/'))!r}); {code}"
    return subprocess.check_output([sys.executable, "-IB", "-c", script], text=True).split()


FOLDERS = st.dictionaries(
    st.sampled_from(["lib", "src/app", "code/deep/er", "app"]),
    st.sampled_from(["app", "other", "ns/part", "app/sub"]),
    min_size=1,
    max_size=2,
).filter(lambda layout: len(set(layout.values())) == len(layout))
NAMES = st.sampled_from(["a.py", "inner/b.py", "data.json", ".hidden", "x y.txt"])
FILES = st.dictionaries(
    NAMES, st.sampled_from(["plain", "plain", "ignored", "large", "generated"]), max_size=3
)


@settings(max_examples=10, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(FOLDERS, FILES)
def test_each_file_of_the_backends_wheel_is_in_the_image_or_is_named(project, monkeypatch, layout, kinds):
    monkeypatch.setattr(package_source, "LARGE", 5000)
    for folder in ("lib", "src", "code", "app"):
        shutil.rmtree(folder, ignore_errors=True)
    expected, ignored, hook = {}, [], ""
    for folder, place in layout.items():
        for name, kind in {"__init__.py": "plain", **kinds}.items():
            path, text = f"{folder}/{name}", f"# {folder} {name}" + "." * 5000 * (kind == "large")
            if kind == "generated":
                hook += f"p = pathlib.Path({path!r}); p.parent.mkdir(exist_ok=True); p.write_text({text!r})\n"
            else:
                write({path: text})
            if kind == "ignored":
                ignored.append(path)
            else:
                expected[f"{place}/{name}"] = text.encode()
    lines = [f"{folder} {place}" for folder, place in layout.items()]
    write({"layout": "\n".join(lines), "hook.py": hook, ".gitignore": "\n".join(f"/{x}" for x in ignored)})
    before, lock = tree(), in_use()
    entries = {x.path.removeprefix(f"/{SITE}/"): x.read() for x in plan.steps(lock, Store())[-1].entries()}
    assert {path: data for path, data in entries.items() if ".dist-info/" not in path} == expected
    assert sorted(lock.left_out) == sorted(path for path in ignored if ".hidden" not in path)
    assert tree() == before


def test_an_ignored_licence_is_a_warning_and_no_failed_check(project, capsys):
    layout = "lib app\nlegal app-1.0.dist-info/licenses"
    write({"legal/LICENSE": "Free.", "layout": layout, ".dockerignore": "**/LICENSE"})
    assert not in_use().left_out
    assert "app is built without legal/LICENSE: it is in .dockerignore" in capsys.readouterr().err
    write({"layout": "lib app\nlegal app/legal"})
    assert list(in_use().left_out) == ["legal/LICENSE"]


@given(FOLDERS, st.sets(NAMES), st.booleans())
def test_an_editable_package_is_found_where_its_files_lie(layout, names, are_alike):
    def content(folder, name):
        return name if are_alike and len(layout) == 1 else f"{folder} {name}"

    names = {"__init__.py", *names}
    project = {f"{folder}/{name}": content(folder, name) for folder in layout for name in names}
    members = {f"{place}/{x}": content(folder, x) for folder, place in layout.items() for x in names}
    decoys = {"tests/__init__.py": "__init__.py", **{f"build/lib/{path}": x for path, x in members.items()}}
    found = package_wheel.file_sources(members, project | decoys)
    assert found == {f"{place}/{x}": f"{folder}/{x}" for folder, place in layout.items() for x in names}
    places = editable.places(OwnPackage(name="app", version="1", code=(".",), sources=found))
    assert all(places[place.replace("/", ".")] == folder for folder, place in layout.items())


def test_a_prefix_takes_edits_from_the_project_and_generated_files_from_the_wheel(project, tmp_path):
    hook = "pathlib.Path('lib/made.py').write_text('M = 7'); pathlib.Path('b/made.txt').write_text('8')"
    write({"hook.py": hook, "layout": "lib app\nb ns/b", "b/__init__.py": "B = 1"})
    tpuenv("install", "t", "--prefix", tmp_path / "env", "--no-kernel")
    write({"lib/__init__.py": "N = 2", "lib/new.py": "N = 3", "b/__init__.py": "B = 4"})
    code = "import app.made, app.new, ns.b; print(app.N, app.new.N, ns.b.B, app.made.M, app.__file__, "
    code += "open(ns.b.__file__.replace('__init__.py', 'made.txt')).read())"
    assert run_in(tmp_path / "env", code) == ["2", "3", "4", "7", str(Path("lib/__init__.py").resolve()), "8"]
    installed = manifest.read(tmp_path / "env/share/tpuenv/manifest.json")
    freshness.require_installed(Project(), installed, tmp_path / "env", Store())
    assert tpuenv("diff", "t", tmp_path / "env", "--json").json["changes"] == []
    write({"layout": "lib renamed\nb ns/b"})
    assert "has changed since" in tpuenv("certify", "--prefix", tmp_path / "env", status=1).err


def test_a_version_from_git_changes_only_the_last_layer(project):
    sources.commit(Path(), {"pyproject.toml": PROJECT})
    subprocess.check_call(["git", "tag", "2.0"])
    first = in_use()
    write({"lib/__init__.py": "N = 2", "images/t.toml": Path("images/t.toml").read_text() + "\n#"})
    second = in_use()
    assert (first.versions["app"], second.versions["app"]) == ("2.0", "2.0+dirty")
    old, new = ([step.inputs for step in plan.steps(lock, Store())] for lock in (first, second))
    assert old == new and first.own_wheels != second.own_wheels


def test_nothing_is_built_again_and_list_builds_nothing(project, engine):
    def level():
        ran = tpuenv("list", "--json")
        assert "Building" not in ran.err
        return next(row["level"] for row in ran.json["targets"] if row["name"] == "t")

    write({"notes.txt": "a"})
    first = tpuenv("certify", "t", "--json")
    assert "Building the package" in first.err and "Building" not in tpuenv("build", "t").err
    write({"notes.txt": "b", "train.py": ""})
    assert level() == "simulated"
    assert tpuenv("build", "t", "--json").json["digest"] == first.json["digest"]
    write({"lib/more.py": ""})
    assert level() is None


def test_adding_a_requirement_asks_the_backend_only_if_its_table_has_changed(project, monkeypatch):
    asked, pin = [], build_tools.pin
    monkeypatch.setattr(build_tools, "pin", lambda *given: asked.append(given[0].name) or pin(*given))
    tools = read_lock().build_tools
    tpuenv("add", "t", "sympy")
    assert (asked, read_lock().build_tools) == ([], tools)
    path = Path("pyproject.toml")
    path.write_text(path.read_text().replace('["tiny"]', '["tiny>=1"]'))
    tpuenv("remove", "t", "sympy")
    assert asked == ["app"] and read_lock().build_tools[0].asked == ("tiny>=1",)


def test_the_tools_are_pinned_and_a_lock_without_them_still_builds(project):
    backend.publish(project.root, "2.0", "2025-01-01")
    tpuenv("lock", "t")
    assert [(x.name, x.version) for x in read_lock().build_tools[0].wheels] == [("tiny", "1.0")]
    write({"pyproject.toml": PROJECT.replace('["tiny"]', '["tiny>1"]') + 'version = "1.0"'})
    assert "[build-system]" in tpuenv("lock", "--check", status=1).out
    older = msgspec.structs.replace(read_lock(), build_tools=())
    Path("lockfiles/t/manifest.json").write_bytes(files.pretty(older))
    tpuenv("lock", "--check")
    assert "no build tools" in tpuenv("build", "t", "--output=image").err
    assert image_files("image")[f"{SITE}/app/__init__.py"] == b"N = 1"


def test_a_bundle_whose_lock_lists_files_in_place_of_a_wheel_is_still_checked(project):
    stored = json.loads(files.canonical(read_lock()))
    pin = {"name": "__init__.py", "version": "", "url": "./lib/__init__.py", "size": 5, "layer": "project"}
    pin |= {"sha256": hashlib.sha256(b"N = 1").hexdigest(), "destination": f"/{SITE}/lib/__init__.py"}
    stored |= {"files": [pin], "packages": [{"name": "app", "version": "1.0", "code": ["lib"]}]}
    installed = msgspec.json.decode(json.dumps(stored), type=manifest.Manifest)
    assert installed.digest == files.digest(files.canonical(stored))
    freshness.require_installed(Project(), installed, Path("env"), Store())
    write({"lib/__init__.py": "N = 2"})
    with pytest.raises(FaultError, match="has changed since"):
        freshness.require_installed(Project(), installed, Path("env"), Store())


def test_a_package_that_cant_be_built_is_named(project):
    write(
        {
            "../lib/pyproject.toml": backend.SYSTEM + '[project]\nname = "far"',
            "old/setup.py": "setup(name=f())",
        }
    )
    write({"more.txt": "-e ../lib\n-e ./old"})
    write_target("t", more='requirements-from = [".", "more.txt"]')
    tpuenv("lock", "t")
    assert sorted(in_use().left_out) == ["far", "setup.py"]


def test_a_requirement_that_only_the_backend_knows_is_in_the_lock_or_is_named(project):
    write({"hook.py": "about['needs'] = 'six sympy requests;os_name==\"nt\"'"})
    assert list(in_use().left_out) == ["sympy"]
    write_target("t", more='requirements-from = ["."]\nwithout = ["sympy"]')
    tpuenv("lock", "t")
    assert not in_use().left_out


@pytest.mark.parametrize(
    ("settings", "code", "added"),
    [
        ("", "My_App/a.py", 'include = ["My_App", "My_App.*"]'),
        ("", "my_app.py", 'py-modules = ["my_app"]'),
        ("[tool.poetry]", "my_app/a.py", "poetry.core"),
        ("", "src/my_app/a.py", ""),
        (backend.SYSTEM, "my_app/a.py", ""),
    ],
)
def test_only_a_project_that_names_no_backend_is_given_settings(folder, settings, code, added):
    write({"pyproject.toml": settings, code: "", "configs/a.yaml": ""})
    found = from_project._default_settings(folder / "pyproject.toml", "my-app")
    assert added in found and bool(added) == bool(found)


def test_offline_no_tool_is_downloaded_and_a_rebuild_makes_the_wheel_again(project, monkeypatch, tmp_path):
    tpuenv("build", "t")
    assert "Building the package" in tpuenv("build", "t", "--rebuild", "--offline").err
    monkeypatch.setenv("TPUENV_CACHE", str(tmp_path / "empty"))
    tpuenv("build", "t", "--offline", status=3)
    assert not list(tmp_path.glob("empty/files/*"))


def test_a_failed_build_names_the_ignored_file_that_it_missed(project):
    write({"hook.py": "open('VERSION')", "VERSION": "1", ".dockerignore": "VERSION"})
    said = tpuenv("build", "t", status=1).err
    assert "isn't given VERSION, which is in .dockerignore" in said and 'without = ["app"]' in said


def test_a_secret_that_the_build_generates_is_refused(project):
    write({"hook.py": "pathlib.Path('lib/id_rsa').write_text('x')"})
    assert "app/id_rsa" in tpuenv("build", "t", status=2).err
