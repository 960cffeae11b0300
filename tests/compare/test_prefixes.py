"""`diff` and `bisect` read what a prefix holds, and not what its lock says."""

import io
import shutil
import zipfile

import pytest
from fixtures import packages
from fixtures.world import SITE, locked, tpuenv
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st


@pytest.fixture
def prefix(mirror, tmp_path):
    for name in "ab":
        packages.publish(mirror.root, packages.wheel(name, "1.0"))
    locked("six", "a", "b")
    tpuenv("install", "t", "--prefix", tmp_path / "env", "--no-kernel")
    return tmp_path / "env"


def site_of(prefix):
    return prefix / SITE.removeprefix("opt/tpuenv/")


def uninstall(site, name):
    for folder in (site / name, *site.glob(f"{name}-*.dist-info")):
        shutil.rmtree(folder, ignore_errors=True)


def install(site, name, version):
    uninstall(site, name)
    zipfile.ZipFile(io.BytesIO(packages.wheel(name, version)[1])).extractall(site)


def editable(site, name):
    install(site, name, "1.0")
    (site / f"{name}-1.0.dist-info/direct_url.json").write_text('{"url": "file:///home/me/it"}')


CHANGES = {
    "uninstalled": (uninstall, None),
    "upgraded": (lambda site, name: install(site, name, "9.0"), "9.0"),
    "editable": (editable, "1.0 from file:///home/me/it"),
    "edited": (lambda site, name: (site / name / "__init__.py").write_text("x"), " changed "),
    "emptied": (lambda site, name: (site / name / "__init__.py").unlink(), " changed "),
    "added to": (lambda site, name: (site / name / "more.py").write_text(""), " changed "),
}


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.dictionaries(st.sampled_from(["six", "a", "b"]), st.sampled_from(sorted(CHANGES))),
    st.sets(st.sampled_from(["new", "other"])),
    st.sets(st.sampled_from(["x.pth", "sitecustomize.py", "it.egg-link"])),
)
def test_diff_names_all_that_was_changed_and_nothing_else(prefix, changed, added, loose):
    copy = prefix.with_name("copy")
    shutil.rmtree(copy, ignore_errors=True)
    site = site_of(shutil.copytree(prefix, copy, symlinks=True))
    for name, how in changed.items():
        CHANGES[how][0](site, name)
    for name in added:
        install(site, name, "3.0")
    for name in loose:
        (site / name).write_text("")
    found = {change["name"]: change["to"] for change in tpuenv("diff", "t", copy, "--json").json["changes"]}
    assert found.keys() == {*changed, *added, *(f"{name} (file)" for name in loose)}
    for name, how in changed.items():
        assert found[name] is None if how == "uninstalled" else CHANGES[how][1] in found[name]
    assert all(found[name] == "3.0" for name in added)


@pytest.mark.parametrize(
    ("fails_with", "culprit"),
    [("-e x.pth", "x.pth (file)"), ("-e six-1.0.dist-info", "six"), ("-e new", "new"), ("! -e a", "a")],
)
def test_bisect_tries_what_the_prefix_holds(prefix, fails_with, culprit):
    site = site_of(prefix)
    install(site, "six", "1.0")
    install(site, "new", "3.0")
    uninstall(site, "a")
    (site / "x.pth").write_text("")
    command = ["sh", "-c", f'cd "${{PATH%%:*}}"/../lib/*/site-packages && ! test {fails_with}']
    found = tpuenv("bisect", "t", prefix, "--json", "--", *command).json
    assert [change["name"] for change in found["culprits"]] == [culprit]
