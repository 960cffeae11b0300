import os
import shutil

import pytest
from fixtures import debian, packages
from fixtures import registry as registries
from fixtures.certificates import Scripted
from fixtures.programs import Programs
from fixtures.server import serve
from fixtures.world import locked, tpuenv
from hypothesis import settings

from tpuenv._internal.cache.directory import Cache
from tpuenv._internal.debian.pinning import resolve_os
from tpuenv._internal.engines import choice
from tpuenv._internal.network import http
from tpuenv._internal.network.downloads import Store
from tpuenv._internal.utils import files, places

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _apart(request, tmp_path_factory, monkeypatch):
    """No test sees the user's certificates, and no unit test the user's cache, engine or mirrors."""
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("TPUENV_INDEX_ONLY", "1")
    monkeypatch.setenv("TPU_SKIP_MDS_QUERY", "1")
    monkeypatch.setenv("TPUENV_HOME", str(folder / "home"))
    monkeypatch.setenv("DOCKER_CONFIG", str(folder))
    monkeypatch.setenv("JUPYTER_DATA_DIR", str(folder / "jupyter"))
    monkeypatch.setenv("HF_HOME", str(folder / "huggingface"))
    for name in ("HF_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS", "SUDO_UID", "GITHUB_OUTPUT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("TPUENV_CACHE_LIMIT", raising=False)
    (folder / "config.json").write_text("{}")
    if not request.node.get_closest_marker("integration"):
        monkeypatch.setenv("TPUENV_CACHE", str(folder / "cache"))
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/no-engine")
        monkeypatch.setenv("XDG_CACHE_HOME", str(folder / "caches"))
        monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
        # The fixtures' bubblewrap is no program, and their interpreter starts this machine's.
        monkeypatch.setenv("TPUENV_UNCONFINED_BUILDS", "1")
        monkeypatch.setattr(http, "FIRST_PAUSE", 0.001)


@pytest.fixture(scope="session")
def indexes(tmp_path_factory):
    root = tmp_path_factory.mktemp("indexes")
    packages.make_indexes(root)
    debian.make_mirror(root)
    with serve(root) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("TPUENV_DEBIAN_MIRROR", server.url)
        patch.setenv("TPUENV_DEBIAN_SNAPSHOT", server.url)
        files.write(
            root / "os.json", files.pretty(resolve_os(Store(Cache(tmp_path_factory.mktemp("cache")))))
        )
    return root


@pytest.fixture
def mirror(indexes, tmp_path, monkeypatch):
    """A private copy of the fixture indexes on loopback, and an empty project as the current folder."""
    shutil.copytree(indexes, tmp_path / "mirror")
    (tmp_path / "project/lockfiles").mkdir(parents=True)
    shutil.copy(indexes / "os.json", tmp_path / "project/lockfiles")
    monkeypatch.chdir(tmp_path / "project")
    with serve(tmp_path / "mirror") as server:
        monkeypatch.setenv("PIP_INDEX_URL", f"{server.url}/simple")
        for name in ("CONDA_CHANNEL_ALIAS", "TPUENV_DEBIAN_MIRROR", "TPUENV_DEBIAN_SNAPSHOT"):
            monkeypatch.setenv(name, server.url)
        yield server


@pytest.fixture
def registry():
    with registries.serve() as server:
        yield server


@pytest.fixture
def engine(monkeypatch):
    """What `tpuenv certify` uses in place of a real engine."""
    scripted = Scripted()
    monkeypatch.setattr(choice, "choose", lambda *_: scripted)
    return scripted


@pytest.fixture
def published(mirror, registry, engine):
    """The reference of the target `t`, certified and published."""
    locked("six")
    tpuenv("certify", "t")
    return tpuenv("publish", "t", f"{registry.host}/team/tpuenv", "--json").json["reference"]


@pytest.fixture
def programs(tmp_path, monkeypatch):
    return Programs(tmp_path / "bin", monkeypatch)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """An empty current folder."""
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def shipped():
    return places.bundled()
