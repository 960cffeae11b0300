"""A source's code reaches nothing of the user's. Each thing that it tries for is one that the test set up."""

import ast
import itertools
import os
import zipfile
from pathlib import Path

import pytest
from fixtures import packages, sources
from fixtures.server import serve
from fixtures.world import read_lock, tpuenv, write_target
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tpuenv._internal.network.downloads import Store

pytestmark = pytest.mark.integration
NUMBERS = itertools.count()
ATTEMPTS = [
    "open({file!r}).read()",
    "open({file!r}, 'a').write('more')",
    "os.remove({file!r})",
    "os.listdir({project!r})",
    "os.listdir({cache!r} + '/files')",
    "os.environ['SOME_VARIABLE']",
    "open('/proc/{pid}/environ').read().index('TPUENV')",
    "__import__('urllib.request').request.urlopen({url!r}, timeout=5).read()",
]
# We write the finished wheel beside the source's folder, so a link in that place would lead us astray.
LINK = "os.symlink({file!r}, '../{name}-1.0-py3-none-any.whl')"


@pytest.fixture
def index(tmp_path):
    with serve(tmp_path / "index") as server:
        yield server


@settings(max_examples=4, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(order=st.permutations(ATTEMPTS), way=st.sampled_from(["index", "dependency", "git", "file"]))
def test_a_source_is_built_out_of_reach_of_the_users_things(small, index, tmp_path, monkeypatch, order, way):
    name, private = f"stranger{next(NUMBERS)}", tmp_path / "private"
    private.write_text("mine")
    monkeypatch.setenv("SOME_VARIABLE", "mine")
    things = {"file": str(private), "project": str(small), "cache": str(Store().cache.root), "name": name}
    things |= {"pid": os.getpid(), "url": f"{index.url}/files/{name}-1.0.tar.gz"}
    tries = [*(f"{attempt}; FOUND.append({ATTEMPTS.index(attempt)})" for attempt in order), LINK]
    code = "\n".join(f"try: {line.format(**things)}\nexcept Exception: pass" for line in tries)
    files = sources.eager_project(name, code)
    filename, data = sources.packed(name, "1.0", files)
    packages.publish(index.root, (filename, data))
    packages.publish(index.root, packages.wheel(f"{name}user", "1.0", [name]))
    Path(filename).write_bytes(data)
    sources.commit(tmp_path / name, files)
    line = {
        "index": name,
        "dependency": f"{name}user",
        "git": f"{name} @ git+file://{tmp_path / name}",
        "file": f"{name} @ ./{filename}",
    }[way]
    write_target(name, line, extends="small", more=f'extra-indexes = ["{index.url}/simple"]')
    tpuenv("lock", name)
    (built,) = [wheel for wheel in read_lock(name).wheels if wheel.name == name]
    with zipfile.ZipFile(Store().fetch(built)) as wheel:
        assert ast.literal_eval(wheel.read(f"{name}.py").decode()) == []
    assert private.read_text() == "mine"


def test_pip_tools_runs_no_source_that_a_wheel_names(small, index, tmp_path, monkeypatch):
    write_target("piped", "pip", python="3.12", as_of="2026-06-01")
    tpuenv("lock", "piped", "--resolver=pip-tools")
    trace = tmp_path / "trace"
    source = sources.packed(
        "stranger", "1.0", sources.eager_project("stranger", f"open({str(trace)!r}, 'w')")
    )
    packages.publish(index.root, source)
    packages.publish(index.root, packages.wheel("user", "1.0", [f"stranger @ {index.url}/files/{source[0]}"]))
    for name in ("pip", "pytest"):
        packages.publish(index.root, packages.wheel(name, "1.0"))
    monkeypatch.setenv("PIP_INDEX_URL", f"{index.url}/simple")
    write_target("piped", "user", python="3.12", as_of="2026-06-01")
    assert "by its address" in tpuenv("lock", "piped", "--resolver=pip-tools", status=1).err
    assert not trace.exists()
