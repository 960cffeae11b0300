"""Releases that have only an sdist are resolved, and their code runs nowhere but in the sandbox."""

import itertools
import shutil
from pathlib import Path

import pytest
from fixtures import packages, sources
from fixtures.world import locked, tpuenv, write_target
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuenv._internal.engines import choice
from tpuenv._internal.engines.base import Unavailable
from tpuenv._internal.resolver import resolvers, sdists

NUMBERS = itertools.count()


@pytest.fixture(autouse=True)
def _backend(mirror):
    sources.publish_backend(mirror.root)


def test_a_release_whose_requirements_dont_fit_gives_way_and_each_is_built_once(mirror):
    packages.publish(mirror.root, sources.sdist("old", "1.0", requires="sympy"))
    packages.publish(mirror.root, sources.sdist("old", "2.0", requires="six>=2"))
    packages.publish(mirror.root, packages.wheel("user", "1.0", ["old"]))
    write_target("t", "user", "six==1.0")
    assert tpuenv("lock", "t").err.count("Building old-") == 2
    assert {"old": "1.0", "sympy": "1.0"}.items() <= locked("user", "six==1.0").versions.items()
    assert "Building" not in tpuenv("lock", "t", "-P", "user").err


def test_the_sdists_of_the_last_lock_are_found_in_one_round_and_give_way_if_they_must(mirror, monkeypatch):
    for name in ("old", "older"):
        packages.publish(mirror.root, sources.sdist(name, "1.0", requires="sympy"))
    packages.publish(mirror.root, packages.wheel("user", "1.0", ["old", "older"]))
    before = locked("user").versions
    packages.publish(mirror.root, packages.wheel("old", "2.0"))
    rounds, uv = [], resolvers.uv
    monkeypatch.setattr(resolvers, "uv", lambda *given: rounds.append(given) or uv(*given))
    assert locked("user", "six==1.0").versions == before | {"six": "1.0"} and len(rounds) == 1
    tpuenv("cache", "prune", "--all")
    assert locked("user").versions.items() >= {"old": "1.0", "sympy": "1.0"}.items()
    assert locked("user", "old>1").versions == before | {"old": "2.0"}


def test_a_kept_sdist_that_the_index_no_longer_has_isnt_taken(mirror):
    packages.publish(mirror.root, sources.sdist("old", "1.0", requires="sympy"))
    assert "sympy" in locked("old").versions
    shutil.rmtree(mirror.root / "simple/old")
    packages.publish(mirror.root, sources.sdist("old", "1.1"))
    write_target("t", "old", "six")
    assert "lacks the pinned old-1.0.tar.gz" in tpuenv("lock", "t", status=(1, 3)).err


def test_only_so_many_releases_are_built(mirror, monkeypatch):
    monkeypatch.setattr(sdists, "MAX_BUILDS", 2)
    for version in ("1.0", "2.0", "3.0"):
        packages.publish(mirror.root, sources.sdist("old", version, requires="six>=9"))
    write_target("t", "old")
    assert "2 releases of old were built" in tpuenv("lock", "t", status=1).err


def test_an_sdist_that_builds_another_package_is_refused(mirror):
    packages.publish(mirror.root, sources.packed("old", "1.0", sources.project("six", "3.0")))
    write_target("t", "old")
    assert "builds six 3.0" in tpuenv("lock", "t", status=1).err


@settings(max_examples=14, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    kind=st.sampled_from(["index", "address", "git"]),
    legacy=st.booleans(),
    through=st.lists(st.sampled_from(["index", "address"]), max_size=2),
    command=st.sampled_from(["lock", "new"]),
)
def test_with_no_sandbox_no_source_is_run(mirror, monkeypatch, tmp_path, kind, legacy, through, command):
    def unavailable(*_):
        raise Unavailable("It can't make namespaces.", "Allow them.")

    if not Path("images/base.toml").exists():
        locked("six", name="base")
        for tool in ("setuptools", "wheel"):
            packages.publish(mirror.root, packages.wheel(tool, "99", files=SETUPTOOLS))
    monkeypatch.delenv("TPUENV_UNCONFINED_BUILDS", raising=False)
    monkeypatch.setattr(choice, "sandbox", unavailable)
    name, trace = f"stranger{next(NUMBERS)}", tmp_path / "trace"
    code = f"open({str(trace)!r}, 'w').close()"
    files = {"setup.py": code} if legacy else sources.eager_project(name, code)
    if kind == "git":
        sources.commit(tmp_path / name, files)
        line = f"{name} @ git+file://{tmp_path / name}"
    else:
        line = offered(mirror, name, sources.packed(name, "1.0", files), kind)
    for number, way in enumerate(through):
        user = f"{name}user{number}"
        line = offered(mirror, user, packages.wheel(user, "1.0", [line]), way)
    if command == "lock":
        write_target(name, line)
        tpuenv("lock", name, status=(1, 3))
    else:
        Path("wanted.txt").write_text(line)
        tpuenv("new", name, "--from", "base", "-r", "wanted.txt", status=(1, 3))
    assert not trace.exists()


SETUPTOOLS = {"setuptools/__init__.py": "", "setuptools/build_meta.py": "exec(open('setup.py').read())"}


def offered(mirror, name, built, way):
    packages.publish(mirror.root, built)
    return name if way == "index" else f"{name} @ {mirror.url}/files/{built[0]}"


def test_a_conflict_is_reported_without_going_through_the_old_sdists(mirror):
    packages.publish(mirror.root, packages.wheel("old", "9.0", ["six>=9"]))
    for version in range(1, 6):
        packages.publish(mirror.root, sources.sdist("old", f"{version}.0", requires="six>=9"))
    write_target("t", "old")
    said = tpuenv("lock", "t", status=1).err
    assert said.count("Building old-") == 2 and "six>=9" in said and "ask for old==VERSION" in said


def test_a_release_that_the_rules_turn_down_leads_to_no_sdist(mirror):
    packages.publish(mirror.root, sources.sdist("jax", "0.3.0"))
    packages.publish(mirror.root, packages.wheel("user", "1.0", ["scipy>=1.13"]))
    write_target("t", "jax<0.5", "user")
    said = tpuenv("lock", "t", status=1).err
    assert "Building" not in said and "scipy" in said


def test_a_parents_jaxlib_isnt_tried_with_each_older_jax(monkeypatch):
    locked("jax", name="base")
    asked, uv = [], resolvers.uv
    monkeypatch.setattr(resolvers, "uv", lambda *given: asked.extend(given[2]) or uv(*given))
    assert locked("jax<0.5", extends="base").versions["jaxlib"] == "0.4.23"
    assert asked and "jaxlib==0.7.2" not in asked
