import math
from pathlib import Path

import pytest
from fixtures import packages
from fixtures.certificates import Scripted, check
from fixtures.world import locked, read_lock, tpuenv
from hypothesis import given
from hypothesis import strategies as st

from tpuenv._internal.compare import trials
from tpuenv._internal.install import stage as install


def has(*patterns):
    """A command that fails when the environment has all these packages."""
    found = " && ".join(f'ls -d "${{PATH%%:*}}"/../lib/*/site-packages/{x}.dist-info' for x in patterns)
    return ["--", "sh", "-c", f"! ({found})"]


def culprits(found):
    return {change["name"]: change["to"] for change in found["culprits"]}


@pytest.fixture
def lists(mirror):
    for name in "abcdefg":
        for version in ("1.0", "2.0"):
            needs = ["a>=2"] if (name, version) == ("g", "2.0") else []
            packages.publish(mirror.root, packages.wheel(name, version, needs))
    Path("good").write_text("".join(f"{name}==1.0\n" for name in "abcdefg") + "jax==0.6.2\njaxlib==0.6.2")
    Path("bad").write_text(
        "".join(f"{name} 2.0\n" for name in "abcdefg") + "jax 0.7.2\njaxlib 0.7.2\nsix 1.0"
    )
    return ["bisect", "good", "bad", "--python", packages.PYTHON, "--json"]


@given(
    st.integers(1, 60).flatmap(
        lambda n: st.tuples(st.just(n), st.sets(st.integers(0, n - 1), min_size=1, max_size=3))
    )
)
def test_the_search_finds_exactly_the_guilty_in_few_trials(case):
    count, guilty, tried = *case, []
    found = trials.culprits(
        list(range(count)), lambda applied: tried.append(applied) or guilty <= set(applied)
    )
    assert set(found) == guilty and len(tried) <= len(guilty) * (math.ceil(math.log2(count)) + 1)


def test_diff_shows_the_stack_first(folder, shipped):
    Path("a").write_text("absl-py==1.0\nsix==1.0\njax==0.4.1\nsame==1.0")
    Path("b").write_text("Package Version\nabsl-py 2.0\nJAX 0.4.2\nsame 1.0\nPython 3.12.1")
    assert [tuple(x.values()) for x in tpuenv("diff", "a", "b", "--json").json["changes"]] == [
        *(("jax", "0.4.1", "0.4.2", True), ("absl-py", "1.0", "2.0", False), ("six", "1.0", None, False)),
    ]
    assert tpuenv("diff", "colab", shipped / "lockfiles/colab/manifest.json", "--json").json["changes"] == []
    assert "libtpu for torch_xla" in tpuenv("diff", "kaggle-latest", shipped / "lockfiles/colab").out
    assert "no lock and no list" in tpuenv("diff", "colab", "absent.txt", status=2).err


@pytest.mark.parametrize(
    ("broken", "expected", "needed"),
    [
        (["c-2*", "e-2*"], {"c": "2.0", "e": "2.0"}, []),
        (["jaxlib-0.7*"], {"jax": "0.7.2", "jaxlib": "0.7.2"}, []),
        (["g-2*"], {"g": "2.0"}, ["a"]),
        (["six-*"], {"six": "1.0"}, []),
    ],
)
def test_the_smallest_set_is_found_with_matched_packages_together(lists, broken, expected, needed):
    found = tpuenv(*lists, *has(*broken)).json
    assert culprits(found) == expected and [change["name"] for change in found["needed"]] == needed


def test_a_hang_is_a_failure(lists):
    *shell, script = has("a-2*")
    found = tpuenv(*lists, "--timeout=1", *shell, f"{script} || sleep 60").json
    assert culprits(found) == {"a": "2.0"} and "still ran after 1 s" in found["failure"]


def test_an_interrupted_search_repeats_no_trial(lists, monkeypatch):
    lay_down, laid = install.lay_down, []

    def interrupted(*arguments):
        laid.append(arguments)
        if len(laid) == 4:
            raise KeyboardInterrupt
        lay_down(*arguments)

    monkeypatch.setattr(install, "lay_down", interrupted)
    tpuenv(*lists, *has("d-2*"), status=130)
    ran = tpuenv(*lists, *has("d-2*"))
    assert "Resuming after 3 trials" in ran.err and ran.json["trials"] == len(laid) - 1


def test_sides_that_arent_good_and_bad(lists):
    assert "good side fails too" in tpuenv(*lists, "--", "absent-program", status=1).err
    assert "bad side passes" in tpuenv(*lists, "--", "true", status=1).err


def test_between_dates_no_rule_hides_the_pin(mirror):
    dates = ["bisect", "2024-03-19", "2024-06-01", "--json"]
    assert "needs requirements" in tpuenv(*dates, status=2).err
    locked("jax==0.4.23", "flax", as_of="2024-03-19")
    assert culprits(tpuenv(*dates, *has("scipy-1.13*")).json) == {"scipy": "1.13.1"}


def test_an_upgrade_holds_back_what_breaks_and_says_why(mirror, engine, monkeypatch):
    def verdict(lock):
        return (
            [check("failed", name="import:six", message="It broke.")]
            if lock.versions["six"] == "2.0"
            else [check()]
        )

    packages.publish(mirror.root, packages.wheel("sympy", "2.0"), "2025-01-01")
    locked("jax==0.4.23", "six", "sympy", as_of="2024-03-19")
    monkeypatch.setattr(
        engine, "run", lambda image, container: Scripted(verdict(image.lock)).run(image, container)
    )
    (row,) = tpuenv("lock", "t", "--upgrade", "--as-of=2026-01-01", "--certify", "--json").json["targets"]
    assert (read_lock().versions["sympy"], read_lock().versions["six"]) == ("2.0", "1.0")
    six, scipy = row["held_back"]
    assert six == {"name": "six", "version": "1.0", "newest": "2.0", "why": "import:six: It broke."}
    assert scipy["newest"] == "1.13.1" and "scipy.linalg.tril" in scipy["why"]


def test_an_upgrade_that_nothing_fixes_writes_nothing(mirror, engine, monkeypatch):
    before = locked("six", as_of="2024-03-19")
    engine.checks = [check("failed")]
    assert (
        "no pin is to blame"
        in tpuenv("lock", "t", "--upgrade", "--as-of=2026-01-01", "--certify", status=1).err
    )
    assert read_lock() == before
