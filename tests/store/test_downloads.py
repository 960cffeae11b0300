import base64
import os
from pathlib import Path

import pytest
from fixtures import packages
from pip._internal.configuration import Configuration

from tpuenv._internal.model.manifest import Pin, Wheel
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.network.settings import Settings
from tpuenv._internal.utils import files
from tpuenv.errors import InputError, UnreachableError

DATA = bytes(range(256)) * 8192


@pytest.fixture
def pin(mirror):
    (mirror.root / "big").write_bytes(DATA)
    sha256 = files.digest(DATA).removeprefix("sha256:")
    return Pin(
        name="big", version="1", url=f"{mirror.url}/big", sha256=sha256, size=len(DATA), destination="/"
    )


def leftovers(store):
    return [path for area in ("files", "tmp") for path in store.cache.path(area, "").iterdir()]


def test_a_file_is_downloaded_once(mirror, pin):
    assert Store().fetch(pin).read_bytes() == Store().fetch(pin).read_bytes() == DATA
    assert len(mirror.requests) == 1


def test_a_cut_connection_goes_on_where_it_stopped(mirror, pin):
    mirror.faults["/big"] = [503, "cut"]
    assert Store().fetch(pin).read_bytes() == DATA
    assert mirror.requests[-1][1]["Range"] == f"bytes={len(DATA) // 2}-"


def test_a_server_that_cant_resume_starts_again(mirror, pin):
    mirror.faults["/big"] = ["cut", "no-ranges"]
    assert Store().fetch(pin).read_bytes() == DATA


@pytest.mark.parametrize(
    ("faults", "said"),
    [(["wrong"], "the lock says"), ([404], "404"), ([403], "credentials"), ([500] * 4, "4 attempts")],
)
def test_a_failure_leaves_nothing_behind(mirror, pin, faults, said):
    mirror.faults["/big"], store = faults, Store()
    with pytest.raises(UnreachableError) as caught:
        store.fetch_all([pin])
    assert said in caught.value.message + caught.value.hint
    assert leftovers(store) == []


def test_a_cached_file_that_changed_is_replaced(pin):
    Store().fetch(pin).write_bytes(DATA[::-1])
    assert Store().fetch(pin).read_bytes() == DATA


def test_offline_uses_the_cache_and_local_folders_only(mirror, pin):
    offline = Settings(offline=True)
    with pytest.raises(UnreachableError, match="--offline"):
        Store(settings=offline).fetch(pin)
    assert Store(settings=offline, find_links=[mirror.root]).fetch(pin).read_bytes() == DATA
    assert mirror.requests == []


def test_index_only_holds_for_redirects_too(mirror, pin):
    mirror.faults["/big"], mirror.redirect = [302], "https://elsewhere.invalid/big"
    with pytest.raises(UnreachableError, match=r"forbids connecting to elsewhere\.invalid"):
        Store().fetch(pin)


def test_a_public_address_is_fetched_from_the_mirror_with_its_password(mirror, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", mirror.url.replace("//", "//me:secret@") + "/simple")
    name, data = packages.wheel("six", "1.0")
    url, sha256 = f"https://files.pythonhosted.org/packages/ab/{name}", files.digest(data)[7:]
    pin = Wheel(name="six", version="1.0", url=url, sha256=sha256, size=len(data), destination="/")
    mirror.faults[f"/files/{name}"] = [403]
    with pytest.raises(UnreachableError) as caught:
        Store().fetch(pin)
    assert "secret" not in caught.value.message
    assert Store().fetch(pin).read_bytes() == data
    assert mirror.requests[-1][1]["Authorization"] == f"Basic {base64.b64encode(b'me:secret').decode()}"


def test_metadata_is_read_without_the_wheels_bulk(mirror):
    built = packages.wheel("heavy", "1.0", files={"blob": os.urandom(4 << 20)})
    packages.publish(mirror.root, built)
    index = Store().index
    assert b"Name: heavy" in index.metadata(index.files("heavy")[0])
    assert all("Range" in headers for path, headers in mirror.requests if path.endswith(".whl"))
    mirror.faults[f"/files/{built[0]}"] = ["no-ranges"]
    assert b"Name: heavy" in index.metadata(index.files("heavy")[0])


def test_mirrors_come_from_the_usual_settings_files(folder, monkeypatch):
    Path("pip.conf").write_text("[global]\nindex-url = http://localhost/a/\nproxy = http://localhost:1\n")
    Path("condarc").write_text("custom_channels:\n  conda-forge: http://localhost/b/\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(folder / "pip.conf"))
    monkeypatch.setenv("CONDARC", str(folder / "condarc"))
    for name in ("PIP_INDEX_URL", "CONDA_CHANNEL_ALIAS"):
        monkeypatch.delenv(name, raising=False)
    settings = Settings()
    assert (settings.pypi.urls, settings.pypi.proxy) == (("http://localhost/a",), "http://localhost:1")
    assert settings.conda.urls == ("http://localhost/b/conda-forge",)


@pytest.mark.parametrize("named", [None, "named/pip.conf", "missing.conf"])
@pytest.mark.parametrize("count", [1, 2, 3])
def test_pips_files_override_each_other_as_they_do_for_pip(folder, monkeypatch, named, count):
    for name in [*["system/pip", "home/.pip", "user/pip"][:count], "named"]:
        key = "index_url" if name == "named" else "proxy"
        files.write(folder / name / "pip.conf", f"[install]\n{key} = http://localhost/{name}/%20".encode())
    for variable, name in (("XDG_CONFIG_DIRS", "system"), ("HOME", "home"), ("XDG_CONFIG_HOME", "user")):
        monkeypatch.setenv(variable, str(folder / name))
    for variable in ("PIP_CONFIG_FILE", "PIP_INDEX_URL", "PIP_PROXY"):
        monkeypatch.delenv(variable, raising=False)
    if named:
        monkeypatch.setenv("PIP_CONFIG_FILE", str(folder / named))
    # `pip config list` is no guide: it shows every file's value, in the order of the files' names.
    by_pip, ours = Configuration(isolated=False), Settings().pypi
    by_pip.load()
    assert ours.proxy == by_pip.get_value("install.proxy")
    assert (ours.urls == ("http://localhost/named/%20",)) == (named == "named/pip.conf")


def test_a_damaged_pip_file_is_named_and_not_quoted(folder, monkeypatch):
    Path("pip.conf").write_text("index-url = https://ada:hunter2@localhost/simple")
    monkeypatch.setenv("PIP_CONFIG_FILE", "pip.conf")
    with pytest.raises(InputError, match=r"pip\.conf is not") as caught:
        _ = Settings().pypi
    assert "hunter2" not in caught.value.message
