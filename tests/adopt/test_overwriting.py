"""`new --overwrite` keeps what the user has written into a target."""

import datetime
import tempfile
from pathlib import Path

import pytest
import tomli
import tomli_w
from fixtures import packages
from fixtures.world import locked, read_lock, tpuenv
from hypothesis import given
from hypothesis import strategies as st

from tpuenv import api
from tpuenv._internal.lock import stage as locking
from tpuenv._internal.model.target import TargetFile

SETTINGS = {
    "format": 1,
    "description": "a # in text",
    "alias": "other",
    "python": "3.12",
    "accelerator": "v5e-8",
    "as-of": datetime.date(2026, 1, 1),
    "system-packages": ["hello", "git"],
    "torch-source": "pypi",
    "checks": [],
    "deadlines": {"step": 9},
    "rehearsals": {"train": "python train.py", "listed": ["python", "a b.py"]},
    "env": {"A": "1", "B": 2},
    "constraints": ["a<2", "b<2"],
    "without": ["c", "d"],
    "extra-indexes": ["https://b.test/simple", "https://mine.test/simple"],
    "find-links": ["https://mine.test/links"],
    "pre": False,
    "imports": [],
    "tests": ["test.py"],
    "files": {"/app": "src"},
    "package-indexes": {"e": "main"},
    "no-fallback": ["g"],
    "allow-secrets": ["DEMO_TOKEN"],
    "overrides": ["f>1"],
    "compression": "zstd",
}
LINES = ["six", "flax>=1", "-c limits.txt", "--pre", "-f https://a.test/links", "-i https://b.test/simple"]
RUNS = st.lists(
    st.tuples(st.lists(st.sampled_from(LINES), unique=True), st.booleans()), min_size=1, max_size=3
)


def test_every_key_of_a_target_is_generated_or_is_about_its_dependencies():
    dependencies = {"extends", "requirements", "requirements-from", "extras", "instead"}
    assert SETTINGS.keys() | dependencies == set(TargetFile.__struct_encode_fields__)


@given(st.sets(st.sampled_from(list(SETTINGS))), RUNS, st.booleans(), st.sampled_from(["\n", "\r\n"]))
def test_settings_and_comments_outlast_any_runs_and_dependencies_dont(keys, runs, is_upper, newline):
    own = {key: SETTINGS[key] for key in sorted(keys)}
    table = {"extends": "colab", "requirements": ["old", "six"], **own}
    lines = tomli_w.dumps({key.upper() if is_upper else key: x for key, x in table.items()}).splitlines()
    with tempfile.TemporaryDirectory() as name:
        (path := Path(name, "images/t.toml")).parent.mkdir()
        path.write_bytes(newline.join(f"{line} # note {n}." for n, line in enumerate(lines)).encode())
        Path(name, "limits.txt").write_text("g<2")
        for wanted, copy in [*runs, ([], False)]:
            Path(name, "r.txt").write_text("\n".join(["sympy", *wanted]))
            api.new(
                "t", "jax-only", requirements="r.txt", copy=copy, no_lock=True, overwrite=True, project=name
            )
            text = path.read_bytes().decode()
            assert [text.count(f"# note {n}.") for n in range(len(lines))] == [1] * len(lines)
            assert text.count("\n") == text.count(newline)
    now = {key.lower(): value for key, value in tomli.loads(text).items()}
    assert {"format": 1} | now == {"format": 1, "extends": "jax-only", "requirements-from": ["r.txt"], **own}


def test_a_comment_stays_beside_what_it_is_about(folder):
    Path("images").mkdir()
    text = 'extends = "colab"\nrequirements = [\n  "six", # why\n{}]\n{}\n# Slow.\n[deadlines]\nstep = 9\n'
    Path("images/t.toml").write_text(text.format('  "old",\n', ""))
    Path("r.txt").write_text("six\n--pre")
    assert (
        "no longer names old"
        in tpuenv(*["new", "t", "--from=colab", "-r", "r.txt", "--copy", "--overwrite", "--no-lock"]).out
    )
    assert Path("images/t.toml").read_text().startswith(text.format("", "pre = true\n"))


def new(*flags, status=0):
    return tpuenv("new", "t", "--from=base", "-r", "r.txt", "--overwrite", *flags, status=status)


@pytest.fixture
def target(mirror):
    locked("six", name="base")
    Path("r.txt").write_text("flax")
    new()
    return Path("images/t.toml")


def test_kept_settings_reach_the_lock_or_are_named_in_the_failure(target, mirror):
    packages.publish(mirror.root, packages.wheel("modern", "1.0", ["six>=2"]))
    added = 'constraints = ["six<2"]\nrequirements = ["sympy"]\n[instead]\nabsent = "scipy"\n'
    target.write_text(before := target.read_text() + added)
    Path("r.txt").write_text("absent")
    assert "keeps its settings: requirements, constraints, instead" in new().out
    assert read_lock().versions.keys() >= {"six", "sympy", "scipy"} and read_lock().versions["six"] == "1.0"
    tpuenv("lock", "--check")
    Path("r.txt").write_text("modern")
    assert "are kept: requirements, constraints, instead" in new(status=1).err
    assert "[instead]" in new("--copy", status=2).err and target.read_text() == before


def test_the_file_is_untouched_while_the_lock_is_made_and_an_edit_meanwhile_stays(target, monkeypatch):
    def make(*arguments):
        assert target.read_text().startswith(before)
        target.write_text(before + "# meanwhile")
        return real(*arguments)

    before, lock, real = target.read_text(), read_lock(), locking.make
    monkeypatch.setattr(locking, "make", make)
    Path("r.txt").write_text("sympy")
    assert "edited since" in new("--copy", status=2).err
    assert (target.read_text(), read_lock()) == (before + "# meanwhile", lock)


@pytest.mark.parametrize(("text", "said"), [("python =", "not valid TOML"), ("envs = 1", "'envs'")])
def test_a_target_that_cant_be_read_is_not_replaced(folder, text, said):
    Path("images").mkdir()
    Path("images/T.toml").write_text(text)
    assert said in tpuenv("new", "t", "--from=colab", "--overwrite", "--no-lock", status=2).err
    assert [path.read_text() for path in Path("images").iterdir()] == [text]


def test_a_target_cant_come_to_extend_its_own_child(folder):
    tpuenv("new", "a", "--from=colab", "--no-lock")
    Path("images/b.toml").write_text('extends = "a"')
    assert "b extends a" in tpuenv("new", "a", "--from=b", "--overwrite", "--no-lock", status=2).err
