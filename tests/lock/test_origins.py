"""A package never changes its source by itself. In these tests the main index has a stranger's `inner`."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest
from fixtures import packages, sources
from fixtures.server import serve
from fixtures.world import locked, read_lock, tpuenv, write_target

from tpuenv._internal.index import extra_indexes
from tpuenv._internal.network import http
from tpuenv._internal.network.settings import Settings

MANIFEST = Path("lockfiles/t/manifest.json")


def own_wheel(name, version, requires=()):
    return packages.wheel(name, version, requires, files={f"{name}.py": "OURS = True"})


@pytest.fixture
def private(mirror, tmp_path):
    """Its `key` is the line of a target that names it."""
    packages.publish(mirror.root, packages.wheel("inner", "1.0", ["sympy"]))
    packages.publish(mirror.root, packages.wheel("inner", "9.0"))
    packages.publish(mirror.root, packages.wheel("outer", "1.0", ["inner"]))
    root = tmp_path / "private"
    packages.publish(root, own_wheel("inner", "1.0", ["six"]))
    (root / "links.html").write_text('<a href="files/inner-1.0-py3-none-any.whl">inner</a>')
    with serve(root) as server:
        server.index = f"{server.url}/simple"
        server.key = f'extra-indexes = ["{server.index}"]'
        yield server


def pin(name="inner", target="t"):
    return next(wheel for wheel in read_lock(target).wheels if wheel.name == name)


def as_released():
    """Release 0.1.0 wrote the same lock, less the index."""
    data = json.loads(MANIFEST.read_text())
    for wheel in data["wheels"]:
        wheel.pop("index", None)
    MANIFEST.write_text(json.dumps(data))


def refused(*flags, target="t", status=3):
    path = Path(f"lockfiles/{target}/manifest.json")
    before = path.exists() and path.read_bytes()
    said = tpuenv("lock", target, *flags, status=status).err
    assert before == (path.exists() and path.read_bytes())
    return said


@pytest.mark.parametrize("key", ['extra-indexes = ["{}/simple/"]', 'find-links = ["{}/links.html"]'])
def test_a_private_name_comes_from_its_index_whatever_the_main_one_offers(private, key):
    lock = locked("outer", more=key.format(private.url))
    assert pin().url.startswith(private.url) and pin().index.startswith(private.url)
    assert lock.versions["inner"] == "1.0" and "six" in lock.versions and "sympy" not in lock.versions
    assert not pin("outer").index
    assert "unchanged" in tpuenv("lock", "t", "--upgrade").out


@pytest.mark.parametrize(
    ("page", "status"),
    [("/simple/pip/", 401), ("/simple/inner/", 403), ("/simple/inner/", 500), ("/links.html", 404)],
)
def test_a_first_lock_fails_with_the_index(private, page, status):
    links = f'find-links = ["{private.url}/links.html"]'
    write_target("t", "outer", more=links if page == "/links.html" else private.key)
    private.faults[page] = [status] * 9
    assert f"HTTP {status}" in refused()


def test_pip_tools_doesnt_go_on_without_the_index(private):
    write_target("t", "inner", more=private.key)
    assert "only plain requirements" in refused("--resolver=pip-tools", status=2)
    private.faults["/simple/pip/"] = [500] * 9
    assert "HTTP 500" in refused("--resolver=pip-tools")


def test_an_index_that_stalls_is_a_failure(private, monkeypatch):
    def time_out(self, url, *rest):
        if url.startswith(f"{private.index}/inner"):
            raise http.requests.ReadTimeout("timed out")
        return answer(self, url, *rest)

    answer = http.Http.open
    monkeypatch.setattr(http.Http, "open", time_out)
    write_target("t", "inner", more=private.key)
    assert "timed out" in refused()


def test_a_page_to_sign_in_on_is_a_failure(private):
    (private.root / "sso.html").write_text('<a href="/help">Help</a>')
    private.redirect, private.faults["/simple/inner/"] = "/sso.html", [302]
    write_target("t", "inner", more=private.key)
    assert "sign in" in refused()
    (private.root / "links.html").write_text('<FORM><input type="password"></FORM>')
    write_target("t", "inner", more=f'find-links = ["{private.url}/links.html"]')
    assert "sign in" in refused()


@pytest.mark.parametrize(("fault", "is_released"), [(500, False), (404, True), (302, False)])
def test_a_pin_stays_with_an_index_that_fails_loses_it_or_passes_it_on(private, mirror, fault, is_released):
    locked("outer", more=private.key)
    if is_released:
        as_released()
    write_target("child", "six", extends="t")
    private.redirect, private.faults["/simple/inner/"] = f"{mirror.url}/simple/inner/", [fault] * 99
    for flags in ([], ["--upgrade"], ["-P", "inner"]):
        assert "no other index stands in" in refused(*flags)
    assert "no other index stands in" in refused(target="child")


def test_a_released_lock_is_current_and_learns_its_index(private):
    before = locked("inner", more=private.key)
    as_released()
    tpuenv("lock", "t", "--check")
    assert "warning" not in tpuenv("lock", "t").err
    assert read_lock() == before


def test_a_released_pin_whose_file_lay_on_another_host(private):
    locked("inner", more=private.key)
    as_released()
    MANIFEST.write_text(MANIFEST.read_text().replace(private.url, "https://cdn.test"))
    shutil.rmtree(private.root / "simple/inner")
    assert "can't be had from cdn.test" in refused("--upgrade")


def test_a_second_private_index_doesnt_stand_in_for_the_first(private, tmp_path):
    packages.publish(tmp_path / "second", own_wheel("inner", "5.0"))
    with serve(tmp_path / "second") as second:
        locked("inner", more=f'extra-indexes = ["{private.index}", "{second.url}/simple"]')
        assert pin().index == private.index
        shutil.rmtree(private.root / "simple/inner")
        assert "can't be had" in refused("--upgrade")
        write_target("t", "inner", more=f'extra-indexes = ["{second.url}/simple"]')
        assert f"inner now comes from {second.url}/simple" in tpuenv("lock", "t").err


def test_a_missing_credential(private, monkeypatch):
    private.login = "Basic " + base64.b64encode(b"ada:pw").decode()
    write_target("t", "inner", more=private.key.replace("://", "://ada:${INNER_TOKEN}@"))
    assert "INNER_TOKEN, which is not set" in refused(status=2)
    monkeypatch.setenv("INNER_TOKEN", "")
    assert "INNER_TOKEN, which is empty" in refused(status=2)
    monkeypatch.setenv("INNER_TOKEN", "pw")
    tpuenv("lock", "t")
    assert (pin().index, pin().login) == (private.index, "ada:${INNER_TOKEN}")


def test_leaving_an_index_needs_the_users_consent(private):
    locked("inner", more=private.key)
    write_target("t", "inner")
    assert "-P inner" in refused()
    assert "inner now comes from the main index" in tpuenv("lock", "t", "-P", "inner").err


def test_a_public_pin_stays_public_until_the_target_asks_otherwise(private):
    locked("six", "sympy", more=private.key)
    for name in ("six", "sympy"):
        packages.publish(private.root, own_wheel(name, "7.0"))
    assert "six stays with the main index" in tpuenv("lock", "t", "--upgrade").err
    assert pin("six").version == "2.0"
    locked("six", "sympy>=7", more=f'{private.key}\n[package-indexes]\nSIX = "{private.index}"')
    assert pin("six").index == pin("sympy").index == private.index


def test_the_target_can_tie_a_name_to_one_index(private):
    tied = f'[package-indexes]\ninner = "{private.index}"'
    locked("outer", more=tied)
    assert pin().index == private.index
    assert {path for path, _ in private.requests if path.startswith("/simple")} == {"/simple/inner/"}
    assert locked("outer", more=f'{private.key}\n[package-indexes]\ninner = "main"', flags=["--upgrade"])
    assert pin().version == "9.0"
    shutil.rmtree(private.root / "simple/inner")
    write_target("first", "outer", more=tied)
    assert "can't be had" in refused(target="first")


def test_a_release_that_only_the_main_index_has_is_explained(private):
    write_target("t", "inner>=2", more=private.key)
    said = refused(status=1)
    assert f"inner is taken only from {private.index}" in said and "index-strategy" not in said


def test_an_index_whose_files_are_all_too_new_isnt_passed_over(private):
    shutil.rmtree(private.root / "simple/inner")
    packages.publish(private.root, own_wheel("inner", "1.0"), "2026-06-01")
    write_target("t", "inner", more=private.key)
    assert "inner is taken only from" in refused(status=1)


def test_a_mirror_adds_nothing_to_a_lock(private, mirror):
    with serve(mirror.root) as copy:
        write_target("t", "six", more=f'extra-indexes = ["{copy.url}/simple"]')
        assert f"no package comes from {copy.url}" in tpuenv("lock", "t").err
    assert "127.0.0.1" not in MANIFEST.read_text()


def test_a_vendors_index_adds_to_the_main_one_and_may_fail(private, monkeypatch):
    monkeypatch.setattr(extra_indexes, "_VENDORS", re.compile(private.url))
    packages.publish(private.root, own_wheel("six", "2.0+cpu"))
    private.faults["/simple/pip/"] = [403] * 9
    lock = locked("inner", "six", more=private.key)
    assert (lock.versions["inner"], lock.versions["six"]) == ("9.0", "2.0+cpu")
    private.faults["/simple/pip/"] = [500] * 9
    assert "six can't be had" in refused()
    write_target("other", "six", more=private.key)
    assert "is left out" in tpuenv("lock", "other").err


def test_a_forbidden_index_with_a_login_isnt_left_out(mirror, monkeypatch):
    monkeypatch.setenv("INNER_TOKEN", "pw")
    write_target("t", "six", more='extra-indexes = ["https://${INNER_TOKEN}@x.test/simple"]')
    assert "TPUENV_INDEX_ONLY" in refused()


def test_a_private_sdist_and_its_build_tool_remember_their_index(private):
    sources.publish_backend(private.root)
    packages.publish(private.root, sources.sdist("ancient"))
    locked("ancient", more=private.key)
    source = pin("ancient").source
    assert source.archive.index == source.tools[0].index == private.index
    shutil.rmtree(private.root / "simple/backend")
    assert "backend can't be had" in refused("--upgrade")


def test_a_private_torch_isnt_replaced_by_conda_forges(private):
    packages.publish(private.root, own_wheel("torch", "2.9.1"))
    locked("torch", more=private.key)
    assert pin("torch").index == private.index


def test_a_main_index_that_was_private_isnt_replaced_by_another(private, mirror, monkeypatch):
    for name in ("pip", "pytest", "six"):
        packages.publish(private.root, packages.wheel(name, "1.0"))
    monkeypatch.setenv("PIP_INDEX_URL", private.index)
    locked("inner")
    monkeypatch.setenv("PIP_INDEX_URL", f"{mirror.url}/simple")
    write_target("child", extends="t")
    for target, flags in (("t", []), ("t", ["--upgrade"]), ("child", [])):
        assert "may be another's" in refused(*flags, target=target)
    tpuenv("lock", "t", "-P", "inner")


def test_pips_variable_names_the_main_index_before_its_file_does(tmp_path, monkeypatch):
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = https://a.test/simple\nproxy = http://p.test")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_INDEX_URL", "https://b.test/simple/")
    monkeypatch.delenv("PIP_PROXY", raising=False)
    service = Settings().pypi
    assert (service.urls, service.proxy) == (("https://b.test/simple",), "http://p.test")


def test_nearest_doesnt_take_the_main_indexs_package_for_an_address_that_failed(private):
    locked("six", name="base")
    path = "/files/inner-1.0-py3-none-any.whl"
    private.faults[path] = [401] * 9
    Path("r.txt").write_text(f"outer\n{private.url}{path}")
    ran = tpuenv("new", "t", "--from=base", "-r", "r.txt", "--nearest", "--json", status=1)
    assert [one["instead"] for one in ran.json["refusals"]] == [""]
    assert not Path("images/t.toml").exists()
