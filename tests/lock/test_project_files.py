"""Which of a project's files go into its image."""

import os
import subprocess
import tempfile
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from fixtures.world import image_files, locked, tpuenv, write_target
from hypothesis import given, settings
from hypothesis import strategies as st

from tpuenv import api
from tpuenv._internal.build.stage import build
from tpuenv._internal.context import project_files
from tpuenv._internal.model.target import Target
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.publish import sbom
from tpuenv.errors import InputError

APP = '[files]\n"/app" = "{}"'


def write(*paths, text="x", root=Path()):
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)


def target(source="src", **more):
    return Target("t", Path("images/t.toml"), "3.12", "v4-8", files={"/app": source}, **more)


def taken(source="src", root=Path()):
    return {pin.destination.removeprefix("/app/") for pin in project_files.pins(target(source), root)}


def left_out(source="src"):
    return {one.path: one.why for one in project_files.report_left_out(target(source), Path())}


TREE = ["a.py", "a.log", "build/a.py", "build/keep", "deep/build", "deep/a.log", "deep/er/a.py", "A.LOG"]


@pytest.mark.parametrize(
    ("name", "lines", "out"),
    [
        (".gitignore", "*.log", {"a.log", "deep/a.log"}),
        (".gitignore", "build/\n!src/build/keep", {"build/a.py", "build/keep"}),
        (".gitignore", "/a.py\n/src/a.log", {"a.log"}),
        (".gitignore", "*\n!*/\n!*.py", set(TREE) - {"a.py", "build/a.py", "deep/er/a.py"}),
        (".gitignore", "\ufeff*.log  \r\n# build\r\n[z-a]\r\n!\r\n\\", {"a.log", "deep/a.log"}),
        ("src/deep/.gitignore", "/a.*", {"deep/a.log"}),
        (".dockerignore", "*.log\nbuild", set()),
        (".dockerignore", "**/*.log", {"a.log", "deep/a.log"}),
        (".dockerignore", "**.log", {"a.log", "deep/a.log"}),
        (".dockerignore", "src/de**/a.*", {"deep/a.log", "deep/er/a.py"}),
        (".dockerignore", "src/[^a]*/a.py", {"build/a.py"}),
        (".dockerignore", " ./src/build \n!src/build/keep", {"build/a.py"}),
        (".dockerignore", "/src/*/build/\n.", {"deep/build"}),
        (".dockerignore", "!src/build/keep\nsrc/build", {"build/a.py", "build/keep"}),
        (".dockerignore", "*\n!src/**/*.py", set(TREE) - {"a.py"}),
        (".dockerignore", "*\n!**/*.py", set(TREE)),
        (".dockerignore", "src/build\n!src/b*/keep", {"build/a.py", "build/keep"}),
        (".dockerignore", "src/[[:upper:]].*\n/../src//[!a].py", {"A.LOG", "a.py"}),
        ("Dockerfile.dockerignore", "src/a.py", {"a.py"}),
        (".dockerignore", "**/*.log\n!src", {"a.log", "deep/a.log"}),
        ("src/.dockerignore", "*", set()),
    ],
)
def test_each_ignore_file_is_read_as_its_program_reads_it(folder, name, lines, out):
    write(*(f"src/{path}" for path in TREE))
    write(name, text=lines)
    assert set(TREE) - taken() == out


PATTERNS = st.builds(
    lambda start, steps, end: start + "/".join(steps) + end,
    st.sampled_from(["", "", "!", "/", "!/"]),
    st.lists(
        st.sampled_from(["*", "**", "*.py", "a.*", "build", "deep", "e?", "[a-d]*"]), min_size=1, max_size=3
    ),
    st.sampled_from(["", "", "/"]),
)


@settings(max_examples=30)
@given(st.lists(PATTERNS, max_size=4), st.lists(PATTERNS, max_size=2))
def test_git_agrees_on_what_is_ignored(top, nested):
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        write(*TREE, root=root)
        write(".gitignore", text="\n".join(top), root=root)
        write("deep/.gitignore", text="\n".join(nested), root=root)
        script = "git init -q --template= && git ls-files --others --exclude-per-directory=.gitignore"
        listed = subprocess.check_output(["sh", "-c", script], cwd=root, text=True).split()
        assert taken(".", root) == set(listed) & set(TREE)


def test_a_repositorys_gitignore_above_the_project_counts(folder):
    write("project/src/a.py", "project/src/a.log")
    write(".gitignore", text="*.log")
    assert taken(root=Path("project")) == {"a.py", "a.log"}
    Path(".git").mkdir()
    assert taken(root=Path("project")) == {"a.py"}


def names_it(pattern, path):
    """Says whether a pattern of Docker's matches the path, or a folder above it."""
    if not (pattern and path):
        return not pattern
    if pattern[0] == "**" and pattern[1:]:
        return any(names_it(pattern[1:], path[skipped:]) for skipped in range(len(path)))
    return fnmatchcase(path[0], pattern[0]) and names_it(pattern[1:], path[1:])


@given(st.lists(PATTERNS, max_size=5))
def test_a_dockerignore_leaves_out_what_no_exception_takes_back(lines):
    with tempfile.TemporaryDirectory() as scratch:
        write(*TREE, root=Path(scratch))
        write(".dockerignore", text="\n".join(lines), root=Path(scratch))
        found = taken(".", Path(scratch))
    for path in TREE:
        about = [line for line in lines if names_it(line.strip("!/").split("/"), path.split("/"))]
        is_exception = [line.startswith("!") for line in about]
        if all(is_exception):
            assert path in found
        elif not is_exception[-1]:
            assert path not in found


@pytest.mark.parametrize("line", ["[z-a]", "src/[a", "!", "src\\keys", "src\\"])
def test_a_line_that_docker_cant_read_is_refused(folder, line):
    write("src/a.py")
    write(".dockerignore", text=line)
    with pytest.raises(InputError, match="Docker can't read either"):
        taken()


@pytest.mark.parametrize("name", [".gitignore", ".dockerignore"])
def test_what_is_named_outright_goes_in(folder, name):
    write("build/a.py", "build/a.log")
    write(name, text="build\n**/*.log")
    assert taken("build") == {"a.py"}
    assert taken("build/a.log") == {"/app"}


def test_links_inside_the_project_are_followed_and_the_rest_are_named(folder, tmp_path_factory):
    write("src/a.py", "shared/b.py", "shared/b.log", "data/big", ".git/config")
    write(".gitignore", text="/data\n/shared/*.log")
    links = {"pkg": "../shared", "up": "..", "big": "../data/big", "git": "../.git"}
    for name, end in (links | {"out": tmp_path_factory.mktemp("elsewhere")}).items():
        Path("src", name).symlink_to(end)
    Path("shared/back").symlink_to("../src")
    assert taken() == {"a.py", "pkg/b.py"}
    assert left_out() == {
        "src/big": "a link to what is in .gitignore",
        "src/git/": "a link to what is hidden",
        "src/out/": "a link that leaves the project",
        "src/pkg/b.log": "in .gitignore",
        "src/pkg/back/": "a link to a folder above itself",
        "src/up/": "a link to a folder above itself",
    }


@pytest.mark.parametrize(
    "make", [os.mkfifo, lambda path: os.symlink("odd", path), lambda path: os.symlink("absent", path)]
)
def test_what_is_no_file_is_refused_unless_it_is_ignored(folder, make):
    write("src/a.py")
    make("src/odd")
    with pytest.raises(InputError, match="src/odd is not a file"):
        taken()
    write(".dockerignore", text="src/odd")
    assert taken() == {"a.py"}


def test_links_that_multiply_meet_a_limit(folder, monkeypatch):
    monkeypatch.setattr(project_files, "MAX_ENTRIES", 100)
    for level in range(30):
        Path(f"d{level}").mkdir()
        for name in "ab":
            Path(f"d{level}/{name}").symlink_to(f"../d{level + 1}")
    Path("d30").mkdir()
    with pytest.raises(InputError, match="over 100 entries"):
        taken("d0")


def test_a_target_cant_pin_its_own_lock(folder):
    write("lockfiles/t/requirements.txt", "lockfiles/u/requirements.txt")
    assert taken("lockfiles") == {"u/requirements.txt"}
    with pytest.raises(InputError, match="its own lock"):
        taken("lockfiles/t/requirements.txt")


def test_the_whole_project_stays_current_while_tpuenv_writes_into_it(mirror, engine, monkeypatch):
    write("a.py", "images/cat.png", "env/pyvenv.cfg")
    monkeypatch.setenv("TPUENV_CACHE", "cache")
    monkeypatch.setenv("TPUENV_HOME", "home")
    lock = locked("six", more=APP.format("."))
    Path("sbom.json").write_bytes(sbom.document(build(lock, Store())))
    tpuenv("build", "t", "--output=out/image")
    tpuenv("certify", "t", "--output=out/t.json")
    tpuenv("status", "--output=site")
    tpuenv("export", "t")
    tpuenv("export", "t", "--format=bundle", "--no-kernel")
    tpuenv("install", "t", "--prefix=prefix", "--no-kernel")
    write_target("other", "six")
    tpuenv("lock", "t", "--check")
    in_app = {
        path for path, content in image_files("out/image").items() if path.startswith("app/") and content
    }
    assert in_app == {"app/a.py", "app/images/cat.png"}


def test_a_cache_that_a_program_keeps_in_the_project_stays_out(mirror):
    write("a.py")
    write_target("t", "six", more=APP.format("."))
    api.lock("t", cache="kept")
    api.build("t", cache="kept", load=False)
    assert api.lock("t", check=True).ok and taken(".") == {"a.py"}


def test_only_lock_says_what_is_left_out(mirror):
    write("src/a.py", "src/a.log", "tests/test_a.py", "tests/b.log")
    write(".gitignore", text="*.log")
    write_target("t", "six", more='tests = ["tests"]\n' + APP.format("src"))
    ran = tpuenv("lock", "t", "--json")
    assert ran.err.count("warning: t leaves out src/a.log, tests/b.log (in .gitignore)") == 1
    assert ran.json["targets"][0]["left_out"][0] == {"path": "src/a.log", "why": "in .gitignore"}
    write("src/a.log", text="more")
    assert tpuenv("lock", "--check").err == tpuenv("list").err == ""


def test_a_name_that_isnt_utf_8_is_refused_by_lock_alone(mirror):
    write("src/café.py")
    locked("six", more=APP.format("src"))
    write(os.fsdecode(b"src/d\xe9/caf\xe9.txt"))
    assert r"src/d\xe9/caf\xe9.txt is not UTF-8" in tpuenv("lock", "t", status=2).err
    (row,) = (row for row in tpuenv("list", "--json").json["targets"] if row["name"] == "t")
    assert row["lock"] == "stale"
    write(".gitignore", text="*.txt")
    assert r"caf\xe9.txt (in .gitignore)" in tpuenv("lock", "t").err


def test_a_file_cant_go_where_a_folder_does(mirror):
    write("src/a.py")
    write_target("t", "six", more=APP.format("src") + '\n"/app/a.py/b" = "src/a.py"')
    assert "both a file and a folder" in tpuenv("lock", "t", status=2).err
